"""Findings as one self-contained HTML page."""

import base64
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from priceprobe.analysis.timeline import panels

CAVEAT = (
    "These figures hold only if prices were assigned at random. If who saw which price depended on the customer, "
    "the place or the day, the curve mixes the effect of price with the effect of those."
)


class Findings(Protocol):
    """The words, the table and the plots of one product."""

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
    fit: Any, findings: Findings, path: str | os.PathLike[str], title: str, history: History | None = None
) -> None:
    """The page of one `Fit` and its findings."""
    write(
        "page.html",
        path,
        title,
        history,
        fit=fit,
        findings=findings,
        table=findings.table(),
        images=_images(findings.plot, 2),
    )


def write(template: str, path: str | os.PathLike[str], title: str, history: History | None, **values: Any) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader("priceprobe.analysis", "."), autoescape=True)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    over_time = history and _images(history.plot_days, panels(history.daily))
    text = pages.get_template(template).render(
        title=title, caveat=CAVEAT, history=history, over_time=over_time, **values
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
