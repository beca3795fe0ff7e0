"""A catalog's table: a row for each group and price."""

import numbers
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from priceprobe.core.checks import MAX_PRICES, TIE, Array, Positions, as_number
from priceprobe.core.errors import InputError, LimitError
from priceprobe.core.groups import LIST_PRICE, Groups
from priceprobe.data import groups
from priceprobe.data.cells import read_numbers
from priceprobe.data.costs import refuse_unused_cost
from priceprobe.data.files import Source, read_table
from priceprobe.data.groups import Names
from priceprobe.data.table import Columns, Table

PRICE, COST, STOCK = "price", "cost", "stock"


@dataclass(frozen=True)
class CatalogTable:
    """``group`` and ``price`` are each row's. The other arrays have a value for each group."""

    table: Table
    by: list[Hashable]
    labels: list[Any]
    features: dict[Hashable, Any]
    group: Positions
    price: Array
    cost: Array

    @classmethod
    def read(cls, source: Source, by: Names, features: Names, cost: Any = None) -> "CatalogTable":
        """``cost`` is a number or a column: by default ``"cost"``, if there is one."""
        names = groups.as_names(by)
        if not names:
            raise InputError("A catalog needs by=: the column that names each group, or a list of them.")
        shared = groups.feature_names(features, names)
        column = None if isinstance(cost, numbers.Number) else cost
        table = read_table(source, Columns(PRICE, labels=(*names, *shared), cost=column))
        price, (group, labels) = read_numbers(table, PRICE), groups.read_groups(table, names)
        _require_lists(table, group, labels, price)
        if cost is None and table.has(COST):
            column = COST
        elif cost is None:
            refuse_unused_cost(table.others())
        if column is None:
            costs = np.full(len(labels), as_number(cost or 0, "cost", low=0))
        else:
            costs = groups.read_money(table, column, group, labels)
        return cls(table, names, labels, groups.read_features(table, shared, group, labels), group, price, costs)

    def money(self, name: str) -> Array | None:
        """Each group's amount in a column, in the prices' currency, if the table has it."""
        return groups.read_money(self.table, name, self.group, self.labels) if self.table.has(name) else None

    def stock(self) -> Array | None:
        """Each group's units, if the table has any. They are infinite where the cells are left empty."""
        found = groups.read_stock(self.table, STOCK, self.group, self.labels) if self.table.has(STOCK) else None
        return found if found is not None and np.isfinite(found).any() else None

    @cached_property
    def groups(self) -> Groups:
        index, margin = groups.as_index(self.labels, self.by), self.price - self.cost[self.group]
        return Groups.of(index, self.features, self.group, self.price, margin, self.money(LIST_PRICE))


def _require_lists(table: Table, group: Positions, labels: list[Any], price: Array) -> None:
    order, repeated = np.lexsort((price, group)), np.zeros(len(price), bool)
    repeated[order[1:]] = (np.diff(group[order]) == 0) & (np.diff(price[order]) <= TIE * price[order[1:]])
    if repeated.any():
        row = int(repeated.argmax())
        problem = (
            f"group {labels[group[row]]!r} has the duplicate price {price[row]:g}; list each group and price once."
        )
        raise table.fault(PRICE, repeated, problem)
    if (sizes := np.bincount(group)).max() > MAX_PRICES:
        raise LimitError(
            f"Group {labels[sizes.argmax()]!r} has {sizes.max():,} prices, over {MAX_PRICES:,}; list fewer."
        )
