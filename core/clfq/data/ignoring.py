"""The folders of images that --ignore leaves out."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from clfq import text
from clfq.errors import BadInput


class Ignored:
    """A bare name is any folder of that name. A path goes from here, from DATA, or any folder."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._used: set[str] = set()
        self._kept: set[str] = set()
        self._left_out: dict[str, str] = {}  # each image's folder; one set may lie in another

    def outside(self, root: str, paths: Iterable[str]) -> list[str]:
        """Of the paths under DATA, or under a held-out set."""
        parents = {path: path.rpartition("/")[0] for path in paths}
        folders, gone = set(parents.values()), set()
        for given in self._names:
            for name in [given] if _matching(given, root, folders) else given.split(","):
                if found := _matching(name.strip(), root, folders):
                    self._used.add(name)
                    gone |= found
        self._kept |= folders - gone - {""}
        start = Path(root).expanduser().resolve()
        self._left_out = {
            f"{start}/{p}": f for p, f in parents.items() if f in gone
        } | self._left_out
        return [path for path, parent in parents.items() if parent not in gone]

    def account(self) -> str:
        """Once every set has been gone through. A name that matched nothing is refused."""
        listed = (n for given in self._names if given not in self._used for n in given.split(","))
        if unused := [name for name in listed if name not in self._used]:
            kept = sorted(self._kept, key=text.natural)
            others = f" There are: {text.some(kept, 10)}." if kept else ""
            raise BadInput(f"--ignore {unused[0]}: there is no such folder of images.{others}")
        images = text.count(len(self._left_out), "image")
        return f"Left out {images}, in {text.some(sorted({*self._left_out.values()}), 5)}."


def _matching(name: str, root: str, folders: set[str]) -> set[str]:
    """By the first reading of the name that matches anything."""
    marked = {folder: _marked(folder) for folder in folders if folder}
    here = os.path.relpath(*map(os.path.expanduser, (name or ".", root)))
    for start in map(_marked, (here, name)) if "/" in name else ():
        if found := {folder for folder, key in marked.items() if key.startswith(start)}:
            return found
    part = _marked(name)
    return {f for f, key in marked.items() if part in key and not name.startswith("./")}


def _marked(path: str) -> str:
    """As with classes, case tells only single letters apart."""
    parts = unicodedata.normalize("NFC", os.path.normpath(path)).split("/")
    return "".join(f"/{part.casefold() if part[1:] else part}" for part in parts) + "/"
