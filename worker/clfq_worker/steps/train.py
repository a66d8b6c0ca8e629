"""Train on the job's dataset, with checkpoints, and score and explain the model that is kept."""

from dataclasses import asdict
from typing import Any

import numpy as np

from clfq import text
from clfq.data.manifest import Manifest
from clfq.errors import BadInput
from clfq.jobs.record import DATASET, Outcome
from clfq.ml.bundle import dump_seen
from clfq.ml.examples import Examples
from clfq.ml.images.bundle import ImageBundle
from clfq.ml.images.fitting import Fitting
from clfq.ml.images.plan import Plan
from clfq.ml.recipe import Recipe
from clfq.ml.training import Trainer
from clfq.reports.training import overfitting
from clfq.specs.base import VIEWS
from clfq_worker import results
from clfq_worker.context import Context
from clfq_worker.halving import Outrun
from clfq_worker.images import explain, pixels, splits
from clfq_worker.images.features import Trunk
from clfq_worker.resumable import Resumable


def run(context: Context) -> Outcome:
    store = context.store
    dataset = Manifest.load(store.read(context.job.files[DATASET]))
    plan, trunk = Plan.load(context.outputs("prepare")[0]["plan"]), Trunk.of_job(context)
    network = trunk.network(len(dataset.classes), to_train=True)
    shards = [splits.pixel_shard(context, digest, dataset.size) for digest in dataset.pixels]
    features = _features(context, dataset, trunk) if plan.head or plan.probe else {}
    fitting = Fitting(
        plan, network, splits.examples(context, dataset, shards), features, context.tick
    )

    resumable = Resumable(context, fitting.trainer)
    context.log(f"training {_title(fitting, resumable.learner.recipe, fitting.stage == 'head')}")
    try:
        trainer = resumable.run()
    except Outrun:
        return results.stopped(context, resumable)
    fitting.tick = context.alive  # so near the end, finishing is quicker than handing back
    calibration, scores = fitting.finish(trainer, results.recalls(context, dataset.classes))
    decoding = pixels.planned(context, "scale")
    bundle = ImageBundle(dataset.classes, decoding, plan.architecture, network, calibration)
    seen = {
        split: explain.hashes(s.content for s in dataset.samples if s.split == split)
        for split in ("train", "val")
    }
    probe = None if trainer.position.best_epoch else plan.probe  # fine-tuning did not beat it
    kept, frozen = probe or trainer.recipe, bool(probe) or fitting.stage == "head"
    recipe = asdict(kept)
    trained = results.Trained(
        title=_title(fitting, kept, frozen),
        classes=dataset.classes,
        bundle=bundle.dump() | dump_seen(seen),
        calibration=calibration,
        scores=scores,
        options=_settled(context, fitting, kept, frozen) | {"size": dataset.size},
        notes=_notes(fitting, trainer, context.job.spec),
        params={**recipe.pop("augment"), **recipe, "tune": "head" if frozen else plan.tune},
        curves_of="the fine-tuning that was tried, and not kept" if probe else "",
    )
    return results.conclude(
        context, resumable, trained, explain.evidence(context, dataset, fitting, trainer, trained)
    )


def _features(context: Context, dataset: Manifest, trunk: Trunk) -> dict[str, Examples]:
    shards = []
    for digest, (_, images) in zip(trunk.stored(dataset.pixels), dataset.packs, strict=True):
        if digest is None:
            raise BadInput("The store has lost some of the features. Submit the job again.")
        shards.append(context.store.mapped(digest, np.float32, []).reshape(images, -1))
    return splits.examples(context, dataset, shards)


def _title(fitting: Fitting, recipe: Recipe, frozen: bool) -> str:
    plan, how = fitting.plan, "from scratch"
    name = plan.architecture.get("model", plan.architecture["name"])
    if fitting.features:
        how = {"last": "last layers tuned", "all": "all layers tuned"}[plan.tune]
        how = "frozen, with a new head" if frozen else how
    return f"{name}, {how}, {text.count(recipe.epochs, 'epoch')}"


def _settled(context: Context, fitting: Fitting, recipe: Recipe, frozen: bool) -> dict[str, Any]:
    """The options that make this very model, with no choice left open."""
    options: dict[str, Any] = {"model": context.outputs("plan")[0]["model"]}
    if frozen:
        options |= {"tune": "head"} | dict.fromkeys(("augment", *VIEWS))
    elif fitting.features:
        options["tune"] = fitting.plan.tune
    names = (
        "epochs",
        "batch_size",
        "lr",
        "optimizer",
        "schedule",
        "weight_decay",
        "label_smoothing",
        "patience",
    )
    return options | {name: getattr(recipe, name) for name in names}


def _notes(fitting: Fitting, trainer: Trainer, spec: dict[str, Any]) -> list[str]:
    at, notes = trainer.position, []
    if fitting.stage == "body" and fitting.plan.good_enough and fitting.probe_score is not None:
        metric = text.metric(spec["metric"])
        ending = (
            f"and had a better {metric} there"
            if at.best_epoch
            else f"but had no better {metric} there, so the frozen model is kept"
        )
        notes.append(
            f"With its pretrained layers frozen, the model's balanced accuracy on validation was "
            f"{fitting.probe_score:.1%}. Fine-tuning was tried, {ending}."
        )
    if fitting.stage == "head" and spec["lr"] and not spec["optimizer"]:
        notes.append(
            "Since a rate was given, the head was trained by Adam. A job with no rate uses SGD, "
            "so its lr in MLflow does not compare with this one."
        )
    if trainer.weights is not None:
        notes.append(
            "The classes are uneven, so rare ones were drawn more often in training, and are "
            "predicted from a lower probability. --no-balance turns that off."
        )
    augment = "--augment strong"
    if fitting.stage == "head" and spec["lr"]:  # a head's rate would not suit fine-tuning
        augment = f"`submit train` with {augment} and no --lr"
    augment += ", which also fine-tunes" * (fitting.stage == "head")
    untried = {
        augment: spec["augment"] != "strong" and spec["tune"] != "head",
        "a pretrained --model": not fitting.features,
    }
    remedies = [remedy for remedy, open_to_try in untried.items() if open_to_try]
    if at.best_epoch and (note := overfitting(at.curves, remedies)):
        notes.append(note)
    return notes
