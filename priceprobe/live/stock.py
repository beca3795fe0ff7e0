"""A live test's stock: what is left, on which days there was none, and changing it."""

from typing import Any
from zoneinfo import ZoneInfo

from priceprobe.core.checks import TIE, as_count, as_number, as_positive
from priceprobe.core.errors import InputError
from priceprobe.live import times
from priceprobe.live.log import Log
from priceprobe.live.plan import Plan

#: A log that is up to this many days behind the calendar is that of a test under way.
_RECORDED_WITHIN = 3


def units_sold(log: Log) -> float:
    """On every day, sound or not, and under any offer."""
    return float(sum(each.units.sum() for each in log.days))


def stock_on(plan: Plan, day: int) -> float | None:
    """The units that the test had had by then."""
    return next((units for through, units in plan.earlier_stock if day <= through), plan.stock)


def days_without(log: Log) -> tuple[list[int], list[int]]:
    """The days that began with no stock and sold nothing, and those on which the stock ran out.

    A refund that came later was not there to be sold, so each day counts by the most that it ever showed.
    """
    if log.plan.stock is None and not log.plan.earlier_stock:
        return [], []
    empty: list[int] = []
    last: list[int] = []
    sold, previous = 0.0, None
    for each in log.days:
        stock = stock_on(log.plan, each.day)
        most, now = each.counts[:, 1].sum(1).max(), each.counts[-1, 1].sum()
        sold += each.units.sum() + most - now
        if stock is not None and sold >= stock * (1 - TIE):
            (last if most else empty).append(each.day)
        elif not most and previous in [*empty[-1:], *last[-1:]]:
            empty.append(each.day)
        previous = each.day
    return empty, last


def restock(plan: Plan, log: Log, left: Any, horizon: Any, seen: int) -> None:
    """`Experiment.set_stock`, after ``seen`` visitors."""
    if plan.mechanism.is_auction:
        raise InputError("stock is for posted prices, and this test is an auction.")
    if horizon is not None:
        plan.horizon = seen + as_count(horizon, "horizon", low=0)
    if left is not None and plan.horizon is None:
        raise InputError(f"A stock of {left!r} needs the number of visitors still to come; give horizon= too.")
    _change(plan, log, None if left is None else as_number(left, "stock", low=0) + units_sold(log))


def refill(plan: Plan, log: Log, units: Any) -> None:
    """`Experiment.add_stock`."""
    if plan.stock is None:
        raise InputError(f"This test has no stock to add {units!r} to; call set_stock(left, horizon=...) first.")
    _change(plan, log, plan.stock + as_positive(units, "units"))


def held_through(last: int, zone: ZoneInfo) -> int:
    """The last day with the old stock, given the log's ``last`` one.

    Days that have passed had it, even if they are yet to be recorded. A rehearsal has its own dates.
    """
    yesterday = times.now(zone).day - 1
    return max(last, yesterday) if yesterday - last <= _RECORDED_WITHIN else last


def _change(plan: Plan, log: Log, total: float | None) -> None:
    if log.days:
        through = held_through(log.days[-1].day, plan.zone)
        plan.earlier_stock = [*plan.earlier_stock, (through, plan.stock)]
    plan.stock = total
