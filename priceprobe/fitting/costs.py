"""Each group's margins, from a cost given as a number or as a column, or from the margins themselves."""

import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import TIE, Array, aligned, as_margin, as_number
from priceprobe.data.cells import read_numbers
from priceprobe.data.costs import refuse_unused_cost
from priceprobe.data.groups import read_money, require_same_currency
from priceprobe.fitting.counts import Rows

#: A group's margin at each of its prices, and its unit cost if that is one number.
Margins = list[tuple[Array, float | None]]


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
        refuse_unused_cost(rows.left_out)
    cost = as_number(0 if cost is None else cost, "cost", low=0)
    return [(each - cost, cost) for each in rows.listed]


def _from_column(rows: Rows, name: Hashable) -> Margins:
    """One product's cost may differ between its prices. Among many, that is likelier two products under one label."""
    if rows.group is not None:
        each = read_money(rows.table, name, rows.group, rows.groups).tolist()
        return [(prices - cost, cost) for prices, cost in zip(rows.listed, each, strict=True)]
    costs = read_numbers(rows.table, name)
    require_same_currency(rows.table, name)
    _, first, cell = np.unique(rows.price, return_index=True, return_inverse=True)
    differs = ~np.isclose(costs, costs[first][cell], rtol=TIE, atol=0)
    if differs.any():
        row = int(differs.argmax())
        price, earlier = rows.prices[rows.price[row]], costs[first[cell[row]]]
        problem = (
            f"the cost at price {price:g} is {costs[row]:g} here and {earlier:g} above. Give the cost of one unit: "
            "as a number if it has changed, or with by= if products differ."
        )
        raise rows.table.fault(name, differs, problem)
    unit = costs[first[rows.prices.searchsorted(rows.listed[0])]]
    return [(rows.listed[0] - unit, float(unit[0]) if (unit == unit[0]).all() else None)]
