"""The log, read back as days, rounds and a table of offers."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.checks import Array
from priceprobe.live.plan import Plan
from priceprobe.live.store import every, reports, visits


@dataclass
class Day:
    """One day's ``(age, visitors, sales)`` as known at each age in days, oldest knowledge first."""

    day: int
    revisions: list[tuple[int, Array, Array]]


def _frame(connection: sa.Connection, query: sa.Select) -> pd.DataFrame:
    result = connection.execute(query)
    return pd.DataFrame.from_records(result.fetchall(), columns=list(result.keys()))


def _reports(connection: sa.Connection) -> pd.DataFrame:
    """In order of time, so that a visit's last row is the one that stands."""
    query = sa.select(reports, visits.c.price, visits.c.day.label("visit_day")).join(visits)
    return _frame(connection, query).sort_values(["at", "seq"])


def _places(prices: pd.Series, plan: Plan) -> np.ndarray:
    return pd.Index(plan.prices).get_indexer(prices)


def by_knowledge(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Daily records by the date they were taken. Within a date the later call wins, as ``as_of`` may be a bare date."""
    return sorted(records, key=lambda record: (record["day"] + record["age"], record["seq"]))


def days(connection: sa.Connection) -> tuple[Plan, list[Day]]:
    """The plan, and every day's counts in order of time."""
    # Each read is of what the one before refers to, so writes in between cannot leave anything dangling.
    told, records = _reports(connection), every(connection, "record")
    query = sa.select(visits.c.day, visits.c.price, sa.func.count().label("n")).group_by(visits.c.day, visits.c.price)
    asked, plan = _frame(connection, query), Plan.read(connection)

    recorded: dict[int, list[tuple[int, Array, Array]]] = defaultdict(list)
    for each in by_knowledge(records):
        visitors, sales = (
            np.pad(each[name], (0, len(plan.prices) - len(each[name]))) for name in ("visitors", "sales")
        )
        recorded[each["day"]].append((each["age"], visitors, sales))
    found = [Day(day, revisions) for day, revisions in recorded.items()]

    # "Today" is the latest day in the log, so that the result does not depend on when it is read.
    today = np.concatenate([asked["day"], told["day"]]).max(initial=0)
    sold = (told["value"] > 0).astype(int)
    told = told.assign(change=sold - sold.groupby(told["visit"]).shift(fill_value=0))
    changes = dict(iter(told[told["change"] != 0].groupby("visit_day")))
    for day, rows in asked.groupby("day"):
        visitors = np.bincount(_places(rows["price"], plan), rows["n"], len(plan.prices)).astype(float)
        mine = changes.get(day, told[:0])
        age = (mine["day"].to_numpy(int) - day).clip(min=0)
        ages = np.unique([0, *age, *(age - 1).clip(min=0), today - day])
        sales = np.zeros((len(ages), len(plan.prices)))
        np.add.at(sales, (ages.searchsorted(age), _places(mine["price"], plan)), mine["change"].to_numpy(float))
        found.append(Day(day, [(int(a), visitors, s) for a, s in zip(ages, sales.cumsum(0), strict=True)]))
    return plan, sorted(found, key=lambda each: each.day)


def totals(plan: Plan, found: list[Day]) -> Array:
    """``(2, prices)`` visitors and sales as last known."""
    return sum((np.array(day.revisions[-1][1:]) for day in found), np.zeros((2, len(plan.prices))))


def offers(connection: sa.Connection) -> pd.DataFrame:
    """Every offer in order of time, with its standing outcome in ``value`` and when that was first reported."""
    told = _reports(connection)
    changed = told[told["value"] != told.groupby("visit")["value"].shift()]
    standing = changed.drop_duplicates("visit", keep="last").set_index("visit")[["value", "at"]]
    asked = _frame(connection, sa.select(visits)).sort_values(["at", "seq"])
    return asked.join(standing.astype(float).rename(columns={"at": "told_at"}), on="seq").reset_index(drop=True)
