"""Settle how the model trains, and find the shards whose features the store lacks."""

import json
from collections import Counter
from dataclasses import asdict

import numpy as np
import torch

from clfq import text
from clfq.data.manifest import Manifest
from clfq.errors import BadInput
from clfq.jobs.record import DATASET, Outcome
from clfq.ml import plan as plans
from clfq.ml.images import backbones
from clfq.ml.images.transfer import suited_stretch
from clfq.specs import TrainSpec
from clfq_worker import splits
from clfq_worker.context import Context
from clfq_worker.features import Trunk


def run(context: Context) -> Outcome:
    spec, chosen = TrainSpec(**context.job.spec), context.outputs("plan")[0]
    dataset = Manifest.load(context.store.read(context.job.files[DATASET]))
    _check_validation(spec, dataset)
    images, options = dataset.counts()["train"], spec.model_dump()
    if spec.layers:
        plan = plans.for_layers(dataset.size, images, options)
    elif chosen["model"] == "cnn":
        plan = plans.for_cnn(dataset.size, images, len(dataset.classes), options)
    else:
        architecture = backbones.find(chosen["model"]).architecture(dataset.size)
        architecture["stretch"] = _stretch(context, dataset)
        plan = plans.for_backbone(architecture, bool(chosen["weights"]), images, options)

    shards = (
        Trunk(context, plan.architecture, chosen["weights"]).lacking(dataset)
        if chosen["weights"]
        else []
    )
    output = {
        "plan": asdict(plan),
        "params": {"architecture": json.dumps(plan.architecture)[:5000]},
    }
    return Outcome(output=output, shards=shards)


def _stretch(context: Context, dataset: Manifest) -> list[float]:
    train = [sample for sample in dataset.samples if sample.split == "train"]
    pack = Counter(sample.pack for sample in train).most_common(1)[0][0]
    rows = sorted(sample.row for sample in train if sample.pack == pack)[:128]
    shard = splits.pixel_shard(context, dataset.pixels[pack], dataset.size)
    return suited_stretch(torch.from_numpy(np.array(shard[rows, ::4, ::4])))


def _check_validation(spec: TrainSpec, dataset: Manifest) -> None:
    validated = {sample.label for sample in dataset.samples if sample.split == "val"}
    if spec.patience and not validated:
        raise BadInput("--patience watches the validation score, but --split leaves no val images.")
    if absent := spec.recall.keys() - validated:
        raise BadInput(
            f"--recall is fitted on validation, which has no image of {text.some(absent)}."
        )
