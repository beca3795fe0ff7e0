"""What the data cannot support, in words."""

import numpy as np
import pandas as pd
from scipy import stats

from priceprobe.analysis.text import amount
from priceprobe.core.checks import Array
from priceprobe.fitting.counts import Codes, Counts, Rows

_LEVELS = 200  # a column with more distinct values is binned if numeric, and otherwise passed over
_SIGNIFICANT = 1e-4


def at_edge(prices: Array, best: int, what: str = "price") -> list[str]:
    if len(prices) == 1:
        return [f"Only one {what} was tested, so the data cannot say whether another would earn more."]
    if 0 < best < len(prices) - 1 or prices[best] == 0:
        return []
    side, further = ("lowest", "lower") if best == 0 else ("highest", "higher")
    return [
        f"The best {what}, {amount(prices[best])}, is the {side} tested, at the edge of the range; "
        f"a {further} one may earn more."
    ]


def about_counts(counts: Counts, margin: Array, best: int, sold_before: bool) -> list[str]:
    if not counts.sales.any() and not sold_before:
        return ["Nothing sold, so the curve is only an upper bound and the best price is a guess."]
    found = at_edge(counts.prices, best)
    if margin.max() <= 0:
        found.append("No tested price is above the cost, so every one of them makes a loss or nothing.")
    # A score test for a trend within blocks.
    shown = counts.visitors.sum(1, keepdims=True).clip(min=1e-300)
    rate = counts.sales.sum(1, keepdims=True) / shown
    centred = counts.prices - counts.visitors @ counts.prices[:, None] / shown
    if (counts.sales * centred).sum() > 3 * np.sqrt((counts.visitors * centred**2 * rate * (1 - rate)).sum()) + 1e-9:
        found.append(
            "Sales clearly rise with price in this data, which demand should not do. Check that prices were "
            "randomised, and do not trust the best price until then."
        )
    return found


def confounders(rows: Rows) -> list[str]:
    """Columns left out of the fit that predict both the price offered and, at a given price, sales."""
    coded = [(column.name, codes) for column in rows.table.others() if (codes := _codes(column, rows)) is not None]
    if not coded or not 0 < rows.sales.sum() < rows.visitors.sum():
        return []
    # What the fit already separates is held fixed.
    held = np.zeros_like(rows.price)
    for labels in (rows.block, rows.group):
        held = held if labels is None else pd.factorize(held * (labels.max() + 1) + labels)[0]
    cell = pd.factorize(held * len(rows.prices) + rows.price)[0]
    price, weight = rows.prices[rows.price], rows.visitors

    def mean_by(codes: Codes, total: Array) -> Array:
        return (np.bincount(codes, total) / np.bincount(codes, weight).clip(min=1e-12))[codes]

    rate, price = mean_by(cell, rows.sales), price - mean_by(held, weight * price)
    surprise, noise, spread = rows.sales - weight * rate, weight * rate * (1 - rate), weight @ price**2
    found = []
    for name, codes in coded:
        size, sold = np.bincount(codes, weight), np.bincount(codes, rows.sales)
        # A level in which everyone bought marks a consequence of buying, such as the amount paid.
        if ((sold == size) & (size >= 20)).any() or not spread:
            continue
        explained = weight @ mean_by(codes, weight * price) ** 2 / spread
        variance = np.bincount(codes, noise)
        sales_test = (np.bincount(codes, surprise) ** 2 / (variance + 1)).sum()
        chance = stats.chi2.sf([explained * weight.sum(), sales_test], max((size > 0).sum() - 1, 1))
        if explained > 0.01 and chance.max() < _SIGNIFICANT:
            found.append(
                f"The column {name!r} was left out, but it predicts both the price offered and sales, so the pooled "
                f"curve may be too steep or too flat. Fit with block={name!r} or by={name!r}."
            )
    return found


def _codes(column: pd.Series, rows: Rows) -> Codes | None:
    numeric = pd.api.types.is_numeric_dtype(column)
    # Beside counts, a column of fractions or of many numbers is nearly always worked out from them.
    summed = rows.visitors.max() > 1
    head = column.iloc[:: max(1, len(column) // 5000)]
    if head.dtype == object and not head.map(pd.api.types.is_hashable).all():
        return None
    distinct = head.nunique()
    if distinct < 2 or (summed and numeric and (distinct > len(head) / 2 or (head % 1).any())):
        return None
    if distinct <= _LEVELS:
        return pd.factorize(column, use_na_sentinel=False)[0]
    if numeric:
        return np.searchsorted(head.quantile([0.2, 0.4, 0.6, 0.8]).to_numpy(float), column.to_numpy(float))
    return None
