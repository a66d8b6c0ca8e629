"""Dealing examples into splits: stratified, and never parting a group."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from clfq.data.manifest import SPLITS

Numbers = NDArray[np.int64]

# A split is its place in SPLITS, or one of these.
OPEN, UNUSED = -1, len(SPLITS)
_TRAIN = 0
_CUT = {"test": 2, "val": 1, "unused": UNUSED}  # from train, in this order


def deal(
    labels: Numbers, groups: Numbers, given: Numbers, earlier: Numbers, shares: Mapping[str, float]
) -> Numbers:
    """Each example's split. Groups are numbered from 0, in the order in which they are dealt.

    An example stays where the user has `given` it, or else where it was `earlier`.
    """
    held_out = given > _TRAIN
    chosen = np.where(held_out, given, earlier)
    old = (chosen != OPEN) & ~held_out
    low, high = np.full(len(groups), UNUSED), np.full(len(groups), OPEN)
    np.minimum.at(low, groups[old], chosen[old])
    np.maximum.at(high, groups[old], chosen[old])
    # New members follow the old. A group that spans splits adds to no score.
    follows = (chosen == OPEN) & np.isin(groups, groups[chosen != OPEN])
    chosen[follows] = np.where(low == high, low, _TRAIN)[groups[follows]]

    def sizes(among: NDArray[np.bool_]) -> Numbers:
        return np.bincount(labels[among & ~held_out], minlength=labels.max() + 1)

    free, quotas = chosen == OPEN, _quotas(sizes(~held_out).tolist(), shares)
    owed = {split: (quota - sizes(chosen == split)).tolist() for split, quota in quotas.items()}
    dealer = _Dealer(labels[free], groups[free], owed, sizes(chosen <= _TRAIN).tolist())
    chosen[free] = dealer.deal({split: int(quota.sum()) for split, quota in quotas.items()})
    return chosen


def parted(groups: Numbers, splits: Numbers) -> Iterator[tuple[NDArray[np.bool_], str]]:
    """The held-out members of the groups that the user's own sets, or an earlier split, part.

    They are not to be scored. Group 0 stands for none.
    """
    first = np.full(groups.max() + 1, UNUSED)
    np.minimum.at(first, groups[splits != OPEN], splits[splits != OPEN])
    for split, name in enumerate(SPLITS[:2]):
        later = (splits > split) & (splits != UNUSED) & (groups > 0)
        yield later & (first[groups] == split), f"its group is also in {name}"


def _quotas(sizes: list[int], shares: Mapping[str, float]) -> dict[int, Numbers]:
    """Examples of each class for each split but train. Rounding carries on, so the totals hold."""
    quotas: dict[int, Numbers] = {}
    for name, split in _CUT.items():
        exact, given = 0.0, 0
        quotas[split] = np.zeros(len(sizes), np.int64)
        for label, size in enumerate(sizes):
            exact += shares.get(name, 0) * size
            spare = size - 1 - sum(quota[label] for quota in quotas.values())
            quotas[split][label] = max(0, min(spare, int(exact + 0.5 + 1e-9) - given))
            given += quotas[split][label]
    return quotas


class _Dealer:
    """Groups start in train, and no class's last examples ever leave it."""

    def __init__(
        self, labels: Numbers, groups: Numbers, owed: dict[int, list[int]], training: list[int]
    ) -> None:
        self._owed, self._training = owed, training
        _, self._groups, self._sizes = np.unique(groups, return_inverse=True, return_counts=True)
        pairs, counts = np.unique(self._groups * len(training) + labels, return_counts=True)
        self._starts = np.searchsorted(
            pairs, np.arange(len(self._sizes) + 1) * len(training)
        ).tolist()
        self._labels, self._counts = (pairs % len(training)).tolist(), counts.tolist()
        self._dealt = [_TRAIN] * len(self._sizes)

    def _members(self, group: int) -> list[tuple[int, int]]:
        span = slice(self._starts[group], self._starts[group + 1])
        return list(zip(self._labels[span], self._counts[span], strict=True))

    def _offered(self, split: int) -> Iterator[int]:
        for group, place in enumerate(self._dealt):
            if group % 1024 == 0 and max(self._owed[split]) <= 0:
                return
            if place == _TRAIN:
                yield group

    def _move(self, group: int, split: int) -> int:
        """Returns how many examples moved."""
        members = self._members(group)
        if self._dealt[group] != _TRAIN or any(self._training[k] <= n for k, n in members):
            return 0
        self._dealt[group] = split
        for label, count in members:
            self._training[label] -= count
            self._owed[split][label] -= count
        return sum(count for _, count in members)

    def deal(self, wanted: Mapping[int, int]) -> Numbers:
        for split, quota in self._owed.items():  # wherever that brings classes nearer their quotas
            for group in self._offered(split):
                if sum(n * (2 * quota[label] - n) for label, n in self._members(group)) > 0:
                    self._move(group, split)
        for split, quota in self._owed.items():  # a group too large for a class may suit the total
            total = sum(quota)
            for group in self._offered(split) if total > 0 else ():
                if 2 * total > self._sizes[group] and any(
                    quota[k] > 0 for k, _ in self._members(group)
                ):
                    total -= self._move(group, split)
            if total == wanted[split] > 0 and split != UNUSED:  # better too large than empty
                for group in np.argsort(self._sizes, kind="stable").tolist():
                    if self._move(group, split):
                        break
        return np.array(self._dealt, np.int64)[self._groups]
