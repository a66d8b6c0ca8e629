"""From a spec to a job that is ready to queue. Whatever can be refused is refused in here."""

import os
import statistics
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clfq import models, text, weights
from clfq.cluster.home import LOOPBACK
from clfq.cluster.join import Cluster
from clfq.errors import BadInput
from clfq.jobs.ledger import Draft
from clfq.jobs.record import DATASET, LISTING, SPLIT_FROM, WEIGHTS, Record, Shard
from clfq.jobs.steps import steps
from clfq.listing import Images, Lacks, is_file_of_rows
from clfq.ml import auto
from clfq.reporter import Reporter
from clfq.settings import Settings, current_user
from clfq.specs import (
    DECODING,
    OWN_MODELS,
    EvaluateSpec,
    PredictSpec,
    PreprocessSpec,
    Spec,
    SweepSpec,
    TrainSpec,
)
from clfq.store.blobs import Store

if TYPE_CHECKING:
    from clfq.sheets import InputRows, TrainingRows

# Options that decide what is read, and so are settled once a job has made its dataset.
_READING = (
    "images",
    "sheet",
    "encoding",
    "header",
    "label",
    "label_pattern",
    "ignore",
    "group_by",
    "group_pattern",
    "val_data",
    "test_data",
)
_DATASETS = ("preprocess", "train", "sweep")

Output = str | os.PathLike[str] | None


class DryRun(Record):
    """How the data was understood, and what would run."""

    kind: str
    data: list[str]  # in words
    classes: list[str]
    counts: dict[str, int]  # exact for a table, unless it has --split-from
    model: str | None
    steps: list[str]
    spec: dict[str, Any]


def _lacking(spec: PredictSpec, output: Output, config: Mapping[str, Any]) -> Lacks | None:
    if not spec.append:
        return None
    if output is None:
        raise BadInput("--append adds to a file, so give it with -o.")
    from clfq.appending import Earlier

    earlier = Earlier(Path(output))
    if config:
        earlier.check(config["classes"], spec)
    return earlier.lacks


