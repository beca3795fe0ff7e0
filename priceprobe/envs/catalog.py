"""A catalog: products or segments, each with its own prices, demand and traffic."""

from collections.abc import Hashable

import numpy as np

from priceprobe.analysis.stock import best_mix, best_over_periods, period_shares
from priceprobe.core.checks import Array, as_count
from priceprobe.core.errors import InputError
from priceprobe.core.mechanisms import POSTED
from priceprobe.core.values import Values
from priceprobe.data.catalogs import CatalogTable
from priceprobe.data.cells import read_numbers, read_signed
from priceprobe.data.files import Source
from priceprobe.data.groups import Names, as_names, read_per_group
from priceprobe.envs.values import lognormal


class Catalog:
    """A market in which each visitor comes to one group, and buys or leaves. No group takes another's sales.

    Args:
        table: A DataFrame or a file, with a row for each group and price. Its columns are those of ``by`` and
            ``features``, ``price``, ``demand`` and ``traffic``, which is relative. It may have ``cost``,
            ``list_price``, ``stock``, and the mean ``value`` of a sale with its ``value_sd``.
        by: The column that names each group, or a list of them.
        features: Columns of labels, such as a category, through which a pooled policy shares what it learns.
        cost: A number or a column, in place of ``cost``.
        demand: The column of purchase probabilities, or with ``period`` one for each period in turn.
        period: Visitors between changes of demand. A batch has the demand that it starts with.
        one_price: Whether each group shows one price to a whole batch, drawn by the policy's shares.
    """

    kind, mechanism, final_after = POSTED.kind, POSTED, 0

    def __init__(
        self,
        table: Source,
        by: Names,
        features: Names = None,
        *,
        cost: float | Hashable | None = None,
        demand: Names = "demand",
        period: int | None = None,
        one_price: bool = False,
    ) -> None:
        read = CatalogTable.read(table, by, features, cost)
        self.groups, rows, self.one_price = read.groups, read.table.warn(), bool(one_price)
        self.prices, self.period = read.price, None if period is None else as_count(period, "period")
        if not as_names(demand) or (len(as_names(demand)) > 1) != (period is not None):
            raise InputError(f"period={period} does not fit: give it exactly when demand= names several columns.")
        for name in as_names(demand):
            if (above := read_numbers(rows, name) > 1).any():
                raise rows.fault(name, above, "this is above 1; give probabilities, so 0.05 for 5%.")
        #: ``(periods, groups, prices)``
        self.demand = self.groups.laid_out([read_numbers(rows, name) for name in as_names(demand)])
        traffic = read_per_group(rows, "traffic", read.group, read.labels)
        if not traffic.any():
            raise InputError("Every group has traffic 0; give some of them visitors.")
        self.traffic, self.stock, self.valued = traffic / traffic.sum(), read.stock(), rows.has("value")
        #: The mean and the sd of what a sale is worth.
        self.worth, self._sd = self.groups.margin, np.zeros_like(self.groups.margin)
        if self.valued:
            self.worth = self.groups.laid_out(read_signed(rows, "value", None))
            self._sd = self.groups.laid_out(read_numbers(rows, "value_sd")) if rows.has("value_sd") else self._sd

    def phase(self, seen: int) -> int:
        """Which row of `demand` holds after this many visitors."""
        return seen // self.period % len(self.demand) if self.period else 0

    def best(self, phase: int, horizon: int) -> Array:
        """``(groups,)`` profit per visitor of the best listed price, or with stock of the best mix."""
        found = np.where(self.groups.listed, self.demand[phase] * self.worth, -np.inf).max(1)
        if self.stock is None:
            return found
        limited, pace = np.isfinite(self.stock), self.stock / (horizon * self.traffic).clip(min=1e-300)
        if self.period is None:
            found[limited] = best_mix(self.demand[0, limited], self.worth[limited], pace[limited, None])
            return found
        shares = period_shares(horizon, self.period, len(self.demand))
        for group in np.flatnonzero(limited):
            found[group] = best_over_periods(self.demand[: len(shares), group], self.worth[group], shares, pace[group])
        return found

    def values_of(self, sales: Array, rng: np.random.Generator) -> Values:
        """Lognormal ones for ``(runs, groups, prices)`` sales, with a run for each run and group."""
        run, group, price = np.unravel_index(np.repeat(np.arange(sales.size), sales.ravel().astype(int)), sales.shape)
        value = lognormal(self.worth[group, price], self._sd[group, price], rng.standard_normal(len(run)))
        return Values.of(price, value, run=run * len(self.groups) + group)

    def __repr__(self) -> str:
        return f"Catalog({len(self.groups):,} groups, {len(self.prices):,} prices)"
