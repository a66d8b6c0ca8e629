"""A seeded, stratified split that depends on content alone, and keeps copies on one side."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from clfq.data.manifest import SPLITS, Sample
from clfq.errors import BadInput
from clfq.specs import split_sizes

DEFAULT = "70/15/15"


def shares(samples: Sequence[Sample], split: str | None) -> dict[str | None, float]:
    """The share of the unassigned images that each split gets; None's is left unused.

    The user's own val and test folders stay as they are. With a val folder, a test set is only
    cut from train when `split` asks for one.
    """
    sizes: dict[str | None, float] = dict(zip(SPLITS, split_sizes(split or DEFAULT), strict=True))
    total = sum(sizes.values())
    usable = [sample for sample in samples if sample.error is None]
    own = {sample.given_split for sample in usable} - {None, "train"}
    for name in own | ({"test"} if "val" in own and split is None else set()):
        sizes[name] = 0

    if total > 10 and round(total, 6) != 100:  # counts
        wanted = sum(sizes.values())
        offered = sum(s.label is not None and s.given_split not in own for s in samples)
        if wanted > offered:
            raise BadInput(
                f"--split {split} asks for {wanted:,.0f} images, but there are {offered:,}. "
                "Give smaller counts, or shares that add up to 100."
            )
        sizes[None] = max(0, sum(s.given_split not in own for s in usable) - wanted)
    return {name: size / sum(sizes.values()) for name, size in sizes.items() if size}


def assign(samples: Sequence[Sample], split: str | None, seed: int) -> list[Sample]:
    """Give every usable sample its split."""
    share = shares(samples, split)
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.error is None and sample.given_split in (None, "train"):
            groups[str(sample.content)].append(sample)

    by_class: dict[str, list[str]] = defaultdict(list)
    for group in sorted(groups, key=lambda g: hashlib.sha256(f"{seed}:{g}".encode()).digest()):
        by_class[min(str(sample.label) for sample in groups[group])].append(group)

    # What rounding owes a split is carried from class to class, so that the totals come out right.
    owed = dict.fromkeys(share, 0.0)
    chosen: dict[str, str | None] = {}
    trained: Counter[str | None] = Counter()
    for label in sorted(by_class):
        size = sum(len(groups[group]) for group in by_class[label])
        owed = {name: owed[name] + share[name] * size for name in share}
        for group in sorted(by_class[label], key=lambda g: -len(groups[g])):
            untrained = any(not trained[sample.label] for sample in groups[group])
            chosen[group] = "train" if untrained else max(owed, key=lambda name: owed[name])
            owed[chosen[group]] -= len(groups[group])
            if chosen[group] == "train":
                trained.update(sample.label for sample in groups[group])

    def split_of(sample: Sample) -> str | None:
        if sample.error is not None:
            return None
        own = sample.given_split not in (None, "train")
        return sample.given_split if own else chosen[str(sample.content)]

    return [sample._replace(split=split_of(sample)) for sample in samples]
