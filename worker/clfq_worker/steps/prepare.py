"""Settle how the model trains, and find the shards whose features the store lacks."""

import json
from collections import Counter
from dataclasses import asdict

import numpy as np
import torch

from clfq.data.manifest import Manifest
from clfq.jobs.record import DATASET, Outcome
from clfq.ml.images import backbones
from clfq.ml.images import plan as plans
from clfq.ml.images.transfer import suited_stretch
from clfq.specs import TrainSpec
from clfq_worker import results
from clfq_worker.context import Context
from clfq_worker.images import splits
from clfq_worker.images.features import Trunk


def run(context: Context) -> Outcome:
    spec, chosen = TrainSpec(**context.job.spec), context.outputs("plan")[0]
    dataset = Manifest.load(context.store.read(context.job.files[DATASET]))
    results.check_validation(context, {s.label for s in dataset.samples if s.split == "val"})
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
