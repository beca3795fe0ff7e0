"""Times as seconds since 1970, and days as ordinals in the test's time zone."""

import numbers
import time
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from priceprobe.core.errors import InputError

#: A time before this, or more than these seconds ahead, is a mistake. A day allows for any clock and time zone.
EARLIEST_DAY, EARLIEST = date(2000, 1, 1).toordinal(), datetime(2000, 1, 1, tzinfo=UTC).timestamp()
AHEAD = 86_400


class Moment(NamedTuple):
    seconds: float
    day: int


def day_of(seconds: float, zone: ZoneInfo) -> int:
    return datetime.fromtimestamp(seconds, zone).toordinal()


def midnight(day: int, zone: ZoneInfo) -> float:
    return datetime.fromordinal(day).replace(tzinfo=zone).timestamp()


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
        raise InputError(f"{value!r} is not a date or time; write it as 2026-03-01 or 2026-03-01T14:30.") from None


def as_written(day: Any) -> Any:
    """A warehouse gives a date as midnight in its own zone, which in the test's may be the day before."""
    with suppress(ValueError):
        moment = day if isinstance(day, datetime) else datetime.fromisoformat(str(day).strip())
        if moment.time() == datetime.min.time():
            return moment.date().isoformat()
    return day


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
