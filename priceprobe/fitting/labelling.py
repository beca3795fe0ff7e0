"""A table's prices, groups and blocks as the codes of its `Rows`."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from priceprobe.core.checks import TIE, Array
from priceprobe.data.bands import BANDS, are_codes, in_bands
from priceprobe.data.cells import guess_numbers
from priceprobe.data.dates import periods, read_days
from priceprobe.data.groups import Names, as_names, read_groups
from priceprobe.data.labels import read_labels
from priceprobe.data.table import Table
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.counts import LEAST_BLOCK, MAX_BLOCKS, Rows


def labelled(table: Table, price: Array, visitors: Array, sales: Array, block: Names, by: Names, ignore: Names) -> Rows:
    """The rows with their groups and blocks."""
    code, prices = _distinct_prices(price)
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


def _distinct_prices(values: Array) -> tuple[Codes, Array]:
    """Each value's position among the distinct ones, ascending. Values that differ by rounding are one."""
    code, prices = pd.factorize(values, sort=True)
    new = np.diff(prices, prepend=-np.inf) > TIE * prices
    return (code, prices) if new.all() else ((new.cumsum() - 1)[code], prices[new])
