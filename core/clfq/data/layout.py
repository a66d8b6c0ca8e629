"""Finding labels and splits in the way that a user's images are laid out and named."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence

from clfq import text
from clfq.data.manifest import Sample
from clfq.errors import BadInput

MAX_CLASSES = 10_000

Parts = tuple[str, ...]

_SPLIT_NAME = re.compile(
    r"(?:seg[ _-])?(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ate|ation)?)?|dev)"
    r"|(?P<test>test(?:ing)?))[ _-]?(?:set|data|dataset|images?|[0-9]+)?",
    re.IGNORECASE,
)
_NUMBERED = re.compile(
    r"(?P<label>.*?[^\s._-])(?:[\s._-]+[0-9]+|\s*\([0-9]+\)|(?<![0-9])[0-9]+)"
    r"(?:\s*\([0-9]+\)|[\s_-]+copy(?: [0-9]+)?)*",
    re.IGNORECASE,
)
# What cameras, phones and browsers call a file says nothing about its class.
_NOT_A_LABEL = re.compile(
    r"_?(img|image|images|dsc[fn]?|dji|pxl|gopr|mvimg|photo|pic|picture|scan|frame|download)"
    r"([\s._-].*[0-9].*)?|(screen ?shot|whatsapp).*|.*[0-9]{6}.*|[0-9]{4}[0-9\s._-]*",
    re.IGNORECASE,
)

HOW_TO_LABEL = (
    "Put each class in a folder of its own (photos/cat/1.jpg), "
    "or start each file's name with its class (cat.1.jpg)."
)


def find_labels(paths: Sequence[str]) -> list[Sample]:
    """Label each path. One that cannot be labelled gets an error."""
    parts = {path: tuple(unicodedata.normalize("NFC", path).split("/")) for path in paths}
    by_split = _by_split(_unwrapped(parts))
    given = "train" if "train" in by_split else None

    labels = _labels(_unwrapped(by_split.pop(given)))
    classes = set(labels.values())
    _check(classes)
    found = {path: Sample(path, label, given) for path, label in labels.items()}
    for split, group in by_split.items():
        if split is not None:
            found |= _held_out(split, group, classes)
    return [found.get(path) or Sample(path, error="no label") for path in paths]


def _check(classes: Collection[str]) -> None:
    if not classes:
        raise BadInput(
            "No labels were found: the images are all in one folder, as if of one class, "
            f"and their names give no classes. {HOW_TO_LABEL}"
        )
    if len(classes) == 1:
        raise BadInput(
            f"Only one class was found ({text.some(classes)}); a classifier needs two or more. "
            + HOW_TO_LABEL
        )
    if len(classes) > MAX_CLASSES:
        raise BadInput(f"There are {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")


def _split_named(folder: str) -> str | None:
    match = _SPLIT_NAME.fullmatch(folder)
    return match.lastgroup if match else None


def _unwrapped(parts: dict[str, Parts], keep: Collection[str] = ()) -> dict[str, Parts]:
    """Drop the folders that hold everything, as a download has, short of one in `keep`."""
    while True:
        tops = {p[0] if len(p) > 1 else None for p in parts.values()}
        if len(tops) != 1 or None in tops or tops & set(keep):
            return parts
        parts = {path: p[1:] for path, p in parts.items()}


def _by_split(parts: dict[str, Parts]) -> dict[str | None, dict[str, Parts]]:
    """Group by split folder, above or below the class folders; None holds the rest."""
    for depth in (0, 1):
        groups: dict[str | None, dict[str, Parts]] = defaultdict(dict)
        for path, p in parts.items():
            split = _split_named(p[depth]) if len(p) > depth + 1 else None
            groups[split][path] = p[:depth] + p[depth + 1 :] if split else p
        if "train" in groups and not _train_is_a_class(groups):
            return groups
    return {None: parts}


def _train_is_a_class(groups: dict[str | None, dict[str, Parts]]) -> bool:
    """True of `bus/ car/ train/`; not of `train/cat train/dog unlabelled/`."""
    others = [p for p in groups.get(None, {}).values() if len(p) > 1]
    if "val" in groups or "test" in groups or not others:
        return False
    nested_alike = any(len(p) > 2 for p in others)
    return nested_alike or all(len(p) == 1 for p in groups["train"].values())


def _labels(parts: dict[str, Parts]) -> dict[str, str]:
    in_folders = {path: p[0] for path, p in parts.items() if len(p) > 1}
    if len(set(in_folders.values())) > 1:
        return in_folders
    by_name = _from_names({path: p for path, p in parts.items() if len(p) == 1})
    # Names that nearly all differ, or that few files have, are not classes.
    distinct = len(set(by_name.values()))
    if 2 * len(by_name) > len(parts) and distinct <= max(2, 0.6 * len(by_name)):
        return by_name
    return in_folders


def _from_names(parts: dict[str, Parts]) -> dict[str, str]:
    matches = {path: _NUMBERED.fullmatch(p[-1].rpartition(".")[0]) for path, p in parts.items()}
    labels = {path: match["label"] for path, match in matches.items() if match}
    return {path: label for path, label in labels.items() if not _NOT_A_LABEL.fullmatch(label)}


def _held_out(split: str, parts: dict[str, Parts], classes: set[str]) -> dict[str, Sample]:
    """Match a validation or test folder's images to the training classes, by name."""
    spelling = {name.casefold(): name for name in sorted(classes)} | {n: n for n in classes}
    parts = _unwrapped(parts, keep=[*spelling, *(name.title() for name in spelling)])
    by_name = _from_names(parts)
    found = {}
    for path, p in parts.items():
        label = p[0] if len(p) > 1 else by_name.get(path, "")
        if known := spelling.get(label) or spelling.get(label.casefold()):
            found[path] = Sample(path, known, split)
        elif len(p) > 1:
            found[path] = Sample(path, label, split, error=f"train has no class {label}")
    return found
