"""Write bundles of the default backbones and of a torchvision one, with their answers.

Their tensors are named by timm and torchvision, so a new version of either could stop them opening.
Run it once for each bundle format: python -m formats.freeze_backbones formats/backbones-v2.zip
"""

import json
import sys
import zipfile

import torch

from clfq.ml import auto
from clfq.ml.images import backbones
from clfq.ml.images.bundle import ImageBundle, build
from clfq.ml.images.decode import Decoding, decode_all
from support.pictures import encoded, photo

MODELS = (auto.backbone("normal", False).model, auto.backbone("best", False).model, "mnasnet0_5")
SIZE = 56
PERIOD = 13  # each tensor repeats so few values that a hundred megabytes compress to kilobytes


def generated(model, files):
    torch.manual_seed(0)
    architecture, decoding = backbones.find(model).architecture(SIZE), Decoding(SIZE)
    network = build(architecture, 3, torch.device("cpu")).requires_grad_(False)
    for parameter in network.parameters():
        cycle = torch.randn(PERIOD) / parameter[0].numel() ** 0.5
        repeated = cycle.repeat(parameter.numel() // PERIOD + 1)[: parameter.numel()]
        parameter.copy_(repeated.view(parameter.shape))
    pixels = torch.tensor(decode_all(files, decoding).pixels).permute(0, 3, 1, 2)
    for layer in network.modules():
        layer.momentum = 1.0  # so that one batch sets the statistics
    network.train().features(pixels)
    network.head.standardise(network.eval().features(pixels))
    return ImageBundle(["a", "b", "c"], decoding, architecture, network)


def main(target):
    files = [encoded(photo(seed, (12, 12))) for seed in range(6)]
    with zipfile.ZipFile(target, "x", zipfile.ZIP_LZMA) as archive:
        for number, file in enumerate(files):
            archive.writestr(f"{number}.png", file)
        for model in MODELS:
            bundle = generated(model, files)
            answers = json.dumps(bundle.predict(files).probabilities.tolist())
            for name, content in (bundle.dump() | {"answers.json": answers}).items():
                archive.writestr(f"{model}/{name}", content)


if __name__ == "__main__":
    main(sys.argv[1])
