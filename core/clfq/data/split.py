"""What --split asks for, and the split of images: seeded, and by content alone."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from clfq import text
from clfq.data.copies import components
from clfq.data.manifest import SPLITS, Sample
from clfq.errors import BadInput
from clfq.values import split_sizes

DEFAULT = "70/15/15"
_UNUSED = "unused"
FEW_GROUPS = 20


class Pool(NamedTuple):
    """The examples that are left to split, once the user's own sets are aside."""

    noun: str
    labelled: int
    usable: int
    own: dict[str, int]  # the sizes of the sets that the user has

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        rest = [sample for sample in samples if sample.given_split in (None, "train")]
        own = dict(
            Counter(s.given_split for s in samples if s.label and s.given_split in SPLITS[1:])
        )
        return cls("image", sum(bool(s.label) for s in rest), sum(not s.error for s in rest), own)

    def shares(self, split: str | None) -> dict[str, float]:
        """With the user's own val set, a test set is only cut when `split` asks for one."""
        sizes = dict(zip(SPLITS, split_sizes(split or DEFAULT), strict=True))
        total = sum(sizes.values())
        sizes |= dict.fromkeys(self.own, 0)
        if "val" in self.own and split is None:
            sizes["test"] = 0
        if total > 10 and round(total, 6) != 100:  # counts
            if (wanted := sum(sizes.values())) > self.labelled:
                raise BadInput(
                    f"--split {split} asks for {wanted:,.0f} {self.noun}s, but there are "
                    f"{self.labelled:,}. Give smaller counts, or shares that add up to 100."
                )
            sizes[_UNUSED] = max(0, self.usable - wanted)
        return {name: size / sum(sizes.values()) for name, size in sizes.items() if size}

    def check_groups(self, option: str, sizes: Counter[str]) -> list[str]:
        """Refuse a group that leaves nothing to hold out, and warn of few groups."""
        for name, size in sizes.most_common(1):
            if size > 0.9 * self.labelled and not self.own:
                raise BadInput(
                    f"{option} puts {size:,} of the {text.count(self.labelled, self.noun)} in one "
                    f"group, {text.quoted(name)}. That leaves too few to hold out."
                )
        few = (
            f"{option} makes only {text.count(len(sizes), 'group')}, and each stays whole, "
            "so the splits may be far from their sizes and lack some classes."
        )
        return [few] if 0 < len(sizes) < FEW_GROUPS else []

    def notes(
        self, split: str | None, made: Collection[str | None], kept: int | None, used: int
    ) -> list[str]:
        """Where the split that was `made` differs from the one that was asked for."""
        found = []
        if empty := " or ".join(
            name for name in self.shares(split) if name not in (*made, _UNUSED)
        ):
            found.append(f"There is no {empty} set: too few {self.noun}s, or groups, to spare.")
        if kept is not None:
            new = f", and dealt out {used - kept:,} new ones" * (used > kept)
            found.append(f"--split-from kept the split of {text.count(kept, self.noun)}{new}.")
        return found


def check_held_out(
    spec: Mapping[str, Any], counts: Mapping[str, int], notes: Sequence[str]
) -> None:
    for name in SPLITS[1:]:
        if (data := spec[f"{name}_data"]) and not counts[name]:
            skips = " ".join(text.skips(notes))
            raise BadInput(f"Nothing in --{name}-data {data} can be scored. {skips}")


def notes(samples: Sequence[Sample], split: str | None, previous: Sequence[Sample]) -> list[str]:
    known = {key for s in previous if s.split for key in (s.content, s.path)}
    used = [sample for sample in samples if sample.split]
    kept = sum(s.content in known or s.path in known for s in used) if previous else None
    return Pool.of(samples).notes(split, {sample.split for sample in used}, kept, len(used))


def assign(
    samples: Sequence[Sample], split: str | None, seed: int, previous: Sequence[Sample] = ()
) -> list[Sample]:
    """Give every usable sample its split. One that `previous` had split stays where it was."""
    import numpy as np  # which a client that only checks --split can do without

    from clfq.data.deal import OPEN, deal, parted

    usable = [sample for sample in samples if sample.error is None]
    if not usable:
        return list(samples)
    by_content = {s.content: s.split for s in previous if s.split}
    by_path = {s.path: s.split for s in previous if s.split}
    numbers = {None: OPEN} | {name: number for number, name in enumerate(SPLITS)}
    dealt = deal(
        np.unique([str(sample.label) for sample in usable], return_inverse=True)[1],
        np.array(_groups(usable, seed)),
        np.array([numbers[sample.given_split] for sample in usable]),
        np.array([numbers[by_content.get(s.content) or by_path.get(s.path)] for s in usable]),
        Pool.of(samples).shares(split),
    )
    done = [
        s._replace(split=(*SPLITS, None)[n]) for s, n in zip(usable, dealt.tolist(), strict=True)
    ]
    groups = np.unique(["", *(sample.group or "" for sample in usable)], return_inverse=True)[1]
    for members, reason in parted(groups[1:], dealt):
        for at in np.flatnonzero(members):
            done[at] = done[at]._replace(split=None, error=reason)
    in_order = iter(done)
    return [s._replace(split=None) if s.error else next(in_order) for s in samples]


def _groups(samples: Sequence[Sample], seed: int) -> list[int]:
    """Samples joined by a picture or by the user's groups, shuffled by their content."""
    names = [f"picture:{sample.picture or sample.content}" for sample in samples]
    joined = components(
        (name, f"user:{s.group}") for name, s in zip(names, samples, strict=True) if s.group
    )
    names = [joined.get(name, name) for name in names]
    order = sorted(set(names), key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())
    places = {name: place for place, name in enumerate(order)}
    return [places[name] for name in names]
