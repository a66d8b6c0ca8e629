"""Finding labels and splits in the way that a user's images are laid out and named."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

from clfq import text
from clfq.data.findings import slips
from clfq.data.manifest import Sample
from clfq.errors import BadInput
from clfq.ml.tables.spelling import bare, yes_and_no
from clfq.values import FIRST_WORD

MAX_CLASSES = 10_000

Parts = tuple[str, ...]

_SPLIT_NAME = re.compile(
    r"(?:seg[ _-])?(?:(?P<train>train(?:ing)?)"
    r"|(?P<val>val(?:id(?:ate|ation)?)?|eval(?:uation)?|dev)"
    r"|(?P<test>test(?:ing)?|hold[ _-]?out))[ _-]?(?:set|data|dataset|images?|v?[0-9]+)?",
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

_FOLDER_ABOVE = "If this folder is one of several classes, give the folder above it."
_HOW_TO_LABEL = (
    "Put each class in a folder of its own (photos/cat/1.jpg), name each file with only its class "
    "and a number (cat.1.jpg), give a labels file as DATA, or pick the class out of the path "
    "with --label-pattern."
)


def split_named(folder: str) -> str | None:
    match = _SPLIT_NAME.fullmatch(folder)
    return match.lastgroup if match else None


def picked(pattern: str, path: str) -> str | None:
    """What a user's pattern finds in a path: its first group, or else the whole match."""
    match = re.search(pattern, unicodedata.normalize("NFC", path))
    return (match and next(filter(None, match.groups()), match[0])) or None


def find_labels(paths: Sequence[str], pattern: str | None = None) -> list[Sample]:
    """Give each path the label and the split that its place and name show, if any."""
    by_split = _by_split(_unwrapped(_parts(paths)))
    given = "train" if "train" in by_split else None
    training = by_split.pop(given)
    labels = _by_pattern(training, pattern) if pattern else _labels(_unwrapped(training))
    spelt = one_spelling(Counter(name.strip() or name for name in labels.values()))
    labels = {path: spelt[name.strip() or name] for path, name in labels.items()}
    found = {path: Sample(path, label, given) for path, label in labels.items()}
    for split, parts in by_split.items():
        if split is not None:
            held_out = _held_out(parts, set(labels.values()), pattern)
            found |= {path: Sample(path, label, split) for path, label in held_out.items()}
    outside = by_split.get(None, {}).items()
    why = {path: "no label: outside the split folders" for path, p in outside if len(p) > 1}
    return [found.get(path) or Sample(path, error=why.get(path, "no label")) for path in paths]


def find_held_out(
    paths: Sequence[str], classes: Collection[str], pattern: str | None = None
) -> list[Sample]:
    """Label a set that is all for validation or all for test."""
    labels = _held_out(_parts(paths), classes, pattern)
    return [
        Sample(path, labels.get(path), error=None if path in labels else "no label")
        for path in paths
    ]


def one_spelling(counts: Mapping[str, int]) -> dict[str, str]:
    """Yes, yes and YES become the most common of them, as do 1 and 1.0."""
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        usual.setdefault(_class_key(label), label)
    return {label: usual[_class_key(label)] for label in counts}


def _class_key(label: str) -> str:
    """Single letters keep their case: A and a are often two classes."""
    whole = re.fullmatch(r"(-?[0-9]+)[.,]0", label)
    return whole[1] if whole else label.casefold() if len(label) > 1 else label


def class_finder(classes: Collection[str]) -> Callable[[str], str | None]:
    """Finds the class that a label from other data means."""
    alike = Counter(map(text.loosely, classes))
    loose = {text.loosely(name): name for name in classes if alike[text.loosely(name)] == 1}
    known = {
        form(name): name for form in (str.casefold, _class_key, str) for name in sorted(classes)
    }
    known = yes_and_no(list(classes)) | known
    return lambda label: next(
        filter(None, map(known.get, (label, _class_key(label), label.casefold()))),
        loose.get(text.loosely(label)),
    )


def training_classes(samples: Sequence[Sample]) -> list[str]:
    usable = (s for s in samples if s.error is None and s.given_split in (None, "train"))
    return sorted({str(sample.label) for sample in usable}, key=text.natural)


