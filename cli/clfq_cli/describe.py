"""Jobs in words: a line for a listing, and a summary for one job."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from clfq import text
from clfq.jobs.record import PUBLISH, Job
from clfq.jobs.steps import activity
from clfq.leaderboard import Trial
from clfq.settings import current_user
from clfq_cli.terminal import table, wrapped

if TYPE_CHECKING:
    from clfq.submission.base import DryRun

_CLASSES_SHOWN = 6
_WIDE = 0.05  # of the accuracy's 95% interval
_HOLDING = {"number": "of numbers", "category": "of categories", "date": "of dates"}


def took(job: Job) -> str:
    if job.started_at is None:
        return ""
    end = job.finished_at or datetime.now(UTC)
    return text.duration(max(0, (end - job.started_at).total_seconds()))


def listing(jobs: Sequence[Job], by_phase: bool = False) -> list[str]:
    """The detail is cut to fit, so the users are named only when there are others."""
    today = datetime.now().astimezone().date()
    times = [job.submitted_at.astimezone() for job in jobs]
    columns: dict[str, list[str]] = {
        "JOB": [str(job.id) for job in jobs],
        "KIND": ["trial" if job.sweep else job.kind for job in jobs],
        "STATE": [job.phase if by_phase else job.state for job in jobs],
        "USER": [job.user for job in jobs],
        "SENT": [f"{time:%H:%M}" if time.date() == today else f"{time:%m-%d}" for time in times],
        "TOOK": list(map(took, jobs)),
        "DETAIL": list(map(detail, jobs)),
    }
    if set(columns["USER"]) == {current_user()}:
        del columns["USER"]
    return table(list(columns), list(zip(*columns.values(), strict=True)))


def detail(job: Job) -> str:
    if job.error:
        return job.error.message
    if job.waiting_for:
        return f"waits for {job.waiting_for}"
    if job.state == "running":
        doing = activity(job.step)
        at = job.progress if job.progress and job.progress.unit == doing.unit else None
        amount = f" {at.done:,}/{text.count(at.total, at.unit)}" if at and at.total else ""
        where = "" if job.step in ("search", PUBLISH.name) else f" on {job.worker}"
        return f"{doing.in_passing}{amount}{where}"
    score = accuracy((job.result or {}).get("metrics", {}))
    return ", ".join(filter(None, (score, f"sweep {job.sweep}" if job.sweep else job.source)))


def accuracy(metrics: Mapping[str, float]) -> str:
    split = _scored_on(metrics)
    found = metrics.get(f"{split}_accuracy" if split else "accuracy")
    return "" if found is None else f"{split or 'accuracy'} {found:.1%}"


def _stopped(job: Job) -> bool:
    return bool((job.result or {}).get("stopped"))


def summary(job: Job, link: str | None, delivered: bool = False, brief: bool = False) -> list[str]:
    after = (
        f" {'in' if job.state == 'succeeded' else 'after'} {took(job)}" if job.started_at else ""
    )
    verb = {"succeeded": "succeeded", "failed": "failed", "cancelled": "was cancelled"}
    what = f"a trial of sweep {job.sweep}" if job.sweep else f"{job.kind} {job.source}"
    state = "waiting" if job.waiting_for and job.state == "running" else job.state
    ending = f"{verb[job.state]}{after}" if job.finished else f"is {state}"
    title = f"Job {job.id} ({what}) {'was stopped early' if _stopped(job) else ending}."
    facts = _results(job, brief) if job.state == "succeeded" else _situation(job)
    if job.collected:
        facts.append(("Files", "removed by `clfq gc`"))
    if job.attempts > 1:
        facts.append(("Attempts", str(job.attempts)))
    if link:
        facts += [("MLflow", link), ("", f"(to sign a browser in, first run: clfq ui {job.id})")]
    facts += [("" if n else "Next", command) for n, command in enumerate(_next(job, delivered))]
    return [title, *listed(facts)]


def listed(facts: Sequence[tuple[str, str]]) -> list[str]:
    return [line for name, value in facts for line in wrapped(f"  {name:<10}", value)]


def dry_run(found: DryRun) -> list[str]:
    facts = [("" if n else "Data", line) for n, line in enumerate(found.data)]
    sizes = ", ".join(f"{number:,} {name}" for name, number in found.counts.items())
    known = {
        "Classes": text.some(found.classes, 10),
        "Split": sizes and f"about {sizes}",
        "Model": found.model,
    }
    facts += [(name, value) for name, value in known.items() if value]
    doing = dict.fromkeys(
        activity(step).in_passing for step in found.steps if step not in ("rescale", "rival")
    )
    return [
        f"A dry run of {found.kind}: nothing was queued.",
        *listed([*facts, ("Steps", ", ".join(doing))]),
    ]


def leaderboard(sweep: Job, trials: Sequence[Trial], most: int) -> list[str]:
    """Of many, those that still run are shown along with the best."""
    active = [trial for trial in trials if trial.state in ("queued", "running")][: most // 2]
    best = [trial for trial in trials if trial not in active][: most - len(active)]
    rows = [
        (
            str(trial.id),
            "winner" if trial.id == (sweep.result or {}).get("best_trial") else trial.state,
            str(trial.epochs or ""),
            *(
                format(trial.metrics[k], form) if k in trial.metrics else ""
                for k, form in (("val_log_loss", ".4f"), ("val_accuracy", ".1%"))
            ),
            text.options(trial.options),
        )
        for trial in (*best, *active)
    ]
    lines = table(("JOB", "STATE", "EPOCHS", "VAL LOSS", "VAL ACC", "OPTIONS"), rows)
    if any(trial.state == "stopped" for trial in best):
        metric = text.metric(sweep.spec["metric"])
        lines.append(f"A stopped trial fell behind early on {metric}, so it has no model.")
    if more := len(trials) - len(rows):
        lines.append(f"and {more:,} more in `clfq status {sweep.id}`")
    return lines


def _situation(job: Job) -> list[tuple[str, str]]:
    if job.error:
        return [("Cause", job.error.cause.replace("_", " ")), ("Message", job.error.message)]
    return [] if job.finished or not (job.waiting_for or job.worker) else [("Now", detail(job))]


def _results(job: Job, brief: bool) -> list[tuple[str, str]]:
    result = job.result or {}
    noted = [] if brief else [("Note", note) for note in notes(job)]
    if "best_options" in result:
        facts = noted + _of_sweep(job)
    else:
        facts = _data(job, brief) + noted + _scores(result, job.noun)
        facts += [("" if n else "By class", line) for n, line in enumerate(_by_class(result))]
    if "model" in result:
        facts.append(("Model", text.model(result["model"]) + _kept(result)))
    # These and the scores come last, to stay on the screen.
    return facts + [("Warning", warning) for warning in result.get("warnings", [])]


def _kept(result: dict[str, Any]) -> str:
    if not result.get("best_epoch") or "curves_of" in result:
        return ""
    why = ", as the report explains" * (result["best_epoch"] < result["epochs"])
    return f"; kept epoch {result['best_epoch']}{why}"


def _data(job: Job, brief: bool) -> list[tuple[str, str]]:
    result = job.result or {}
    words = {"errors": "unreadable"}
    counts = [
        f"{n:,} {words.get(name, name)}"
        for name, n in result["counts"].items()
        if n and name != "trained_on"  # which a note explains
    ]
    if unsure := result.get("unsure"):
        counts.insert(1, f"{unsure:,} of them unsure")
    facts = [("Table", result["read"])] if "read" in result and not brief else []
    facts.append((f"{job.noun.title()}s", ", ".join(counts) or "none that are new"))
    if "resizing" in result:
        facts.append(("Resized", result["resizing"]))
    if kinds := Counter(k for k in result.get("columns", {}).values() if k in _HOLDING):
        found = (f"{count:,} {_HOLDING[kind]}" for kind, count in kinds.most_common())
        label = [f"labels in {name}" for name, kind in result["columns"].items() if kind == "label"]
        facts.append(("Columns", "; ".join([", ".join(found), *label * brief])))
    if "predicted" in result:
        return facts + _answers(result)
    listed_below = len(result["classes"]) == len(_weakest_first(result)) <= _CLASSES_SHOWN
    return facts if listed_below else [*facts, ("Classes", text.some(result["classes"], 10))]


def notes(job: Job) -> list[str]:
    result = (job.state == "succeeded" and job.result) or {}
    return [note for note in result.get("notes", []) if note not in result.get("warnings", [])]


def _of_sweep(job: Job) -> list[tuple[str, str]]:
    """With its leaderboard, it must fit a screen."""
    result = job.result or {}
    facts = _scores(result, job.noun)
    for name, row in _weakest_first(result)[:1]:
        if row["recall"] < 1:
            split = _scored_on(result["metrics"])
            recall = f"{split} recall {row['recall']:.1%} of {row['support']:,}"
            facts.append(("Weakest", f"class {name}, with {recall}"))
    by, best = text.metric(job.spec["metric"]), text.options(result["best_options"])
    return [*facts, ("Winner", f"job {result['best_trial']}, by validation {by}: {best}")]


def _scores(result: dict[str, Any], noun: str) -> list[tuple[str, str]]:
    metrics, facts, accuracy = result.get("metrics", {}), [], 0
    forms = {
        "accuracy": "accuracy {:.1%}",
        "balanced_accuracy": "balanced {:.1%}",
        "log_loss": "log loss {:.4f}",
    }
    for title, prefix in (("Val", "val_"), ("Test", "test_"), ("Scores", "")):
        if f"{prefix}accuracy" in metrics:
            accuracy = metrics[f"{prefix}accuracy"]
            found = (
                f.format(metrics[prefix + k]) for k, f in forms.items() if prefix + k in metrics
            )
            facts.append((title, ", ".join(found)))
    sizes = {name: row["support"] for name, row in result.get("per_class", {}).items()}
    low, high = result.get("interval") or (0, 0)
    if high - low > _WIDE:
        scored = text.count(sum(sizes.values()), noun)
        facts.append(("", f"going by {scored}, the true accuracy may be {low:.0%} to {high:.0%}"))
    for name, size in Counter(sizes).most_common(1):
        baseline = size / sum(sizes.values())
        even = 1 / sum(map(bool, sizes.values()))
        flattered = baseline > min(0.6, 2 * even) or accuracy < baseline + 0.1
        if baseline < 1 and flattered:
            both = f"accuracy {baseline:.1%}, balanced {even:.1%}"
            facts.append(("Baseline", f"{both}, by always answering {name}"))
    return facts


def _answers(result: dict[str, Any]) -> list[tuple[str, str]]:
    ranked, sure = (+Counter(result["predicted"])).most_common(), result["mean_confidence"]
    of = f"{result['label']}: " if "label" in result else ""
    if result["counts"]["predicted"] == 1:
        return [("Answer", f"{of}{ranked[0][0]}, with {sure:.1%} confidence")]
    classes = of + text.some([f"{name} ({number:,})" for name, number in ranked], 8)
    return [("Classes", classes), ("", f"with {sure:.1%} confidence on average")] if ranked else []


def _weakest_first(result: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """So that a high accuracy cannot hide a class that is missed."""
    scored = [(name, row) for name, row in result.get("per_class", {}).items() if row["support"]]
    return sorted(scored, key=lambda entry: (entry[1]["recall"], entry[1]["f1"]))


def _scored_on(metrics: Mapping[str, float]) -> str:
    """The split that is reported on. An evaluation has none."""
    return next((split for split in ("test", "val") if f"{split}_accuracy" in metrics), "")


def _by_class(result: dict[str, Any]) -> list[str]:
    scored = _weakest_first(result)
    rows = [
        (
            name,
            *("-" if row[k] is None else f"{row[k]:.1%}" for k in ("recall", "precision")),
            f"{row['support']:,}",
        )
        for name, row in scored[:_CLASSES_SHOWN]
    ]
    header = _scored_on(result.get("metrics", {})) or "class", "recall", "precision", "support"
    lines = table(header, rows) if rows else []
    if more := len(scored) - len(rows):
        lines.append(f"and {more:,} more, with no lower recall")
    return lines


def predicting(model: int | str, noun: str | None, data: str = "") -> str:
    data = data or ("FOLDER" if noun == "image" else "TABLE")
    return f"clfq submit predict {model} {shlex.quote(data)} -o predictions.csv"


def _next(job: Job, delivered: bool) -> list[str]:
    if not job.finished:
        return [f"clfq wait {job.id}"]
    if job.collected:
        return []
    if job.state != "succeeded":
        # The message of these says what must come first.
        if job.error and job.error.cause in ("bad_input", "dependency_failed"):
            return []
        return [f"clfq logs {job.id}", f"clfq retry {job.id}"]
    if job.kind == "preprocess":
        fetch = f"clfq fetch {job.id}  (the report, dataset.html, and manifest.csv)"
        return [fetch, f"clfq submit train job:{job.id}"]
    if job.kind == "predict":
        return [] if delivered else [f"clfq fetch {job.id} -o predictions.csv"]
    if job.kind == "evaluate":
        return [f"clfq fetch {job.id}  (the report, report.html)"]
    if _stopped(job):
        return [f"clfq status {job.sweep}"]
    sample = job.spec["data"] if job.spec["data"].startswith("sample:") else ""
    commands = [predicting(job.id, job.noun, sample)]
    if job.kind == "sweep":
        commands.append(f"clfq promote {job.id} NAME@prod")
    commands.append(f"clfq fetch {job.id}  (the model, and its report.html)")
    return commands
