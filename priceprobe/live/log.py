"""The log, read back as each day's counts and as a table of offers."""

from dataclasses import dataclass
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core import revisions
from priceprobe.core.checks import Array
from priceprobe.live import daily, times
from priceprobe.live.plan import Plan
from priceprobe.live.served import padded
from priceprobe.live.store import events, visitors
from priceprobe.live.store.events import Event

#: Seconds ahead beyond which a clock is in another time zone, and not merely drifting.
_FAST_CLOCK = 600


@dataclass(frozen=True)
class Day:
    """One day's ``(age, visitors, sales)`` as known at each age in days, oldest knowledge first."""

    day: int
    revisions: list[tuple[int, Array, Array]]


@dataclass(frozen=True)
class Log:
    """What a test has seen. Only first offers were made at random, so only their outcomes are in ``days``."""

    plan: Plan
    days: list[Day]
    #: The record that stands for each recorded day.
    records: list[Event]
    #: Visitors from `ask` on each day for which a record stands instead.
    replaced: dict[int, int]
    #: Sales under a later offer: the first ``price``, and the price ``paid``.
    later_sales: pd.DataFrame

    @classmethod
    def read(cls, connection: sa.Connection) -> Self:
        # Each read is of what the one before refers to, so writes in between cannot leave anything dangling.
        told, records = visitors.all_reports(connection), events.every(connection, "record")
        moved, asked = visitors.later_offers(connection), visitors.visitors_by_day(connection)
        plan = Plan.read(connection)
        zone = ZoneInfo(plan.timezone)
        # "Today" is the latest day in the log, so that the result does not depend on when it is read.
        today = min(np.concatenate([asked["day"], told["day"]]).max(initial=0), times.now(zone).day)

        # Recording zeros undoes a record.
        recorded = {day: each for day, each in daily.by_day(records, zone).items() if any(each[-1]["visitors"])}
        replaced = asked["day"].isin(list(recorded))
        changes = _changes(told[~told["visit_day"].isin(list(recorded))], zone)
        days = [_recorded_day(day, each, len(plan.prices)) for day, each in recorded.items()]
        days += _asked_days(asked[~replaced], changes, today, plan)
        later = changes.drop_duplicates("visit", keep="last").query("value > 0 and move > 0")
        return cls(
            plan,
            sorted(days, key=lambda each: each.day),
            [each[-1] for each in recorded.values()],
            asked[replaced].groupby("day")["visitors"].sum().to_dict(),
            later.merge(moved[["visit", "move", "price"]].rename(columns={"price": "paid"}))[["price", "paid"]],
        )

    def totals(self) -> Array:
        """``(2, prices)`` visitors and sales in ``days``, as last known."""
        return sum((np.array(day.revisions[-1][1:]) for day in self.days), np.zeros((2, len(self.plan.prices))))

    def counts(self) -> pd.DataFrame:
        """`totals`, with each buyer under a later offer counted at the price that they paid."""
        shown, sold = self.totals().astype(int)
        left, came = (
            np.bincount(_places(each, self.plan), minlength=len(sold)) for _, each in self.later_sales.items()
        )
        return pd.DataFrame({"price": self.plan.prices, "visitors": shown - left + came, "sales": sold + came})


def _places(prices: pd.Series, plan: Plan) -> np.ndarray:
    return pd.Index(plan.prices).get_indexer(prices)


def _overtaken(told: pd.DataFrame) -> pd.Series:
    """Reports from a fast clock count from the call, but that clock still tells a repeat or a straggler."""
    lead = told["at"] - told["counts_from"]
    fast = told[(lead > _FAST_CLOCK) & (lead <= times.AHEAD)].astype({"at": float})
    newest_before = fast.groupby("visit")["at"].cummax().groupby(fast["visit"]).shift()
    stale = (fast["at"] < newest_before) | fast.duplicated(["visit", "at", "value"])
    return stale.reindex(told.index, fill_value=False)


def _changes(told: pd.DataFrame, zone: ZoneInfo) -> pd.DataFrame:
    """The reports that changed an outcome, in order of time, so that a visitor's last one stands."""
    told = told[~_overtaken(told)]
    midnight = told["day"].map({day: times.midnight(day, zone) for day in told["day"].unique().tolist()})
    told = told.iloc[revisions.in_order(told["visit"], told["counts_from"], midnight)]
    return told[told["value"] != told.groupby("visit")["value"].shift()]


def _recorded_day(day: int, records: list[Event], size: int) -> Day:
    ages = np.minimum.accumulate([each["age"] for each in reversed(records)])[::-1].tolist()
    counts = [(padded(each["visitors"], size), padded(each["sales"], size)) for each in records]
    return Day(day, [(age, *each) for age, each in zip(ages, counts, strict=True)])


def _asked_days(asked: pd.DataFrame, changes: pd.DataFrame, today: int, plan: Plan) -> list[Day]:
    sold = ((changes["value"] > 0) & (changes["move"] == 0)).astype(int)
    changes = changes.assign(change=sold - sold.groupby(changes["visit"]).shift(fill_value=0))
    by_day, found = dict(iter(changes[changes["change"] != 0].groupby("visit_day"))), []
    for day, rows in asked.groupby("day"):
        shown = np.bincount(_places(rows["price"], plan), rows["visitors"], len(plan.prices)).astype(float)
        mine = by_day.get(day, changes[:0])
        age = (mine["day"].to_numpy(int) - day).clip(min=0)
        ages = np.unique([0, *age, *(age - 1).clip(min=0), max(today - day, 0)])
        sales = np.zeros((len(ages), len(plan.prices)))
        np.add.at(sales, (ages.searchsorted(age), _places(mine["price"], plan)), mine["change"].to_numpy(float))
        found.append(Day(day, [(int(a), shown, s) for a, s in zip(ages, sales.cumsum(0), strict=True)]))
    return found


def offers(connection: sa.Connection, zone: ZoneInfo) -> pd.DataFrame:
    """Every offer in order of time. The one that holds a visitor's outcome has its ``value`` and ``told_at``."""
    standing = _changes(visitors.all_reports(connection), zone).drop_duplicates("visit", keep="last")
    outcomes = standing.set_index(["visit", "move"])[["value", "at"]].astype(float).rename(columns={"at": "told_at"})
    later, made = visitors.later_offers(connection), visitors.first_offers(connection)
    made = pd.concat([made, later]) if len(later) else made
    return made.sort_values(["at", "visit", "move"]).join(outcomes, on=["visit", "move"]).reset_index(drop=True)
