"""What a simulated sale is worth at each price."""

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from priceprobe.core.checks import Array, aligned, as_array
from priceprobe.core.errors import InputError
from priceprobe.envs.valuations import Empirical, Parametric

#: A distribution is tabulated at these normal scores, which reach one sale in a billion on either side.
_SCORES = np.linspace(-6, 6, 4801)
#: The share of sales that are worth more than each, and the share that each stands for.
ABOVE = special.ndtr(-_SCORES)
SHARES = np.diff(special.ndtr((_SCORES[1:] + _SCORES[:-1]) / 2), prepend=0, append=1)
#: The greatest sd of a lognormal over its mean.
_MOST_SKEWED = 4.0


@dataclass(frozen=True)
class SaleValues:
    """``(prices, len(ABOVE))`` quantiles, and their means: ``(prices,)``, or a row per scenario that shifts them."""

    quantiles: Array
    means: Array

    @classmethod
    def of(cls, value: Any, prices: Array) -> "SaleValues":
        """From a ``scipy.stats`` distribution, a sample or a number for each price."""
        given = aligned(value, prices)
        listed = list(given) if isinstance(given, Iterable) else []
        if len(listed) != len(prices):
            raise InputError(f"value must hold a distribution, a sample or a number for each of {len(prices)} prices.")
        quantiles, means = map(np.array, zip(*map(_tabulated, listed), strict=True))
        bad = ~(np.isfinite(quantiles).all(1) & np.isfinite(means))
        if bad.any():
            raise InputError(f"The value at price {prices[bad][0]:g} has no finite mean; give one that has.")
        return cls(quantiles, means)

    @classmethod
    def skewed(cls, means: Array, sd: Array) -> "SaleValues":
        """Lognormal values with a ``(prices,)`` sd, shifted where the ``(scenarios, prices)`` means are near 0."""
        return cls(lognormal(means.mean(0)[:, None], sd[:, None], _SCORES), means)

    def for_runs(self, runs: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """``(runs, prices)`` mean values in a scenario each, and what that adds to the quantiles."""
        rows = np.atleast_2d(self.means)
        means = rows[rng.integers(len(rows), size=runs)]
        return means, means - rows.mean(0)

    @staticmethod
    def draw(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Positions among the quantiles."""
        return ((rng.standard_normal(shape) - _SCORES[0]) / (_SCORES[1] - _SCORES[0])).round().clip(0, len(_SCORES) - 1)


def lognormal(mean: Array, sd: Array, score: Array) -> Array:
    """The quantile at a normal ``score``. It is shifted where the mean is near or below 0."""
    size = np.maximum(np.abs(mean), sd / _MOST_SKEWED).clip(min=1e-300)
    sigma = np.sqrt(np.log1p((sd / size) ** 2))
    return mean + size * np.expm1(sigma * score - sigma**2 / 2)


def _tabulated(value: Any) -> tuple[Array, float]:
    if hasattr(value, "sf") or hasattr(value, "ccdf"):
        return Parametric(value).valuation(ABOVE), float(value.mean())
    sample = as_array([value] if isinstance(value, numbers.Real) else value, "value")
    if sample.ndim != 1 or not sample.size:
        raise InputError(f"value holds a sample of shape {sample.shape}; give a flat list of at least one number.")
    return Empirical(sample).valuation(ABOVE), float(sample.mean())
