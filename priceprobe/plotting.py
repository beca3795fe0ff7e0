"""The look that all figures share."""

from typing import Any

from matplotlib import pyplot as plt
from matplotlib.axes import Axes


def new_axes(ax: Axes | None = None) -> Axes:
    """``ax``, or the axes of a new figure, with a light grid."""
    if ax is None:
        ax = plt.subplots(figsize=(7, 4.2), layout="constrained")[1]
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def line_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":")[index // 10 % 3]}


def literal(text: object) -> str:
    """Users' text as matplotlib will print it: ``$`` starts no formula and ``_`` hides no legend entry."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped
