"""Distributions of willingness to pay."""

import copyreg
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from priceprobe.core.checks import TIE, Array, as_amounts, as_array, as_number
from priceprobe.core.errors import InputError

# Shares of customers at which a continuous distribution is tabulated, finer in the upper tail.
_SHARES = np.concatenate([np.geomspace(1e-9, 0.01, 3000, endpoint=False), np.linspace(0.01, 1 - 1e-9, 8000)])


class Valuations(ABC):
    """A distribution of valuations. A customer buys if price ≤ valuation."""

    @abstractmethod
    def demand(self, prices: Array) -> Array:
        """P(valuation ≥ price)."""

    @abstractmethod
    def valuation(self, shares: Array) -> Array:
        """The valuation that ``shares`` of customers meet or exceed."""

    @abstractmethod
    def _support(self) -> Array:
        """Valuations that cover the distribution, exactly or finely."""

    @cached_property
    def table(self) -> tuple[Array, Array]:
        """Ascending valuations and the demand at each."""
        values = np.unique(self._support())
        return values, self.demand(values)

    def __getstate__(self) -> dict[str, Any]:
        """Without the cached table, so that ``resume=`` knows a market for the same one after it has been used."""
        return {name: value for name, value in vars(self).items() if name != "table"}

    def optimum(self, shift: Array, cost: float) -> Array:
        """Expected profit at the best of all prices, after each ``shift`` of the valuations."""
        values, demand = self.table
        return np.array([((values + each - cost) * demand).max() for each in shift])

    def worth(self, shift: Array) -> Array:
        """Mean valuation after each ``shift``, counting a negative one as 0."""
        values, demand = self.table
        mass = -np.diff(demand, append=0)
        # Not a dot product: BLAS would round differently with each number of threads.
        return np.array([(np.maximum(values + each, 0) * mass).sum() for each in shift])


class Empirical(Valuations):
    """Valuations that take the given ``values``, with equal or given weights."""

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        self.values, place = np.unique(values, return_inverse=True)
        mass = np.bincount(place, weights)
        self._at_least = np.append(mass[::-1].cumsum()[::-1] / mass.sum(), 0).clip(max=1)

    def demand(self, prices: Array) -> Array:
        return self._at_least[np.searchsorted(self.values, prices - TIE * np.abs(prices))]

    def valuation(self, shares: Array) -> Array:
        return self.values[np.searchsorted(-self._at_least[1:], -shares)]

    def _support(self) -> Array:
        return self.values


def _mend_pickling() -> None:
    """SciPy's Normal comes back from a pickle as a standard normal, so a study's workers would meet other customers.

    This waits until a distribution is given, as ``scipy.stats`` is slow to import.
    """
    copyreg.pickle(scipy.stats.Normal, lambda normal: (object.__new__, (type(normal),), vars(normal)))


class Parametric(Valuations):
    """Valuations from a ``scipy.stats`` distribution, frozen or of the newer kind, continuous or discrete."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        _mend_pickling()
        classic = hasattr(distribution, "sf")
        self._above, self._inverse = ("sf", "isf") if classic else ("ccdf", "iccdf")
        try:
            middle = self.valuation(np.array([0.5]))
        except TypeError as error:
            raise InputError(f"The distribution lacks parameters ({error}); write e.g. stats.beta(2, 9).") from None
        if middle.shape != (1,) or not np.isfinite(middle).all():
            raise InputError(f"The distribution's median is {middle}; give it one valid value per parameter.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _mend_pickling()

    def demand(self, prices: Array) -> Array:
        # Just below the price, so that a discrete valuation equal to it buys.
        return getattr(self.distribution, self._above)(prices - 1e-3 * TIE * np.abs(prices) - 1e-300)

    def valuation(self, shares: Array) -> Array:
        return np.asarray(getattr(self.distribution, self._inverse)(shares), dtype=np.float64)

    def _support(self) -> Array:
        values = self.valuation(_SHARES)
        return values[np.isfinite(values)]


def as_valuations(wtp: Any, name: str = "wtp") -> Valuations:
    """A ``scipy.stats`` distribution or a sample, as `Valuations`."""
    if isinstance(wtp, Valuations):
        return wtp
    if hasattr(wtp, "isf") or hasattr(wtp, "iccdf"):
        return Parametric(wtp)
    sample = as_array(wtp, name).squeeze()
    if sample.ndim > 1 or not sample.size:
        raise InputError(f"{name} must be a scipy.stats distribution or a flat sample, not of shape {sample.shape}.")
    return Empirical(as_amounts(sample.reshape(-1), name))


def with_left_digit_bias(valuations: Valuations, zeta: float, top: float) -> Empirical:
    """Valuations on 1,000 steps up to ``top``, with a gap in demand at each tenth of it (section EC.5.2).

    Each gap is ``zeta`` times the usual drop over one step, and the smooth part shrinks to make room.
    """
    steps = np.arange(1001) * top / 1000
    mass = -np.diff(valuations.demand(steps), append=0)
    gaps = np.zeros_like(mass)
    gaps[99:900:100] = as_number(zeta, "left_digit", low=0) * mass[99:900:100]
    if gaps.sum() > 1:
        raise InputError(
            f"left_digit={zeta} makes gaps of more than all demand; keep it under {zeta / gaps.sum():.0f}."
        )
    mass[0] += 1 - mass.sum()
    return Empirical(steps, mass * (1 - gaps.sum()) + gaps)
