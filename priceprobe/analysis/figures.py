"""The few figures at the top of a live test's page."""

import math
from typing import NamedTuple

from priceprobe.analysis.days_left import DaysLeft
from priceprobe.analysis.earned import Earned
from priceprobe.analysis.text import confidence_percent, figure, percent
from priceprobe.core.mechanisms import Mechanism

_NONE = "–"


class KeyFigure(NamedTuple):
    name: str
    value: str
    remark: str


def traffic(mechanism: Mechanism, visitors: int, sales: int) -> KeyFigure:
    return KeyFigure(f"{mechanism.customer.capitalize()}s", f"{visitors:,}", f"{sales:,} sale{'s' * (sales != 1)}")


def confidence(reached: float, needed: float) -> KeyFigure:
    return KeyFigure("Confidence", confidence_percent(reached), f"stopping needs {percent(needed)}")


def money(earned: Earned | None, sold: bool) -> KeyFigure:
    name = "Money earned"
    if earned is None or not sold:
        return KeyFigure(name, _NONE, "needs a control price with traffic" if sold else "no sales yet")
    over = "list prices, by the model" if earned.modelled else "the control"
    return KeyFigure(
        name, figure(earned.gain), f"over {over}; 90% interval {figure(earned.low)} to {figure(earned.high)}"
    )


def no_forecast(paused: bool, blocked: bool, sales: float) -> str | None:
    """Why the days left would mean nothing, if so."""
    if paused:
        return "the test is paused"
    if blocked:
        return "see the warnings"
    return None if sales else "no sales yet"


def days_left(days: DaysLeft | str) -> KeyFigure:
    """Or in place of the ``days``, why they are not known."""
    if isinstance(days, str):
        return KeyFigure("Days left", _NONE, days)
    if math.isinf(days.median):
        return KeyFigure("Days left", "Years", "at today's traffic")
    longest = "it could take years" if math.isinf(days.p90) else f"9 times in 10 at most {days.p90:,.0f}"
    return KeyFigure("Days left", f"{days.median:,.0f}", longest if days.p90 else "it can stop now")
