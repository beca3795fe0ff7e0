"""Times as seconds since 1970, and days as ordinals in the test's time zone."""

import numbers
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array
from priceprobe.core.errors import InputError

#: A time before this, or more than these seconds ahead, is a mistake. A day allows for any clock and time zone.
EARLIEST_DAY, EARLIEST = date(2000, 1, 1).toordinal(), datetime(2000, 1, 1, tzinfo=UTC).timestamp()
AHEAD = _DAY = 86_400
_ALL_DAY = 1 - 1 / _DAY


class Moment(NamedTuple):
    seconds: float
    day: int


def day_of(seconds: float, zone: ZoneInfo) -> int:
    return datetime.fromtimestamp(seconds, zone).toordinal()


def midnight(day: int, zone: ZoneInfo) -> float:
    return datetime.fromordinal(day).replace(tzinfo=zone).timestamp()


def midnights(days: Any, zone: ZoneInfo) -> Array:
    distinct, inverse = np.unique(np.asarray(days, int), return_inverse=True)
    return np.array([midnight(day, zone) for day in distinct.tolist()])[inverse]


def clock(seconds: Any, days: Any, zone: ZoneInfo) -> Array:
    """Times as their day plus the share of it that had passed. A bare date means all of it."""
    passed = (np.asarray(seconds, float) - midnights(days, zone)) / _DAY
    return np.asarray(days, int) + np.where(passed == 0, _ALL_DAY, passed.clip(0, _ALL_DAY))


def is_bare(clock: float) -> bool:
    """Whether a `clock` came from a date with no time."""
    return clock == int(clock) + _ALL_DAY


def day_name(day: int) -> str:
    return date.fromordinal(day).isoformat()


def now(zone: ZoneInfo) -> Moment:
    seconds = time.time()
    return Moment(seconds, day_of(seconds, zone))


def parse(value: Any, zone: ZoneInfo) -> Moment:
    """Unix seconds, a date, a datetime or ISO text. A time with no zone is in the test's."""
    try:
        if isinstance(value, numbers.Real):
            moment = datetime.fromtimestamp(float(value), zone)
        else:
            moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
            moment = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
        return Moment(moment.timestamp(), moment.toordinal())
    except (ValueError, OverflowError, OSError):
        form = "a number must be seconds since 1970, not milliseconds" if isinstance(value, numbers.Real) else None
        form = form or "write it as 2026-03-01 or 2026-03-01T14:30"
        raise InputError(f"{value!r} is not a date or time; {form}.") from None


def is_date(value: Any) -> bool:
    with suppress(ValueError):
        return isinstance(value, str) and bool(datetime.fromisoformat(value.strip()))
    return False


def as_written(day: Any) -> Any:
    """A warehouse gives a date as midnight in its own zone, which in the test's may be the day before."""
    with suppress(ValueError):
        moment = day if isinstance(day, datetime) else datetime.fromisoformat(str(day).strip())
        if moment.time() == datetime.min.time():
            return moment.date().isoformat()
    return day


def as_days(days: Any, zone: ZoneInfo) -> list[int]:
    """One date, or any number of them."""
    listed = [days] if isinstance(days, str) or not isinstance(days, Iterable) else list(days)
    for day in listed:
        if day is None or isinstance(day, numbers.Real):
            raise InputError(f"The day {day!r} must be a date; write it as '2026-03-01'.")
    return [parse(as_written(day), zone).day for day in listed]


def as_moment(value: Any, zone: ZoneInfo) -> Moment:
    """`parse`, for a time that could be true. ``None`` is now."""
    if value is None:
        return now(zone)
    moment = parse(value, zone)
    if moment.day < EARLIEST_DAY:
        number = ". A number is taken as seconds since 1970" * isinstance(value, numbers.Real)
        raise InputError(f"{value!r} is {day_name(moment.day)}, before 2000{number}; write a date as '2026-03-01'.")
    if moment.seconds > time.time() + AHEAD:
        raise InputError(
            f"{value!r} is {day_name(moment.day)}, more than a day from now; check the date and the clock."
        )
    return moment


def day_index(days: Iterable[int]) -> pd.DatetimeIndex:
    """The dates of some ordinals, for a table with a row per day."""
    return pd.DatetimeIndex(list(map(date.fromordinal, days)), name="day")
