"""Ids, times and outcomes as a live test takes them."""

import numbers
import time
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from priceprobe.checks import Array, as_amounts, as_prices, positions

MAX_ID_BYTES = 1000
_TEN_YEARS = 3653 * 86_400


def as_id(value: Any) -> str:
    """Text as it is, and a whole number as its digits."""
    text = str(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else value
    if not isinstance(text, str) or not text or "\0" in text or len(text.encode()) > MAX_ID_BYTES:
        raise ValueError(f"The id {str(value)[:40]!r} must be text of 1 to {MAX_ID_BYTES} bytes with no NUL in it.")
    return str(text)


def as_ids(values: Any) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError(f"ids must be a list, not {values!r}; for one id use ask or tell.")
    return [as_id(each) for each in values]


def as_moment(value: Any, zone: ZoneInfo) -> tuple[float, int]:
    """Seconds since 1970 and the day's ordinal. ``None`` is now; a time with no zone is in the test's."""
    try:
        if value is None or isinstance(value, numbers.Real):
            moment = datetime.fromtimestamp(time.time() if value is None else float(value), zone)
        else:
            moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
            moment = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
        seconds = moment.timestamp()
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"{value!r} is not a date or time; write it as 2026-03-01 or 2026-03-01T14:30.") from None
    # The latest time wins, so a mistyped year would overrule every later correction.
    if seconds > time.time() + _TEN_YEARS:
        raise ValueError(f"{value!r} is over ten years from now; check the year.")
    return seconds, moment.toordinal()


def as_day(value: Any, zone: ZoneInfo) -> int:
    if value is None or isinstance(value, numbers.Real):
        raise ValueError(f"The day {value!r} must be a date; write it as 2026-03-01.")
    return as_moment(value, zone)[1]


def day_name(ordinal: int) -> str:
    return date.fromordinal(ordinal).isoformat()


def for_each(value: Any, ids: list[str], name: str) -> list[Any]:
    """One value for all the ids, a list with one each, or a dict or Series keyed by id."""
    if isinstance(value, Mapping) or (isinstance(value, pd.Series) and not is_numeric_dtype(value.index)):
        keyed = {str(key): each for key, each in value.items()}
        if missing := [id for id in ids if id not in keyed]:
            raise ValueError(f"{name} has nothing for the id {missing[0]!r}; key it by id, or give a plain list.")
        return [keyed[id] for id in ids]
    value = value.tolist() if hasattr(value, "ndim") and not isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value] * len(ids)
    values = list(value)
    if len(values) != len(ids):
        raise ValueError(f"{name} has {len(values)} values for {len(ids)} ids; give one each, or one for all.")
    return values


def as_bought(value: Any) -> float:
    if not isinstance(value, numbers.Real | np.bool_) or value not in (0, 1):
        raise ValueError(f"bought must be True or False, not {value!r}.")
    return float(value)


def by_price(values: Any, prices: Array, name: str) -> Array:
    """Whole counts as a list in the order of ``prices``, or keyed by price, where one left out counts as 0."""
    # A Series numbered 0, 1, 2 … is a plain list, unless those are the prices.
    if isinstance(values, pd.Series) and list(values.index) == list(range(len(prices))) != sorted(prices):
        values = values.to_numpy()
    if isinstance(values, Mapping | pd.Series):
        keys, given = zip(*values.items(), strict=True) if len(values) else ([prices[0]], [0])
        counts = np.zeros_like(prices)
        counts[positions(as_prices(keys, f"The index of {name}"), prices, f"In {name}, price")] = as_amounts(
            given, name
        )
    else:
        counts = as_amounts(values, name)
    if counts.shape != prices.shape or (counts % 1).any():
        raise ValueError(f"{name} is {counts.tolist()}; give a whole number for each of {prices.tolist()}.")
    return counts
