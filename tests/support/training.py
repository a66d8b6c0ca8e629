"""Small trainings that need only ml/."""

import numpy as np
import torch

from clfq.ml.examples import Examples
from clfq.ml.images.bundle import build
from clfq.ml.images.fitting import Fitting
from clfq.ml.images.plan import for_cnn
from clfq.ml.rows import Rows


def arrows(count, seed, side=16):
    """Chevrons that point left or right: each class is the mirror image of the other."""
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 60, (count, side, side, 3), dtype=np.uint8)
    labels = np.arange(count) % 2
    for image, label in zip(pixels, labels, strict=True):
        y, x = random.integers(5, side - 5, 2)
        for offset in range(-4, 5):
            image[y + offset, x + (abs(offset) - 2) * (1 - 2 * label)] = 255
    return pixels, labels


def examples(pixels, labels, device="cpu"):
    rows = Rows([pixels], [(0, row) for row in range(len(pixels))])
    return Examples(rows, labels.tolist(), torch.device(device))


def fitting_for(splits, **options):
    train = splits["train"]
    size, classes = train.plain(torch.arange(1)).shape[-1], int(train.labels.max()) + 1
    plan = for_cnn(size, len(train.labels), classes, options)
    torch.manual_seed(0)
    return Fitting(plan, build(plan.architecture, classes, train.device), splits, {})


def trainer_for(splits, **options):
    return fitting_for(splits, **options).trainer()


def trained(splits, recalls=None, **options):
    fitting = fitting_for(splits, **options)
    (trainer := fitting.trainer()).run()
    return fitting, trainer, fitting.finish(trainer, recalls or {})
