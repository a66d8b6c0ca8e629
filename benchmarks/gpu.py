"""The GPU path beside stock scripts, from JPEG files to the result. It needs only ml/ and timm.

No queue, store or MLflow is involved. The photos are generated and ResNet-18 starts from random
weights, so that this runs with no data and no network; neither changes the work that is done.
"""

import argparse
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torchvision import transforms

sys.path.append(str(Path(__file__).with_name("peers")))

import torch_predict
import torch_train

import clfq.ml
from clfq.ml.examples import Examples
from clfq.ml.images import backbones, plan
from clfq.ml.images.bundle import ImageBundle, build
from clfq.ml.images.decode import Decoding, decode_all
from clfq.ml.images.fitting import Fitting

DEVICE = torch.device(torch_train.DEVICE)
CATDOG = tomllib.loads((Path(clfq.ml.__file__).parents[1] / "recipes/catdog-cnn.toml").read_text())


def generate(root, images):
    draw = np.random.default_rng(0)
    for split, count in (("train", images), ("val", images // 8), ("test", images // 8)):
        for number in range(count):
            (folder := root / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(draw.integers(0, 256, (48, 64, 3), dtype=np.uint8))
            coarse.resize((500, 375)).save(folder / f"{number}.jpg", quality=85)


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def ours(root, chosen, decoding):
    splits = {}
    for split in ("train", "val", "test"):
        files = sorted((root / split).rglob("*.jpg"))
        pixels = decode_all(
            [file.read_bytes() for file in files], decoding, torch.get_num_threads()
        ).pixels
        splits[split] = Examples(pixels, [file.parent.name == "b" for file in files], DEVICE)
    fitting = Fitting(chosen, build(chosen.architecture, 2, DEVICE), splits, {})
    (trainer := fitting.trainer()).run()
    fitting.finish(trainer, {})


def stock(root, model, recipe, size, how):
    transform = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor()])
    kind = torch.optim.RMSprop if recipe.optimizer == "rmsprop" else torch.optim.AdamW
    optimiser = kind(model.parameters(), 1e-3)
    torch_train.train(root, model, optimiser, transform, recipe.epochs, recipe.batch_size, how)


class Plain(torch.nn.Module):
    """`cnn`'s layers in a stock script: one view of each image."""

    def __init__(self, architecture):
        super().__init__()
        self.cnn = build(architecture, 2, DEVICE)

    def forward(self, images):
        return self.cnn.head(self.cnn.trunk(images).amax((2, 3)))


def comparisons(root, images, epochs):
    layers = [{"stride": 1, "padding": "valid"} | layer for layer in CATDOG["layers"]]
    catdog = plan.for_layers(150, images, CATDOG | {"layers": layers, "epochs": epochs})
    cnn = plan.for_cnn(96, images, 2, {"epochs": epochs})
    architecture = backbones.find("resnet18").architecture(224)
    resnet = plan.for_backbone(architecture, False, images, {"epochs": max(1, epochs // 2)})
    for work, chosen, size, model, how, target in (
        ("Training `cnn`", cnn, 96, Plain(cnn.architecture), "stock", 5),
        ("Training `catdog-cnn`", catdog, 150, torch_train.catdog(), "stock", 5),
        (
            "Training all of ResNet-18",
            resnet,
            224,
            timm.create_model("resnet18", num_classes=2),
            "amp",
            2,
        ),
    ):
        yield (
            work,
            timed(ours, root, chosen, Decoding(size)),
            timed(stock, root, model, chosen.body, size, how),
            target,
        )

    bundle = ImageBundle(
        ["a", "b"], Decoding(224), architecture, build(architecture, 2, DEVICE).eval()
    )
    files = sorted((root / "train").rglob("*.jpg"))
    seconds = timed(lambda: bundle.predict([file.read_bytes() for file in files]))
    work = f"Predicting with ResNet-18, {images / seconds:,.0f} images a second"
    yield work, seconds, timed(torch_predict.stock, bundle.network, files, 224), 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=8000)
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    print(
        torch.cuda.get_device_name()
        if DEVICE.type == "cuda"
        else "No GPU: this only checks the script."
    )
    print("| Work | clfq, s | Stock script, s | Ratio | Target |\n|---|---|---|---|---|")
    torch.nn.Conv2d(1, 1, 1, device=DEVICE)(torch.ones(1, 1, 1, device=DEVICE))  # starts CUDA
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch), arguments.images)
        for work, own, peer, target in comparisons(
            Path(scratch), arguments.images, arguments.epochs
        ):
            print(f"| {work} | {own:.2f} | {peer:.2f} | {peer / own:.2f} | {target} |", flush=True)


if __name__ == "__main__":
    main()
