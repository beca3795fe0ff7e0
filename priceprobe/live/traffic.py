"""Whether the recorded visitors fit the shares that served them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from priceprobe.checks import Array
from priceprobe.live.served import STRAY, padded, shares_of

#: The chance that a report on sound traffic finds a mismatch.
FALSE_ALARM = 1e-3
#: A price may be off by this fraction of its own share, as 34% is from a third.
_SLACK = 0.02


@dataclass(frozen=True)
class Mismatch:
    """Over these days, the price at ``position`` was furthest from its share."""

    days: list[int]
    position: int
    visitors: float
    expected: float


def mismatch(records: list[dict[str, Any]], size: int) -> Mismatch | None:
    """The shortest runs of days whose visitors do not fit their shares. ``records`` has one per day, in order.

    A loss too small to show in one day shows in a run of 2, 4, 8 ... days.
    """
    if not records:
        return None
    visitors = np.array([padded(each["visitors"], size) for each in records])
    expected = _expected(records, visitors)
    lengths = sorted({min(2**power, len(records)) for power in range(len(records).bit_length() + 1)})
    tail = FALSE_ALARM / (2 * size * sum(len(records) - length + 1 for length in lengths))
    for length in lengths:
        seen, due = _runs(visitors, length), _runs(expected, length)
        total = seen.sum(-1, keepdims=True)
        share = due / total.clip(min=1)
        too_few = scipy.special.bdtr(seen, total.astype(int), (share * (1 - _SLACK)).clip(0, 1)) < tail
        too_many = scipy.special.bdtrc(seen - 1, total.astype(int), (share * (1 + _SLACK)).clip(STRAY, 1)) < tail
        starts = np.flatnonzero((too_few | too_many).any(-1).all(0))
        if starts.size:
            rows = np.unique(starts[:, None] + np.arange(length))
            found, wanted = visitors[rows].sum(0), expected[0, rows].sum(0)
            worst = int((np.abs(found - wanted) / np.sqrt(wanted + 1)).argmax())
            return Mismatch([records[row]["day"] for row in rows], worst, found[worst], wanted[worst])
    return None


def _runs(daily: Array, length: int) -> Array:
    """``(..., days, prices)`` summed over each run of ``length`` days."""
    return np.lib.stride_tricks.sliding_window_view(daily, length, axis=-2).sum(-1)


def _expected(records: list[dict[str, Any]], visitors: Array) -> Array:
    """``(explanations, days, prices)`` visitors. The first is the shares as served, to the letter.

    Many flag tools take whole percentages, so each of the usual ways to round the shares is an explanation too.
    """

    def table(name: str, rounding: Callable[[Array], Array]) -> Array:
        shares = [shares_of(each.get(name, each["served"]), visitors.shape[1], rounding) for each in records]
        return visitors.sum(1, keepdims=True) * np.array(shares)

    excess = (visitors - table("served", np.asarray)).sum(0)

    def to_nearest(shares: Array) -> Array:
        points = np.round(100 * shares)
        return points / points.sum() if points.any() else shares

    def by_largest_remainder(shares: Array) -> Array:
        points, remainder = np.divmod(np.round(100 * shares, 6), 1)
        points[np.lexsort((-excess, -remainder.round(6)))[: 100 - int(points.sum())]] += 1
        return points / 100

    roundings = (np.asarray, to_nearest, by_largest_remainder)
    return np.array([table(name, rounding) for name in ("served", "rival") for rounding in roundings])
