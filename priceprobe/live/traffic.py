"""Which shares served a recorded day, and whether its visitors fit them.

A record holds its ``served`` shares as parts, each an ``allocation`` with its ``shares`` and the ``weight`` of the
day's traffic that it took. Where the counts lean to another allocation, though not decisively, that is its ``rival``.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import scipy

from priceprobe.checks import Array
from priceprobe.live.times import day_of

Parts = list[dict[str, Any]]

#: The chance that a report on sound traffic finds a mismatch.
FALSE_ALARM = 1e-3
#: A price may be off by this fraction of its own share, as 34% is from a third.
_SLACK = 0.02
#: Any price may get this share unbidden, from staff and from visitors whom the flag tool remembers.
_STRAY = 0.005
#: How much higher an older allocation's log likelihood must be for it to count as the one that served.
_DECISIVE = 7.0


@dataclass(frozen=True)
class Mismatch:
    """Over these days, the price at ``position`` was furthest from its share."""

    days: list[int]
    position: int
    visitors: float
    expected: float


def padded(values: Sequence[float], size: int) -> Array:
    """Values per price, with zeros for prices that were added later."""
    return np.pad(np.asarray(values, float), (0, size - len(values)))


def shares_of(parts: Parts, size: int, rounding: Callable[[Array], Array] = np.asarray) -> Array:
    return np.sum([part["weight"] * rounding(padded(part["shares"], size)) for part in parts], axis=0)


def serving(
    day: int, visitors: Sequence[float], allocations: Parts, known: int, before: dict[str, Any], zone: ZoneInfo
) -> dict[str, Parts]:
    """The ``served`` and ``rival`` parts of a record.

    The day was served by the allocations in force on that date. If it is older than the test, as in a rehearsal, it
    was served by the last of the ``known`` ones that there were when it was first recorded. But a flag may have been
    left alone, so any allocation since the one that served the record ``before`` is possible too.
    """
    dates = [day_of(each["at"], zone) for each in allocations]
    stop = bisect_right(dates, day)
    start, stop = (max(bisect_left(dates, day) - 1, 0), stop) if stop else (known - 1, known)
    counts = np.asarray(visitors, float)
    oldest = min((part["allocation"] or 0 for part in before.get("rival", before.get("served", []))), default=0)
    left_alone = [each for index, each in enumerate(allocations[:stop]) if each["seq"] >= oldest or index >= stop - 2]
    choices = [_blend(allocations[start:stop], counts), *([_part(each, 1.0)] for each in reversed(left_alone))]
    likelihood = np.array([counts @ np.log(_with_strays(shares_of(each, len(counts)))) for each in choices])
    best = int(likelihood.argmax())
    if best == 0 or likelihood[best] > likelihood[0] + _DECISIVE:
        return {"served": choices[best]}
    return {"served": choices[0], "rival": choices[best]}


def stated(shares: Array) -> dict[str, Parts]:
    """The parts of a record whose shares the user gave."""
    return {"served": [{"allocation": None, "weight": 1.0, "shares": (shares / shares.sum()).tolist()}]}


def _part(allocation: dict[str, Any], weight: float) -> dict[str, Any]:
    return {"allocation": allocation["seq"], "weight": weight, "shares": allocation["shares"]}


def _with_strays(shares: Array) -> Array:
    floored = shares.clip(min=_STRAY / len(shares))
    return floored / floored.sum()


def _blend(allocations: Parts, visitors: Array) -> Parts:
    """The mix of one day's allocations that is nearest to its visitors."""
    weights = np.zeros(len(allocations))
    if len(allocations) > 1 and visitors.any():
        shares = np.array([padded(each["shares"], len(visitors)) for each in allocations])
        noise = np.sqrt(_with_strays(visitors / visitors.sum()))
        weights = scipy.optimize.nnls((shares / noise).T, visitors / visitors.sum() / noise)[0]
    if not weights.any():
        weights[-1] = 1
    return [_part(each, float(w)) for each, w in zip(allocations, weights / weights.sum(), strict=True) if w]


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
        too_many = scipy.special.bdtrc(seen - 1, total.astype(int), (share * (1 + _SLACK)).clip(_STRAY, 1)) < tail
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
