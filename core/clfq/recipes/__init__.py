"""Recipes: TOML files of a train job's options. Those in this folder are built in."""

import tomllib
from pathlib import Path
from typing import Any

from clfq.errors import BadInput

_FOLDER = Path(__file__).parent


def names() -> dict[str, str]:
    """Each built-in recipe, and its first line."""
    return {
        p.stem: p.read_text().partition("\n")[0].lstrip("# ")
        for p in sorted(_FOLDER.glob("*.toml"))
    }


def source(recipe: str) -> str:
    """The text of a built-in recipe, or of a file."""
    path = _FOLDER / f"{recipe}.toml" if recipe in names() else Path(recipe).expanduser()
    if not path.is_file():
        raise BadInput(
            f"There is no recipe {recipe}. Give a TOML file, or one of: {', '.join(names())}."
        )
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise BadInput(f"{recipe} must be saved as UTF-8, as all TOML is.") from None


def options(recipe: str) -> dict[str, Any]:
    try:
        found = tomllib.loads(source(recipe))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{recipe} is not valid TOML: {error}.") from None
    return {name.replace("-", "_"): value for name, value in found.items()}
