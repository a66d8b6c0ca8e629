"""Successive halving: at set points of its training, a trial goes on only if among the best."""

import math
from collections.abc import Mapping, Sequence

from clfq.ml.learner import Learner, merit
from clfq_worker.context import Context

_RUNGS = (1 / 9, 1 / 3)  # of a trial's epochs
_KEPT = 1 / 3

Curves = Sequence[Mapping[str, float]]


class Outrun(Exception):
    """Other trials were well ahead at this point."""


def is_behind(
    curves: Curves, epochs: int, others: Sequence[tuple[Curves, int]], metric: str
) -> bool:
    """`others` are the other trials' curves, each with the epochs that were planned for it."""

    def best(points: Curves, count: int) -> list[float]:
        return max(merit(point, metric) for point in points[:count])

    for rung in _RUNGS:
        if len(curves) == math.ceil(rung * epochs) < epochs:
            reached = [(points, math.ceil(rung * planned)) for points, planned in others]
            theirs = [best(points, count) for points, count in reached if len(points) >= count]
            ahead = sum(score > best(curves, len(curves)) for score in theirs)
            return ahead >= max(2, math.ceil(_KEPT * (len(theirs) + 1)))
    return False


def check(context: Context, learner: Learner) -> None:
    """Models learn at different speeds, so a trial is measured against those of its own model."""
    job, curves, epochs = context.job, learner.position.curves, learner.recipe.epochs
    if not job.sweep or len(curves) not in [math.ceil(rung * epochs) for rung in _RUNGS]:
        return
    sweep = context.read(lambda ledger: ledger.job(int(job.sweep or 0)))
    if not sweep.spec["early_stop"]:
        return
    others = [
        ([point.values for point in context.points(trial.id)], trial.progress.total)
        for trial in context.read(lambda ledger: ledger.jobs(sweep.trials))
        if trial.id != job.id and trial.spec["model"] == job.spec["model"]
        if trial.state not in ("failed", "cancelled")
        if trial.progress and trial.progress.unit == "epoch"
    ]
    if is_behind(curves, epochs, others, learner.recipe.metric):
        raise Outrun
