"""The jobs that put a model to use: predict and evaluate."""

import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clfq import models, text
from clfq.cluster.join import Cluster
from clfq.errors import BadInput
from clfq.listing import Images, Lacks, is_file_of_rows
from clfq.reporter import Reporter
from clfq.settings import Settings
from clfq.specs import (
    EvaluateSpec,
    PredictSpec,
)
from clfq.store.blobs import Store
from clfq.submission.base import Submission

if TYPE_CHECKING:
    from clfq.sheets import InputRows

Output = str | os.PathLike[str] | None


def _lacking(
    spec: PredictSpec, output: Output, config: Mapping[str, Any], reporter: Reporter
) -> Lacks | None:
    if not spec.append:
        return None
    if output is None:
        raise BadInput("--append adds to a file, so give it with -o.")
    from clfq.appending import Earlier

    earlier = Earlier(Path(output))
    if config:
        earlier.check(config["classes"], spec)
    if earlier.errors:
        reporter.note(
            f"{output} has an error for {text.count(earlier.errors, 'image')}. --append tries an "
            "image again only once you delete its row."
        )
    return earlier.lacks


class Prediction(Submission):
    def __init__(
        self,
        spec: PredictSpec | EvaluateSpec,
        settings: Settings,
        join: Callable[[], Cluster],
        reporter: Reporter,
        output: Output,
    ) -> None:
        super().__init__(settings, join, reporter)
        if spec.data.startswith("job:"):
            raise BadInput(f"{spec.kind} reads a folder or a file, not {spec.data}.")
        swapped = Path(spec.model).exists() and not Path(spec.data).exists()
        if swapped and models.is_plainly_one(spec.data):
            raise BadInput(
                "The model comes first: "
                f"clfq submit {spec.kind} {spec.data} {shlex.quote(spec.model)}"
            )
        if not (model := models.in_folder(spec.model)):
            models.check_written(spec.model)
        tabular = is_file_of_rows(spec.data, self._settings)
        self._model = model = model or models.find(self._cluster, spec.model, reporter)
        self._needs |= {"model": model.job.id} if model.job else {}
        config = model.config()
        takes_rows = "columns" in config or (model.job and model.job.noun == "row")
        self._data = (
            self._rows(spec, config, tabular, output)
            if takes_rows
            else self._images(spec, config, tabular, output)
        )
        self._noun = self._data.noun
        spec.check(self._noun)
        self._spec = spec.model_copy(update={"model": model.name})

    def _images(
        self,
        spec: PredictSpec | EvaluateSpec,
        config: Mapping[str, Any],
        tabular: bool,
        output: Output,
    ) -> Images:
        lacks = (
            _lacking(spec, output, config, self._reporter)
            if isinstance(spec, PredictSpec)
            else None
        )
        try:
            return Images(spec, self._settings, self._reporter, config.get("classes"), lacks)
        except BadInput:
            from clfq import sheets

            if not tabular or sheets.names_images(
                sheets.open_table(spec.data, spec, self._settings), spec
            ):
                raise
            raise BadInput(
                f"Model {spec.model} takes images, but {spec.data} is a table. `clfq jobs` shows "
                "what each model was trained on. If the table lists images, give their folder "
                "with --images."
            ) from None

    def _rows(
        self,
        spec: PredictSpec | EvaluateSpec,
        config: Mapping[str, Any],
        tabular: bool,
        output: Output,
    ) -> InputRows:
        if not tabular:
            what = "a folder" if Path(spec.data).is_dir() else "not a table"
            raise BadInput(
                f"Model {spec.model} takes a table, such as a .csv or .xlsx file, but "
                f"{text.quoted(spec.data)} is {what}. "
                "`clfq jobs` shows what each model was trained on."
            )
        from clfq import sheets

        table = sheets.open_table(spec.data, spec, self._settings, config.get("columns", ()))
        if table.separator == ";" and output and Path(output).suffix.lower() == ".csv":
            self._reporter.note(
                f"{table.name} has semicolons, but {output} will have commas. If your spreadsheet "
                "does not split it into columns, end the name in .xlsx."
            )
        return sheets.InputRows(
            table, spec, config.get("columns"), self._reporter, config.get("classes", ())
        )

    def _put_model(self, store: Store) -> dict[str, str]:
        return {name: store.put(data) for name, data in self._model.files.items()}

    def _model_in_words(self) -> str:
        return text.model(self._model.name)
