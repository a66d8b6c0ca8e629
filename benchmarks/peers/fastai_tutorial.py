"""fastai's tutorial: a vision_learner for three epochs, then predictions for the test folder.

Usage: fastai_tutorial.py FOLDER SEED MODEL fine_tune|all, where FOLDER holds train/, val/ and
test/, and MODEL is timm's name. `all` trains every layer from the start.
"""

import json
import multiprocessing
import sys
import time

import timm
from fastai.vision import all as fastai

multiprocessing.set_start_method("fork", force=True)  # the default starts a loader far more slowly


def main(folder, seed, model, how):
    timm.create_model(model, pretrained=True)
    start = time.perf_counter()
    fastai.set_seed(seed)
    loaders = fastai.ImageDataLoaders.from_folder(
        folder, train="train", valid="val", item_tfms=fastai.Resize(224)
    )
    learner = fastai.vision_learner(loaders, model, metrics=fastai.error_rate)
    files = fastai.get_image_files(f"{folder}/test")
    with learner.no_bar(), learner.no_logging():
        if how == "all":
            learner.unfreeze()
            learner.fit_one_cycle(3, slice(1e-5, 1e-3))
        else:
            learner.fine_tune(3)
        probabilities, _ = learner.get_preds(dl=loaders.test_dl(files))
    answers = [loaders.vocab[int(number)] for number in probabilities.argmax(1)]
    right = sum(answer == file.parent.name for answer, file in zip(answers, files, strict=True))
    print(json.dumps({"seconds": time.perf_counter() - start, "accuracy": right / len(files)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
