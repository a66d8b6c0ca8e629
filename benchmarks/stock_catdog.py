"""The `catdog-cnn` pipeline as a stock PyTorch script: ImageFolder, a DataLoader and a loop.

Usage: stock_catdog.py FOLDER SEED EPOCHS, where FOLDER holds train/ and val/. Prints one JSON line.
The clock starts after the imports, as it does for a warm clfq worker.
"""

import json
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def network():
    layers = []
    for inputs, outputs in ((3, 32), (32, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(64 * 17 * 17, 64), nn.ReLU(), nn.Dropout(0.5)]
    layers.append(nn.Linear(64, 1))
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


def main(folder, seed, epochs):
    start = time.perf_counter()
    torch.manual_seed(seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    resize = transforms.Resize((150, 150), transforms.InterpolationMode.BOX)
    transform = transforms.Compose([resize, transforms.ToTensor()])
    train, val = (
        DataLoader(
            datasets.ImageFolder(f"{folder}/{split}", transform),
            batch_size=16,
            shuffle=split == "train",
            num_workers=2,
        )
        for split in ("train", "val")
    )
    model = network().to(device)
    optimiser = torch.optim.RMSprop(model.parameters(), lr=0.001, alpha=0.9, eps=1e-7)
    for _ in range(epochs):
        model.train()
        for images, labels in train:
            optimiser.zero_grad()
            logits = model(images.to(device))[:, 0]
            nn.BCEWithLogitsLoss()(logits, labels.to(device).float()).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            right = sum(((model(x.to(device))[:, 0] > 0).cpu() == y).sum().item() for x, y in val)
    print(
        json.dumps({"seconds": time.perf_counter() - start, "accuracy": right / len(val.dataset)})
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
