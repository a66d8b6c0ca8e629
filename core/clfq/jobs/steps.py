"""The steps of each kind of job. A worker has a module for each, of the same name."""

from typing import Any, NamedTuple

from clfq.jobs.record import PUBLISH, SEARCH, Step
from clfq.ml.auto import TABLE_MODELS
from clfq.specs import Spec


class Activity(NamedTuple):
    """What a step is called while it runs, and what its progress counts, if anything."""

    words: str
    unit: str | None = None

    @property
    def in_passing(self) -> str:
        return self.words[0].lower() + self.words[1:]


ACTIVITIES = {
    "plan": Activity("Planning", "download"),
    "decode": Activity("Preprocessing", "image"),
    "scale": Activity("Preprocessing"),
    "rescale": Activity("Scaling deep images", "image"),
    "split": Activity("Finding copies and splitting"),
    "prepare": Activity("Planning the training"),
    "embed": Activity("Extracting features", "image"),
    "train": Activity("Training", "epoch"),
    "publish": Activity("Logging to MLflow"),
    "predict": Activity("Predicting", "image"),
    "merge": Activity("Merging"),
    "tabulate": Activity("Preprocessing"),
    "rival": Activity("Training a network", "epoch"),
    "fit": Activity("Training", "epoch"),
    "classify": Activity("Predicting", "row"),
    "collate": Activity("Merging"),
    "score": Activity("Scoring"),
    "search": Activity("Sweeping", "trial"),
    "crown": Activity("Scoring the winner"),
}


def activity(step: str | None) -> Activity:
    return ACTIVITIES.get(step or "", Activity("Running"))


def steps(spec: Spec, noun: str) -> list[Step]:
    device: Any = getattr(spec, "device", "cpu")
    images = noun == "image"
    if images:
        # The plan suits the device, so it is made where the training will run.
        decode = [Step("decode", sharded=True), Step("scale"), Step("rescale", sharded=True)]
        dataset = [Step("plan", device), *decode, Step("split")]
        learn = [Step("prepare"), Step("embed", device, sharded=True), Step("train", device)]
        label = Step("predict", device, sharded=True)
    else:
        dataset = [Step("tabulate")]
        parts = TABLE_MODELS.get(getattr(spec, "model", ""))
        trees_alone = parts and not parts.network
        learn = [Step("fit")] if trees_alone else [Step("rival", device), Step("fit", device)]
        label = Step("classify", "gpu" if device == "gpu" else "cpu", sharded=True)
    return {
        "preprocess": [*dataset, PUBLISH],
        "train": [*dataset, *learn, PUBLISH],
        "sweep": [*dataset, SEARCH, Step("crown", device), PUBLISH],
        "predict": [label, Step("merge" if images else "collate")],
        "evaluate": [label, Step("score"), PUBLISH],
    }[spec.kind]
