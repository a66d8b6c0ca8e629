"""Counts and lists as messages give them."""

from collections.abc import Collection


def count(number: int, noun: str) -> str:
    plural = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{plural}"


def some(names: Collection[str], limit: int = 3, total: int | None = None, mark: str = ", ") -> str:
    """The first few names, and how many follow. They may be only the first of a `total`."""
    shown = list(names)[: limit + ((total or len(names)) == limit + 1)]  # not "and 1 more"
    more = (total or len(names)) - len(shown)
    return mark.join(shown) + f" and {more:,} more" * bool(more)


def cut(words: str, most: int) -> str:
    return words if len(words) <= most else f"{words[: most - 1]}…"


def quoted(cell: str) -> str:
    return f'"{cut(cell.strip(), 40)}"'
