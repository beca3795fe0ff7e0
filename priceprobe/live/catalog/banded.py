"""Some of a catalog's groups as one product, by which outages, late sales and renewals are judged.

It has a price for each band of relative prices, as a percentage, and each group's money is in its usual margins.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array, Mask
from priceprobe.core.limits import Limits
from priceprobe.live.catalog.log import CatalogLog
from priceprobe.live.catalog.recorded import Revision
from priceprobe.live.log import Log
from priceprobe.live.store.events import Event
from priceprobe.live.tally import KEYS

#: A group's rate of sales leans on the catalog's by this many sales.
_PRIOR_SALES = 0.5


def banded(log: CatalogLog, among: Mask | None = None) -> Log:
    """Of the groups ``among`` which it is wanted, or of all."""
    wanted = np.ones(len(log.group), bool) if among is None else among[log.group]
    asked = log.asked[wanted[log.asked["price"]] & log.had_stock(log.asked["day"], log.asked["price"])]
    size = log.size[asked["price"]]
    asked = asked.assign(
        total=asked["total"] / size, squares=asked["squares"] / size**2, price=log.band[asked["price"]]
    )
    asked = asked.assign(block=0, paid=asked["paid"].clip(upper=0)).groupby(KEYS, as_index=False).sum()
    beside = dict(iter(asked[asked["day"].isin(list(log.recorded))].groupby("day")))
    records = [_record(log, each, wanted, beside.get(day)) for day, own in log.recorded.items() for each in own]
    prices = (100 * log.groups.band_prices).round(1)
    margin = np.bincount(log.band, log.margin / log.size) / np.bincount(log.band)
    plan = replace(log.plan, prices=prices.tolist(), margin=margin.tolist(), limits=Limits(), stock=None)
    found = Log.of(plan, replace(log.tally, cells=asked), records, 0)
    return replace(found, replaced=log.replaced, relative_rate=_relative_rate(log, log.cells[wanted[log.cells["row"]]]))


def _record(log: CatalogLog, revision: Revision, wanted: Mask, asked: pd.DataFrame | None) -> Event:
    """It also holds the day's ``asked`` cells, which are those of the groups that were not recorded."""
    rows = revision.rows.index.to_numpy()
    table = revision.rows[wanted[rows] & log.had_stock(np.full(len(rows), revision.day), rows)]
    rows, bands = table.index.to_numpy(), len(log.groups.band_prices)
    due = table["share"] * np.bincount(log.group[rows], table["visitors"])[log.group[rows]]
    columns = table["visitors"], table["sales"], table["money"] / log.size[rows], due
    sums = np.array([np.bincount(log.band[rows], each, bands) for each in columns], float)
    if asked is not None:
        known = asked["age"] <= revision.age
        columns = asked["count"], asked["count"] * (asked["bucket"] > 0) * known, asked["total"] * known, asked["count"]
        sums += [np.bincount(asked["price"], each, bands) for each in columns]
    visitors, sales, money, due = sums
    found = {"day": revision.day, "as_of": revision.as_of, "age": revision.age, "visitors": visitors, "sales": sales}
    found["served"] = [{"weight": 1.0, "shares": due / max(due.sum(), 1e-300)}]
    return found | ({"value": money} if table["told"].any() else {})


def _relative_rate(log: CatalogLog, cells: pd.DataFrame) -> dict[int, Array]:
    """`Log.relative_rate`. Groups come and go, and one that sells little must not make its days look broken."""
    group, usual = log.group[cells["row"]], max(cells["sales"].sum(), 1) / max(cells["visitors"].sum(), 1)
    own = (np.bincount(group, cells["sales"]) + _PRIOR_SALES) / (
        usual * np.bincount(group, cells["visitors"]) + _PRIOR_SALES
    )
    (days, day), bands = np.unique(cells["day"], return_inverse=True), len(log.groups.band_prices)
    place = day * bands + log.band[cells["row"]]
    weighed, plain = (
        np.bincount(place, each, len(days) * bands) for each in (cells["visitors"] * own[group], cells["visitors"])
    )
    return dict(zip(days.tolist(), (weighed / plain.clip(min=1)).reshape(-1, bands), strict=True))
