"""One pass of a two-worker torchvision loader, at 224 pixels. Usage: torch_load.py FOLDER"""

import json
import sys
import time

from torch.utils.data import DataLoader
from torchvision import datasets, transforms

if __name__ == "__main__":
    start = time.perf_counter()
    transform = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])
    loader = DataLoader(
        datasets.ImageFolder(sys.argv[1], transform),
        64,
        num_workers=2,
        multiprocessing_context="fork",
    )
    images = sum(len(labels) for _, labels in loader)
    print(json.dumps({"seconds": time.perf_counter() - start, "images": images}))
