"""A catalog's recorded days, put together from records that each revise some of the groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array, Positions
from priceprobe.live.store.events import Event

WORTH = "value", "units"
#: A day is as old as all but this share of its visitors are. So a late correction to one group does not age it.
_STRAGGLERS = 0.05


@dataclass(frozen=True)
class Revision:
    """A day as it stood at one age.

    ``rows`` is indexed by those of the shelf, for the groups that had visitors. It has their ``visitors``, ``sales``,
    ``money`` and ``units``; whether either of the last two was ``told``; the ``share`` that each was due; and the
    ``chance`` that it really had.
    """

    day: int
    as_of: float
    age: int
    rows: pd.DataFrame


def revisions(records: list[Event], group: Positions, margin: Array) -> list[Revision]:
    """From one day's records in order, given the ``group`` and the ``margin`` of each row of the shelf."""
    names = "visitors", "sales", "money", "units", "told", "share", "chance"
    state, found = {name: np.zeros(len(group)) for name in names}, []
    stated, latest = np.zeros(len(group), bool), np.zeros(len(group), int)
    for index, each in enumerate(records):
        rows = np.array(each["rows"], int)
        for name, values in _revised(each, state, rows, margin, stated[rows]).items():
            state[name][rows] = values
        stated[rows], latest[rows] = stated[rows] | ("stated" in each), index
        if index + 1 == len(records) or records[index + 1]["age"] > each["age"]:
            visitors = np.bincount(latest, state["visitors"])
            usual = records[int(visitors.cumsum().searchsorted(_STRAGGLERS * visitors.sum()))]
            kept = np.flatnonzero(np.bincount(group, state["visitors"])[group])
            table = pd.DataFrame({name: values[kept] for name, values in state.items()}, kept)
            found.append(Revision(each["day"], usual["as_of"], usual["age"], table))
    return found if len(found[-1].rows) else []


def _revised(record: Event, state: dict[str, Array], rows: Positions, margin: Array, stated: Any) -> dict[str, Any]:
    visitors, sales, share = (np.array(record[name], float) for name in ("visitors", "sales", "shares"))
    # A revision that gives only a value keeps the units, less any sales that it takes back.
    per_sale = np.divide(
        state["units"][rows], state["sales"][rows], out=np.ones(len(rows)), where=state["sales"][rows] > 0
    )
    units = np.array(record["units"]) if "units" in record else sales * per_sale
    found = {"visitors": visitors, "sales": sales, "units": units, "told": any(name in record for name in WORTH)}
    kept = stated & ("stated" not in record)
    shares = {"share": share, "chance": record.get("chances", share)}
    found["money"] = record.get("value", units * margin[rows])
    return found | {name: np.where(kept, state[name][rows], each) for name, each in shares.items()}
