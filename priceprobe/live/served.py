"""Which shares served a recorded day.

A record holds its ``served`` shares as parts, each an ``allocation`` with its ``shares`` and the ``weight`` of the
day's traffic that it took. Where the counts lean to another allocation, though not decisively, that is its ``rival``.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import scipy

from priceprobe.core.checks import Array
from priceprobe.live.times import day_of, midnight

Parts = list[dict[str, Any]]

#: Whatever its allocation, any price may get this share, from staff and from visitors whom the flag tool remembers.
STRAY = 0.005
#: How much higher another allocation's log likelihood must be for it to count as the one that served.
_DECISIVE = 7.0
#: A weight under this is noise, and no sign that the flag was changed.
_TRACE = 0.15
#: An allocation may stay in the flag for these seconds after it is replaced, and meet traffic this many times the
#: day's average. Together they bound its weight.
_LINGERS, _PEAK = 1800, 2.0


def padded(values: Sequence[float], size: int) -> Array:
    """Values per price, with zeros for prices that were added later."""
    return np.pad(np.asarray(values, float), (0, size - len(values)))


def shares_of(parts: Parts, size: int, rounding: Callable[[Array], Array] = np.asarray) -> Array:
    return np.sum([part["weight"] * rounding(padded(part["shares"], size)) for part in parts], axis=0)


def stated(shares: Array) -> dict[str, Parts]:
    """The parts of a record whose shares the user gave."""
    return {"served": [{"allocation": None, "weight": 1.0, "shares": (shares / shares.sum()).tolist()}]}


def inferred(
    record: dict[str, Any], allocations: Parts, known: int, before: dict[str, Any], zone: ZoneInfo
) -> dict[str, Parts]:
    """The ``served`` and ``rival`` parts of a record.

    The day was served by the allocations in force on that date. If it is older than the test, as in a rehearsal, it
    was served by the last of the ``known`` ones that there were when it was first recorded. But a flag may have been
    left alone, so any allocation since the one that served the record ``before`` is possible too.
    """
    day, counts = record["day"], np.asarray(record["visitors"], float)
    dates = [day_of(each["at"], zone) for each in allocations]
    in_test = bisect_right(dates, day)
    start, stop = (max(bisect_left(dates, day) - 1, 0), in_test) if in_test else (known - 1, known)
    in_force = allocations[start:stop]
    likeliest = before.get("rival", before.get("served", []))
    oldest = min((part["allocation"] or 0 for part in likeliest), default=0)
    left_alone = [each for index, each in enumerate(allocations[:stop]) if each["seq"] >= oldest or index >= stop - 2]
    choices = [_blend(in_force, counts, _most_weight(in_force, record, zone))]
    choices += [[_part(each, 1.0)] for each in reversed(left_alone)]
    # A flag that had fallen behind may have caught up at any hour.
    flag = max((part["allocation"] or np.inf for part in likeliest if part["weight"] > _TRACE), default=np.inf)
    if in_test and flag < in_force[0]["seq"]:
        behind, *later = (each for each in allocations[:stop] if each["seq"] >= flag)
        choices += [_blend([behind, each], counts, 1.0) for each in later]
    likelihood = np.array([counts @ np.log(_with_strays(shares_of(each, len(counts)))) for each in choices])
    best = int(likelihood.argmax())
    if best == 0 or likelihood[best] > likelihood[0] + _DECISIVE:
        return {"served": choices[best]}
    return {"served": choices[0], "rival": choices[best]}


def _part(allocation: dict[str, Any], weight: float) -> dict[str, Any]:
    return {"allocation": allocation["seq"], "weight": weight, "shares": allocation["shares"]}


def _with_strays(shares: Array) -> Array:
    floored = shares.clip(min=STRAY / len(shares))
    return floored / floored.sum()


def _most_weight(allocations: Parts, record: dict[str, Any], zone: ZoneInfo) -> Array:
    """The most of a day's traffic that each of its allocations can have served, given how long it was in force."""
    begins, ends = midnight(record["day"], zone), min(midnight(record["day"] + 1, zone), record["at"])
    seconds = np.diff(np.clip([*(each["at"] for each in allocations), ends], begins, ends)).clip(min=0)
    return _PEAK * (seconds + _LINGERS) / max(seconds.sum(), _LINGERS)


def _blend(allocations: Parts, visitors: Array, most: Array | float) -> Parts:
    """The mix of these allocations that is nearest to the visitors."""
    if len(allocations) == 1 or not visitors.any():
        return [_part(allocations[-1], 1.0)]
    shares, seen = np.array([padded(each["shares"], len(visitors)) for each in allocations]), visitors / visitors.sum()
    noise = np.sqrt(_with_strays(seen))
    weights = scipy.optimize.lsq_linear((shares / noise).T, seen / noise, (0, most), method="bvls").x
    if not weights.any():
        return [_part(allocations[-1], 1.0)]
    return [_part(each, float(w)) for each, w in zip(allocations, weights / weights.sum(), strict=True) if w > 0]
