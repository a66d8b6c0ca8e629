"""Run the frozen trunk over one shard of pixels."""

from clfq.jobs.record import Outcome
from clfq_worker.context import Context
from clfq_worker.images import splits
from clfq_worker.images.features import Trunk


def run(context: Context) -> Outcome:
    trunk, dataset = Trunk.of_job(context), context.job.result or {}
    pixels = splits.pixel_shard(context, context.pack, dataset["size"])
    trunk.save(context.pack, trunk.embed(len(dataset["classes"]), pixels))
    return Outcome()
