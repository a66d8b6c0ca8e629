"""Train on the job's dataset, with checkpoints, and score and explain the model that is kept."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from clfq.data.manifest import Manifest
from clfq.errors import BadInput
from clfq.jobs.record import DATASET, Outcome
from clfq.ml import BUNDLE_WEIGHTS
from clfq.ml.bundle import Bundle
from clfq.ml.examples import Examples
from clfq.ml.fitting import Fitting
from clfq.ml.plan import Plan
from clfq.ml.training import Trainer
from clfq.specs import TrainSpec
from clfq_worker import pixels, splits
from clfq_worker.context import Context
from clfq_worker.explain import explain
from clfq_worker.features import Trunk
from clfq_worker.resumable import Resumable


def run(context: Context) -> Outcome:
    spec, store = TrainSpec(**context.job.spec), context.store
    dataset = Manifest.load(store.read(context.job.files[DATASET]))
    plan, trunk = Plan.load(context.outputs("prepare")[0]["plan"]), Trunk.of_job(context)
    network = trunk.network(len(dataset.classes), to_train=True)
    shards = [splits.pixel_shard(context, digest, dataset.size) for digest in dataset.pixels]
    features = _features(context, dataset, trunk) if plan.head or plan.probe else {}
    fitting = Fitting(
        plan, network, splits.examples(context, dataset, shards), features, context.tick
    )

    resumable = Resumable(context, fitting)
    trainer = resumable.run()
    fitting.tick = context.alive  # so near the end, finishing is quicker than handing back
    recalls = {dataset.classes.index(name): recall for name, recall in spec.recall.items()}
    fitted = fitting.finish(trainer, recalls)
    decoding = pixels.planned(context, "scale")
    bundle = Bundle(dataset.classes, decoding, plan.architecture, network, fitted.calibration)
    result, report = explain(context, dataset, fitting, trainer, fitted)

    files = {name: store.put(data, cache=True) for name, data in (bundle.dump() | report).items()}
    params = _settings(fitting, trainer) | {
        "weights_digest": files[BUNDLE_WEIGHTS],
        "trained_on": context.device.type,
        "python_version": platform.python_version(),
        **{f"{name}_version": version(name) for name in ("clfq", "torch", "timm", "pillow")},
    }
    return Outcome(
        output={"params": params},
        files=files,
        result=(context.job.result or {}) | result,
        points=resumable.points(),
    )


def _features(context: Context, dataset: Manifest, trunk: Trunk) -> dict[str, Examples]:
    shards = []
    for digest, (_, images) in zip(trunk.stored(dataset.pixels), dataset.packs, strict=True):
        if digest is None:
            raise BadInput("The store has lost some of the features. Submit the job again.")
        shards.append(context.store.mapped(digest, np.float32, []).reshape(images, -1))
    return splits.examples(context, dataset, shards)


def _settings(fitting: Fitting, trainer: Trainer) -> dict[str, Any]:
    recipe = asdict(trainer.recipe)
    augment = recipe.pop("augment")
    tune = "head" if fitting.stage == "head" else fitting.plan.tune
    return {**recipe, **augment, "tune": tune}
