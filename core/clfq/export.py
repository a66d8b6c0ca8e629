"""A dataset's resized images for other tools: as class folders, or as NumPy arrays."""

import re
import shutil
import tempfile
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from clfq import text
from clfq.data.manifest import Manifest, Sample
from clfq.errors import BadInput
from clfq.files import replacing
from clfq.reporter import Reporter
from clfq.store.blobs import Store

FOLDERS = {"train": "train", "val": "validate", "test": "test"}
_MARK = ".clfq-export"  # only folders beside this file are ever replaced


def _by_pack(
    store: Store, dataset: Manifest, samples: Sequence[Sample]
) -> Iterator[list[tuple[Sample, np.ndarray]]]:
    packs = defaultdict(list)
    for sample in samples:
        packs[sample.pack].append(sample)
    for pack, members in sorted(packs.items()):
        shard = store.mapped(dataset.pixels[pack], np.uint8, (dataset.size, dataset.size, 3))
        yield [(sample, shard[sample.row]) for sample in members]


def _new_name(wanted: str, taken: set[str]) -> str:
    """One visible path component, on any file system, that differs from those `taken`."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^[.\s]|[.\s]$', "_", wanted)
    name = name.encode()[:200].decode(errors="ignore") or "_"
    candidates = text.numbered(name, "~")
    name = next(c for c in candidates if unicodedata.normalize("NFC", c).casefold() not in taken)
    taken.add(unicodedata.normalize("NFC", name).casefold())
    return name


def write_folders(store: Store, dataset: Manifest, folder: Path, reporter: Reporter) -> None:
    """PNG files, which hold the very pixels that training sees."""
    theirs = [name for name in FOLDERS.values() if (folder / name).exists()]
    if theirs and not (folder / _MARK).exists():
        raise BadInput(f"{folder / theirs[0]} is not an earlier export, so even --force leaves it.")
    used = [sample for sample in dataset.samples if sample.split]
    taken: dict[object, set[str]] = defaultdict(set)
    classes = {name: _new_name(name, taken[None]) for name in dataset.classes}
    paths = {}
    for sample in used:
        parent = Path(FOLDERS[str(sample.split)], classes[str(sample.label)])
        stem, clashes = PurePosixPath(sample.path).stem, taken[parent]
        if stem.casefold() in clashes:  # deeper folders often reuse their names
            stem = sample.path.rpartition(".")[0]
        paths[sample] = parent / f"{_new_name(stem, clashes)}.png"

    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch,
        ThreadPoolExecutor(4) as pool,
    ):
        for parent in {path.parent for path in paths.values()}:
            (scratch / parent).mkdir(parents=True)

        def save(entry: tuple[Sample, np.ndarray]) -> None:
            Image.fromarray(entry[1]).save(scratch / paths[entry[0]], compress_level=1)

        done = 0
        for entries in _by_pack(store, dataset, used):
            done += len(list(pool.map(save, entries)))
            reporter.progress("Writing", done, len(used), "image")
        (folder / _MARK).touch()
        for name in theirs:
            shutil.rmtree(folder / name)
        for written in Path(scratch).iterdir():
            written.rename(folder / written.name)


def write_npz(store: Store, dataset: Manifest, path: Path, reporter: Reporter) -> None:
    """`x_train`, `y_train` and `paths_train`, the same for val and test, and `classes`."""
    numbers = {name: number for number, name in enumerate(dataset.classes)}
    done, total = 0, sum(bool(sample.split) for sample in dataset.samples)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        small = {"classes": np.array(dataset.classes, str)}
        for split in FOLDERS:
            members = [sample for sample in dataset.samples if sample.split == split]
            shape, order = (len(members), dataset.size, dataset.size, 3), []
            with archive.open(f"x_{split}.npy", "w", force_zip64=True) as array:
                header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(array, header)
                for entries in _by_pack(store, dataset, members):
                    entries.sort(key=lambda entry: entry[0].row)  # by hash, so classes are mixed
                    array.write(b"".join(pixels.tobytes() for _, pixels in entries))
                    order += [sample for sample, _ in entries]
                    reporter.progress("Writing", done := done + len(entries), total, "image")
            small[f"y_{split}"] = np.array([numbers[str(s.label)] for s in order], np.int64)
            small[f"paths_{split}"] = np.array([sample.path for sample in order], str)
        for name, values in small.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as array:
                np.lib.format.write_array(array, values, allow_pickle=False)
