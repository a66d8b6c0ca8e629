"""Small trainings that need only ml/."""

import numpy as np
import torch

from clfq.ml.images import cnn
from clfq.ml.images.examples import ImageExamples
from clfq.ml.recipe import Recipe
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
    return ImageExamples(rows, labels.tolist(), cnn.AUGMENT, torch.device(device))


def trainer_for(splits, **chosen):
    train = splits["train"]
    size = train.plain(torch.arange(1)).shape[-1]
    return Recipe.suited(size, len(train.labels), 2, **chosen).trainer(splits, 2)
