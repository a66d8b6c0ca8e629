"""A seeded, stratified split that depends on content alone, and never parts a group."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from clfq.data.copies import components
from clfq.data.manifest import SPLITS, Sample
from clfq.errors import BadInput
from clfq.values import split_sizes

DEFAULT = "70/15/15"
_UNUSED = "unused"

Labels = Counter[str]


def shares(samples: Sequence[Sample], split: str | None) -> dict[str, float]:
    """The share that each split gets of the images that the user has not held out.

    The user's own val and test sets stay as they are. With a val set, a test set is only cut from
    train when `split` asks for one.
    """
    sizes = dict(zip(SPLITS, split_sizes(split or DEFAULT), strict=True))
    total = sum(sizes.values())
    usable = [sample for sample in samples if sample.error is None]
    own = {str(sample.given_split) for sample in samples if _held_out(sample) and sample.label}
    for name in own | ({"test"} if "val" in own and split is None else set()):
        sizes[name] = 0

    if total > 10 and round(total, 6) != 100:  # counts
        wanted = sum(sizes.values())
        offered = sum(s.label is not None and not _held_out(s) for s in samples)
        if wanted > offered:
            raise BadInput(
                f"--split {split} asks for {wanted:,.0f} images, but there are {offered:,}. "
                "Give smaller counts, or shares that add up to 100."
            )
        sizes[_UNUSED] = max(0, sum(not _held_out(sample) for sample in usable) - wanted)
    return {name: size / sum(sizes.values()) for name, size in sizes.items() if size}


def notes(samples: Sequence[Sample], split: str | None, previous: Sequence[Sample]) -> list[str]:
    """Where the split that was made differs from the one that was asked for."""
    made, found = {sample.split for sample in samples}, []
    if empty := [name for name in shares(samples, split) if name not in (*made, _UNUSED)]:
        found.append(f"There is no {' or '.join(empty)} set: too few images, or groups, to spare.")
    if previous:
        known = {key for s in previous if s.split for key in (s.content, s.path)}
        used = [sample for sample in samples if sample.split]
        kept = sum(sample.content in known or sample.path in known for sample in used)
        found.append(
            f"--split-from kept {kept:,} images' splits, and {len(used) - kept:,} are new."
        )
    return found


def _held_out(sample: Sample) -> bool:
    return sample.given_split in ("val", "test")


def assign(
    samples: Sequence[Sample], split: str | None, seed: int, previous: Sequence[Sample] = ()
) -> list[Sample]:
    """Give every usable sample its split. One that `previous` had split stays where it was."""
    usable = [n for n, sample in enumerate(samples) if sample.error is None]
    by_content = {s.content: s.split for s in previous if s.split}
    by_path = {s.path: s.split for s in previous if s.split}
    chosen: dict[int, str] = {}
    for n in usable:
        sample = samples[n]
        earlier = by_content.get(sample.content) or by_path.get(sample.path)
        if settled := sample.given_split if _held_out(sample) else earlier:
            chosen[n] = settled

    free = []
    for group in _groups(samples, usable, seed):
        settled_in = {chosen[n] for n in group if n in chosen and not _held_out(samples[n])}
        if any(n in chosen for n in group):
            # New members follow the old. A group that spans splits adds to no score.
            follow = settled_in.pop() if len(settled_in) == 1 else "train"
            chosen |= {n: follow for n in group if n not in chosen}
        else:
            free.append(group)

    def labels(group: Sequence[int]) -> Labels:
        return Counter(str(samples[n].label) for n in group)

    pool = [n for n in usable if not _held_out(samples[n])]
    owed = _quotas(labels(pool), shares(samples, split))
    wanted = {name: quota.total() for name, quota in owed.items()}
    for name in owed:
        owed[name].subtract(labels([n for n in pool if chosen.get(n) == name]))
    training = labels([n for n in pool if chosen.get(n, "train") == "train"])
    for group, name in zip(
        free, _deal(list(map(labels, free)), owed, wanted, training), strict=True
    ):
        chosen |= dict.fromkeys(group, name)
    splits = (chosen.get(n, _UNUSED) for n in range(len(samples)))
    return [
        s._replace(split=None if name == _UNUSED else name)
        for s, name in zip(samples, splits, strict=True)
    ]


def _groups(samples: Sequence[Sample], usable: Sequence[int], seed: int) -> list[list[int]]:
    """Samples joined by a picture or by the user's groups, shuffled by their content."""
    names = {n: f"picture:{samples[n].picture or samples[n].content}" for n in usable}
    joined = components((names[n], f"user:{samples[n].group}") for n in usable if samples[n].group)
    groups = defaultdict(list)
    for n, name in names.items():
        groups[joined.get(name, name)].append(n)
    order = sorted(groups, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())
    return [groups[name] for name in order]


def _quotas(sizes: Labels, share: dict[str, float]) -> dict[str, Labels]:
    """Images of each class for each split but train. Rounding carries on, so the totals hold."""
    quotas: dict[str, Labels] = {}
    for name in ("test", "val", _UNUSED):
        exact, given = 0.0, 0
        quotas[name] = Counter()
        for label in sorted(sizes):
            exact += share.get(name, 0) * sizes[label]
            spare = sizes[label] - 1 - sum(quota[label] for quota in quotas.values())
            quotas[name][label] = max(0, min(spare, int(exact + 0.5 + 1e-9) - given))
            given += quotas[name][label]
    return quotas


def _deal(
    groups: Sequence[Labels], owed: dict[str, Labels], wanted: dict[str, int], training: Labels
) -> list[str]:
    """Each group's split. They start in train, and no class's last images ever leave it."""
    dealt = ["train"] * len(groups)
    totals = {name: sum(quota.values()) for name, quota in owed.items()}

    def move(n: int, name: str) -> bool:
        if dealt[n] != "train" or any(training[k] <= count for k, count in groups[n].items()):
            return False
        dealt[n] = name
        training.subtract(groups[n])
        owed[name].subtract(groups[n])
        totals[name] -= groups[n].total()
        return True

    for name, quota in owed.items():  # wherever the move brings the classes nearer their quotas
        for n, group in enumerate(groups):
            if sum(count * (2 * quota[label] - count) for label, count in group.items()) > 0:
                move(n, name)
    for name, quota in owed.items():  # groups too large for a class's quota may suit the total
        for n, group in enumerate(groups):
            if 2 * totals[name] > group.total() and any(quota[label] > 0 for label in group):
                move(n, name)
        if totals[name] == wanted[name] > 0 and name != _UNUSED:  # better too large than empty
            any(move(n, name) for n in sorted(range(len(groups)), key=lambda n: groups[n].total()))
    return dealt
