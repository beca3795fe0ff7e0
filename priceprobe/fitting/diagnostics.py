"""What the data cannot support, in words."""

import numpy as np

from priceprobe.analysis.text import amount
from priceprobe.core.checks import Array
from priceprobe.fitting.counts import Counts


def listed(prices: Array) -> str:
    return ", ".join(map(amount, prices[:8])) + (f" and {prices.size - 8} more" if prices.size > 8 else "")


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
