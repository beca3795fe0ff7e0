"""Findings as HTML, for one self-contained page or for the dashboard."""

import base64
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from priceprobe.analysis.figures import KeyFigure
from priceprobe.analysis.templating import environment
from priceprobe.analysis.timeline import panels

CAVEAT = (
    "These figures hold only if prices were assigned at random. If who saw which price depended on the customer, "
    "the place or the day, the curve mixes the effect of price with the effect of those."
)
#: A panel fits a phone's width, and is sharp on its screen.
_PANEL_INCHES, _DPI = (4.6, 3.3), 170


class ProductFindings(Protocol):
    """The words, the table and the plots of one product."""

    @property
    def warnings(self) -> list[str]: ...

    def recommendation(self) -> str: ...

    def table(self) -> pd.DataFrame: ...

    def plot(self, axes: Any) -> Any: ...


class History(Protocol):
    """What a live test adds: its days, and where it stands."""

    @property
    def daily(self) -> pd.DataFrame: ...

    def plot_days(self, axes: Any) -> Any: ...

    def key_figures(self) -> list[KeyFigure]: ...


def of_product(fit: Any, findings: ProductFindings, history: History | None = None) -> Markup:
    """One `Fit` and its findings."""
    images = _images(findings.plot, 2)
    return render("product.html", history, fit=fit, findings=findings, table=findings.table(), images=images)


def render(template: str, history: History | None, **values: Any) -> Markup:
    over_time = history and _images(history.plot_days, panels(history.daily))
    page = environment().get_template(template)
    return Markup(page.render(caveat=CAVEAT, history=history, over_time=over_time, **values))


def write(findings: Markup, path: str | os.PathLike[str], title: str) -> None:
    text = environment().get_template("layout.html").render(title=title, findings=findings)
    Path(path).write_text(text, encoding="utf-8")


def _images(plot: Callable[[Any], Any], count: int) -> list[str]:
    """Each panel as its own PNG, so that they stack on a phone."""
    canvases = [Figure(figsize=_PANEL_INCHES, layout="constrained") for _ in range(count)]
    plot([each.subplots() for each in canvases])
    images = []
    for canvas in canvases:
        buffer = io.BytesIO()
        canvas.savefig(buffer, format="png", dpi=_DPI)
        images.append(base64.b64encode(buffer.getvalue()).decode())
    return images
