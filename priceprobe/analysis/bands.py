"""The interval that every table and plot shows."""

import numpy as np

from priceprobe.core.checks import Array


def band(draws: Array) -> Array:
    """The ends of the 90% interval, over the first dimension."""
    return np.quantile(draws, [0.05, 0.95], axis=0)
