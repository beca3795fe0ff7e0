"""What the data cannot support, in words."""

import numpy as np

from priceprobe.analysis.summary import CONFIDENCE, Summary
from priceprobe.analysis.text import amount, figure
from priceprobe.core.checks import Array
from priceprobe.fitting.counts import Counts

#: Standard errors by which sales must rise with the price for a warning.
_CLEAR = 3
#: Prices that a warning names.
_NAMED = 8


def listed(prices: Array) -> str:
    return ", ".join(map(amount, prices[:_NAMED])) + (
        f" and {prices.size - _NAMED} more" if prices.size > _NAMED else ""
    )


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
    return found


def rising(counts: Counts, draws: Array) -> list[str]:
    """Where the posterior is sure that demand rises, or else whether sales clearly do, as a model may be unable to."""
    mean = draws.mean(0)
    dearer = int((mean - np.minimum.accumulate(mean)).argmax())
    cheaper = int(mean[: dearer + 1].argmin())
    # A score test for a trend within blocks.
    shown = counts.visitors.sum(1, keepdims=True).clip(min=1e-300)
    rate = counts.sales.sum(1, keepdims=True) / shown
    centred = counts.prices - counts.visitors @ counts.prices[:, None] / shown
    trend, noise = (counts.sales * centred).sum(), np.sqrt((counts.visitors * centred**2 * rate * (1 - rate)).sum())
    # The pair was picked from many, so it takes more to be sure of.
    if (draws[:, dearer] <= draws[:, cheaper]).mean() < (1 - CONFIDENCE) / len(mean):
        where = f"from {amount(counts.prices[cheaper])} to {amount(counts.prices[dearer])}"
    elif trend > _CLEAR * noise + 1e-9:
        where = "in this data"
    else:
        return []
    return [
        f"Sales clearly rise with price {where}. A charm price or a signal of quality can do that, but so can prices "
        "that were not randomised; check before you trust the best price."
    ]


def passed_over(summary: Summary) -> list[str]:
    """Why a price that may earn more than the best was not chosen."""
    found, best, other = [], int(summary.best), int(summary.highest_mean)
    mean, chance = summary.profit.mean(0), summary.p_best
    left_out = summary.offered & ~summary.candidates
    if summary.sales and (summary.chance_beyond > 1 - CONFIDENCE or (mean[left_out] > mean[best]).any()):
        found.append(
            f"Nothing sold above {amount(float(summary.dearest))}, so these prices were not considered: "
            f"{listed(summary.prices[left_out])}. One of them earns more with probability {summary.chance_beyond:.0%}; "
            "only more visitors there can settle that."
        )
    if best != other:
        found.append(
            f"{amount(summary.prices[other])} earns a little more on average, {figure(mean[other])} against "
            f"{figure(mean[best])}. But it is the best with probability {chance[other]:.0%}, and "
            f"{amount(summary.prices[best])} with {chance[best]:.0%}. More data is needed to choose between them."
        )
    return found
