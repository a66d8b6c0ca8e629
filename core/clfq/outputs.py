"""From a job's blobs to the user's files. Nothing is overwritten unless the user says so."""

import json
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from clfq.data.manifest import Manifest
from clfq.errors import BadInput
from clfq.files import replacing, taking_turns, write_private
from clfq.jobs.record import DATASET, FINAL, PREDICTIONS, PREVIEW, ROWS, Job
from clfq.ml import BUNDLE_CONFIG, BUNDLE_FILES
from clfq.reporter import Reporter
from clfq.settings import Settings
from clfq.store.blobs import Store

FORMATS = ("folders", "npz", "onnx")


def _check_free(path: Path, is_folder: bool, force: bool, other_way: str = "") -> None:
    if path.exists() and path.is_dir() != is_folder:
        found, wanted = ("file", "folder") if is_folder else ("folder", "file")
        raise BadInput(f"{path} is a {found}, but these outputs go in a {wanted}.")
    in_use = any(path.iterdir()) if path.is_dir() else path.exists()
    if in_use and not force:
        raise BadInput(
            f"{path} exists. Choose another name, or add --force to overwrite it{other_way}."
        )
    parent = path if path.is_dir() else next(p for p in path.absolute().parents if p.exists())
    try:
        tempfile.TemporaryFile(dir=parent).close()
    except OSError:
        raise BadInput(f"{path} cannot be written: you may not make files in {parent}.") from None


def preview_path(predictions: Path) -> Path:
    return predictions.with_name(f"{predictions.stem}-preview.html")


def check_predictions_path(path: Path, force: bool, preview: bool, other_way: str = "") -> None:
    from clfq.data.writers import WRITERS

    if path.suffix.lower() not in WRITERS:
        *others, last = WRITERS
        raise BadInput(f"{path}: predictions go in a file ending in {', '.join(others)} or {last}.")
    for file in (path, preview_path(path)) if preview else (path,):
        _check_free(file, False, force, other_way)


def check_room(path: Path, rows: int) -> None:
    from clfq.data.workbooks import check_fits

    if path.suffix.lower() == ".xlsx":
        check_fits("rows", rows)


def fetch(
    store: Store, job: Job, path: Path, force: bool, format: str | None, reporter: Reporter
) -> None:
    """A train job's dataset can be fetched as soon as it is made, and its model at the end."""
    if not job.files:
        raise BadInput(f"Job {job.id} has no outputs; its state is {job.state}.")
    if job.collected:
        raise BadInput(f"`clfq gc` has removed job {job.id}'s files.")
    format = format or ("npz" if path.suffix.lower() == ".npz" else None)
    if format not in (None, *FORMATS):
        raise BadInput(f"--format {format}: give {', '.join(FORMATS[:-1])} or {FORMATS[-1]}.")
    if format == "onnx" and BUNDLE_CONFIG not in job.files:
        raise BadInput(f"--format onnx is for a model, and job {job.id} has none.")
    if format in ("folders", "npz") and (DATASET not in job.files or job.noun != "image"):
        raise BadInput(f"--format {format} is for a dataset of images, and job {job.id} has none.")
    if job.state != "succeeded":
        reporter.note(f"Job {job.id} has not succeeded: these are its outputs so far.")

    if PREDICTIONS in job.files:
        check_predictions_path(path, force, PREVIEW in job.files)
        _write_predictions(store, job, path, False, reporter)
    elif format == "onnx":
        from clfq.ml.portable import onnx_files

        _check_free(path, True, force)
        reporter.progress("Exporting", 0, 0, "")
        files, gap = onnx_files(
            {n: store.read(d) for n, d in job.files.items() if n in BUNDLE_FILES}
        )
        for name, data in files.items():
            with replacing(path / name) as file:
                file.write(data)
        reporter.note(
            f"Checked against the original: the probabilities differ by at most {gap:.1g}."
        )
    else:
        arrays_alone = format == "npz" and path.suffix.lower() == ".npz"
        _check_free(path, not arrays_alone, force)
        if format:
            from clfq import export

            dataset = Manifest.load(store.read(job.files[DATASET]))
            if format == "folders":
                export.write_folders(store, dataset, path, reporter)
            else:
                export.write_npz(
                    store, dataset, path if arrays_alone else path / "dataset.npz", reporter
                )
        if not arrays_alone:
            write_files(store, job, path)
    store.folder.trim()


def _write_predictions(
    store: Store, job: Job, path: Path, append: bool, reporter: Reporter
) -> None:
    from clfq.data.tables import shards
    from clfq.data.writers import WRITERS

    check_room(path, sum((job.result or {})["counts"].values()))
    digests = json.loads(store.read(job.files[PREDICTIONS]))
    first = shards.load(store.read(digests[0]))

    def batches() -> Iterator[Any]:
        written = 0
        for number, digest in enumerate(digests):
            reporter.progress("Writing", written, 0, "row")
            yield from (part := shards.load(store.read(digest)) if number else first).to_batches()
            written += len(part)

    if append:
        from clfq.appending import Earlier

        if len(first) or not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with taking_turns(path.resolve().parent):
                Earlier(path).extend(first.schema, batches())
    else:
        with replacing(path) as file:
            WRITERS[path.suffix.lower()](file, first.schema, batches())
    if PREVIEW in job.files:
        with replacing(preview_path(path)) as file:
            file.write(store.read(job.files[PREVIEW]))


def write_files(store: Store, job: Job, folder: Path, skip: Collection[str] = ()) -> None:
    for name, digest in job.files.items():
        if name in (DATASET, FINAL, *skip):
            continue
        with store.open(digest) as blob, replacing(folder / Path(name).name) as file:
            if name == ROWS:
                from clfq.data.tables import shards
                from clfq.data.writers import write_csv

                rows = shards.load(blob.read())
                write_csv(file, rows.schema, rows.to_batches())
            else:
                shutil.copyfileobj(blob, file)


class Deliveries:
    """The -o of each job submitted here, kept until a `wait` on this machine can write it."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.home / "deliveries"

    def expect(self, uid: str, path: Path, force: bool) -> None:
        write_private(
            self._folder / uid, json.dumps([str(path.parent.resolve() / path.name), force])
        )

    def expects(self, job: Job) -> bool:
        return (self._folder / Path(job.uid).name).exists()

    def deliver(self, store: Store, job: Job, reporter: Reporter) -> Path | None:
        note = self._folder / Path(job.uid).name
        try:
            written, force = json.loads(note.read_text())
        except FileNotFoundError:
            return None
        try:
            check_predictions_path(path := Path(written), force, PREVIEW in job.files)
            _write_predictions(store, job, path, job.spec["append"], reporter)
        except BadInput as refusal:
            note.unlink(missing_ok=True)
            raise BadInput(f"{refusal} To get them: clfq fetch {job.id} -o FILE") from None
        note.unlink(missing_ok=True)
        store.folder.trim()
        return path
