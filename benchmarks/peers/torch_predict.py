"""Batch prediction with the weights of a fetched clfq model, by other means.

Usage: torch_predict.py MODEL FOLDER HOW, where HOW is one of:
  stock    a DataLoader loop
  fastai   get_preds
  tuned    JPEGs decoded small in threads, and the network channels-last
  ceiling  bare decoding of files in memory, plus the quickest of the bare float32 runtimes
"""

import json
import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bare
import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

sys.path.append(str(Path(__file__).parents[2] / "core"))

from clfq.ml import BUNDLE_CONFIG, BUNDLE_WEIGHTS, runtime
from clfq.ml.images.bundle import ImageBundle

CORES = bare.CORES
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

multiprocessing.set_start_method("fork", force=True)  # the default starts a loader far more slowly


class Stock(nn.Module):
    """The same layers and weights, in PyTorch's default layout. It takes pixels from 0 to 1."""

    def __init__(self, network):
        super().__init__()
        self.ours = network.to(memory_format=torch.contiguous_format)

    def forward(self, images):
        ours, images = self.ours, images.as_subclass(torch.Tensor) * 255
        if hasattr(ours, "gain"):
            return ours.head(ours.trunk(images * ours.gain + ours.offset))
        images = (images - ours.mean) / ours.deviation
        plain, mirrored = (0.4 * ours.trunk(view).amax((2, 3)) for view in (images, images.flip(3)))
        return (ours.head(plain) + ours.head(mirrored) + ours.mirror_head(mirrored)) / 2


def stock(network, files, size):
    transform = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor()])
    loader = DataLoader(datasets.ImageFolder(files[0].parents[1], transform), 64, num_workers=CORES)
    model = Stock(network)
    with torch.no_grad():
        return torch.cat([model(images.to(DEVICE)).cpu() for images, _ in loader])


def with_fastai(network, files, size):
    from fastai.vision import all as fastai

    resize = fastai.Resize(size, fastai.ResizeMethod.Squish)
    loaders = fastai.ImageDataLoaders.from_path_func(
        ".", files[::20], fastai.parent_label, item_tfms=resize
    )
    learner = fastai.Learner(loaders, Stock(network))
    with learner.no_bar():
        return learner.get_preds(dl=loaders.test_dl(files, num_workers=CORES))[0]


def decoded(file, size):
    image = Image.open(file)
    image.draft("RGB", (size, size))
    pixels = torch.from_numpy(np.array(image if image.mode == "RGB" else image.convert("RGB")))
    return bare.resized(pixels, size)


@torch.inference_mode()
def tuned(network, files, size):
    found = []
    with ThreadPoolExecutor(CORES) as pool:
        for start in range(0, len(files), 256):
            images = torch.cat(
                list(pool.map(lambda file: decoded(file, size), files[start : start + 256]))
            )
            found += map(network, images.split(2**19 // (3 * size**2)))
    return torch.cat(found)


def ceiling(network, files, size):
    """The runtimes are timed on a sample."""
    decoding = bare.decoding_seconds(files, size)
    image = decoded(files[0], size).permute(0, 2, 3, 1).contiguous()
    run, eager = runtime.for_pixels(network, network, size), torch.inference_mode()(network)
    onnx = 5 * bare.seconds(run, [image.numpy()] * (len(files) // 5))
    return decoding + min(
        onnx, 20 * bare.seconds(eager, [image.permute(0, 3, 1, 2)] * (len(files) // 20))
    )


def main(model, folder, how):
    if how == "fastai":
        import fastai.vision.all  # noqa: F401
    bundle = ImageBundle.load(
        {n: Path(model, n).read_bytes() for n in (BUNDLE_CONFIG, BUNDLE_WEIGHTS)}, DEVICE
    )
    start, files = time.perf_counter(), sorted(Path(folder).rglob("*.jpg"))
    arguments = bundle.network.eval(), files, bundle.decoding.size
    if how == "ceiling":
        return {"seconds": ceiling(*arguments)}
    scores = {"stock": stock, "fastai": with_fastai, "tuned": tuned}[how](*arguments)
    answers = zip(files, scores.argmax(1).tolist(), strict=True)
    labels = {str(file.relative_to(folder)): bundle.classes[number] for file, number in answers}
    return {"seconds": time.perf_counter() - start, "labels": labels}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
