"""From DATA that holds images, and the options that say how to read it, to labelled files."""

import io
import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from clfq import text
from clfq.data import layout, samples
from clfq.data.findings import Findings
from clfq.data.ignoring import Ignored
from clfq.data.manifest import Sample
from clfq.data.split import Pool
from clfq.data.tables import PACKED, UnreadableTable, is_table
from clfq.errors import BadInput
from clfq.jobs.record import Shard
from clfq.reporter import Reporter
from clfq.settings import Settings
from clfq.specs import EvaluateSpec, LabelledSpec, PreprocessSpec, Spec
from clfq.store.archives import Archive, is_archive
from clfq.store.blobs import Store
from clfq.store.packs import Part, pack_parts
from clfq.store.sources import Bucket, File, Folder, Source, is_image

if TYPE_CHECKING:  # reading a table takes imports that a folder of images can do without
    from clfq.data.labels import LabelsFile

Lacks = Callable[[list[str]], list[bool]]

_LABELS_NAME = re.compile(r"(label|annotation|metadata|train|truth)[^/]*$", re.IGNORECASE)
_PEEKED_AT = 10**7  # bytes: the largest table that is read only to mention it


class Opened(NamedTuple):
    source: Source
    images: dict[str, File]
    tables: list[File]
    labels: LabelsFile | None  # when DATA itself is a labels file

    def part(self, found: list[Sample], prefix: str = "") -> Part:
        files = [self.images.get(sample.path) for sample in found]
        return Part(self.source, files, [s._replace(path=prefix + s.path) for s in found])


def is_file_of_rows(name: str, settings: Settings) -> bool:
    """Any file that is no image or archive is taken for a table, whatever its name ends in."""
    if name.startswith("s3://"):
        return is_table(
            name.removesuffix(suffix) if (suffix := Path(name).suffix) in PACKED else name
        )
    return samples.located(name, settings).is_file() and not (is_image(name) or is_archive(name))


