"""A table of visitors or of counts, summed by group, block and price."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priceprobe.analysis.values.evidence import DISPERSION
from priceprobe.core.checks import MAX_PRICES, TIE, Array
from priceprobe.core.errors import DataError, LimitError
from priceprobe.data.bands import BANDS, are_codes, in_bands
from priceprobe.data.cells import guess_numbers
from priceprobe.data.dates import periods, read_days
from priceprobe.data.groups import Names, as_names, read_groups
from priceprobe.data.labels import read_labels
from priceprobe.data.table import Table

MAX_BLOCKS = 2000
#: Visitors that an average block needs, if its level is to be told from chance.
LEAST_BLOCK = 20
#: Rows that decide what kind a left-out column is. More would only cost time.
SAMPLED_ROWS = 20_000
#: The share of values, at either end, that a test for confounding draws in.
_CLIPPED = 0.02
Codes = NDArray[np.intp]


@dataclass(frozen=True)
class Counts:
    """One product's ascending prices, and its ``(blocks, prices)`` visitors and sales."""

    prices: Array
    visitors: Array
    sales: Array


@dataclass(frozen=True)
class Rows:
    """The table's rows as numbers. ``price`` is each row's position in ``prices``."""

    table: Table
    prices: Array
    price: Codes
    visitors: Array
    sales: Array
    block: Codes | None
    group: Codes | None
    groups: list[Any]
    #: The table's columns that were neither asked for nor ignored.
    left_out: list[pd.Series]
    person: Codes | None = None
    #: In an auction log, the revenue and the sum of each auction's revenue squared.
    paid: tuple[Array, Array] | None = None
    #: What each row's sales were worth, in money or ``in_units``. It is NaN for an answer that was only implied.
    worth: Array | None = None
    in_units: bool = False

    @property
    def summed(self) -> bool:
        """Whether rows are counts, and not single visitors."""
        return bool(self.visitors.max() > 1)

    @property
    def outcome(self) -> tuple[Array, Array]:
        """What the price is judged by, sales or an auction's revenue, and its sum of squares."""
        return self.paid or (self.sales, self.sales)

    @cached_property
    def money(self) -> tuple[Array, Array] | None:
        """`worth` and its sum of squares, with no order so large that it would drown a test. Totals hide the latter."""
        if self.worth is None or not self.sales.any():
            return None
        sales = self.sales.clip(min=1)
        mean = np.nan_to_num(self.worth) / sales
        mean = mean.clip(*np.quantile(mean[self.sales > 0], [_CLIPPED, 1 - _CLIPPED], method="nearest"))
        return mean * self.sales, mean**2 * self.sales * (1 + DISPERSION.prior * (1 - 1 / sales))

    def members(self) -> list[Codes]:
        """The positions of each group's rows that have visitors."""
        seen = np.flatnonzero(self.visitors)
        if self.group is None:
            return [seen]
        seen = seen[self.group[seen].argsort(kind="stable")]
        return np.split(seen, self.group[seen].searchsorted(np.arange(1, len(self.groups))))

    @cached_property
    def listed(self) -> list[Array]:
        """The ascending prices at which each group had visitors."""
        key = self.price if self.group is None else self.price + len(self.prices) * self.group
        group, price = np.divmod(np.sort(pd.unique(key[self.visitors > 0])), len(self.prices))
        found = np.split(self.prices[price], group.searchsorted(np.arange(1, len(self.groups))))
        for label, prices in zip(self.groups, found, strict=True):
            if not prices.size:
                raise DataError(f"{self._whose(label)} has no visitors; check the column of visitors.")
            if prices.size > MAX_PRICES:
                what = "prices" if self.paid is None else "reserves"
                raise LimitError(
                    f"{self._whose(label)} has {prices.size:,} distinct {what}, over {MAX_PRICES:,}; round them down."
                )
        return found

    def _whose(self, label: Any) -> str:
        return "The data" if self.group is None else f"Group {label!r}"

    def counts(self) -> list[Counts]:
        """One per group. Prices at which a group had no visitors are left out."""
        blocks = 1 if self.block is None else int(self.block.max()) + 1
        key = self.price if self.block is None else self.price + len(self.prices) * self.block
        key = key if self.group is None else key + len(self.prices) * blocks * self.group
        code, cells = pd.factorize(key, sort=True)
        visitors, sales = np.bincount(code, self.visitors), np.bincount(code, self.sales)
        group, block, price = np.unravel_index(cells, (len(self.groups), blocks, len(self.prices)))
        edges = np.searchsorted(group, np.arange(len(self.groups) + 1))
        found = []
        for label, prices, start, stop in zip(self.groups, self.listed, edges[:-1], edges[1:], strict=True):
            at = start + np.flatnonzero(visitors[start:stop])
            (_, column), (present, row) = (np.unique(each[at], return_inverse=True) for each in (price, block))
            if len(present) > MAX_BLOCKS:
                raise LimitError(
                    f"{self._whose(label)} has {len(present):,} blocks, over {MAX_BLOCKS:,}; use fewer, larger ones."
                )
            table = np.zeros((len(present), 2, len(prices)))
            table[row, 0, column], table[row, 1, column] = visitors[at], sales[at]
            # Blocks are sorted by content, so that neither the order of rows nor the spelling of labels matters.
            table = table[np.lexsort(table.reshape(len(table), -1).T)]
            found.append(Counts(prices, table[:, 0], table[:, 1]))
        return found