def deeper_folders(samples: Sequence[Sample]) -> list[str]:
    """The folders that fill the largest class, if it has several: they may be the classes meant."""
    label = Counter(sample.label for sample in samples if sample.label).most_common(1)[0][0]
    parents = {
        s.path.rpartition("/")[0]
        for s in samples
        if s.label == label and s.given_split in (None, "train")
    }
    inside = all(f"/{label}/" in f"/{parent}" for parent in parents)
    return sorted(parents) if inside and len(parents) > 1 else []


def labelled_by_name(samples: Sequence[Sample]) -> Sample | None:
    """A training image whose label is its name's, and not a folder's."""
    first = next((s for s in samples if s.label and s.given_split in (None, "train")), None)
    if first is None:
        return None
    folders = (_class_key(name.strip() or name) for name in _parts([first.path])[first.path][:-1])
    return None if _class_key(str(first.label)) in folders else first


def _first_words(paths: Collection[str]) -> str:
    """The pattern to add, if the names start with what look like classes."""
    words = [word for path in paths if (word := picked(FIRST_WORD, path))]
    sizes = Counter(words)
    rare = slips(sizes)
    strays = [path for path in paths if picked(FIRST_WORD, path) in rare] if rare else []
    found = [f"{word} ({size:,})" for word, size in sizes.most_common() if word not in rare]
    likely = [word for word in sizes.keys() - rare if not _NOT_A_LABEL.fullmatch(word)]
    if len(likely) < 2 or not _repeat(words):
        return ""
    first = f"rename or remove {text.some(strays, 3)}, and " * bool(strays)
    option = f"--label-pattern '{FIRST_WORD}'"
    return f"\nIf the classes are {text.some(found, 8)}, {first}add:\n  {option}"


def check_classes(classes: Collection[str], paths: Collection[str] = ()) -> None:
    if not classes:
        raise BadInput(
            "No labels were found: the images are all in one folder, as if of one class, "
            f"and their names give no classes. {_FOLDER_ABOVE}\n{_HOW_TO_LABEL}"
            + _first_words(paths)
        )
    if len(classes) == 1:
        raise BadInput(
            f"Only one class was found ({text.some(classes)}); a classifier needs two or more. "
            + _HOW_TO_LABEL
        )
    if len(classes) > MAX_CLASSES:
        raise BadInput(f"There are {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")


def check_overlap(
    name: str, labels: Collection[str], classes: Collection[str], noun: str = "image"
) -> None:
    if not labels:
        how = _HOW_TO_LABEL if noun == "image" else "Its label column is blank."
        raise BadInput(
            f"No labels were found in {name}, so it can be predicted but not scored.\n{how}\n"
            f"The classes are: {text.some(classes, 8)}."
        )
    if not any(map(class_finder(classes), labels)):
        theirs, ours = (text.some([f'"{n}"' for n in names], 8) for names in (labels, classes))
        advice = "If they mean the same, spell them alike."
        if {*map(bare, labels)} <= {*map(bare, classes)} - {""}:
            advice = "They differ in their punctuation or spaces: make those alike in the data."
        raise BadInput(
            f"The labels of {name} match no class: they are {theirs}, and the classes are {ours}. "
            + advice
        )


def matched(
    samples: Sequence[Sample], classes: Collection[str], owner: str = "train"
) -> list[Sample]:
    """Held-out labels spelt as the training classes are. An unknown one is set aside, by name."""
    find = cache(class_finder(classes))

    def one(sample: Sample) -> Sample:
        if sample.error or sample.label is None:
            return sample
        if known := find(sample.label):
            return sample._replace(label=known) if known != sample.label else sample
        return sample._replace(error=f"{owner} has no class {sample.label}")

    return list(map(one, samples))


def _parts(paths: Sequence[str]) -> dict[str, Parts]:
    return {path: tuple(unicodedata.normalize("NFC", path).split("/")) for path in paths}


def _unwrapped(parts: dict[str, Parts], keep: Collection[str] = ()) -> dict[str, Parts]:
    """Drop the folders that hold everything, as a download has, short of one in `keep`."""
    while True:
        tops = {p[0] if len(p) > 1 else "" for p in parts.values()}
        top = tops.pop() if len(tops) == 1 else ""
        if not top or top.casefold() in keep:
            return parts
        parts = {path: p[1:] for path, p in parts.items()}


