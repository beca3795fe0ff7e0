"""A table of visitors or of counts, summed by group, block and price."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priceprobe.core.checks import MAX_PRICES, TIE, Array
from priceprobe.core.errors import DataError, LimitError
from priceprobe.data.cells import read_numbers
from priceprobe.data.files import Source, read_table
from priceprobe.data.labels import read_labels
from priceprobe.data.table import Columns, Table

MAX_BLOCKS, MAX_GROUPS = 2000, 100_000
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
        for label, start, stop in zip(self.groups, edges[:-1], edges[1:], strict=True):
            at = start + np.flatnonzero(visitors[start:stop])
            (listed, column), (present, row) = (np.unique(each[at], return_inverse=True) for each in (price, block))
            whose = "The data" if self.group is None else f"Group {label!r}"
            if not at.size:
                raise DataError(f"{whose} has no visitors; check the column of visitors.")
            if len(listed) > MAX_PRICES:
                raise LimitError(f"{whose} has {len(listed):,} distinct prices, over {MAX_PRICES:,}; round them.")
            if len(present) > MAX_BLOCKS:
                raise LimitError(f"{whose} has {len(present):,} blocks, over {MAX_BLOCKS:,}; use days or weeks.")
            table = np.zeros((len(present), 2, len(listed)))
            table[row, 0, column], table[row, 1, column] = visitors[at], sales[at]
            # Blocks are sorted by content, so that neither the order of rows nor the spelling of labels matters.
            table = table[np.lexsort(table.reshape(len(table), -1).T)]
            found.append(Counts(self.prices[listed], table[:, 0], table[:, 1]))
        return found


def distinct_prices(values: Array) -> tuple[Codes, Array]:
    """Each value's position among the distinct ones, ascending. Values that differ by rounding are one."""
    code, prices = pd.factorize(values, sort=True)
    new = np.diff(prices, prepend=-np.inf) > TIE * prices
    return (code, prices) if new.all() else ((new.cumsum() - 1)[code], prices[new])


def read_rows(
    data: Source,
    price: Hashable,
    sales: Hashable,
    visitors: Hashable | None = None,
    block: Hashable | None = None,
    by: Hashable | None = None,
    decimal: str | None = None,
    cost: Hashable | None = None,
) -> Rows:
    table = read_table(data, Columns(price, counts=(visitors, sales), labels=(block, by), cost=cost), decimal)
    code, prices = distinct_prices(read_numbers(table, price))
    sold = read_numbers(table, sales)
    shown = np.ones_like(sold) if visitors is None else read_numbers(table, visitors)
    if (sold > shown).any():
        row = int((sold > shown).argmax())
        mend = (
            "write 1 for a buyer and 0 for others, or name the column of visitors"
            if visitors is None
            else "count every buyer as a visitor"
        )
        raise table.fault(sales, sold > shown, f"sales ({sold[row]:g}) exceed visitors ({shown[row]:g}); {mend}.")
    group, groups = read_groups(table, by)
    return Rows(
        table, prices, code, shown, sold, None if block is None else read_labels(table, block)[0], group, groups
    )


def read_groups(table: Table, by: Hashable | None) -> tuple[Codes | None, list[Any]]:
    if by is None:
        return None, [None]
    group, labels = read_labels(table, by, fold_case=False)
    if len(labels) > MAX_GROUPS:
        raise LimitError(f"Column {by!r} has {len(labels):,} groups, over {MAX_GROUPS:,}; fit them in parts.")
    alike = pd.Series(labels, dtype=object).astype(str).str.casefold().str.rstrip(".").duplicated(keep=False)
    if alike.any():
        table.notes.append(
            f"The group {labels[alike.argmax()]!r} differs from another only in letter case or a full stop. They were "
            "fitted apart; spell them alike if they are one."
        )
    return group, labels
