"""Ids, outcomes and counts as a live test takes them."""

import numbers
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array, as_amounts, as_prices, positions
from priceprobe.core.errors import InputError

MAX_ID_BYTES = 1000
Id = str | int | uuid.UUID
#: PostgreSQL holds no NUL, and half of a surrogate pair is not text.
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


def as_id(value: Any) -> str:
    """Text as it is, a whole number as its digits, and a UUID in its usual form."""
    text = str(value) if isinstance(value, numbers.Integral | uuid.UUID) and not isinstance(value, bool) else value
    if not isinstance(text, str) or not text or _UNSTORABLE.search(text) or len(text.encode()) > MAX_ID_BYTES:
        raise InputError(
            f"The id {repr(value)[:40]} must be text of 1 to {MAX_ID_BYTES} bytes with no NUL in it, an int or a UUID."
        )
    return str.__str__(text)


def as_ids(values: Any) -> list[str]:
    if isinstance(values, str | bytes | pd.DataFrame) or not isinstance(values, Iterable):
        raise InputError(f"ids must be a list or a column, not {type(values).__name__}; for one id use ask or tell.")
    return [as_id(each) for each in values]


def for_each(value: Any, ids: list[str], name: str, source: Any = None) -> list[Any]:
    """One value for all the ids, a list with one each, or a dict or Series keyed by id.

    ``source`` is the ids as they were given, which may be a column of the same table as ``value``.
    """
    if isinstance(value, pd.Series):
        value = _lined_up(value, ids, name, source)
    if isinstance(value, Mapping | pd.Series):
        return _by_id(value, ids, name)
    if isinstance(value, pd.DataFrame | set | frozenset):
        raise InputError(f"{name} is a {type(value).__name__}; give a list, one column, or a dict keyed by id.")
    # A tensor or a 0-d array as plain values. NumPy's times would turn into numbers.
    if hasattr(value, "ndim") and not isinstance(value, np.generic):
        value = list(value.flat) if isinstance(value, np.ndarray) and value.ndim else value.tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        if isinstance(source, Mapping):
            raise InputError(
                f"ids is a dict, whose values would be ignored; give a list of ids, and the dict as {name}."
            )
        return [value] * len(ids)
    if isinstance(source, set | frozenset) and len(ids) > 1:
        raise InputError(f"ids is a set, which has no order to match {name} by; give a list, or key {name} by id.")
    values = list(value)
    if len(values) != len(ids):
        raise InputError(f"{name} has {len(values)} values for {len(ids)} ids; give one each, or one for all.")
    return values


def _key(label: Any) -> str | None:
    """The id that a label stands for. pandas turns whole numbers into floats where one is missing."""
    with suppress(ValueError):
        return as_id(int(label) if isinstance(label, float) and label.is_integer() and abs(label) < 2**53 else label)
    return None


def _lined_up(series: pd.Series, ids: list[str], name: str, source: Any) -> pd.Series | list[Any]:
    """The Series itself if its labels are ids, and its values in the order of the ids if they only number rows."""
    index = series.index
    same_table = isinstance(source, pd.Series) and source.index.names == index.names
    if same_table and source.index.equals(index):
        return series.tolist()
    plain = index.name is None and index.equals(pd.RangeIndex(len(ids)))
    if set(map(_key, index)) >= set(ids):
        if plain and _by_id(series, ids, name) != series.tolist():
            raise InputError(
                f"{name} is a Series numbered from 0, and so are the ids, so its labels could be ids or row numbers. "
                "Pass .to_dict() if they are ids, or .tolist() if its rows are in the order of the ids."
            )
        return series
    if same_table and index.is_unique and source.index.isin(index).all():
        return series.loc[source.index].tolist()
    numbered = index.name is None and pd.api.types.is_integer_dtype(index)
    return series.tolist() if plain or (numbered and not any(id.lstrip("-").isdigit() for id in ids)) else series


def _by_id(values: Mapping[Any, Any] | pd.Series, ids: list[str], name: str) -> list[Any]:
    keyed: dict[str | None, Any] = {}
    wanted = set(ids)
    for label, value in values.items():
        id = _key(label)
        if id in wanted and id in keyed and keyed[id] != value:
            raise InputError(f"{name} has both {keyed[id]!r} and {value!r} for the id {id!r}; keep one.")
        keyed[id] = value
    if missing := [id for id in ids if id not in keyed]:
        raise InputError(f"{name} has nothing for the id {missing[0]!r}; key it by id, or give a plain list.")
    return [keyed[id] for id in ids]


def as_bought(value: Any) -> float:
    if not isinstance(value, numbers.Real | np.bool_) or value not in (0, 1):
        raise InputError(f"bought must be True or False, not {value!r}.")
    return float(value)


def by_price(values: Any, name: str, prices: Array, read: Callable[[Any, str], Array] = as_amounts) -> Array:
    """Amounts as a list in the order of ``prices``, or keyed by price, where one left out counts as 0."""
    # A Series numbered 0, 1, 2 … is a plain list, unless those are the prices.
    if isinstance(values, pd.Series) and list(values.index) == list(range(len(prices))) != sorted(prices):
        values = values.to_numpy()
    if not isinstance(values, Mapping | pd.Series):
        return read(values, name)
    amounts = np.zeros_like(prices)
    if len(values):
        keys = as_prices(values.index if isinstance(values, pd.Series) else list(values), f"The index of {name}")
        amounts[positions(keys, prices, f"In {name}, price")] = read([each for _, each in values.items()], name)
    return amounts


def as_daily_counts(values: Any, name: str, prices: Array) -> Array:
    counts = by_price(values, name, prices)
    if counts.shape != prices.shape or (counts % 1).any():
        raise InputError(f"{name} is {counts.tolist()}; give a whole number for each of {prices.tolist()}.")
    return counts


def as_shares(values: Any, prices: Array) -> Array:
    shares = by_price(values, "shares", prices)
    if shares.shape != prices.shape or not shares.any():
        raise InputError(f"shares is {shares.tolist()}; give a weight for each of {prices.tolist()}, not all 0.")
    return shares
