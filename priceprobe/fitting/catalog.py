"""A table's groups as a catalog: their features and list prices, and their counts in the form that its models take."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from priceprobe.core.checks import Array
from priceprobe.core.errors import DataError
from priceprobe.core.groups import LIST_PRICE, Groups
from priceprobe.data.groups import as_index, read_features, read_money
from priceprobe.data.table import name_key
from priceprobe.fitting.codes import crossed
from priceprobe.fitting.costs import Margins
from priceprobe.fitting.counts import Rows
from priceprobe.fitting.people import answers_of
from priceprobe.fitting.pooling import counts_in_blocks
from priceprobe.models.catalog.counts import CatalogCounts


@dataclass(frozen=True)
class Described:
    """What is known of the groups of some ``rows`` besides their counts."""

    rows: Rows
    by: list[Hashable]
    margins: Margins
    features: dict[Hashable, Any]
    list_price: Array | None

    @classmethod
    def read(
        cls, rows: Rows, by: list[Hashable], margins: Margins, features: list[Hashable], named: Any
    ) -> "Described":
        """A column that is only called ``list_price``, and was not ``named``, is used if it can be."""
        assert rows.group is not None
        table, list_price = rows.table, None
        if named is not None:
            list_price = read_money(table, named, rows.group, rows.groups)
        elif name_key(LIST_PRICE) in [name_key(each.name) for each in rows.left_out]:
            try:
                list_price = read_money(table, LIST_PRICE, rows.group, rows.groups)
            except DataError as error:
                table.notes.append(f"The list prices were not used. {error}")
        return cls(rows, by, margins, read_features(table, features, rows.group, rows.groups), list_price)

    @cached_property
    def groups(self) -> Groups:
        """It is made only when it is needed, as its limits do not apply to separate fits."""
        listed, labels = self.rows.listed, as_index(self.rows.groups, self.by)
        group = np.repeat(np.arange(len(listed)), list(map(len, listed)))
        margin = np.concatenate([each for each, _ in self.margins])
        return Groups.of(labels, self.features, group, np.concatenate(listed), margin, self.list_price)


def catalog_counts(rows: Rows) -> CatalogCounts:
    """Those of the rows, where people who answered several times count as fewer independent ones."""
    assert rows.group is not None
    seen = rows.visitors > 0
    group, block = rows.group[seen], np.zeros(seen.sum(), np.intp) if rows.block is None else crossed(rows.block[seen])
    cell = crossed(group, rows.price[seen])
    price = cell - np.cumsum([0, *map(len, rows.listed)])[group]
    keys = np.stack([0 * group, block, group, price])
    found = CatalogCounts(1, keys, (rows.visitors - rows.sales)[seen], rows.sales[seen], timed=False).merged()
    if block.any() and not found.are_shared:
        found = _in_own_blocks(rows)
    answers = answers_of(rows)
    return found.weighted(1 / np.array([each.design_effect for each in answers])[found.keys[2]]) if answers else found


def _in_own_blocks(rows: Rows) -> CatalogCounts:
    """Blocks that few groups share, taken as they would be for each group alone."""
    keys, counts, first = [], [], 0
    for group, own in enumerate(counts_in_blocks(rows)):
        block, price = at = own.visitors.nonzero()
        keys.append([0 * block, first + block, group + 0 * block, price])
        counts.append([own.visitors[at] - own.sales[at], own.sales[at]])
        first += len(own.visitors)
    return replace(CatalogCounts(1, np.hstack(keys), *np.hstack(counts)), timed=False)