def distinct_prices(values: Array) -> tuple[Codes, Array]:
    """Each value's position among the distinct ones, ascending. Values that differ by rounding are one."""
    code, prices = pd.factorize(values, sort=True)
    new = np.diff(prices, prepend=-np.inf) > TIE * prices
    return (code, prices) if new.all() else ((new.cumsum() - 1)[code], prices[new])


def crossed(*labels: Codes | None) -> Codes:
    """A code for each combination that occurs, in ascending order of the labels. At least one must be given."""
    given = [each for each in labels if each is not None]
    found = np.zeros_like(given[0])
    for each in given:
        key = found * (each.max() + 1) + each
        # Counting is quicker than hashing, where the keys are few.
        found = ((np.bincount(key) > 0).cumsum() - 1)[key] if key.max() < len(key) else pd.factorize(key, sort=True)[0]
    return found


def as_typed(names: list[Hashable]) -> str:
    """Names as an argument would be typed."""
    return repr(names[0] if len(names) == 1 else names)


def sampled(positions: Codes) -> Codes:
    """At most `SAMPLED_ROWS` of them, and the same ones on every call."""
    if len(positions) <= SAMPLED_ROWS:
        return positions
    return np.random.default_rng(0).choice(positions, SAMPLED_ROWS, replace=False)


def labelled(table: Table, price: Array, visitors: Array, sales: Array, block: Names, by: Names, ignore: Names) -> Rows:
    """The rows with their groups and blocks."""
    code, prices = distinct_prices(price)
    blocks = [_read_blocks(table, name, visitors.sum()) for name in as_names(block)]
    left_out = table.left_out(as_names(ignore))
    group, labels = read_groups(table, as_names(by)) if as_names(by) else (None, [None])
    return Rows(table, prices, code, visitors, sales, crossed(*blocks) if blocks else None, group, labels, left_out)


def _read_blocks(table: Table, name: Hashable, visitors: float) -> Codes:
    """Each label is a block, except that times and measures with few visitors each are taken together."""
    column = table.column(name)
    distinct = column.nunique()
    if distinct > BANDS and (distinct > MAX_BLOCKS or visitors < LEAST_BLOCK * distinct) and column.notna().all():
        if (days := read_days(column)) is not None:
            return next(periods(days))[1]
        values = guess_numbers(column)
        if values is not None and np.isfinite(values).all() and not are_codes(name, np.unique(values)):
            table.notes.append(
                f"The numbers in {name!r} were cut into {BANDS} bands, which are the blocks. If they are labels, "
                "end the column's name with 'id'."
            )
            return in_bands(values)
    return read_labels(table, name)[0]
