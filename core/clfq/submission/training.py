"""The jobs that make a dataset, and perhaps a model: preprocess, train and sweep."""

import statistics
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from clfq import models, text, weights
from clfq.cluster.home import LOOPBACK
from clfq.cluster.join import Cluster
from clfq.data.layout import class_finder
from clfq.errors import BadInput
from clfq.jobs.record import DATASET, SPLIT_FROM, WEIGHTS
from clfq.listing import Images, is_file_of_rows
from clfq.ml import auto
from clfq.reporter import Reporter
from clfq.settings import Settings
from clfq.specs import (
    DECODING,
    PreprocessSpec,
    SweepSpec,
    TrainSpec,
)
from clfq.store.blobs import Store
from clfq.submission.base import Submission

if TYPE_CHECKING:
    from clfq.sheets import TrainingRows

# Options that decide what is read, and so are settled once a job has made its dataset.
_READING = (
    "images",
    "sheet",
    "encoding",
    "header",
    "label",
    "label_pattern",
    "ignore",
    "categorical",
    "group_by",
    "group_pattern",
    "val_data",
    "test_data",
)


class Training(Submission):
    _spec: PreprocessSpec
    _data: Images | TrainingRows | None

    def __init__(
        self,
        spec: PreprocessSpec,
        settings: Settings,
        join: Callable[[], Cluster],
        reporter: Reporter,
    ) -> None:
        super().__init__(settings, join, reporter)
        self._spec = spec
        self._data = None if spec.data.startswith("job:") else self._labelled()
        if self._data:
            self._noun = self._data.noun
            self._check()
            self._follow_earlier_datasets()
        else:
            self._follow_earlier_datasets()  # which tells images from rows
            self._check()

    def _labelled(self) -> Images | TrainingRows:
        spec = self._spec
        if is_file_of_rows(spec.data, self._settings):
            from clfq import sheets

            if not sheets.names_images(
                table := sheets.open_table(spec.data, spec, self._settings), spec
            ):
                spec.check("row")
                return sheets.TrainingRows(table, spec, self._settings, self._reporter)
        return Images(spec, self._settings, self._reporter)

    def _check(self) -> None:
        spec, data = self._spec, self._data
        spec.check(self._noun)
        if not isinstance(spec, TrainSpec):
            return
        if data:
            self._check_validation(spec, data)
        for name in self._tried("model") if self._noun == "image" else ():
            if name not in auto.IMAGE_MODELS:
                weights.full_name(name, self._settings, self._reporter)
        self._own_weights = weights.read_file(spec) if spec.weights else None

    def _check_validation(self, spec: TrainSpec, data: Images | TrainingRows) -> None:
        find = class_finder(data.classes)
        if unknown := [name for name in spec.recall if not find(name)]:
            known = text.some(data.classes, 10)
            raise BadInput(f"--recall: there is no class {text.some(unknown)}. There are: {known}.")
        watched = spec.patience or spec.recall or spec.kind == "sweep"
        if watched and "val" not in {*data.pool.own, *data.pool.shares(spec.split)}:
            what = "A sweep needs" if spec.kind == "sweep" else "--patience and --recall need"
            raise BadInput(f"{what} a validation set, but --split gives none.")

    def _tried(self, option: str) -> list[str]:
        spec = self._spec
        swept = isinstance(spec, SweepSpec) and spec.tries.get(option)
        return list(swept or [getattr(spec, option)])

    def _follow_earlier_datasets(self) -> None:
        """`job:N` is resized and split as job N was, except where the options say otherwise."""
        spec = self._spec
        inherited: dict[str, Any] = {}
        if not self._data:
            if fixed := spec.given(_READING):
                raise BadInput(
                    f"{fixed[0]} cannot change {spec.data}. Give the original data instead."
                )
            earlier = models.dataset_job(self._cluster, spec.data)
            self._needs[DATASET], self._noun = earlier.id, earlier.noun
            kept = {*DECODING, "decimal", "dates"}.difference(getattr(spec, "tries", ()))
            inherited = {k: earlier.spec[k] for k in kept if k not in spec.model_fields_set}
            if spec.split is None and spec.split_from is None:
                inherited["split_from"] = earlier.id
        if split_from := inherited.get("split_from", spec.split_from):
            earlier = models.dataset_job(self._cluster, str(split_from))
            if earlier.noun != self._noun:
                raise BadInput(
                    f"--split-from {earlier.id}: that job split {earlier.noun}s, not {self._noun}s."
                )
            self._needs[SPLIT_FROM] = earlier.id
            inherited["split"] = spec.split or earlier.spec["split"]
        self._spec = spec.model_copy(update=inherited)

    def _put_model(self, store: Store) -> dict[str, str]:
        """Other machines' workers may not reach the model hub, so they are offered its weights."""
        spec = self._spec
        if not isinstance(spec, TrainSpec) or self._noun != "image":
            return {}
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
            if model not in auto.IMAGE_MODELS:
                name = weights.full_name(model, self._settings, self._reporter)
                weights.offer(store, name, self._reporter)
            for effort in self._tried("effort") if model == "auto" and not tiny else ():
                weights.offer(store, auto.backbone(effort, gpu).model, self._reporter)
        return {}

    def _model_in_words(self) -> str | None:
        if not isinstance(spec := self._spec, TrainSpec):
            return None
        chosen = (
            "a pretrained backbone, or cnn if tiny" if self._noun == "image" else "gbdt and mlp"
        )
        names = ", ".join(
            f"auto ({chosen})" if name == "auto" else name for name in self._tried("model")
        )
        return (
            f"{names}; {text.count(spec.total, 'trial')}" if isinstance(spec, SweepSpec) else names
        )
