"""Rendering a template. Every value is escaped, so users' text stays text."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
from PIL import Image

from clfq import text
from clfq.data.manifest import SPLITS


def data_uri(image: Image.Image, *, exact: bool = False) -> str:
    """Photos as JPEG, to keep the page small; tiny images exactly."""
    kind, file = "png" if exact or max(image.size) <= 64 else "jpeg", io.BytesIO()
    image.save(file, kind, quality=85, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def class_rows(classes: Sequence[str], counts: Mapping[tuple[str, str], int]) -> dict[str, Any]:
    """For classes.html. Of very many classes, the smallest are shown."""
    rows = [(name, [counts.get((name, split), 0) for split in SPLITS]) for name in classes]
    shown = sorted(rows, key=lambda row: sum(row[1]))[:300] if rows[300:] else rows
    return {"classes": shown, "class_total": len(rows)}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("clfq.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "counted": text.count}
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)
