"""Where the data contradicts a fitted curve: at each price, and over runs of prices.

The data is held against the estimate alone. A wide band is no excuse, as ample data should have narrowed it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from priceprobe.analysis.text import amount, figure
from priceprobe.core.checks import Array, Mask

#: The chance, at most, that a right model is said to be contradicted.
FALSE_ALARM = 0.002
#: That chance is shared out among about two runs for each price, with two tails to each.
_TESTS_PER_PRICE = 4
#: No fitted rate is taken to be nearer than this to 0 or 1.
_LEAST_RATE = 1e-12
#: Places that a warning names.
_NAMED = 6
#: Auctions needed before their mean revenue is taken to be normal.
_NORMAL_FROM = 200
#: Values need that many times their dispersion, which counts as at least this.
_LEAST_DISPERSION = 0.1


def contradicted_rates(prices: Array, visitors: Array, sales: Array, rates: Array) -> list[str]:
    """Each price, or run of prices, whose sales do not fit ``(n, prices)`` equally likely rates.

    Counts may be fractional.
    """
    return _contradicted(prices, rates, np.stack([visitors, sales]), _sales_tail, lambda rate: f"{figure(100 * rate)}%")


def contradicted_groups(visitors: Array, sales: Array, rates: Array) -> Mask:
    """``(groups,)`` whether `contradicted_rates` would name any place, for ``(groups, prices)`` counts and rates."""
    tried, found = visitors > 0, np.zeros(len(visitors), bool)
    sizes, columns = tried.sum(1), np.stack([visitors, sales, rates * visitors])
    for size in np.unique(sizes[sizes > 0]):
        members = sizes == size
        own = columns[:, tried & members[:, None]].reshape(len(columns), -1, size)
        for runs in _runs(own[:2], own[2:], _sales_tail):
            found[members] |= runs.unlikely.any(-1)
    return found


def _sales_tail(expected: Array, shown: Array, sold: Array) -> Array:
    """The chance of as many sales, or of as few, whichever is smaller."""
    rate, unsold = expected.clip(_LEAST_RATE, 1 - _LEAST_RATE), (shown - sold).clip(min=0)
    as_many = np.where(sold > 0, special.betainc(sold, unsold + 1, rate), 1)
    as_few = np.where(unsold > 0, special.betainc(unsold, sold + 1, 1 - rate), 1)
    return np.minimum(as_many.mean(0), as_few.mean(0))


def contradicted_revenue(prices: Array, auctions: Array, paid: Array, squares: Array, revenue: Array) -> list[str]:
    """The same for ``(prices,)`` revenue per auction, given the sum and the sum of squares of what was paid."""

    def tail(expected: Array, count: Array, total: Array, square: Array) -> Array:
        # A sample that missed the rare, large bids understates its own noise, so one more is allowed for.
        variance = (square - total**2 / count).clip(min=0) + prices.max() ** 2 + (square / total.clip(min=1e-300)) ** 2
        below = special.ndtr((total - count * expected) / np.sqrt(variance + 1e-300)).mean(0)
        return np.where(count >= _NORMAL_FROM, np.minimum(below, 1 - below), 1)

    return _contradicted(prices, revenue[None], np.stack([auctions, paid, squares]), tail, figure)


def contradicted_values(
    prices: Array, sales: Array, mean: Array, error: Array, dispersion: Array, fitted: Array
) -> list[str]:
    """Each price whose ``mean`` value, with that standard ``error``, is far from the ``fitted`` one."""
    # A mean that fell short by chance also understates its own error.
    error = np.maximum(error, np.abs(fitted) * np.sqrt(dispersion / sales.clip(min=1)))
    unlikely = special.ndtr(-np.abs(mean - fitted) / error) < FALSE_ALARM / (_TESTS_PER_PRICE * len(prices))
    places = np.flatnonzero(unlikely & (sales >= _NORMAL_FROM * dispersion.clip(min=_LEAST_DISPERSION)))
    return [f"{amount(prices[at])} ({figure(mean[at])} seen, {figure(fitted[at])} fitted)" for at in places]


class _Runs(NamedTuple):
    """Runs of ``width`` prices: their ``sums``, the ``fitted`` outcome per customer, and whether those are at odds."""

    width: int
    sums: Array
    fitted: Array
    unlikely: Mask


def _runs(totals: Array, expected: Array, tail: Callable[..., Array]) -> Iterator[_Runs]:
    """Those of 1, 2, 4 … prices, which are the last dimension."""
    size, width = totals.shape[-1], 1
    while width < 2 * size:
        sums, due = (np.add.reduceat(each, np.arange(0, size, width), -1) for each in (totals, expected))
        fitted = due / sums[0]
        yield _Runs(width, sums, fitted, tail(fitted, *sums) < FALSE_ALARM / (_TESTS_PER_PRICE * size))
        width *= 2


def _contradicted(
    prices: Array, draws: Array, totals: Array, tail: Callable[..., Array], show: Callable[[float], str]
) -> list[str]:
    """``totals`` starts with the customers and the sum of their outcomes. A run is named unless a part of it is."""
    tried = totals[0] > 0
    prices, totals, expected = prices[tried], totals[:, tried], (draws * totals[0])[:, tried]
    found, flagged = {}, np.zeros(len(prices), bool)
    for width, sums, fitted, unlikely in _runs(totals, expected, tail):
        for index in np.flatnonzero(unlikely):
            run = slice(index * width, (index + 1) * width)
            if flagged[run].any():
                continue
            flagged[run], where = True, " to ".join(map(amount, np.unique(prices[run][[0, -1]])))
            seen = sums[1, index] / sums[0, index]
            found[run.start] = f"{where} ({show(seen)} seen, {show(fitted[:, index].mean())} fitted)"
    return [found[start] for start in sorted(found)]


def in_words(places: list[str], what: str) -> list[str]:
    if not places:
        return []
    listed = ", ".join(places[:_NAMED]) + f" and {len(places) - _NAMED} more" * (len(places) > _NAMED)
    return [
        f"The data contradicts the fitted {what} at {listed}. The model cannot follow the data there, so its band and "
        "its best price may be wrong; compare it with another model."
    ]