def _by_split(parts: dict[str, Parts]) -> dict[str | None, dict[str, Parts]]:
    """Group by split folder, above or below the class folders; None holds the rest."""
    for depth in (0, 1):
        groups: dict[str | None, dict[str, Parts]] = defaultdict(dict)
        names = {
            name: split_named(name) for name in {p[depth] for p in parts.values() if p[depth + 1 :]}
        }
        for path, p in parts.items():
            split = names[p[depth]] if p[depth + 1 :] else None
            groups[split][path] = p[:depth] + p[depth + 1 :] if split else p
        if "train" in groups and not _train_is_a_class(groups):
            return groups
    return _beside_classes(parts)


def _beside_classes(parts: dict[str, Parts]) -> dict[str | None, dict[str, Parts]]:
    """`cat/ dog/ test/` has a test set, but `control/ test/` has two classes."""
    tops = {p[0]: split_named(p[0]) for p in parts.values() if len(p) > 1}
    held_out = {name: split for name, split in tops.items() if split in ("val", "test")}
    groups: dict[str | None, dict[str, Parts]] = defaultdict(dict)
    for path, p in parts.items():
        split = held_out.get(p[0]) if len(tops) - len(held_out) > 1 else None
        groups[split][path] = p[1:] if split else p
    return groups


def _train_is_a_class(groups: dict[str | None, dict[str, Parts]]) -> bool:
    """True of `bus/ car/ train/`; not of `train/cat train/dog unlabelled/`."""
    others = [p for p in groups.get(None, {}).values() if len(p) > 1]
    if "val" in groups or "test" in groups or not others:
        return False
    theirs = {p[1] for p in others if len(p) > 2}
    ours = {p[0] for p in groups["train"].values() if len(p) > 1}
    return not ours or bool(theirs and len(ours & theirs) < 2)


def _labels(parts: dict[str, Parts]) -> dict[str, str]:
    in_folders = {path: p[0] for path, p in parts.items() if len(p) > 1}
    if len(set(in_folders.values())) > 1:
        return in_folders
    by_name = _from_names({path: p for path, p in parts.items() if len(p) == 1})
    if 2 * len(by_name) > len(parts) and _repeat(by_name.values()):
        return by_name
    # One folder of classes, beside a stray preview.jpg.
    inner = _unwrapped({path: p for path, p in parts.items() if len(p) > 1})
    return _labels(inner) if len(parts) > len(inner) > len(parts) / 2 else in_folders


def _repeat(labels: Collection[str]) -> bool:
    """Names that nearly all differ are not classes."""
    return len(set(labels)) <= max(2, 0.6 * len(labels))


def check_pattern(pattern: str, samples: Sequence[Sample], training: bool) -> None:
    if not (labels := [sample.label for sample in samples if sample.label]):
        raise BadInput(
            f"--label-pattern {pattern} matches no path within DATA, such as {samples[0].path}."
        )
    if training and not _repeat(labels):
        raise BadInput(
            f"--label-pattern {pattern} gives most images a class of their own: "
            f"{text.some(dict.fromkeys(labels))}. It must pick what the paths of one class share. "
            + _FOLDER_ABOVE
        )


def _from_names(parts: dict[str, Parts]) -> dict[str, str]:
    matches = {path: _NUMBERED.fullmatch(p[-1].rpartition(".")[0]) for path, p in parts.items()}
    labels = {path: match["label"] for path, match in matches.items() if match}
    meaningless = set(filter(_NOT_A_LABEL.fullmatch, set(labels.values())))
    return {path: label for path, label in labels.items() if label not in meaningless}


def _by_pattern(parts: dict[str, Parts], pattern: str) -> dict[str, str]:
    return {path: label for path in parts if (label := picked(pattern, path))}


def _held_out(
    parts: dict[str, Parts], classes: Collection[str], pattern: str | None
) -> dict[str, str]:
    if pattern:
        return _by_pattern(parts, pattern)
    known = {name.casefold() for name in classes}
    parts = _unwrapped(parts, keep=known)
    by_name = _from_names({path: p for path, p in parts.items() if len(p) == 1})
    in_folders = {path: p[0] for path, p in parts.items() if len(p) > 1}
    if known.isdisjoint(label.casefold() for label in by_name.values()):  # such as test_1.jpg
        return in_folders
    return in_folders | by_name
