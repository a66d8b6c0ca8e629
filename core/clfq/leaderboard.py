"""A sweep's trials, the best first."""

from collections.abc import Sequence
from typing import Any

from clfq.jobs.record import Job, Record

_NEGLIGIBLE = 0.03  # of the best one's loss or error rate


class Trial(Record):
    id: int
    state: str  # its job's phase, or "stopped" if it fell behind
    options: dict[str, Any]  # those that the sweep varies
    epochs: int
    metrics: dict[str, float]  # on validation
    error: str | None = None


def ranked(sweep: Job, jobs: Sequence[Job]) -> list[Trial]:
    """Those that ran to their end come before those that were stopped."""

    def trial(job: Job) -> Trial:
        result, at = job.result or {}, job.progress
        return Trial(
            id=job.id,
            state="stopped" if result.get("stopped") else job.phase,
            options={n: job.spec[n] for n in sweep.spec["tries"] if job.spec[n] is not None},
            epochs=result.get("epochs") or (at.done if at and at.unit == "epoch" else 0),
            metrics=result.get("metrics", {}),
            error=job.error and job.error.message,
        )

    def place(found: Trial) -> tuple[float, ...]:
        if (lost := found.state in ("failed", "cancelled")) or not found.metrics:
            return 2 + lost, found.id
        return found.state == "stopped", _cost(sweep, found), _loss(found), found.id

    return sorted(map(trial, jobs), key=place)


def about_equal(sweep: Job, trials: Sequence[Trial]) -> bool:
    """Whether all ran to their end, with scores that no one would choose between."""
    if any(trial.state != "succeeded" for trial in trials):
        return False
    costs = [_cost(sweep, trial) for trial in trials]
    return max(costs) <= min(costs) * (1 + _NEGLIGIBLE)


def _loss(trial: Trial) -> float:
    """One that was stopped has no calibrated model, and so only its curve's softened loss."""
    return trial.metrics.get("val_log_loss", trial.metrics.get("val_calibrated_loss", 0))


def _cost(sweep: Job, trial: Trial) -> float:
    metric = sweep.spec["metric"]
    return _loss(trial) if metric == "loss" else 1 - trial.metrics[f"val_{metric}"]
