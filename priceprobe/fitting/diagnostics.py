"""What the data cannot support, in words."""

import numpy as np
import pandas as pd
from scipy import special, stats

from priceprobe.analysis import misfit
from priceprobe.analysis.text import amount
from priceprobe.core.checks import Array, positions
from priceprobe.fitting.counts import Codes, Counts, Rows
from priceprobe.models.base import PriceModel

_LEVELS = 200  # a column with more distinct values is binned if numeric, and otherwise passed over
_SIGNIFICANT = 1e-4
#: Draws of the blocks' levels, for the check of fit.
_LEVEL_DRAWS = 200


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


def about_counts(counts: Counts, margin: Array, best: int) -> list[str]:
    if not counts.sales.any():
        return ["Nothing sold, so the curve is only an upper bound and the best price is a guess."]
    found = at_edge(counts.prices, best)
    if margin.max() <= 0:
        found.append("No tested price is above the cost, so every one of them makes a loss or nothing.")
    # A score test for a trend within blocks.
    shown = counts.visitors.sum(1, keepdims=True)
    rate = counts.sales.sum(1, keepdims=True) / shown
    centred = counts.prices - counts.visitors @ counts.prices[:, None] / shown
    if (counts.sales * centred).sum() > 3 * np.sqrt((counts.visitors * centred**2 * rate * (1 - rate)).sum()) + 1e-9:
        found.append(
            "Sales clearly rise with price in this data, which demand should not do. Check that prices were "
            "randomised, and do not trust the best price until then."
        )
    return found


def contradicted_rates(model: PriceModel, prices: Array, draws: Array) -> list[str]:
    """`misfit.contradicted_rates` on the counts as the model weighs them, and with its blocks' levels."""
    counts, rates = model.effective_counts(), draws.mean(0)[None]
    at = positions(prices, np.sort(model.prices.numpy()))
    if counts.levels is not None and counts.levels.sd[0] > 0:
        offset, error = counts.levels.offset[0].numpy()[at], counts.levels.error[0].numpy()[at]
        noise = np.random.default_rng(0).standard_normal((_LEVEL_DRAWS, error.shape[1]))
        rates = special.expit(special.logit(rates) + offset + noise @ error.T)
    return misfit.contradicted_rates(prices, counts.visitors[0].numpy()[at], counts.sales[0].numpy()[at], rates)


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
