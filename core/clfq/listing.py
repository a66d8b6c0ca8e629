"""From DATA, and the options that say how to read it, to labelled files."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clfq import text
from clfq.data import layout, samples, split
from clfq.data.labels import LabelsFile, NoImagesNamed
from clfq.data.manifest import Sample
from clfq.data.tables import UnreadableTable, is_table, read_rows
from clfq.errors import BadInput
from clfq.reporter import Reporter
from clfq.settings import Settings
from clfq.specs import PreprocessSpec, Spec
from clfq.store.archives import Archive, is_archive
from clfq.store.packs import Part
from clfq.store.sources import Bucket, File, Folder, Source, is_image

_LABELS_NAME = re.compile(r"(label|annotation|metadata|train|truth)[^/]*$", re.IGNORECASE)


class Opened(NamedTuple):
    source: Source
    images: dict[str, File]
    tables: list[File]
    labels: LabelsFile | None  # when DATA itself is a labels file

    def part(self, found: list[Sample], prefix: str = "") -> Part:
        files = [self.images.get(sample.path) for sample in found]
        return Part(self.source, files, [s._replace(path=prefix + s.path) for s in found])


class Lister:
    def __init__(self, spec: Spec, settings: Settings, reporter: Reporter) -> None:
        self._spec, self._settings, self._reporter = spec, settings, reporter

    def parts(self) -> list[Part]:
        if isinstance(self._spec, PreprocessSpec):
            return self._labelled(self._spec)
        data = self._open(self._spec.data, self._spec.images)
        found = data.labels.inputs() if data.labels else list(map(Sample, data.images))
        self._reporter.note(f"Found {text.count(len(found), 'image')}.")
        return [data.part(found)]

    def _source(self, name: str) -> Source:
        if name.startswith("s3://"):
            return Bucket(name)
        if name.startswith(samples.PREFIX):
            name = str(samples.sample_folder(name, self._settings.folder("samples")))
        path = _existing(name)
        if path.is_file() and is_archive(name):
            if self._spec.in_place:
                raise BadInput(f"--in-place needs a folder or a bucket; {name} is an archive.")
            return Archive(path, self._settings.folder("hashes"))
        if path.is_file() and not is_image(name):
            raise BadInput(
                f"{name} is not a folder, an image, a zip or tar archive, or a labels file."
            )
        return Folder(path, self._settings.folder("hashes"))

    def _open(self, name: str, images: str | None) -> Opened:
        rows = None
        if is_table(name) and _existing(name).is_file():
            rows = read_rows(name, _existing(name).read_bytes())
        elif images and name == self._spec.data:
            raise BadInput(f"--images goes with a labels file as DATA, but {name} is not one.")
        source = self._source(name if rows is None else images or str(Path(name).parent))
        files = source.files(self._reporter)
        found = {file.path: file for file in files if is_image(file.path)}
        if not found:
            hint = "" if rows is None else " Say which folder holds them with --images."
            raise BadInput(f"{source.name} holds no images (such as .jpg, .png or .tif).{hint}")
        if source.ignored and rows is None:
            ignored = sorted(source.ignored, key=text.natural)
            self._reporter.note(
                f"Ignored {text.count(len(ignored), 'file')} with no image extension that clfq "
                f"reads: {text.some(ignored)}."
            )
        labels = None if rows is None else LabelsFile(name, rows, list(found))
        return Opened(source, found, [file for file in files if is_table(file.path)], labels)

    def _labelled(self, spec: PreprocessSpec) -> list[Part]:
        own = {
            name: data for name, data in (("val", spec.val_data), ("test", spec.test_data)) if data
        }
        data = self._open(spec.data, spec.images)
        prefixes = {name: _prefix(spec.data, other) for name, other in own.items()}
        for name, prefix in prefixes.items():
            if prefix == "./":
                raise BadInput(f"--{name}-data {own[name]} is the training data itself.")
        if inside := tuple(prefixes.values()):  # a held-out folder within DATA is not a class
            data = data._replace(
                images={p: f for p, f in data.images.items() if not p.startswith(inside)}
            )
        found = [
            s._replace(error=f"--{s.given_split}-data replaces it") if s.given_split in own else s
            for s in self._training(spec, data)
        ]
        classes = layout.training_classes(found)
        if len(classes) < 2 and any(not prefix.startswith("..") for prefix in prefixes.values()):
            raise BadInput(f"Without the held-out folders, {spec.data} has fewer than two classes.")
        layout.check_classes(classes)
        parts = [data.part(self._grouped(spec, layout.matched(found, classes)))]

        for name, other in own.items():
            data = self._open(other, spec.images)
            if data.labels:
                found = self._from_file(spec, data, data.labels)
            else:
                found = layout.find_held_out(list(data.images), classes, spec.label_pattern)
            found = layout.matched([s._replace(given_split=name) for s in found], classes)
            if all(sample.error for sample in found):
                known = text.some(classes, 10)
                raise BadInput(f"--{name}-data {other} has no image labelled as one of: {known}.")
            parts.append(data.part(self._grouped(spec, found), prefixes[name]))

        everything = [sample for part in parts for sample in part.samples]
        split.shares(everything, spec.split)
        images = text.count(sum(sample.error is None for sample in everything), "image")
        self._reporter.note(
            f"Found {images} in {text.count(len(classes), 'class')}: {text.some(classes, 10)}."
        )
        return parts

    def _training(self, spec: PreprocessSpec, data: Opened) -> list[Sample]:
        if data.labels:
            if spec.label_pattern:
                raise BadInput(
                    f"--label-pattern reads labels from paths, but {spec.data} has them."
                )
            return self._from_file(spec, data, data.labels)
        found = layout.find_labels(list(data.images), spec.label_pattern)
        if spec.label_pattern and not any(sample.label for sample in found):
            raise BadInput(
                f"--label-pattern {spec.label_pattern} matches no path, such as {found[0].path}."
            )
        by_column = spec.label or spec.group_by
        if by_column or (len(layout.training_classes(found)) < 2 and not spec.label_pattern):
            if labels := self._labels_within(data):
                return self._from_file(spec, data, labels)
            if by_column:
                raise BadInput(
                    f"--label and --group-by name columns of a labels file, and {spec.data} has "
                    "none. For paths, use --label-pattern and --group-pattern."
                )
        if not spec.label_pattern and any(sample.label for sample in found):
            self._note_other_readings(data, found)
        return found

    def _note_other_readings(self, data: Opened, found: list[Sample]) -> None:
        if deeper := layout.deeper_folders(found):
            self._reporter.note(
                f"Folders such as {text.some(deeper, 2)} count as one class. If the innermost "
                "folders are the classes, add: --label-pattern '([^/]+)/[^/]+$'"
            )
        if unread := [file.path for file in data.tables if _LABELS_NAME.search(file.path)]:
            self._reporter.note(
                f"The labels come from the paths. To take them from {unread[0]}, give it as DATA."
            )

    def _labels_within(self, data: Opened) -> LabelsFile | None:
        """The table that names the images, as a download has beside them."""
        found = {}
        for file in sorted(data.tables, key=lambda file: file.path.count("/"))[:20]:
            if "submission" not in file.path.lower() and not file.error:
                with suppress(NoImagesNamed, UnreadableTable):
                    rows = read_rows(file.path, data.source.read(file.location, None))
                    found[file.path] = LabelsFile(file.path, rows, list(data.images))
        chosen = [path for path in found if "test" not in Path(path).name.lower()] or list(found)
        if len(chosen) > 1:
            raise BadInput(f"Several files name the images: {text.some(chosen)}. Give one as DATA.")
        return found[chosen[0]] if chosen else None

    def _from_file(self, spec: PreprocessSpec, data: Opened, labels: LabelsFile) -> list[Sample]:
        found, notes = labels.labelled(spec.label, spec.group_by)
        if unlisted := len(data.images.keys() - {sample.path for sample in found}):
            notes.append(f"It does not name {text.count(unlisted, 'image')} in {data.source.name}.")
        self._reporter.note(" ".join(notes))
        return sorted(found, key=lambda sample: text.natural(sample.path))

    @staticmethod
    def _grouped(spec: PreprocessSpec, found: list[Sample]) -> list[Sample]:
        if not spec.group_pattern:
            return found
        found = [s._replace(group=layout.picked(spec.group_pattern, s.path)) for s in found]
        if not any(sample.group for sample in found):
            raise BadInput(
                f"--group-pattern {spec.group_pattern} matches no path, such as {found[0].path}."
            )
        return found


def _existing(name: str) -> Path:
    path = Path(name).expanduser()
    if not name or not path.exists():
        hint = f" For that job's dataset, write job:{name}." if name.isdigit() else ""
        raise BadInput(f"There is no folder or file {name}.{hint}")
    return path


def _prefix(data: str, other: str) -> str:
    """What stands before a held-out set's paths, to make them relative to DATA."""
    if "://" in data + other or other.startswith(samples.PREFIX):
        return f"{other.rstrip('/')}/"
    return f"{os.path.relpath(Path(other).expanduser(), Path(data).expanduser())}/"
