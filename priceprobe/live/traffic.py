"""Whether the recorded visitors fit the shares that served them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from priceprobe.core.checks import Array, Positions
from priceprobe.live.served import STRAY, padded, shares_of

#: The chance that sound traffic is ever found not to match, however long the test runs.
FALSE_ALARM = 2e-3
#: A share may be off by this fraction of itself, and by what rounding it to a tenth of a percent does.
_SLACK, _TENTH_ROUNDING = 0.005, 0.0005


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
    start, stop, chance = _runs(len(records))
    so_far = (np.insert(each.cumsum(-2), 0, 0, axis=-2) for each in (visitors, expected))
    seen, due = (each[..., stop, :] - each[..., start, :] for each in so_far)
    total, tail = seen.sum(-1, keepdims=True).astype(int), chance[:, None] / (2 * size)
    share = due / total.clip(min=1)
    slack = _SLACK * share + _TENTH_ROUNDING
    too_few = scipy.special.bdtr(seen, total, (share - slack).clip(0, 1)) < tail
    too_many = scipy.special.bdtrc(seen - 1, total, (share + slack).clip(STRAY, 1)) < tail
    unexplained = (too_few | too_many).any(-1).all(0)
    if not unexplained.any():
        return None
    length = (stop - start)[unexplained].min()
    rows = np.unique(start[unexplained & (stop - start == length), None] + np.arange(length))
    found, wanted = visitors[rows].sum(0), expected[0, rows].sum(0)
    worst = int((np.abs(found - wanted) / np.sqrt(wanted + 1)).argmax())
    return Mismatch([records[row]["day"] for row in rows], worst, found[worst], wanted[worst])


def _runs(days: int) -> tuple[Positions, Positions, Array]:
    """Where each run starts and stops, and its part of `FALSE_ALARM`.

    The parts sum to less than the whole and do not depend on later days, so a mismatch never clears by itself.
    """
    runs = []
    for stop in range(1, days + 1):
        starts = {0, *(stop - 2**power for power in range(stop.bit_length()))}
        runs += [(start, stop, FALSE_ALARM / (stop * (stop + 1) * len(starts))) for start in sorted(starts)]
    table = np.array(runs)
    return table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), table[:, 2]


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

    def with_the_rest_to_the_largest(shares: Array) -> Array:
        points = np.round(100 * shares)
        points[np.lexsort((excess, shares.round(8)))[-1]] += 100 - points.sum()
        return points / 100 if points.min() >= 0 else shares

    def by_largest_remainder(shares: Array) -> Array:
        points, remainder = np.divmod(np.round(100 * shares, 6), 1)
        points[np.lexsort((-excess, -remainder.round(6)))[: 100 - int(points.sum())]] += 1
        return points / 100

    roundings = (np.asarray, to_nearest, with_the_rest_to_the_largest, by_largest_remainder)
    names = ("served", "rival") if any("rival" in each for each in records) else ("served",)
    return np.array([table(name, rounding) for name in names for rounding in roundings])
