"""A fit as one self-contained HTML page."""

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from priceprobe.core.errors import LimitError
from priceprobe.fitting.result import CAVEAT, Fit

_MOST_SECTIONS = 100


class Findings(Protocol):
    """The words and the table that go with a fit's plots."""

    @property
    def warnings(self) -> list[str]: ...

    def recommendation(self) -> str: ...

    def table(self) -> pd.DataFrame: ...


def write_page(
    parts: dict[Any, tuple[Fit, Findings]], path: str | os.PathLike[str], title: str, notes: Sequence[str] = ()
) -> None:
    """A section per part, headed by its label unless that is ``None``."""
    if len(parts) > _MOST_SECTIONS:
        raise LimitError(f"A page holds at most {_MOST_SECTIONS} groups, not {len(parts)}; report on them singly.")
    sections = [(label, fit, findings, findings.table(), _images(fit)) for label, (fit, findings) in parts.items()]
    pages = jinja2.Environment(loader=jinja2.PackageLoader("priceprobe.analysis", "."), autoescape=True)
    text = pages.get_template("page.html").render(title=title, sections=sections, notes=notes, caveat=CAVEAT)
    Path(path).write_text(text, encoding="utf-8")


def _images(fit: Fit) -> list[str]:
    """Each panel as its own PNG, so that they stack on a phone."""
    left, right = (Figure(figsize=(4.6, 3.3), layout="constrained") for _ in range(2))
    fit.plot((left.subplots(), right.subplots()))
    images = []
    for figure in (left, right):
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=170)
        images.append(base64.b64encode(buffer.getvalue()).decode())
    return images
