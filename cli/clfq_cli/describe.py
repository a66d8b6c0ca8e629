"""Jobs in words: a line for a listing, and a summary for one job."""

import shlex
from datetime import UTC, datetime
from typing import Any

from clfq import text
from clfq.jobs.record import Job
from clfq_cli.terminal import table, wrapped

ACTIVITIES = {
    "plan": "Planning",
    "decode": "Preprocessing",
    "scale": "Preprocessing",
    "rescale": "Scaling deep images",
    "split": "Finding copies and splitting",
    "prepare": "Planning",
    "embed": "Running the frozen trunk",
    "train": "Training",
    "publish": "Logging to MLflow",
    "predict": "Predicting",
    "merge": "Merging",
}
MEASURED = {
    "decode": "image",
    "rescale": "image",
    "embed": "image",
    "train": "epoch",
    "predict": "image",
}
_CLASSES_SHOWN = 6
HEADER = ("JOB", "KIND", "STATE", "USER", "SUBMITTED", "TOOK", "DETAIL")


def took(job: Job) -> str:
    if job.started_at is None:
        return ""
    end = job.finished_at or datetime.now(UTC)
    return text.duration(max(0, (end - job.started_at).total_seconds()))


def row(job: Job) -> tuple[str, ...]:
    submitted = job.submitted_at.astimezone().strftime("%m-%d %H:%M")
    return str(job.id), job.kind, job.state, job.user, submitted, took(job), _detail(job)


def _detail(job: Job) -> str:
    if job.error:
        return f"{job.error.cause}: {job.error.message}"
    if job.waiting_for:
        return f"waits for {job.waiting_for}"
    if job.state == "running":
        at = job.progress if job.step in MEASURED else None
        amount = f" {at.done:,}/{at.total:,}" if at else ""
        return f"{ACTIVITIES.get(job.step or '', '').lower()}{amount} on {job.worker}"
    metrics = (job.result or {}).get("metrics", {})
    split = next((name for name in ("test", "val") if f"{name}_accuracy" in metrics), None)
    score = f"{split} {metrics[f'{split}_accuracy']:.1%}, " if split else ""
    return score + str(job.spec["data"])


def summary(job: Job, link: str | None) -> list[str]:
    after = (
        f" {'in' if job.state == 'succeeded' else 'after'} {took(job)}" if job.started_at else ""
    )
    verb = {"succeeded": "succeeded", "failed": "failed", "cancelled": "was cancelled"}
    title = f"Job {job.id} ({job.kind} {job.spec['data']}) "
    title += f"{verb[job.state]}{after}." if job.finished else f"is {job.state}."
    facts = _results(job) if job.state == "succeeded" else _situation(job)
    if job.collected:
        facts.append(("Files", "removed by `clfq gc`"))
    if job.attempts > 1:
        facts.append(("Attempts", str(job.attempts)))
    if link:
        facts.append(("MLflow", link))
    facts += [("" if n else "Next", command) for n, command in enumerate(_next(job, bool(link)))]
    return [title, *(line for name, value in facts for line in wrapped(f"  {name:<10}", value))]


def _situation(job: Job) -> list[tuple[str, str]]:
    if job.error:
        return [("Cause", job.error.cause), ("Message", job.error.message)]
    return [] if job.finished or not (job.waiting_for or job.worker) else [("Now", _detail(job))]


def _results(job: Job) -> list[tuple[str, str]]:
    result = job.result or {}
    counts = [
        f"{number:,} {name.replace('errors', 'unreadable')}"
        for name, number in result["counts"].items()
        if number
    ]
    facts = [("Images", ", ".join(counts))]
    if "resizing" in result:
        facts.append(("Resized", result["resizing"]))
    if predicted := result.get("predicted"):
        ranked = sorted(predicted.items(), key=lambda entry: -entry[1])
        facts.append(("Classes", text.some([f"{name} {n:,}" for name, n in ranked if n], 8)))
    else:
        facts.append(("Classes", text.some(result["classes"], 10)))
    for split in ("val", "test"):
        if (accuracy := result.get("metrics", {}).get(f"{split}_accuracy")) is not None:
            balanced, loss = (
                result["metrics"][f"{split}_{m}"] for m in ("balanced_accuracy", "log_loss")
            )
            scores = f"accuracy {accuracy:.4f}, balanced {balanced:.4f}, log loss {loss:.4f}"
            facts.append((split.title(), scores))
    facts += [("" if n else "By class", line) for n, line in enumerate(_by_class(result))]
    if uri := result.get("model_uri"):
        facts += [("Model", f"{result['model']}; kept epoch {result['best_epoch']}"), ("", uri)]
    return facts + [("Note", note) for note in result.get("notes", [])]


def _by_class(result: dict[str, Any]) -> list[str]:
    """The weakest classes first, so that a high accuracy cannot hide a missed one."""
    scored = [(name, row) for name, row in result.get("per_class", {}).items() if row["support"]]
    scored.sort(key=lambda entry: (entry[1]["recall"], entry[1]["f1"]))
    rows = [
        (
            name,
            *("-" if row[k] is None else f"{row[k]:.3f}" for k in ("recall", "precision")),
            f"{row['support']:,}",
        )
        for name, row in scored[:_CLASSES_SHOWN]
    ]
    rest = [f"and {len(scored) - len(rows):,} more, with no lower recall"] * (
        len(scored) > len(rows)
    )
    return [*table(("", "recall", "precision", "support"), rows), *rest] if rows else []


def _next(job: Job, linked: bool) -> list[str]:
    if not job.finished:
        return [f"clfq wait {job.id}"]
    if job.collected:
        return []
    if job.state != "succeeded":
        bad_input = job.error and job.error.cause == "bad_input"
        return [f"clfq logs {job.id}", *([] if bad_input else [f"clfq retry {job.id}"])]
    if job.kind == "preprocess":
        fetch = f"clfq fetch {job.id}  (the report, dataset.html, and manifest.csv)"
        return [fetch, f"clfq submit train job:{job.id}"]
    if job.kind == "predict":
        return [f"clfq fetch {job.id} -o FILE  (.csv, .parquet or .jsonl)"]
    data = job.spec["data"] if job.spec["data"].startswith("sample:") else "FOLDER"
    predict = f"clfq submit predict {job.id} {shlex.quote(data)} -o predictions.csv"
    return [
        predict,
        f"clfq fetch {job.id}  (the model, and its report.html)",
        *([f"clfq ui {job.id}  (signs your browser in to MLflow)"] if linked else []),
    ]
