"""Score a sweep's winner on test, by ending its training once more from its last checkpoint."""

from collections.abc import Iterator, Sequence

from clfq import text
from clfq.jobs.record import FINAL, Job, Outcome
from clfq.leaderboard import Trial, about_equal, ranked
from clfq.specs import SweepSpec
from clfq_worker.context import Context
from clfq_worker.steps import fit, train

_FEW = 100


def _doubts(sweep: Job, trials: Sequence[Trial], ranked_on: int) -> Iterator[str]:
    """About the first of these trials, as the winner."""
    ended = [trial for trial in trials if trial.state == "succeeded"]
    if 2 * len(ended) > len(trials) and about_equal(sweep, ended):
        which = "The" if ended == list(trials) else "Most"
        yield f"{which} trials scored about the same, so it hardly matters which one won."
        return
    if ranked_on < _FEW:
        few = text.count(ranked_on, f"validation {sweep.noun}")
        yield f"Only {few} ranked the trials, so the winner may be lucky."
    spec = SweepSpec(**sweep.spec)
    close = [trial.options for trial in trials if about_equal(sweep, [trials[0], trial])]
    for name, way in spec.at_edges(trials[0].options).items():
        # A trial that did as well from the other half of the range shows that it hardly matters.
        if all(spec.at_edges(tried, 0.5).get(name) == way for tried in close if name in tried):
            yield f"The winner's {name} is near an end of its range: {way} values may do better."


def run(context: Context) -> Outcome:
    sweep = context.job
    jobs = context.read(lambda ledger: ledger.jobs(sweep.trials))
    trials, chosen = ranked(sweep, jobs), context.outputs("search")[-1]["winner"]
    winner = next(job for job in jobs if job.id == chosen)
    store = context.store
    store.keep(store.patiently(lambda: store.catalog.pins(winner.uid)))
    spec = winner.spec | {"data": sweep.spec["data"]}
    trials.sort(key=lambda trial: trial.id != winner.id)
    options = trials[0].options
    context.log(f"the winner is job {winner.id}, with {text.options(options)}")
    result = {k: v for k, v in (winner.result or {}).items() if k not in ("run_id", "model_uri")}
    result |= {k: (sweep.result or {}).get(k, []) for k in ("notes", "warnings")}  # the dataset's
    result |= {"best_trial": winner.id, "best_options": options}
    result |= {"trials": [trial.model_dump() for trial in trials]}
    if trials[1:]:
        result["warnings"] = [*result["warnings"], *_doubts(sweep, trials, result["counts"]["val"])]
    # The step now runs as the winner, but outside a sweep, so it scores on test too.
    context.job = winner.model_copy(
        update={"sweep": None, "checkpoint": winner.files[FINAL], "spec": spec, "result": result}
    )
    outcome = (train.run if sweep.noun == "image" else fit.run)(context)

    result = outcome.result or {}
    if failed := [trial for trial in trials if trial.state == "failed"]:
        count = text.count(len(failed), "trial")
        result["notes"].append(f"{count} failed. Job {failed[0].id}: {failed[0].error}")
    params = {"best_trial": winner.id, "chosen_model": result["model"]}
    params |= {f"best_{name}": value for name, value in options.items()}
    files = {
        name: digest for name, digest in (winner.files | outcome.files).items() if name != FINAL
    }
    return outcome.model_copy(
        update={"output": {"params": params}, "files": files, "result": result}
    )
