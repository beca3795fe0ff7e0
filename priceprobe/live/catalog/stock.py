"""Changing the stock of a catalog's groups."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from priceprobe.core.checks import as_count, as_number, as_positive
from priceprobe.core.errors import InputError
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.catalog.log import CatalogLog
from priceprobe.live.catalog.shelf import Shelf, as_labels
from priceprobe.live.plan import Plan
from priceprobe.live.stock import held_through


def restock(plan: Plan, shelf: Shelf, log: CatalogLog, left: Any, horizon: Any, group: Any) -> int:
    """`Experiment.set_stock`. Gives the number of groups that it changed."""
    if horizon is not None:
        plan.horizon = CatalogDays(log).seen + as_count(horizon, "horizon", low=0)
    totals = {
        own: None if units is None else as_number(units, "stock", low=0) + float(log.sold[own])
        for own, units in _by_group(shelf, left, group)
    }
    return _change(shelf, log, totals)


def refill(shelf: Shelf, log: CatalogLog, units: Any, group: Any) -> int:
    """`Experiment.add_stock`. Gives the number of groups that it changed."""
    totals: dict[int, float | None] = {}
    for own, more in _by_group(shelf, units, group):
        if (had := totals.get(own, shelf.stock[own])) is None:
            raise InputError(f"Group {shelf.name(own)!r} has no stock to add {more!r} to; call set_stock first.")
        totals[own] = had + as_positive(more, "units")
    return _change(shelf, log, totals)


def _by_group(shelf: Shelf, amounts: Any, group: Any) -> list[tuple[int, Any]]:
    """One amount for the ``group``, or a dict or a Series of them by group."""
    keyed = isinstance(amounts, Mapping | pd.Series) and group is None
    pairs = list(amounts.items()) if keyed else [(label, amounts) for label in as_labels(group)]
    return list(zip(shelf.positions([label for label, _ in pairs]), (each for _, each in pairs), strict=True))


def _change(shelf: Shelf, log: CatalogLog, totals: dict[int, float | None]) -> int:
    if len(log.cells):
        through = held_through(int(log.cells["day"].max()), log.plan.zone)
        shelf.earlier_stock += [(group, through, shelf.stock[group]) for group in totals]
    for group, units in totals.items():
        shelf.stock[group] = units
    return len(totals)
