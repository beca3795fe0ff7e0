"""Checks on what users pass in. Each error names the value and the mend."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priceprobe.core.errors import InputError, LimitError, UnknownName

Array = NDArray[np.float64]
Positions = NDArray[np.intp]
Mask = NDArray[np.bool_]

#: Amounts of money within this relative distance are equal, so that 0.1 + 0.2 meets 0.3.
TIE = 1e-9
MAX_PRICES = 2000
#: How alike, by difflib's ratio, a known name must be to an unknown one to be suggested.
_ALIKE = 0.5


def as_array(values: Any, name: str) -> Array:
    """A float64 copy of a list, array, Series or tensor. A narrower float keeps its digits: 19.99 stays 19.99."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    try:
        given = np.asarray(values)
        if given.dtype not in (np.float32, np.float16):
            return np.array(values, dtype=np.float64)
        distinct, where = np.unique(given, return_inverse=True)
        return distinct.astype(str).astype(np.float64)[where.ravel()].reshape(given.shape)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, in rows of equal length ({error}).") from None


def as_amounts(values: Any, name: str) -> Array:
    """Finite numbers that are zero or more."""
    array = as_array(values, name)
    bad = ~(np.isfinite(array) & (array >= 0))
    if bad.any():
        where = np.argwhere(np.atleast_1d(bad))[0]
        raise InputError(
            f"{name} holds {np.atleast_1d(array)[tuple(where)]:g} at position {', '.join(map(str, where))}; "
            "every value must be a finite number, zero or more."
        )
    return array


def as_prices(values: Any, name: str = "prices") -> Array:
    """A list of distinct prices, in the order given."""
    prices = as_amounts(values, name)
    if prices.ndim != 1 or not prices.size:
        raise InputError(f"{name} must be a flat list of at least one number, not of shape {prices.shape}.")
    if prices.size > MAX_PRICES:
        raise LimitError(f"{prices.size:,} {name} exceed the limit of {MAX_PRICES:,}; use a coarser grid.")
    ranked = np.sort(prices)
    repeated = ranked[1:][np.diff(ranked) <= TIE * ranked[1:]]
    if repeated.size:
        raise InputError(f"{name} holds the duplicate {repeated[0]:g}; list each value once.")
    return prices


def aligned(values: Any, prices: Array) -> Any:
    """A dict, or a Series indexed by the prices, in the order of ``prices``. Anything else as it is."""
    keyed = isinstance(values, Mapping)
    if not keyed and (getattr(values, "ndim", 0) != 1 or not hasattr(values, "items")):
        return values
    labelled = dict(values.items())
    numbered = not keyed and getattr(values.index.dtype, "kind", "") == "f"
    if keyed or set(as_array(values.index, "The keys").tolist() if numbered else labelled) >= set(prices.tolist()):
        keys = as_prices(list(labelled) if keyed else values.index, "The keys")
        return np.array(list(labelled.values()))[positions(prices, keys, "Nothing is given for a price:")]
    return values


def as_margin(prices: Array, cost: float = 0.0, margin: Any = None) -> Array:
    """Profit per sale at each price: ``margin`` if given, otherwise price − cost."""
    if margin is None:
        return prices - as_number(cost, "cost", low=0)
    if cost:
        raise InputError(f"Both cost={cost} and margin= were given; a margin already includes the cost.")
    margins = as_array(aligned(margin, prices), "margin")
    if margins.shape != prices.shape or not np.isfinite(margins).all():
        raise InputError(f"margin must be {prices.size} finite numbers, one per price, not {margins}.")
    return margins


def as_counts(visitors: Any, sales: Any, prices: Array) -> tuple[Array, Array]:
    """Visitors and sales, each of shape ``(..., prices)``."""
    shown, sold = as_amounts(aligned(visitors, prices), "visitors"), as_amounts(aligned(sales, prices), "sales")
    if shown.shape != sold.shape or shown.shape[-1:] != prices.shape:
        raise InputError(
            f"visitors has shape {shown.shape} and sales {sold.shape}; "
            f"give each one count for each of the {prices.size} prices."
        )
    if (sold > shown).any():
        where = tuple(np.argwhere(sold > shown)[0])
        raise InputError(
            f"At price {prices[where[-1]]:g}, sales ({sold[where]:g}) exceed visitors ({shown[where]:g}); "
            "count every buyer as a visitor too."
        )
    return shown, sold


def as_auctions(reserve: Any, revenue: Any, ids: list[str] | None = None) -> tuple[Array, Array]:
    """Each auction's reserve and revenue, which an auction could have given."""
    floors, paid = np.atleast_1d(as_amounts(reserve, "reserve"), as_amounts(revenue, "revenue"))
    if floors.shape != paid.shape:
        raise InputError(f"reserve has shape {floors.shape} and revenue {paid.shape}; give one of each per auction.")
    short = (paid > 0) & (paid < floors * (1 - TIE))
    if short.any():
        whose = "" if ids is None else f", for the id {ids[short.argmax()]!r}"
        raise InputError(
            f"Revenue {paid[short][0]:g} lies between 0 and its reserve, {floors[short][0]:g}{whose}; "
            "an auction pays at least the reserve, or 0 if unsold."
        )
    return floors, paid


def as_number(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    """One finite number in ``[low, high]``."""
    if not isinstance(value, numbers.Real) or not (math.isfinite(value) and low <= float(value) <= high):
        raise InputError(f"{name} must be a finite number from {low:g} to {high:g}, not {value!r}.")
    return float(as_array(value, name))


def as_positive(value: Any, name: str) -> float:
    """One finite number above zero."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a finite number above 0, not {value!r}.")
    return float(value)


def as_count(value: Any, name: str, low: int = 1) -> int:
    """One whole number, ``low`` or more. 1e6 counts as whole."""
    if not isinstance(value, numbers.Real) or value % 1 != 0 or value < low:
        raise InputError(f"{name} must be a whole number, {low} or more, not {value!r}.")
    return int(value)  # type: ignore[call-overload]


def positions(wanted: Any, prices: Array, name: str = "price") -> Positions:
    """Where each wanted price stands in ``prices``."""
    values = as_array(wanted, name)
    order = prices.argsort()
    nearest = order[np.searchsorted((prices[order][1:] + prices[order][:-1]) / 2, values)]
    missing = ~np.asarray(np.isclose(values, prices[nearest], rtol=TIE, atol=0))
    if missing.any():
        raise InputError(f"{name} {values[missing].flat[0]:g} is not on the list; use one of {prices.tolist()}.")
    return nearest


def require_known(kind: str, names: Iterable[Any], known: Collection[Any]) -> None:
    """Raise `unknown` for the first of the ``names`` that does not exist."""
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)


def unknown(kind: str, name: Any, known: Iterable[Any], shown: int | None = None) -> UnknownName:
    """The error for a name that does not exist, with the nearest one that does."""
    names = [str(each) for each in known]
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=_ALIKE)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    more = f" and {len(names) - shown:,} more" if shown and len(names) > shown else ""
    return UnknownName(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names[:shown])}{more}.")
