"""From a job's blobs to the user's files. Nothing is overwritten unless the user says so."""

import json
import os
import shutil
from pathlib import Path

from clfq.data.manifest import Manifest
from clfq.errors import BadInput
from clfq.files import replacing, write_private
from clfq.jobs.record import DATASET, PREDICTIONS, Job
from clfq.settings import Settings
from clfq.store.blobs import Store


def check_target(path: Path, kind: str, force: bool) -> None:
    """Refuse a path that this kind of job's outputs could not, or should not, be written to."""
    if kind == "predict":
        from clfq.data.writers import WRITERS

        if path.suffix.lower() not in WRITERS or path.is_dir():
            raise BadInput(f"{path}: predictions go in a file ending in {', '.join(WRITERS)}.")
    elif path.is_file():
        raise BadInput(f"{path} is a file, but a {kind} job's outputs go in a folder.")
    in_use = any(path.iterdir()) if path.is_dir() else path.exists()
    if in_use and not force:
        raise BadInput(f"{path} exists. Choose another name, or add --force to overwrite it.")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(path if path.is_dir() else parent, os.W_OK):
        raise BadInput(f"{path} cannot be written: {parent} is not a folder that you may write to.")


def fetch(store: Store, job: Job, path: Path, force: bool) -> None:
    if job.state != "succeeded":
        raise BadInput(f"Job {job.id} is {job.state}; only one that has succeeded has outputs.")
    if job.collected:
        raise BadInput(f"`clfq gc` has removed job {job.id}'s files.")
    check_target(path, job.kind, force)
    if job.kind == "predict":
        from clfq.data.writers import convert

        with store.open(job.files[PREDICTIONS]) as stored, replacing(path) as file:
            convert(stored, file, path.suffix.lower())
    else:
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

    schema = pa.schema([(name, pa.string()) for name in ("path", "label", "split", "error")])
    columns = [[getattr(sample, name) for sample in manifest.samples] for name in schema.names]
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
            fetch(store, job, Path(path), force)
        except BadInput as refusal:
            note.unlink(missing_ok=True)
            raise BadInput(f"{refusal} To get them: clfq fetch {job.id} -o FILE") from None
        note.unlink(missing_ok=True)
        return Path(path)
