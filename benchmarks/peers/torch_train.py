"""A plain PyTorch training script, as a tutorial has it or tuned by hand.

Usage: torch_train.py FOLDER SEED MODEL EPOCHS BATCH stock|amp|tuned, where FOLDER holds train/,
val/ and test/, and MODEL is catdog or timm's name. `stock` reads the files in every epoch, and
`amp` adds mixed precision. `tuned` decodes them once into memory, and runs channels-last.
"""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WORKERS = min(16, os.cpu_count())

multiprocessing.set_start_method("fork", force=True)  # the default starts a loader far more slowly


def catdog():
    layers = []
    for inputs, outputs in ((3, 32), (32, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(64 * 17 * 17, 64), nn.ReLU(), nn.Dropout(0.5)]
    layers += [nn.Linear(64, 1), nn.ConstantPad1d((1, 0), 0)]  # softmax over (0, z) is a sigmoid
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


def batches(folder, transform, size, shuffle, in_memory):
    """A function that gives one epoch's batches."""
    loader = DataLoader(datasets.ImageFolder(folder, transform), size, shuffle, num_workers=WORKERS)
    if not in_memory:
        return lambda: loader
    images, labels = map(torch.cat, zip(*loader, strict=True))
    images = images.contiguous(memory_format=torch.channels_last)
    return lambda: (
        (images[rows], labels[rows]) for rows in torch.randperm(len(labels)).split(size)
    )


def train(folder, model, optimiser, transform, epochs, batch_size, how):
    model.to(DEVICE, memory_format=torch.channels_last if how == "tuned" else torch.preserve_format)
    training, val, test = (
        batches(f"{folder}/{split}", transform, batch_size, split == "train", how == "tuned")
        for split in ("train", "val", "test")
    )

    @torch.no_grad()
    def accuracy(split):
        model.eval()
        return (
            torch.cat([model(x.to(DEVICE)).argmax(1).cpu() == y for x, y in split()]).float().mean()
        )

    for _ in range(epochs):
        model.train()
        for images, labels in training():
            optimiser.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, how == "amp"):
                loss = nn.functional.cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE))
            loss.backward()
            optimiser.step()
        accuracy(val)
    return float(accuracy(test))


def main(folder, seed, name, epochs, batch_size, how):
    torch.manual_seed(seed)
    if name == "catdog":
        model, resize = catdog(), transforms.Resize((150, 150), transforms.InterpolationMode.BOX)
        optimiser = torch.optim.RMSprop(model.parameters(), lr=0.001, alpha=0.9, eps=1e-7)
        steps = [resize, transforms.ToTensor()]
    else:
        model = timm.create_model(
            name, pretrained=True, num_classes=len(list(Path(folder, "train").iterdir()))
        )
        optimiser = torch.optim.AdamW(model.parameters(), lr=3e-4)
        normalise = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        steps = [transforms.Resize((224, 224)), transforms.ToTensor(), normalise]
    start = time.perf_counter()
    accuracy = train(folder, model, optimiser, transforms.Compose(steps), epochs, batch_size, how)
    print(json.dumps({"seconds": time.perf_counter() - start, "accuracy": accuracy}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], *map(int, sys.argv[4:6]), sys.argv[6])
