"""Decode one pack again, on the scale that was found for its deep images."""

from clfq.jobs.record import Outcome
from clfq_worker.context import Context
from clfq_worker.images import pixels


def run(context: Context) -> Outcome:
    return pixels.decode_pack(context, pixels.planned(context, "scale"))
