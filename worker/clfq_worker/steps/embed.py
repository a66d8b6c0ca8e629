"""Run the frozen trunk over one shard of pixels."""

import torch

from clfq.jobs.record import Outcome
from clfq.ml import inference
from clfq_worker.context import Context
from clfq_worker.images import splits
from clfq_worker.images.features import Trunk


def run(context: Context) -> Outcome:
    trunk, dataset = Trunk.of_job(context), context.job.result or {}
    network = trunk.network(len(dataset["classes"])).eval()
    pixels = splits.pixel_shard(context, context.pack, dataset["size"])

    def images(index: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(pixels[index.numpy()]).to(context.device).permute(0, 3, 1, 2)

    trunk.save(context.pack, inference.outputs(network.features, images, len(pixels), context.tick))
    return Outcome()
