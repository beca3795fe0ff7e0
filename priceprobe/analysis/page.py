"""A fit as one self-contained HTML page."""

import base64
import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from priceprobe.analysis.timeline import panels
from priceprobe.core.errors import LimitError

_MOST_SECTIONS = 100
CAVEAT = (
    "These figures hold only if prices were assigned at random. If who saw which price depended on the customer, "
    "the place or the day, the curve mixes the effect of price with the effect of those."
)


class Findings(Protocol):
    """The words, the table and the plots of one section."""

    @property
    def warnings(self) -> list[str]: ...

    def recommendation(self) -> str: ...

    def table(self) -> pd.DataFrame: ...

    def plot(self, axes: Any) -> Any: ...


class History(Protocol):
    """What a live test adds: its days."""

    @property
    def daily(self) -> pd.DataFrame: ...

    def plot_days(self, axes: Any) -> Any: ...


def write_page(
    parts: dict[Any, tuple[Any, Findings]],
    path: str | os.PathLike[str],
    title: str,
    notes: Sequence[str] = (),
    history: History | None = None,
) -> None:
    """A section per `Fit` and its findings, headed by its label unless that is ``None``."""
    if len(parts) > _MOST_SECTIONS:
        raise LimitError(f"A page holds at most {_MOST_SECTIONS} groups, not {len(parts)}; report on them singly.")
    sections = [
        (label, fit, findings, findings.table(), _images(findings.plot, 2)) for label, (fit, findings) in parts.items()
    ]
    pages = jinja2.Environment(loader=jinja2.PackageLoader("priceprobe.analysis", "."), autoescape=True)
    over_time = history and _images(history.plot_days, panels(history.daily))
    text = pages.get_template("page.html").render(
        title=title, sections=sections, notes=notes, caveat=CAVEAT, history=history, over_time=over_time
    )
    Path(path).write_text(text, encoding="utf-8")


def _images(plot: Callable[[Any], Any], count: int) -> list[str]:
    """Each panel as its own PNG, so that they stack on a phone."""
    canvases = [Figure(figsize=(4.6, 3.3), layout="constrained") for _ in range(count)]
    plot([each.subplots() for each in canvases])
    images = []
    for canvas in canvases:
        buffer = io.BytesIO()
        canvas.savefig(buffer, format="png", dpi=170)
        images.append(base64.b64encode(buffer.getvalue()).decode())
    return images
