"""From a job's blobs to the user's files. Nothing is overwritten unless the user says so."""

import json
import shutil
import tempfile
from pathlib import Path

from clfq.data.manifest import Manifest
from clfq.errors import BadInput
from clfq.files import replacing, write_private
from clfq.jobs.record import DATASET, PREDICTIONS, PREVIEW, Job
from clfq.reporter import Reporter
from clfq.settings import Settings
from clfq.store.blobs import Store

FORMATS = ("folders", "npz")


def _check_free(path: Path, is_folder: bool, force: bool) -> None:
    if path.exists() and path.is_dir() != is_folder:
        found, wanted = ("file", "folder") if is_folder else ("folder", "file")
        raise BadInput(f"{path} is a {found}, but these outputs go in a {wanted}.")
    in_use = any(path.iterdir()) if path.is_dir() else path.exists()
    if in_use and not force:
        raise BadInput(f"{path} exists. Choose another name, or add --force to overwrite it.")
    parent = path if path.is_dir() else next(p for p in path.absolute().parents if p.exists())
    try:
        tempfile.TemporaryFile(dir=parent).close()
    except OSError:
        raise BadInput(f"{path} cannot be written: you may not make files in {parent}.") from None


def preview_path(predictions: Path) -> Path:
    return predictions.with_name(f"{predictions.stem}-preview.html")


def check_predictions_path(path: Path, force: bool, preview: bool) -> None:
    from clfq.data.writers import WRITERS

    if path.suffix.lower() not in WRITERS:
        raise BadInput(f"{path}: predictions go in a file ending in {', '.join(WRITERS)}.")
    for file in (path, preview_path(path)) if preview else (path,):
        _check_free(file, False, force)


def fetch(
    store: Store, job: Job, path: Path, force: bool, format: str | None, reporter: Reporter
) -> None:
    """A train job's dataset can be fetched as soon as it is made, and its model at the end."""
    if not job.files:
        raise BadInput(f"Job {job.id} has no outputs; its state is {job.state}.")
    if job.collected:
        raise BadInput(f"`clfq gc` has removed job {job.id}'s files.")
    format = format or ("npz" if path.suffix.lower() == ".npz" else None)
    if format not in (None, *FORMATS) or (format and DATASET not in job.files):
        raise BadInput(f"--format {format}: a dataset's images come as {' or '.join(FORMATS)}.")
    if job.state != "succeeded":
        reporter.note(f"Job {job.id} has not succeeded: these are its outputs so far.")

    if PREDICTIONS in job.files:
        from clfq.data.writers import convert

        check_predictions_path(path, force, PREVIEW in job.files)
        with store.open(job.files[PREDICTIONS]) as stored, replacing(path) as file:
            convert(stored, file, path.suffix.lower())
        if PREVIEW in job.files:
            with replacing(preview_path(path)) as file:
                file.write(store.read(job.files[PREVIEW]))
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


def write_files(store: Store, job: Job, folder: Path) -> None:
    for name, digest in job.files.items():
        if name == DATASET:
            _write_manifest(Manifest.load(store.read(digest)), folder / "manifest.csv")
            continue
        with store.open(digest) as blob, replacing(folder / Path(name).name) as file:
            shutil.copyfileobj(blob, file)


def _write_manifest(manifest: Manifest, path: Path) -> None:
    import pyarrow as pa

    from clfq.data.writers import write_csv

    samples = manifest.samples
    firsts = {sample.picture: sample for sample in reversed(samples)}
    columns = {
        n: [getattr(s, n) for s in samples] for n in ("path", "label", "split", "error", "group")
    }
    columns["copy_of"] = [
        firsts[s.picture].path if s.picture and firsts[s.picture] is not s else None
        for s in samples
    ]
    schema = pa.schema([(name, pa.string()) for name in columns])
    with replacing(path) as file:
        write_csv(file, schema, [pa.record_batch(columns, schema=schema)])


class Deliveries:
    """The -o of each job submitted here, kept until a `wait` on this machine can write it."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.home / "deliveries"

    def expect(self, uid: str, path: Path, force: bool) -> None:
        write_private(self._folder / uid, json.dumps([str(path.absolute()), force]))

    def deliver(self, store: Store, job: Job) -> Path | None:
        note = self._folder / Path(job.uid).name
        try:
            path, force = json.loads(note.read_text())
        except FileNotFoundError:
            return None
        try:
            fetch(store, job, Path(path), force, None, Reporter())
        except BadInput as refusal:
            note.unlink(missing_ok=True)
            raise BadInput(f"{refusal} To get them: clfq fetch {job.id} -o FILE") from None
        note.unlink(missing_ok=True)
        return Path(path)
