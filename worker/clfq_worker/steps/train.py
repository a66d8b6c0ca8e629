"""Train on the job's dataset, with checkpoints, and score the model that is kept."""

import json
import platform
from dataclasses import asdict
from importlib.metadata import version

import numpy as np

from clfq.data.manifest import SPLITS, Manifest
from clfq.errors import BadInput
from clfq.jobs.record import DATASET, Outcome
from clfq.ml import BUNDLE_WEIGHTS
from clfq.ml.bundle import Bundle
from clfq.ml.images import cnn
from clfq.ml.images.examples import ImageExamples
from clfq.ml.recipe import Recipe, calibrate_and_score
from clfq.ml.rows import Rows
from clfq.specs import TrainSpec
from clfq_worker import pixels
from clfq_worker.context import Context
from clfq_worker.resumable import Resumable


def run(context: Context) -> Outcome:
    spec, store = TrainSpec(**context.job.spec), context.store
    dataset = Manifest.load(store.read(context.job.files[DATASET]))
    decoding = pixels.planned(context, "scale")
    splits = _examples(context, dataset)
    if spec.patience and "val" not in splits:
        raise BadInput("--patience watches the validation score, but --split leaves no val images.")

    classes = len(dataset.classes)
    chosen = spec.model_dump(include={"epochs", "batch_size", "lr", "seed", "patience"})
    recipe = Recipe.suited(decoding.size, len(splits["train"].labels), classes, **chosen)
    trainer = recipe.trainer(splits, classes)
    resumable = Resumable(context, trainer)
    resumable.run()
    bundle = Bundle(dataset.classes, decoding, recipe.architecture, trainer.network)
    metrics = calibrate_and_score(bundle, splits, context.alive)

    files = {name: store.put(data, cache=True) for name, data in bundle.dump().items()}
    params = asdict(recipe) | {
        "architecture": json.dumps(recipe.architecture),
        "weights_digest": files[BUNDLE_WEIGHTS],
        "trained_on": context.device.type,
        "python_version": platform.python_version(),
        **{f"{name}_version": version(name) for name in ("clfq", "torch", "pillow", "numpy")},
    }
    at = trainer.position
    result = {"metrics": metrics, "epochs": len(at.curves), "best_epoch": at.best_epoch}
    return Outcome(
        output={"params": params},
        files=files,
        result=(context.job.result or {}) | result,
        points=resumable.points(),
    )


def _examples(context: Context, dataset: Manifest) -> dict[str, ImageExamples]:
    shards = []
    for digest in dataset.pixels:
        context.tick()
        shards.append(context.store.mapped(digest, np.uint8, (dataset.size, dataset.size, 3)))
    numbers = {name: number for number, name in enumerate(dataset.classes)}
    splits = {}
    for name in SPLITS:
        # In the order of their content, so that renaming files changes nothing.
        chosen = [s for s in dataset.samples if s.split == name]
        chosen.sort(key=lambda sample: (sample.content, sample.label))
        if chosen:
            rows = Rows(shards, [(sample.pack, sample.row) for sample in chosen])
            labels = [numbers[str(sample.label)] for sample in chosen]
            splits[name] = ImageExamples(rows, labels, cnn.AUGMENT, context.device)
    return splits
