"""A table of visitors or of counts, summed by group, block and price."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.analysis.values.evidence import DISPERSION
from priceprobe.core.checks import MAX_PRICES, Array
from priceprobe.core.errors import DataError, LimitError
from priceprobe.data.table import Table
from priceprobe.fitting.codes import Codes

MAX_BLOCKS = 2000
#: Visitors that an average block needs, if its level is to be told from chance.
LEAST_BLOCK = 20
#: The share of values, at either end, that a test for confounding draws in.
_CLIPPED = 0.02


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
    def group_codes(self) -> Codes:
        """Each row's group, where one product is group 0."""
        return np.zeros_like(self.price) if self.group is None else self.group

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
