"""Pictures of a network's mistakes, and of the labels that it doubts."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from clfq.data.manifest import Manifest
from clfq.ml.images.decode import decode_all
from clfq.ml.images.fitting import Fitting
from clfq.ml.images.heatmaps import heatmaps
from clfq.ml.training import Trainer
from clfq.reports.training import Evidence, Pick, Slip
from clfq_worker import answering
from clfq_worker.context import Context
from clfq_worker.images import splits
from clfq_worker.images.predicted import Predicted
from clfq_worker.results import Trained

_SHOWN = 8  # of each kind


def hashes(contents: Iterable[str | None]) -> NDArray[np.uint64]:
    return np.array([int(str(content)[:16], 16) for content in contents], np.uint64)


def _pictured(
    context: Context,
    network: nn.Module,
    classes: Sequence[str],
    slips: Sequence[Slip],
    images: Tensor,
) -> list[Slip]:
    found = []
    for start in range(0, len(slips), 4):  # gradients take far more memory than answers
        context.alive()
        part, batch = slips[start : start + 4], images[start : start + 4]
        heat = heatmaps(network, batch, torch.tensor([classes.index(s.predicted) for s in part]))
        shown = zip(part, batch.permute(0, 2, 3, 1).cpu().numpy(), heat.numpy(), strict=True)
        found += [slip._replace(pixels=pixels, heat=glow) for slip, pixels, glow in shown]
    return found


def evidence(
    context: Context, dataset: Manifest, fitting: Fitting, trainer: Trainer, trained: Trained
) -> Evidence:
    def slips(split: str, picks: Sequence[tuple[int, int, float | None]]) -> list[Slip]:
        if not picks:
            return []
        samples, classes = splits.members(dataset, split), dataset.classes
        found = [
            Slip(samples[row].path, str(samples[row].label), classes[n], p) for row, n, p in picks
        ]
        images = fitting.images[split].plain(torch.tensor([row for row, _, _ in picks]))
        return _pictured(context, fitting.network, classes, found, images)

    split = trained.split
    mistakes = slips(split, trained.scores[split].mistakes(_SHOWN)) if split else []
    return Evidence(
        mistakes, slips("train", [(*p, None) for p in fitting.doubted(trainer, _SHOWN)])
    )


def slips_of_files(context: Context, predicted: Predicted, picks: Sequence[Pick]) -> list[Slip]:
    bundle, picks = answering.bundle(context), picks[:_SHOWN]
    pixels = decode_all(predicted.files([pick[0] for pick in picks]), predicted.decoding).pixels
    found = [Slip(predicted.listing.samples[pick[0]].path, *pick[1:]) for pick in picks]
    return _pictured(
        context, bundle.network, bundle.classes, found, torch.from_numpy(pixels).permute(0, 3, 1, 2)
    )
