"""The dataset report: a look at the data before any training."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple, Protocol

from PIL import Image

from clfq.data.findings import Findings
from clfq.data.manifest import Manifest, Sample
from clfq.ml.images.decode import Decoding, scales
from clfq.reports.page import class_rows, data_uri, render

Shape = tuple[int, int]

# Limits that keep the page readable, and quick to make. manifest.csv has every file.
_SAMPLES, _GROUPS, _PER_GROUP, _SKIPPED = 24, 12, 4, 500
_PREVIEW = 192


class Pictures(Protocol):
    def originals(self, pack: int, rows: Sequence[int]) -> list[tuple[Image.Image, Shape]]: ...

    def resized(self, pack: int, rows: Sequence[int]) -> list[Image.Image]: ...


class Card(NamedTuple):
    sample: Sample
    shape: Shape
    before: str
    after: str


def resizing(shapes: Sequence[Shape], decoding: Decoding) -> str:
    """In words, what resizing did to the image of middling size."""
    shape = sorted(shapes, key=math.prod)[len(shapes) // 2]
    factor = statistics.geometric_mean(scales(shape, decoding))
    change = f"shrunk {1 / factor:.1f} times" if factor < 1 else f"enlarged {factor:.1f} times"
    how = {"squash": "whole frame", "pad": "padded", "crop": "cropped"}[decoding.fit]
    words = f"{shape[0]}x{shape[1]} to {decoding.size}x{decoding.size} ({how})"
    levels = ""
    if decoding.levels:
        levels = "; deep images scaled from {:g} to {:g}".format(*decoding.levels)
    return f"median {words}, {'not scaled' if factor == 1 else change}{levels}"


@dataclass
class DatasetReport:
    name: str
    dataset: Manifest
    findings: Findings
    decoding: Decoding
    shapes: Sequence[Shape]
    pictures: Pictures

    def render(self) -> str:
        findings = self.findings
        parted = {group[0] for group in findings.across}
        kinds = {
            "conflicts": findings.conflicts,
            "across": [group for group in findings.copies if group[0] in parted],
            "copies": [group for group in findings.copies if group[0] not in parted],
        }
        shown = {kind: [_varied(g) for g in groups[:_GROUPS]] for kind, groups in kinds.items()}
        samples = self._samples()
        cards = self._cards(chain(samples, *chain(*shown.values())))
        skipped = list(chain(*findings.skipped.values()))
        return render(
            "dataset.html",
            name=self.name,
            counts=self.dataset.counts(),
            notes=findings.notes(),
            **class_rows(self.dataset.classes, findings.counts),
            resizing=resizing(self.shapes, self.decoding),
            size=self.decoding.size,
            sizes=_size_facts(self.shapes),
            samples=[cards[sample] for sample in samples],
            groups={
                kind: [[cards[s] for s in g] for g in groups] for kind, groups in shown.items()
            },
            group_totals={kind: len(groups) for kind, groups in kinds.items()},
            skipped=skipped[:_SKIPPED],
            skipped_total=len(skipped),
        )

    def _samples(self) -> list[Sample]:
        """Classes take turns. Within a pack the order is by hash, and so as good as random."""
        by_class: dict[str | None, list[Sample]] = defaultdict(list)
        for sample in sorted(self.dataset.samples, key=lambda s: (s.pack, s.row)):
            if sample.split == "train" and len(by_class[sample.label]) < _SAMPLES:
                by_class[sample.label].append(sample)
        turns = filter(None, chain(*zip_longest(*by_class.values())))
        order = {name: number for number, name in enumerate(self.dataset.classes)}
        return sorted(list(turns)[:_SAMPLES], key=lambda sample: order[str(sample.label)])

    def _cards(self, samples: Iterable[Sample]) -> dict[Sample, Card]:
        by_pack = defaultdict(list)
        for sample in dict.fromkeys(samples):
            by_pack[sample.pack].append(sample)
        cards = {}
        for pack, members in by_pack.items():
            rows = [sample.row for sample in members]
            both = zip(
                self.pictures.originals(pack, rows), self.pictures.resized(pack, rows), strict=True
            )
            for sample, ((before, shape), after) in zip(members, both, strict=True):
                for image in (before, after):
                    image.thumbnail((_PREVIEW, _PREVIEW))
                cards[sample] = Card(sample, shape, data_uri(before), data_uri(after))
        return cards


def _varied(group: Sequence[Sample]) -> list[Sample]:
    """A few of a group, with each of its labels and splits among them if there is room."""
    firsts = {(s.label, s.split): s for s in reversed(group)}.values()
    return sorted(list(dict.fromkeys([*firsts, *group]))[:_PER_GROUP], key=group.index)


def _size_facts(shapes: Sequence[Shape]) -> dict[str, object]:
    counts = Counter(map(tuple, shapes))
    by_area = sorted(counts, key=math.prod)
    # The shorter side decides how much detail survives; bins double.
    bins = Counter(min(shape).bit_length() for shape in shapes)
    spans = range(min(bins), max(bins) + 1)
    return {
        "smallest": by_area[0],
        "largest": by_area[-1],
        "commonest": counts.most_common(1)[0],
        "distinct": len(counts),
        "bins": [(2 ** (bits - 1), 2**bits - 1, bins[bits]) for bits in spans],
    }
