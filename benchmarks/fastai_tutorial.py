"""fastai's tutorial: vision_learner(resnet18).fine_tune(3), then predictions for the test folder.

Usage: fastai_tutorial.py FOLDER SEED WEIGHTS, where FOLDER holds train/, val/ and test/.
WEIGHTS is timm's name for ResNet-18's weights. Prints one JSON line. The clock starts after the
imports and the download.
"""

import json
import sys
import time

import timm
from fastai.vision import all as fastai


def main(folder, seed, weights):
    timm.create_model(weights, pretrained=True)
    start = time.perf_counter()
    fastai.set_seed(seed)
    loaders = fastai.ImageDataLoaders.from_folder(
        folder, train="train", valid="val", item_tfms=fastai.Resize(224)
    )
    learner = fastai.vision_learner(loaders, weights, metrics=fastai.error_rate)
    files = fastai.get_image_files(f"{folder}/test")
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(3)
        probabilities, _ = learner.get_preds(dl=loaders.test_dl(files))
    answers = [loaders.vocab[int(number)] for number in probabilities.argmax(1)]
    errors = sum(answer != file.parent.name for answer, file in zip(answers, files, strict=True))
    print(
        json.dumps({"seconds": time.perf_counter() - start, "errors": errors, "images": len(files)})
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
