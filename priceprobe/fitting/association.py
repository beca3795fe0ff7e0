"""Whether a label predicts the price offered, and the outcome at a given price. A confounder does both."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from priceprobe.core.checks import Array
from priceprobe.data.bands import BANDS
from priceprobe.data.table import Mask
from priceprobe.fitting.codes import Codes, crossed
from priceprobe.fitting.counts import Rows

#: A column of randomised data passes each of the two tests about this often.
_SIGNIFICANT = 1e-4
#: A label that explains less than this share of which price was offered is not worth a warning.
_MATERIAL = 0.01
#: How often dates that say nothing of the price are taken to. A needless block costs less than a refusal.
_SUGGESTIVE = 1e-3
#: Fewer visitors who did not buy than this could not show that a label predicts their price.
_LEAST_UNSOLD = 100


@dataclass(frozen=True)
class Association:
    """Each array has an entry per group, and a last one for all groups together.

    Attributes:
        price: The p-value against the price being unrelated to the label.
        outcome: That against the outcome at each price being so.
        unsold: That against the price being so among those who did not buy, or 0 where they cannot tell.
        explained: The share of the variance in the price offered that the label explains.
    """

    price: Array
    outcome: Array
    unsold: Array
    explained: Array

    @property
    def chance(self) -> Array:
        """The p-value against the label being harmless, allowing for how many groups were tried."""
        return np.maximum.reduce([self.price, self.unsold, self.outcome]) * self._tried

    @property
    def _tried(self) -> Array:
        return np.append(np.full(len(self.price) - 1, len(self.price) - 1), 1)

    @property
    def predicts_price(self) -> bool:
        """In any group, and in a way that buying does not account for."""
        return bool((np.maximum(self.price, self.unsold) * self._tried < _SUGGESTIVE).any())

    @property
    def confounded(self) -> Mask:
        """By group. Evidence from all groups together counts for each."""
        return np.minimum(self.chance[:-1], self.chance[-1]) < _SIGNIFICANT

    @property
    def material(self) -> bool:
        return bool(((self.chance < _SIGNIFICANT) & (self.explained > _MATERIAL)).any())


def associate(rows: Rows, labels: Codes, held: Codes | None, design_effect: float = 1.0) -> Association:
    """Score tests within each group and level of ``held``, where ``design_effect`` rows count as one."""
    cell = crossed(rows.group, held, rows.price, labels)
    row = np.zeros(cell.max() + 1, np.intp)
    row[cell] = np.arange(len(cell))
    columns = rows.visitors, rows.sales, *rows.outcome, *(rows.money or ())
    sums = np.stack([np.bincount(cell, each) for each in columns], dtype=float)
    row, (size, sales, total, squares, *money) = row[sums[0] > 0], sums[:, sums[0] > 0]
    group = rows.group_codes[row]
    stratum, level = crossed(group, None if held is None else held[row]), crossed(group, labels[row])
    place = _place(group, rows.price[row])
    band = (place * BANDS).astype(np.intp)

    def scores(key: Codes, within: Codes, margin: Codes, size: Array, total: Array, squares: Array) -> Array:
        found = _score(key, within, margin, group, len(rows.groups), size, total, squares)
        return np.column_stack([found, found.sum(1)])

    def chance(tests: Array) -> Array:
        statistic, expected, freedom = tests.transpose(1, 0, 2)
        scaled = statistic * freedom / expected.clip(min=1e-9) / design_effect
        return special.chdtrc(freedom.clip(min=1), scaled).min(0) * len(tests)

    def of_price(size: Array) -> Array:
        """A trend in the price, or more of any one band of prices."""
        offers = [place, *(band == each for each in np.unique(band))]
        return np.stack([scores(level, stratum, group, size, size * each, size * each**2) for each in offers])

    # What follows from buying, such as time on the site, says nothing of the price once the outcome is known.
    price, of_unsold = of_price(size), of_price(size - sales)
    given_outcome = of_price(sales) + of_unsold
    # A difference at all prices, or one that changes with the price.
    within, keys = crossed(stratum, rows.price[row]), [(level, group), (crossed(level, band), crossed(group, band))]
    measures = [(size, total, squares), *([(sales, *money)] if money else [])]
    outcome = np.stack([scores(key, within, margin, *each) for key, margin in keys for each in measures])
    visitors = np.append(np.bincount(group, size, len(rows.groups)), size.sum()).clip(min=1)
    # A basket holds the price, but only a buyer's. Those who did not buy owe their share of the evidence.
    others = np.append(np.bincount(group, size - sales, len(rows.groups)), (size - sales).sum())
    telling = (others >= _LEAST_UNSOLD) & (rows.paid is None)
    unsold = np.where(telling, chance(of_unsold).clip(max=1) ** (visitors / others.clip(min=1)), 0)
    explained = price[:, 0].max(0) / visitors
    return Association(np.maximum(chance(price), chance(given_outcome)), chance(outcome), unsold, explained)


def price_bands(rows: Rows) -> Codes:
    """Which of `BANDS` bands of its group's prices each row was offered."""
    return (_place(rows.group_codes, rows.price) * BANDS).astype(np.intp)


def _place(group: Codes, price: Codes) -> Array:
    """Where each price stands among those of its group, from 0 to under 1."""
    rank = crossed(group, price)
    first, last = np.full(group.max() + 1, rank.max()), np.zeros(group.max() + 1)
    np.minimum.at(first, group, rank)
    np.maximum.at(last, group, rank)
    return (rank - first[group]) / (last - first + 1)[group]


def _score(
    key: Codes, within: Codes, margin: Codes, group: Codes, groups: int, size: Array, total: Array, squares: Array
) -> Array:
    """Pearson's statistic for a mean that differs by ``key``, its expectation and its degrees of freedom, by group.

    Cells are compared ``within`` each stratum, and the residuals of the keys in one ``margin`` add up to nothing.
    """
    count, summed, square = (np.bincount(within, each)[within] for each in (size, total, squares))
    count = count.clip(min=1e-300)
    noise = size * (square - summed**2 / count).clip(min=0) / (count - 1).clip(min=1)
    # The variance of one more event keeps a rare one in a small level from passing for a difference.
    variance = np.bincount(key, noise) + (squares.sum() / max(np.abs(total).sum(), 1e-300)) ** 2
    variance = variance.clip(min=1e-300)
    pair = crossed(key, within)
    expected = np.bincount(key, noise * (1 - np.bincount(pair, size)[pair] / count)) / variance
    statistic = np.bincount(key, total - size * summed / count) ** 2 / variance
    margin_of, group_of = np.zeros(len(variance), np.intp), np.zeros(margin.max() + 1, np.intp)
    margin_of[key], group_of[margin] = margin, group
    statistic, mean, squared = (np.bincount(margin_of, each) for each in (statistic, expected, expected**2))
    # Satterthwaite's degrees of freedom.
    freedom = np.where(mean > 1e-9, (mean**2 / squared.clip(min=1e-300) - 1).clip(min=1), 0)
    return np.stack([np.bincount(group_of, each, groups) for each in (statistic, mean, freedom)])
