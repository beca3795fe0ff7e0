"""What sales were worth: single orders and totals in one form."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priceprobe.core.checks import TIE, Array, Mask, Positions, as_array
from priceprobe.core.errors import InputError

#: Values are told apart by sign and by powers of two, up to this many either side of the scale.
_OCTAVES = 20
#: No order is worth more, and its square still fits a float.
MAX_VALUE = 1e15
#: Ad servers round their totals, which may then fall this share short of the floors.
ROUNDING = 0.005


@dataclass(frozen=True)
class Values:
    """The profit that some sales brought, in groups that each have one run, block and price.

    A report is one order, or the total of several. Around a price's mean, a report of ``n`` sales that totals ``t``
    has ``(t − n × mean)² / n`` equal to one sale's variance on average. So both kinds show the spread of values.

    Attributes:
        keys: ``(3, groups)`` run, block and position of the price. Blocks may differ in how much a sale is worth.
        sums: ``(4, groups)`` sales, their total, ``t² / n`` summed over the reports, and the number of reports.
        error: ``(prices, rank)`` doubt about each price's total, as ``error @ ε`` for standard normal ε.
    """

    keys: Positions
    sums: Array
    error: Array | None = None

    @classmethod
    def of(cls, price: Any, total: Any, sales: Any = 1.0, run: Any = 0, block: Any = 0) -> "Values":
        """A group for each report that has a sale. The arguments broadcast against each other."""
        *keys, total, sales = np.broadcast_arrays(run, block, price, total, sales)
        sold = sales > 0
        total, sales = total[sold].astype(float), sales[sold].astype(float)
        sums = np.stack([sales, total, total**2 / sales, np.ones_like(sales)])
        return cls(np.stack([each[sold] for each in keys]).astype(np.intp), sums)

    @classmethod
    def joined(cls, parts: Iterable["Values | None"]) -> "Values":
        given = [each for each in parts if each is not None] or [cls.of([], [])]
        errors = [each.error for each in given if each.error is not None]
        keys, sums = np.hstack([each.keys for each in given]), np.hstack([each.sums for each in given])
        return cls(keys, sums, np.hstack(errors) if errors else None)

    def __len__(self) -> int:
        return self.keys.shape[1]

    @property
    def mean(self) -> Array:
        return self.sums[1] / self.sums[0]

    def where(self, kept: Mask) -> "Values":
        return replace(self, keys=self.keys[:, kept], sums=self.sums[:, kept])

    def weighted(self, weight: Any) -> "Values":
        """As if each group had come this many times. At −1 it takes the group back."""
        return replace(self, sums=self.sums * weight)

    def mapped(self, factor: Any, shift: Any = 0.0) -> "Values":
        """With each value multiplied by its group's ``factor``, and then ``shift`` added."""
        sales, total, squares, reports = self.sums
        squares = factor**2 * squares + 2 * factor * shift * total + shift**2 * sales
        return replace(self, sums=np.stack([sales, factor * total + shift * sales, squares, reports]))

    def moved(self, place: Positions, size: int) -> "Values":
        """On a list of ``size`` prices, in which each stands at ``place``, or nowhere if that is negative."""
        error = None
        if self.error is not None:
            error = np.zeros((size, self.error.shape[1]))
            error[place[place >= 0]] = self.error[place >= 0]
        price = place[self.keys[2]]
        return Values(np.stack([*self.keys[:2], price]), self.sums, error).where(price >= 0)

    def of_run(self, run: int) -> "Values":
        return self.where(self.keys[0] == run).placed(run=0)

    def placed(self, run: Any = None, block: Any = None) -> "Values":
        """In another run or block."""
        keys = self.keys.copy()
        keys[0], keys[1] = keys[0] if run is None else run, keys[1] if block is None else block
        return replace(self, keys=keys)

    def repeated(self, runs: int) -> "Values":
        """One run's values, in each of ``runs``."""
        keys = np.tile(self.keys, runs)
        keys[0] = np.repeat(np.arange(runs), len(self))
        return replace(self, keys=keys, sums=np.tile(self.sums, runs))

    def merged(self, scale: float) -> "Values":
        """Groups of like values taken together, so that their number does not grow with the sales."""
        keys = np.vstack([self.keys, size_class(self.mean, scale)])
        shape = tuple(keys.max(1, initial=0) + 1)
        cells, cell = np.unique(np.ravel_multi_index(tuple(keys), shape), return_inverse=True)
        sums = np.array([np.bincount(cell, each, len(cells)) for each in self.sums], float)
        return Values(np.stack(np.unravel_index(cells, shape)[:3]), sums, self.error).where(np.abs(sums[0]) > TIE)

    def by_price(self, runs: int, prices: int) -> Array:
        """``(4, runs, prices)`` sums."""
        cell = self.keys[0] * prices + self.keys[2]
        return np.array([np.bincount(cell, each, runs * prices) for each in self.sums], float).reshape(4, runs, prices)

    def state(self) -> dict[str, Any]:
        return {name: None if each is None else each.tolist() for name, each in vars(self).items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Values":
        error = None if state["error"] is None else np.array(state["error"], float)
        return cls(np.array(state["keys"], np.intp), np.array(state["sums"], float), error)


def size_class(values: Array, scale: float) -> Positions:
    """A small number, which values share if they have one sign and lie within a power of two."""
    octave = np.floor(np.log2((np.abs(values) / scale).clip(2.0**-_OCTAVES, 2.0**_OCTAVES)) + TIE) + _OCTAVES
    return (2 * octave + (values < 0)).astype(np.intp)


def require_one_measure(value: Any, units: Any) -> None:
    if value is not None and units is not None:
        raise InputError(
            "Both value= and units= were given; keep one. A value is the whole profit of a sale, and units are "
            "multiplied by the margin."
        )


def faults(amounts: Array, sales: Array, in_units: bool) -> list[tuple[Mask, str]]:
    """Where values or units cannot be right, each with the problem and its mend."""
    what = "units" if in_units else "a value"
    return [
        (~(np.abs(amounts) <= MAX_VALUE), f"is not a finite number within ±{MAX_VALUE:g}; give 0 where nothing sold."),
        (in_units & (amounts < 0), "is negative; give the units that were kept, or use value= for a loss."),
        ((sales == 0) & (amounts != 0), f"is {what} with no sale; count it as a sale, or give 0."),
    ]


def as_worth(amounts: Any, sales: Array | None, name: str, rows: list[str]) -> Array:
    """Values or ``"units"``, one for each of the named ``rows``. With no ``sales``, any but 0 is a sale."""
    found = as_array(amounts, name)
    if found.shape != (len(rows),):
        raise InputError(f"{name} has shape {found.shape}; give {len(rows)} numbers, one each.")
    for bad, problem in faults(found, found != 0 if sales is None else sales, name == "units"):
        if bad.any():
            raise InputError(f"For {rows[bad.argmax()]}, {name} {found[bad][0]:g} {problem}")
    return found


def require_floors_met(revenue: Array, sales: Array, floors: Array, rows: list[str]) -> None:
    """For totals."""
    short = revenue < sales * floors * (1 - ROUNDING)
    if short.any():
        row = short.argmax()
        raise InputError(
            f"For {rows[row]}, revenue {revenue[row]:g} is under the {sales[row] * floors[row]:g} that "
            f"{sales[row]:g} sold at floor {floors[row]:g} must pay. Give gross revenue in the floor's unit, and 0 "
            "for an unsold item."
        )
