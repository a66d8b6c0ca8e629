"""What in a dataset needs its owner's attention, for the terminal and for the report."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from clfq import text
from clfq.data.manifest import Sample

Group = list[Sample]

_REASONS_NAMED = 4
_NO_CLASS = re.compile(
    r"(?i)_?(un(sorted|labell?ed|classified|categori[sz]ed)|to.?(do|sort|label|check)|inbox"
    r"|(new|untitled) folder.*)"
)


def _grouped(samples: Sequence[Sample], key: Callable[[Sample], str | None]) -> dict[str, Group]:
    groups = defaultdict(list)
    for sample in samples:
        if name := key(sample):
            groups[name].append(sample)
    return groups


def _sides(group: Group) -> set[str]:
    return {side for sample in group if (side := sample.split or sample.given_split)}


def _example(group: Group) -> str:
    return " = ".join(sample.path for sample in group[:2])


class Findings:
    def __init__(self, samples: Sequence[Sample], classes: Sequence[str]) -> None:
        self._samples, self._classes = samples, classes
        reasons = _grouped(samples, lambda sample: sample.error)
        self.skipped = dict(sorted(reasons.items(), key=lambda entry: -len(entry[1])))
        repeats = Counter(sample.picture for sample in samples)
        copies = _grouped(samples, lambda s: s.picture if repeats[s.picture] > 1 else None).values()
        self.conflicts = [group for group in copies if len({s.label for s in group}) > 1]
        self.copies = [group for group in copies if len({s.label for s in group}) == 1]
        self.across = [group for group in copies if len(_sides(group)) > 1]
        self.counts = Counter(
            (str(sample.label), sample.split) for sample in samples if sample.split
        )

    def notes(self) -> list[str]:
        return [*self.warnings(), *self.skips(), *self._copies(), *self._coverage()]

    def warnings(self) -> list[str]:
        sizes = Counter(str(sample.label) for sample in self._samples if not sample.error)
        unlabelled = list(filter(_NO_CLASS.fullmatch, sizes)) if len(sizes) > 2 else []
        found = [
            f"{text.quoted(name)} is trained on as a class. If its images have no label yet, "
            f"leave it out with --ignore {shlex.quote(name)}."
            for name in unlabelled
        ]
        if rare := [name for name in slips(sizes) if name not in unlabelled]:
            named = ", ".join(f"{name} ({text.count(sizes[name], 'image')})" for name in rare)
            found.append(
                f"Very rare, but trained on as a class: {named}. Correct any mistyped label. "
                + self._leaving_out(rare[0])
            )
        if alike := respelt(sizes):
            found.append(f"These are separate classes: {alike}. If they mean the same, merge them.")
        return found

    def _leaving_out(self, label: str) -> str:
        path = next(sample.path for sample in self._samples if sample.label == label)
        if label in path.split("/")[:-1]:
            return f"Leave out a folder that is no class with --ignore {shlex.quote(label)}."
        return f"Remove any image that does not belong, such as {path}."

    def skips(self, verb: str = "Skipped") -> list[str]:
        reasons = list(self.skipped.items())
        notes = [
            f"{verb} {text.count(len(group), 'file')} ({reason}): "
            f"{text.some([sample.path for sample in group])}."
            for reason, group in reasons[:_REASONS_NAMED]
        ]
        if rest := [sample.path for _, group in reasons[_REASONS_NAMED:] for sample in group]:
            notes.append(f"{verb} {text.count(len(rest), 'file')} more: {text.some(rest)}.")
        return notes

    def _copies(self) -> list[str]:
        within = [group for group in self.copies if len(_sides(group)) <= 1]
        scored = sum(len({s.split for s in group} - {None}) > 1 for group in self.across)
        kinds = [
            (self.conflicts, "filed under several classes"),
            (self.across, f"in more than one of your splits ({scored} of them still scored)"),
            (within, "with copies, which stay in one split"),
        ]
        notes = [
            f"Found {text.count(len(groups), 'picture')} {what}: "
            f"{_example(groups[0])}{', and others' * (len(groups) > 1)}."
            for groups, what in kinds
            if groups
        ]
        used = [sample for sample in self._samples if sample.split]
        if 0 < (loose := sum(not sample.group for sample in used)) < len(used):
            notes.append(f"{text.count(loose, 'image')} had no group, and stand alone.")
        return notes

    def _coverage(self) -> list[str]:
        notes = []
        if unused := sum(not sample.error and not sample.split for sample in self._samples):
            notes.append(f"--split's counts leave {text.count(unused, 'image')} unused.")
        return notes + coverage(self._classes, self.counts, "image")


def slips(sizes: Mapping[str, int]) -> list[str]:
    """A class that is all but empty, among common ones, is likely there by mistake."""
    most = max(sizes.values(), default=0)
    rare = [name for name, size in sizes.items() if 0 < size <= 3 and 8 * size <= most]
    return rare if len(rare) <= 5 else []


def respelt(classes: Collection[str]) -> str:
    """Those that differ only as a plural does, or in what parts their words."""
    first: dict[str, str] = {}
    pairs = []
    for name in sorted(classes, key=lambda name: (len(name), name)):
        key = text.loosely(name)
        forms = (key, key.removesuffix("s"), key.removesuffix("es"), re.sub("ies$", "y", key))
        if other := next((first[form] for form in forms if form in first and form[2:]), None):
            pairs.append(f"{other} and {name}")
        first.setdefault(key, name)
    return text.some(pairs, mark="; ")


def coverage(classes: Sequence[str], counts: Mapping[tuple[str, str], int], noun: str) -> list[str]:
    """`counts` are by class and split."""
    held_out, notes = sorted({split for _, split in counts} - {"train"}, reverse=True), []
    absent = {
        name: [split for split in held_out if (name, split) not in counts] for name in classes
    }
    if unscored := [name for name in classes if held_out and absent[name] == held_out]:
        notes.append(f"Trained on, but cannot be scored (none held out): {text.some(unscored)}.")
    for split in held_out:
        if lacking := [name for name in classes if absent[name] == [split] != held_out]:
            notes.append(f"No {split} {noun}s of these classes: {text.some(lacking)}.")
    sizes = {name: counts.get((name, "train"), 0) for name in classes if name not in unscored}
    if sizes and max(sizes.values()) >= 10 * min(sizes.values()):
        few, many = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
        notes.append(
            f"Uneven classes: train has {sizes[many]:,} {noun}s of class {many}, and "
            f"{sizes[few]:,} of class {few}."
        )
    return notes