class Images:
    noun = "image"

    def __init__(
        self,
        spec: Spec,
        settings: Settings,
        reporter: Reporter,
        classes: Sequence[str] | None = None,
        lacks: Lacks | None = None,
    ) -> None:
        """`classes` are the model's, if there is one yet. `lacks` picks the paths to predict."""
        self._spec, self._settings, self._reporter = spec, settings, reporter
        if isinstance(spec, PreprocessSpec):
            self.parts = self._labelled(spec)
            return
        data = self._open(spec)
        if isinstance(spec, EvaluateSpec):
            found = self._to_score(spec, data, classes)
        else:
            found = data.labels.inputs() if data.labels else list(map(Sample, data.images))
        said = f"Found {text.count(len(found), 'image')}"
        if lacks:
            found = list(compress(found, lacks([sample.path for sample in found])))
            said += f", {len(found):,} of them new" if found else ", all in the output already"
        reporter.note(f"{said}.")
        self.parts = [data.part(found)] if found else []

    def preview(self, spec: Spec) -> tuple[list[str], dict[str, int]]:
        """What was found, and the sizes of the splits before any image is looked at."""
        found, counts = [sample for part in self.parts for sample in part.samples], {}
        sizes = Counter(sample.label for sample in found if sample.label and not sample.error)
        labels = [f"{k} {n:,}" for k, n in sizes.items()]
        such = f", such as {found[0].path}" if found else ""
        said = [f"{text.count(sum(not sample.error for sample in found), 'image')}{such}."]
        if labels:
            said.append(f"Labels: {text.some(labels, 20)}.")
        if isinstance(spec, PreprocessSpec):
            pool, shares = self.pool, self.pool.shares(spec.split)
            counts = {name: round(share * pool.usable) for name, share in shares.items()}
            spare = pool.usable - len(self.classes)  # each class keeps an image to train on
            for name in filter(counts.get, ("test", "val")):
                counts[name] = min(counts[name], spare)
                spare -= counts[name]
            counts["train"] += pool.usable - sum(counts.values())
            counts |= pool.own
            said.append("Unreadable images, copies and groups may change the split.")
            said += Findings(found, []).warnings()
        return said + Findings(found, []).skips(), counts

    def put(self, store: Store) -> tuple[str, list[Shard]]:
        """Training finds its own shards: those whose pixels the store lacks."""
        if isinstance(self._spec, PreprocessSpec):  # while Ctrl-C can still spare the training
            for warning in Findings([s for p in self.parts for s in p.samples], []).warnings():
                self._reporter.warn(warning)
        manifest = pack_parts(store, self.parts, self._spec.in_place, self._reporter)
        if not manifest.packs and not getattr(self._spec, "append", False):
            first = manifest.samples[0]
            raise BadInput(
                f"No image in {self._spec.data} can be read. {first.path}: {first.error}."
            )
        shards = [] if isinstance(self._spec, PreprocessSpec) else manifest.uses()
        return store.put(manifest.dump()), [Shard(*pack) for pack in shards]

    def _to_score(
        self, spec: EvaluateSpec, data: Opened, classes: Sequence[str] | None
    ) -> list[Sample]:
        found = (
            []
            if data.labels or spec.label
            else layout.find_held_out(list(data.images), classes or [], spec.label_pattern)
        )
        if not any(s.error is None for s in layout.matched(found, classes or [])):
            found = self._training(spec, data)
        own = layout.class_finder(classes or [])(Path(spec.data).absolute().name)
        if own and not data.labels and not any(sample.label for sample in found):
            found = [Sample(path, own) for path in data.images]  # the folder of one class
        if classes:
            labels = sorted({sample.label for sample in found if sample.label})
            unknown = not (labels or data.labels) and Path(spec.data).is_dir()
            named = spec.data + ", and the model has no class of that folder's name" * unknown
            layout.check_overlap(named, labels, classes)
        return found

    def _source(self, name: str) -> Source:
        if name.startswith("s3://"):
            return Bucket(name)
        path = samples.located(name, self._settings)
        if path.is_file() and is_archive(name):
            if self._spec.in_place:
                raise BadInput(f"--in-place needs a folder or a bucket; {name} is an archive.")
            return Archive(path, self._settings.folder("hashes"))
        if path.is_file() and not is_image(name):
            raise BadInput(f"{name} is not a folder, an image, or a zip or tar archive.")
        return Folder(path, self._settings.folder("hashes"))

    def _open(self, spec: Spec) -> Opened:
        name, images, table = spec.data, spec.images, None
        if is_file_of_rows(name, self._settings):
            from clfq.sheets import open_table

            table = open_table(name, spec, self._settings)
        elif images and name == self._spec.data:
            raise BadInput(f"--images goes with a labels file as DATA, but {name} is not one.")
        beside = os.path.dirname(name) or "."  # noqa: PTH120 (Path would spoil s3://)
        source = self._source(name if table is None else images or beside)
        files = source.files(self._reporter)
        found = {file.path: file for file in files if is_image(file.path)}
        tables = [file for file in files if is_table(file.path)]
        if not found and table:
            where = f"in {images}" if images else f"beside {name}"
            raise BadInput(
                f"There are no images {where}. Say which folder holds them with --images."
            )
        if not found:
            paths = text.some([file.path for file in tables])
            hint = f" To use a table, give that file as DATA: {paths}." if tables else ""
            raise BadInput(f"{source.name} holds no images (such as .jpg, .png or .tif).{hint}")
        if table:
            from clfq.data.labels import LabelsFile

            return Opened(source, found, tables, LabelsFile(table, list(found)))
        if ignored := sorted(source.ignored, key=text.natural):
            self._reporter.note(
                f"Ignored {text.count(len(ignored), 'file')} with no image extension that clfq "
                f"reads: {text.some(ignored)}."
            )
        return Opened(source, found, tables, None)

    def _labelled(self, spec: PreprocessSpec) -> list[Part]:
        own = {
            name: data for name, data in (("val", spec.val_data), ("test", spec.test_data)) if data
        }
        ignored = Ignored(spec.ignore)

        def opened(reading: Spec) -> Opened:
            data = self._open(reading)
            if not spec.ignore or data.labels:
                return data
            kept = ignored.outside(reading.data, data.images)
            if not kept:
                raise BadInput(f"--ignore leaves no images in {reading.data}.")
            return data._replace(images={path: data.images[path] for path in kept})

        data = opened(spec)
        if is_image(spec.data) and len(data.images) == 1:
            raise BadInput(
                f"{spec.data} is one image. To train, give a folder that has a folder of images "
                "for each class. To label it: clfq submit predict MODEL "
                f"{shlex.quote(spec.data)}"
            )
        prefixes = {name: _prefix(spec.data, other) for name, other in own.items()}
        for name, prefix in prefixes.items():
            if prefix == "./":
                raise BadInput(f"--{name}-data {own[name]} is the training data itself.")
        if len({*prefixes.values()}) < len(prefixes):
            raise BadInput(f"--test-data {spec.test_data} is the val data itself.")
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
        layout.check_classes(classes, data.images)
        parts = [data.part(self._grouped(spec, layout.matched(found, classes)))]

        for name, other in own.items():
            data = opened(spec.held_out(other))
            if data.labels:
                found = self._from_file(spec.model_copy(update={"ignore": ()}), data, data.labels)
            else:
                found = layout.find_held_out(list(data.images), classes, spec.label_pattern)
            labels = sorted({str(sample.label) for sample in found if not sample.error})
            layout.check_overlap(f"--{name}-data {other}", labels, classes)
            found = layout.matched([s._replace(given_split=name) for s in found], classes)
            parts.append(data.part(self._grouped(spec, found), prefixes[name]))

        if spec.ignore:
            self._reporter.note(ignored.account())
        everything = [sample for part in parts for sample in part.samples]
        self.classes, self.pool = classes, Pool.of(everything)
        self.pool.shares(spec.split)
        skipped = [sample.path for sample in everything if sample.error]
        usable = text.count(len(everything) - len(skipped), "image")
        more = f" Skipping {text.count(len(skipped), 'other')}: {text.some(skipped, 1)}."
        self._reporter.note(
            f"Found {usable} in {text.count(len(classes), 'class')}: "
            f"{text.some(classes, 10)}.{more * bool(skipped)}"
        )
        if groups := Counter(sample.group for sample in everything if sample.group):
            regex = f"--group-pattern {spec.group_pattern} (a regular expression)"
            few = self.pool.check_groups(regex if spec.group_pattern else "--group-by", groups)
            self._reporter.note(" ".join([f"Groups: {text.some(groups, 6)}.", *few]))
        return parts

    def _training(self, spec: LabelledSpec, data: Opened) -> list[Sample]:
        if data.labels:
            if spec.label_pattern:
                raise BadInput(
                    f"--label-pattern reads labels from paths, but {spec.data} has them."
                )
            return self._from_file(spec, data, data.labels)
        found = layout.find_labels(list(data.images), spec.label_pattern)
        if spec.label_pattern:
            layout.check_pattern(spec.label_pattern, found, isinstance(spec, PreprocessSpec))
        by_column = spec.label or getattr(spec, "group_by", None)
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
        if named := layout.labelled_by_name(found):
            self._reporter.note(
                f"With no class folders, the labels come from the files' names: {named.path} "
                f"is {named.label}. To pick another part, use --label-pattern."
            )
        if deeper := layout.deeper_folders(found):
            self._reporter.note(
                f"Folders such as {text.some(deeper, 2)} count as one class. If the innermost "
                "folders are the classes, add: --label-pattern '([^/]+)/[^/]+$'"
            )
        named_so = [f for f in data.tables if _LABELS_NAME.search(f.path) and f.size < _PEEKED_AT]
        with suppress(BadInput):  # a faulty file that is not used must stop nothing
            if unread := next((f for f in named_so[:3] if self._as_labels(data, f)), None):
                self._reporter.note(
                    f"The labels come from the paths. To take them from {unread.path} in "
                    f"{data.source.name}, give that file as DATA."
                )

    def _as_labels(self, data: Opened, file: File) -> LabelsFile | None:
        """None unless it is a table that names the images."""
        from clfq.data.labels import LabelsFile, NoImagesNamed
        from clfq.data.tables.table import Table

        if file.error:
            return None
        opener = partial(io.BytesIO, data.source.read(file.location, None))
        with suppress(NoImagesNamed, UnreadableTable):
            return LabelsFile(Table(file.path, opener, self._spec), list(data.images))
        return None

    def _labels_within(self, data: Opened) -> LabelsFile | None:
        """The table that names the images, as a download has beside them."""
        found = {}
        for file in sorted(data.tables, key=lambda file: file.path.count("/"))[:20]:
            if "submission" not in file.path.lower() and (labels := self._as_labels(data, file)):
                found[file.path] = labels
        chosen = [path for path in found if "test" not in Path(path).name.lower()] or list(found)
        if len(chosen) > 1:
            raise BadInput(f"Several files name the images: {text.some(chosen)}. Give one as DATA.")
        return found[chosen[0]] if chosen else None

    def _from_file(self, spec: LabelledSpec, data: Opened, labels: LabelsFile) -> list[Sample]:
        if getattr(spec, "ignore", ()):
            raise BadInput("--ignore leaves out folders, but a file lists these images. Edit that.")
        found, notes = labels.labelled(spec)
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


def _prefix(data: str, other: str) -> str:
    """What stands before a held-out set's paths, to make them relative to DATA."""
    if "://" in data + other or other.startswith(samples.PREFIX):
        return f"{other.rstrip('/')}/"
    return f"{os.path.relpath(Path(other).expanduser(), Path(data).expanduser())}/"
