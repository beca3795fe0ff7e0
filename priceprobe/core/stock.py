"""Limited stock."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from priceprobe.core.checks import Array, Mask, as_count, as_positive
from priceprobe.core.errors import InputError

#: The stock of a group that has no limit, among others that have one.
UNLIMITED = 1e12
#: A price's units per sale lean on those of all prices by this many sales.
_PRIOR_SALES = 10


@dataclass(frozen=True)
class Stock:
    """What is left to sell, and to whom.

    Attributes:
        units: One number, or one per run. So is ``customers``, who are still to come.
        per_sale: The units that a sale takes, at all prices or at each.
    """

    units: Any
    customers: Any
    per_sale: Any = 1.0

    def after(self, counts: Any) -> "Stock":
        """Given a record with more ``visitors`` and ``sales``, as ``(runs, prices)`` tensors."""
        visitors, sales = counts.visitors.cpu().numpy(), counts.sales.cpu().numpy()
        units = self.units - (sales * self.per_sale).sum(-1)
        return replace(self, units=units, customers=self.customers - visitors.sum(-1))

    def before(self, records: list[Any]) -> "Stock":
        """The stock that is this one `after` these records."""
        used = reduce(Stock.after, records, replace(self, units=0, customers=0))
        return replace(self, units=self.units - used.units, customers=self.customers - used.customers)

    def of(self, runs: Mask) -> "Stock":
        units, customers = (np.broadcast_to(each, runs.shape)[runs] for each in (self.units, self.customers))
        return replace(self, units=units, customers=customers)

    def at(self, positions: Any) -> "Stock":
        """At some of its prices."""
        return replace(self, per_sale=self.per_sale[positions]) if np.ndim(self.per_sale) else self


def as_stock(stock: Any, horizon: Any) -> Stock | None:
    if stock is None:
        return None
    if horizon is None:
        raise InputError(f"stock={stock!r} needs the number of customers to come; give horizon= too.")
    return Stock(as_positive(stock, "stock"), as_count(horizon, "horizon"))


def units_per_sale(units: Array, sales: Array) -> Array:
    """``(prices,)`` from the totals at each."""
    overall = units.sum() / sales.sum() if units.sum() > 0 and sales.sum() > 0 else 1.0
    return (units + _PRIOR_SALES * overall) / (sales + _PRIOR_SALES)
