"""Valuations and bids from a table."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from priceprobe.core.checks import TIE, Array
from priceprobe.data.cells import read_numbers
from priceprobe.data.files import Source, read_table
from priceprobe.data.labels import read_labels
from priceprobe.data.table import Columns


def read_valuations(source: Source, wtp: Hashable, decimal: str | None = None) -> Array:
    return read_numbers(read_table(source, Columns(amounts=(wtp,)), decimal).warn(), wtp)


def read_pairs(source: Source, top: Hashable, second: Hashable, decimal: str | None = None) -> Array:
    """``(auctions, 2)`` top and second bids."""
    table = read_table(source, Columns(amounts=(top, second)), decimal).warn()
    pairs = np.column_stack([read_numbers(table, top), read_numbers(table, second)])
    above = pairs[:, 1] > pairs[:, 0] * (1 + TIE)
    if above.any():
        high, low = pairs[above][0]
        problem = f"the second bid, {low:g}, is above the top bid, {high:g}; check which column is which."
        raise table.fault(second, above, problem)
    return pairs


def read_bids(
    source: Source, auction: Hashable, bidder: Hashable | None, bid: Hashable, decimal: str | None = None
) -> pd.DataFrame:
    """A row per bid, in the columns that `envs.top_two` takes by default."""
    table = read_table(source, Columns(amounts=(bid,), labels=(auction, bidder)), decimal).warn()
    amounts = read_numbers(table, bid)
    who = np.arange(len(amounts)) if bidder is None else read_labels(table, bidder, fold_case=False)[0]
    return pd.DataFrame({"auction": read_labels(table, auction, fold_case=False)[0], "bidder": who, "bid": amounts})
