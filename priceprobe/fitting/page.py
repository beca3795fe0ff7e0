"""A fit as one self-contained HTML page."""

import base64
import io
import os
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from priceprobe.fitting.groups import Fits
from priceprobe.fitting.result import CAVEAT, Fit

_MOST_SECTIONS = 100


def write_page(fits: Fit | Fits, path: str | os.PathLike[str], title: str) -> None:
    labelled = {None: fits} if isinstance(fits, Fit) else fits
    if len(labelled) > _MOST_SECTIONS:
        raise ValueError(f"A page holds at most {_MOST_SECTIONS} groups, not {len(labelled)}; report on them singly.")
    sections = [{"label": label, "fit": fit, "table": fit.table(), "images": _images(fit)} for label, fit in labelled.items()]
    pages = jinja2.Environment(loader=jinja2.PackageLoader("priceprobe.fitting", "."), autoescape=True)
    shared = [] if isinstance(fits, Fit) else fits.notes
    text = pages.get_template("page.html").render(title=title, sections=sections, notes=shared, caveat=CAVEAT)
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