class Submission:
    """Checks the data first, and only then calls `join`, unless the job needs another's files."""

    def __init__(
        self,
        spec: Spec,
        settings: Settings,
        join: Callable[[], Cluster],
        reporter: Reporter,
        output: Output = None,
    ) -> None:
        self._spec, self._settings, self._join, self._reporter = spec, settings, join, reporter
        self._needs: dict[str, int] = {}
        self._model: models.Model | None = None
        self._data: Images | TrainingRows | InputRows | None = None
        if isinstance(spec, PredictSpec | EvaluateSpec):
            self._data = self._inputs(spec, output)
        elif not spec.data.startswith("job:"):
            self._data = self._labelled()
        self._noun = self._data.noun if self._data else ""
        if self._data:
            self._check()
        if isinstance(spec, PreprocessSpec):
            self._follow_earlier_datasets(spec)
        if not self._data:
            self._check()

    @cached_property
    def _cluster(self) -> Cluster:
        return self._join()

    def _labelled(self) -> "Images | TrainingRows":
        spec = self._spec
        assert isinstance(spec, PreprocessSpec)
        if is_file_of_rows(spec.data, self._settings):
            from clfq import sheets

            if not sheets.names_images(
                table := sheets.open_table(spec.data, spec, self._settings), spec
            ):
                spec.check("row")
                return sheets.TrainingRows(table, spec, self._settings, self._reporter)
        return Images(spec, self._settings, self._reporter)

    def _inputs(self, spec: PredictSpec | EvaluateSpec, output: Output) -> "Images | InputRows":
        if spec.data.startswith("job:"):
            raise BadInput(f"{spec.kind} reads a folder or a file, not {spec.data}.")
        if spec.data.isdecimal() and Path(spec.model).exists() and not Path(spec.data).exists():
            raise BadInput(f"The model comes first: {spec.kind} {spec.data} {spec.model}")
        if not (model := models.in_folder(spec.model)):
            models.check_written(spec.model)
        tabular = is_file_of_rows(spec.data, self._settings)
        self._model = model = model or models.find(self._cluster, spec.model)
        config = model.config(self._cluster) or {}
        self._needs |= {"model": model.job.id} if model.job else {}
        if "columns" not in config and not (model.job and model.job.noun == "row"):
            try:
                lacks = _lacking(spec, output, config) if isinstance(spec, PredictSpec) else None
                return Images(spec, self._settings, self._reporter, config.get("classes"), lacks)
            except BadInput as refusal:
                why = (
                    f"Model {spec.model} takes images, not rows, so {spec.data} must list images. "
                )
                raise BadInput(why * tabular + str(refusal)) from None
        if not tabular:
            raise BadInput(
                f"Model {spec.model} was trained on a table, but {spec.data} is not one."
            )
        from clfq import sheets

        table = sheets.open_table(spec.data, spec, self._settings, config.get("columns", ()))
        return sheets.InputRows(table, spec, config.get("columns"), self._reporter)

    def _check(self) -> None:
        spec, data = self._spec, self._data
        spec.check(self._noun)
        if not isinstance(spec, TrainSpec):
            return
        if data and (pool := getattr(data, "pool", None)):
            if unknown := spec.recall.keys() - set(classes := getattr(data, "classes", ())):
                known = text.some(classes, 10)
                raise BadInput(
                    f"--recall: there is no class {text.some(unknown)}. There are: {known}."
                )
            watched = spec.patience or spec.recall or spec.kind == "sweep"
            if watched and "val" not in {*pool.own, *pool.shares(spec.split)}:
                what = "A sweep needs" if spec.kind == "sweep" else "--patience and --recall need"
                raise BadInput(f"{what} a validation set, but --split gives none.")
        for name in self._tried("model") if self._noun == "image" else ():
            if name not in ("auto", *OWN_MODELS):
                weights.full_name(name, self._settings, self._reporter)
        self._own_weights = weights.read_file(spec) if spec.weights else None

    def _tried(self, option: str) -> list[str]:
        spec = self._spec
        swept = isinstance(spec, SweepSpec) and spec.tries.get(option)
        return list(swept or [getattr(spec, option)])

    def _follow_earlier_datasets(self, spec: PreprocessSpec) -> None:
        """`job:N` is resized and split as job N was, except where the options say otherwise."""
        inherited: dict[str, Any] = {}
        if not self._data:
            if fixed := spec.given(_READING):
                raise BadInput(
                    f"{fixed[0]} cannot change {spec.data}. Give the original data instead."
                )
            earlier = models.source_job(self._cluster, spec.data, "a dataset", _DATASETS)
            self._needs[DATASET], self._noun = earlier.id, earlier.noun
            kept = {*DECODING, "decimal", "dates"}.difference(getattr(spec, "tries", ()))
            inherited = {k: earlier.spec[k] for k in kept if k not in spec.model_fields_set}
            if spec.split is None and spec.split_from is None:
                inherited["split_from"] = earlier.id
        if split_from := inherited.get("split_from", spec.split_from):
            earlier = models.source_job(self._cluster, str(split_from), "a split", _DATASETS)
            if earlier.noun != self._noun:
                raise BadInput(
                    f"--split-from {earlier.id}: that job split {earlier.noun}s, not {self._noun}s."
                )
            self._needs[SPLIT_FROM] = earlier.id
            inherited["split"] = spec.split or earlier.spec["split"]
        self._spec = spec.model_copy(update=inherited)

    def draft(self) -> Draft:
        """Upload what the store lacks."""
        spec, cluster = self._spec, self._cluster
        for other in spec.after:
            models.usable(cluster.ledger.job(other))
        store = replace(cluster.store, owner=uuid.uuid4().hex)
        inputs: dict[str, str] = {}
        if self._model:
            inputs |= {name: store.put(data) for name, data in self._model.files.items()}
            spec = spec.model_copy(update={"model": self._model.name})
        elif isinstance(spec, TrainSpec) and self._noun == "image":
            inputs |= self._weights(spec, store)
        shards: list[Shard] = []
        if self._data:
            inputs[LISTING], shards = self._data.put(store)
        plan = steps(spec, self._noun)
        return Draft(
            store.owner, current_user(), spec, plan, inputs, self._needs, shards, self._noun
        )

    def _weights(self, spec: TrainSpec, store: Store) -> Mapping[str, str]:
        """Other machines' workers may not reach the model hub, so they are offered its weights."""
        if self._own_weights:
            return {WEIGHTS: store.put(self._own_weights)}
        config = self._cluster.stack.config() if self._cluster.stack else None
        if spec.from_scratch or (config and config.listen == LOOPBACK and config.workers != 0):
            return {}
        parts = self._data.parts if isinstance(self._data, Images) else []
        # With files so small, auto will train from scratch.
        tiny = statistics.median([f.size for part in parts for f in part.files if f] or [0]) < 1500
        gpu = spec.device != "cpu" and any(worker.gpu for worker in self._cluster.roster.workers())
        for model in self._tried("model"):
            if model not in ("auto", *OWN_MODELS):
                name = weights.full_name(model, self._settings, self._reporter)
                weights.offer(store, name, self._reporter)
            for effort in self._tried("effort") if model == "auto" and not tiny else ():
                weights.offer(store, auto.backbone(effort, gpu).model, self._reporter)
        return {}

    def dry_run(self) -> DryRun:
        spec, data = self._spec, self._data
        said, counts = data.preview(spec) if data else ([f"The dataset of {spec.data}."], {})
        model = self._model.name if self._model else None
        if isinstance(spec, TrainSpec):
            chosen = (
                "a pretrained backbone, or cnn if tiny" if self._noun == "image" else "gbdt and mlp"
            )
            model = ", ".join(
                f"auto ({chosen})" if name == "auto" else name for name in self._tried("model")
            )
            model += f"; {text.count(spec.total, 'trial')}" if isinstance(spec, SweepSpec) else ""
        return DryRun(
            kind=spec.kind,
            data=said,
            classes=getattr(data, "classes", None) or [],
            counts=counts,
            model=model,
            steps=[step.name for step in steps(spec, self._noun)],
            spec=spec.model_dump(),
        )
