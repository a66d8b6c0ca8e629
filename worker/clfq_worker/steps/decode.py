"""Decode one pack into a shard of pixels."""

from clfq.jobs.record import Outcome
from clfq_worker.context import Context
from clfq_worker.images import pixels


def run(context: Context) -> Outcome:
    return pixels.decode_pack(context, pixels.planned(context, "plan"))
