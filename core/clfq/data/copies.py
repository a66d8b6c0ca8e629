"""Which samples show one picture, and what that means for the user's own splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from clfq.data.manifest import SPLITS, Sample


def components(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each linked name, the least of the names that it is joined to."""
    parent: dict[str, str] = {}

    def root(name: str) -> str:
        while parent.setdefault(name, name) != name:
            parent[name] = parent[parent[name]]
            name = parent[name]
        return name

    for link in links:
        low, high = sorted(map(root, link))
        parent[high] = low
    return {name: root(name) for name in parent}


def mark(samples: Sequence[Sample], near: Iterable[tuple[str, str]]) -> list[Sample]:
    """Set each usable sample's `picture`, given the pairs of contents that are near copies."""
    picture = components(near)
    usable = {(str(s.content), s.label) for s in samples if s.error is None}
    class_sizes = Counter(label for _, label in usable)
    members: dict[str, Counter[str | None]] = defaultdict(Counter)
    for content, label in usable:
        if content in picture:
            members[picture[content]][label] += 1
    # Most of a class cannot be one picture: that is what the class looks like.
    alike = {
        name
        for name, labels in members.items()
        if any(number > max(4, class_sizes[label] / 2) for label, number in labels.items())
    }
    picture = {content: name for content, name in picture.items() if name not in alike}
    marked = [
        s._replace(picture=None if s.error else picture.get(str(s.content), s.content))
        for s in samples
    ]
    return _without_leaks(marked)


def _without_leaks(samples: list[Sample]) -> list[Sample]:
    """A file that the user has in two splits is scored in neither val nor, after val, test."""
    first: dict[str | None, str] = {}
    for split in reversed(SPLITS):
        first |= {
            s.content: split for s in samples if not s.error and (s.given_split or "train") == split
        }
    return [
        sample._replace(error=f"an exact copy of an image in {first[sample.content]}")
        if not sample.error and first[sample.content] != (sample.given_split or "train")
        else sample
        for sample in samples
    ]
