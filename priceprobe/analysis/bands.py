"""The interval that every table and plot shows."""

import numpy as np

from priceprobe.core.checks import Array

_ENDS = 0.05, 0.95


def band(draws: Array) -> Array:
    """The ends of the 90% interval, over the first dimension."""
    return np.quantile(draws, _ENDS, axis=0)
