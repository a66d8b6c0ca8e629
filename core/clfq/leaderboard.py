"""A sweep's trials, the best first."""

from collections.abc import Sequence
from typing import Any

from clfq.jobs.record import PUBLISH, Job, Record


class Trial(Record):
    id: int
    state: str  # its job's, "logging" on its way to MLflow, or "stopped" if it fell behind
    options: dict[str, Any]  # those that the sweep varies
    epochs: int
    metrics: dict[str, float]  # on validation
    error: str | None = None


def _state(job: Job) -> str:
    """Between its steps a job counts as running, though it may wait for a worker."""
    if job.state != "running" or job.running_units:
        return job.state
    return "logging" if job.step == PUBLISH.name else "queued"


def ranked(sweep: Job, jobs: Sequence[Job]) -> list[Trial]:
    """Those that ran to their end come before those that were stopped."""
    metric = "val_log_loss" if sweep.spec["metric"] == "loss" else f"val_{sweep.spec['metric']}"
    sign = 1 if sweep.spec["metric"] == "loss" else -1

    def trial(job: Job) -> Trial:
        result, at = job.result or {}, job.progress
        return Trial(
            id=job.id,
            state="stopped" if result.get("stopped") else _state(job),
            options={n: job.spec[n] for n in sweep.spec["tries"] if job.spec[n] is not None},
            epochs=result.get("epochs") or (at.done if at and at.unit == "epoch" else 0),
            metrics=result.get("metrics", {}),
            error=job.error and job.error.message,
        )

    def place(found: Trial) -> tuple[float, ...]:
        if (lost := found.state in ("failed", "cancelled")) or metric not in found.metrics:
            return 2 + lost, found.id
        return (
            found.state == "stopped",
            sign * found.metrics[metric],
            found.metrics["val_log_loss"],
            found.id,
        )

    return sorted(map(trial, jobs), key=place)
