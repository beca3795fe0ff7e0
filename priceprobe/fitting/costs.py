"""Each group's margins, from a cost given as a number or as a column, or from the margins themselves."""

import numbers
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import TIE, Array, aligned, as_margin, as_number
from priceprobe.core.errors import DataError
from priceprobe.data.cells import is_number, read_numbers
from priceprobe.data.table import name_words
from priceprobe.fitting.counts import Rows

#: A group's margin at each of its prices, and its unit cost if that is one number.
Margins = list[tuple[Array, float | None]]

_COST = re.compile(r"(?<![a-z])((unit)?costs?|cogs)(?![a-z])")
#: Cells that decide whether a column holds numbers.
_SAMPLE = 20


def cost_column(cost: Any) -> Hashable | None:
    """``cost`` if it names a column."""
    return cost if isinstance(cost, Hashable) and not isinstance(cost, numbers.Number) else None


def margins(rows: Rows, cost: Any, margin: Any) -> Margins:
    if margin is not None:
        listed_by_row = isinstance(margin, list | tuple | np.ndarray | pd.Series) and len(margin) == len(rows.price)
        if listed_by_row and len(rows.price) == len(rows.prices):
            # With a row per price, margins are in the order of the rows.
            listed = rows.prices[rows.price]
            margin = dict(zip(listed, aligned(margin, listed), strict=True))
        return [(as_margin(each, cost or 0, margin), None) for each in rows.listed]
    if cost_column(cost) is not None:
        return _from_column(rows, cost)
    if cost is None and (rows.worth is None or rows.in_units):
        _refuse_unused_cost(rows)
    cost = as_number(0 if cost is None else cost, "cost", low=0)
    return [(each - cost, cost) for each in rows.listed]


def _refuse_unused_cost(rows: Rows) -> None:
    for column in rows.left_out:
        if _COST.search(name_words(column.name)) and any(map(is_number, column.dropna().head(_SAMPLE))):
            raise DataError(
                f"The table has a column {column.name!r}, but no cost was given, so the best price could be below "
                f"cost. Pass cost={column.name!r} (--cost) if that is the unit cost, or else the unit cost as a "
                "number; cost=0 maximises revenue."
            )


def _from_column(rows: Rows, name: Hashable) -> Margins:
    """A cost may differ between groups and between prices, but not within one price of one group."""
    costs = read_numbers(rows.table, name)
    if rows.table.differs_in_currency(name):
        problem = f"the cost is in {''.join(rows.table.units_of(name))}; give it as an amount in the prices' currency."
        raise rows.table.fault(name, np.ones(len(costs), bool), problem)
    key = rows.price if rows.group is None else rows.price + len(rows.prices) * rows.group
    cells, first, cell = np.unique(key, return_index=True, return_inverse=True)
    differs = ~np.isclose(costs, costs[first][cell], rtol=TIE, atol=0)
    if differs.any():
        row = int(differs.argmax())
        price, earlier = rows.prices[rows.price[row]], costs[first[cell[row]]]
        problem = (
            f"the cost at price {price:g} is {costs[row]:g} here and {earlier:g} above. Give the cost of one unit: "
            "as a number if it has changed, or with by= if products differ."
        )
        raise rows.table.fault(name, differs, problem)
    found: Margins = []
    for index, each in enumerate(rows.listed):
        unit = costs[first[cells.searchsorted(rows.prices.searchsorted(each) + len(rows.prices) * index)]]
        found.append((each - unit, float(unit[0]) if (unit == unit[0]).all() else None))
    return found
