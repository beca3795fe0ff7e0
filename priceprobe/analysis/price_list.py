"""From posterior draws of every group's profit to a price list, and what it gains in all.

The draws are joint across groups, and come from a prior that was learned from the groups themselves. So a group that
leads by luck is drawn back towards its relatives, and the total is not inflated by picking each group's winner. No
prior is quite right, though, and its errors do not average out over the groups. So the doubtful part of each gain is
discounted by a share that is itself in doubt, and is the same for them all.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from priceprobe.analysis.bands import band
from priceprobe.analysis.summary import CONFIDENCE, Summary
from priceprobe.analysis.text import amount, figure
from priceprobe.core.checks import TIE, Array, Mask, Positions
from priceprobe.core.groups import Batch, Groups

#: One price for all is chosen from at most this many.
_MOST_COMMON = 40
#: Groups that a sentence names.
_NAMED = 3
#: The mean and the sd of the share of a doubtful gain that proves not to be there, as found on synthetic catalogs.
_DISCOUNT, _DISCOUNT_SD = 0.8, 1.1


@dataclass(frozen=True)
class Total:
    """A gain in money over some ``visitors`` of the whole catalog, with its 90% interval and chance of being above 0.

    ``share`` is the gain over what they would otherwise bring, if that is above 0.
    """

    gain: float
    low: float
    high: float
    probability: float
    share: float | None
    visitors: int

    @classmethod
    def between(cls, new: Array, old: Array, visitors: float) -> "Total":
        gain = np.where(np.isclose(new, old, rtol=TIE, atol=0), 0, new - old)
        share = float(gain.mean() / old.mean()) if old.mean() > 0 else None
        low, high = band(gain).tolist()
        return cls(float(gain.mean()), low, high, float((gain > 0).mean()), share, round(visitors))

    def __str__(self) -> str:
        share = "" if self.share is None else f", or {self.share:z.1%}"
        return f"{figure(self.gain)}{share} (90% interval {figure(self.low)} to {figure(self.high)})"


class PriceList:
    """The best price of each group, against its ``base`` price.

    Args:
        summaries: For each of `Groups.batches`, with its groups between the draws and the prices.
        visitors: ``(groups,)`` the traffic that totals are over.
        chosen: Positions to use in place of the best prices.
        shown: False for groups to leave out of the table and the words.

    Attributes:
        best: ``(groups,)`` positions.
        columns: ``(groups, prices)`` mean ``profit``, its ``low`` and ``high``, and ``p_best``.
        gain: Over the base prices, of the groups in which those are ``compared``: within the range of their prices.
        over_one_price: The gain over the best single price for all, which is ``one_price`` times the list price.
        totals: ``(2, draws)`` profit in all at the best prices, and with each draw's own best.
    """

    def __init__(
        self,
        groups: Groups,
        summaries: Iterable[Summary],
        visitors: Array,
        base: Array,
        chosen: Positions | None = None,
        shown: Mask | None = None,
    ) -> None:
        self.groups, self.visitors, self.base = groups, visitors, base
        self.compared: Mask = (base >= groups.prices[:, 0] * (1 - TIE)) & (base <= groups.prices[:, -1] * (1 + TIE))
        self.shown = np.ones(len(groups), bool) if shown is None else shown
        self.best = np.zeros(len(groups), np.intp)
        self.columns: dict[str, Array] = defaultdict(lambda: np.zeros_like(groups.prices))
        self._gains = np.zeros((4, len(groups)))
        common = _common_prices(groups)
        sums = sum(
            self._add(batch, summary, summary.best if chosen is None else chosen[batch.members], common)
            for batch, summary in zip(groups.batches, summaries, strict=True)
        )
        (at_base, gained, at_best, discount, at_most), for_all = np.split(np.asarray(sums), [5])
        self.columns, self.totals = dict(self.columns), np.stack([at_best, at_most])
        self.gain = Total.between(at_base + gained, at_base, visitors[self.compared].sum())
        choice = for_all.mean(1).argmax()
        self.one_price, single = float(common[choice]), for_all[choice]
        # Where separate prices gain less than the list prices' discount, all that they gain is doubtful.
        discount *= min(max((at_best - single).mean(), 0) * _DISCOUNT / max(discount.mean(), 1e-300), 1)
        self.over_one_price = Total.between(at_best - discount, single, visitors.sum())

    def _add(self, batch: Batch, summary: Summary, best: Positions, common: Array) -> Array:
        """Keep a batch's figures, and give its part of each total's draws."""
        members, profit, weight = batch.members, summary.profit, self.visitors[batch.members]
        found = profit.mean(0), *band(profit), summary.p_best
        for name, values in zip(("profit", "low", "high", "p_best"), found, strict=True):
            self.columns[name][members, : batch.size] = values
        at_best, at_base = profit[:, np.arange(len(members)), best], profit_at(summary, self.base[members])
        at_most = summary.choices.max(-1)
        discount = _discount(at_best - at_base, at_most - at_best)
        self.best[members], gain = best, at_best - at_base - discount
        self._gains[:, members] = gain.mean(0), *band(gain), (gain > 0).mean(0)
        relative = np.where(summary.offered, batch.of(self.groups.relative), np.inf)
        nearest = np.abs(relative[..., None] - common).argmin(1)[:, None] == np.arange(batch.size)[:, None]
        for_all = np.tensordot(nearest * weight[:, None, None], profit, ([0, 1], [1, 2]))
        among = weight * self.compared[members]
        return np.vstack(
            [at_base @ among, gain @ among, at_best @ weight, discount @ weight, at_most @ weight, for_all]
        )

    @property
    def best_price(self) -> Array:
        return self._at_best(self.groups.prices)

    def _at_best(self, values: Array) -> Array:
        return values[np.arange(len(values)), self.best]

    def table(self, visitors: Array, sales: Array) -> pd.DataFrame:
        """A row per group, with its counts. ``gain`` is per visitor, and ``total_gain`` is its part of the total."""
        gain, low, high, chance = np.where(self.compared, self._gains, np.nan)
        columns = {
            "visitors": visitors.round().astype(int),
            "sales": sales.round().astype(int),
            "list_price": self.base,
        }
        columns |= {"best_price": self.best_price, "p_best": self._at_best(self.columns["p_best"])}
        columns |= {"gain": gain, "low": low, "high": high, "p_gain": chance, "total_gain": gain * self.visitors}
        return pd.DataFrame(columns, self.groups.labels)[self.shown]

    def sentences(self, earnings: str, customer: str, base_name: str) -> list[str]:
        """The total gain, and whether separate prices are worth having."""
        moved = ~np.isclose(self.best_price, self.base, rtol=TIE, atol=0)[self.shown]
        traffic = "the data" if self.compared.all() else "the groups that can be compared"
        found = [
            f"The best prices differ from {base_name} in {moved.sum():,} of {len(moved):,} groups. On the traffic of "
            f"{traffic}, {self.gain.visitors:,} {customer}s, their expected gain in {earnings} is {self.gain}."
        ]
        if len(moved) > 1:
            usual = np.unique(self.groups.list_price)
            one = f"{self.one_price:.0%} of {base_name}"
            if len(usual) == 1 and usual[0] > 0:
                one = amount(round(self.one_price * usual[0], 6))
            verdict = "beat" if self.over_one_price.probability >= CONFIDENCE else "are not shown to beat"
            found.append(
                f"Separate prices {verdict} the best single choice for all, {one}: they gain {self.over_one_price}."
            )
        return found

    def concerns(self, offered: Mask, base_name: str) -> list[str]:
        found, prices = [], np.where(offered, self.groups.prices, np.nan)
        if not self.compared.all():
            found.append(
                f"In {named(self.groups, ~self.compared)}, {base_name} lie outside the tested range. Their gain is "
                "unknown, and is not in the total."
            )
        for side, edge in (("lowest", np.nanmin(prices, 1)), ("highest", np.nanmax(prices, 1))):
            if (at_edge := (self.best_price == edge) & (offered.sum(1) > 1) & (edge > 0) & self.shown).any():
                found.append(
                    f"The best price is the {side} tested in {named(self.groups, at_edge)}; one beyond it may "
                    "earn more."
                )
        return found

    def to_dict(self) -> dict[str, Any]:
        return {"gain": vars(self.gain), "one_price": self.one_price, "over_one_price": vars(self.over_one_price)}


def named(groups: Groups, some: Mask) -> str:
    """Such as "12 groups ('A', 'B', 'C' and others)"."""
    count, first = int(some.sum()), ", ".join(repr(groups.name(each)) for each in np.flatnonzero(some)[:_NAMED])
    return f"group {first}" if count == 1 else f"{count:,} groups ({first}{' and others' * (count > _NAMED)})"


def _discount(gain: Array, forgone: Array) -> Array:
    """From ``(draws, groups)``. A gain is doubtful as far as its price may prove wrong, and up to its size."""
    share = _DISCOUNT + _DISCOUNT_SD * special.ndtri((np.arange(len(gain)) + 0.5) / len(gain))[:, None]
    gain, forgone = gain.mean(0).clip(min=0), forgone.mean(0).clip(min=0)
    return share * gain * forgone / (gain + forgone).clip(min=1e-300)


def _common_prices(groups: Groups) -> Array:
    steps = np.unique(groups.relative[groups.listed])
    steps = steps if len(steps) <= _MOST_COMMON else groups.band_prices
    # A group that lacks a price takes its nearest, so one that few groups reach would only be a name for the edge.
    low, high = np.median(groups.relative[:, [0, -1]], 0)
    outside = np.abs(steps - steps.clip(low, high))
    return steps[outside <= outside.min()]


def profit_at(summary: Summary, price: Array) -> Array:
    """``(draws, groups)`` profit at one price of each. Between listed prices, demand falls by a constant factor."""
    prices, rows = summary.prices, np.arange(len(price))
    above = (prices < price[:, None] * (1 - TIE)).sum(1).clip(max=prices.shape[1] - 1)
    below = (above - 1).clip(min=0)
    back = ((prices[rows, above] - price) / (prices[rows, above] - prices[rows, below]).clip(min=1e-300)).clip(0, 1)
    back = np.where(back > TIE, back, 0)
    near, far = summary.profit[:, rows, above], summary.profit[:, rows, below]
    if summary.rates is None:
        return near + back * (far - near)
    ratio = summary.rates[:, rows, below].clip(min=1e-12) / summary.rates[:, rows, above].clip(min=1e-12)
    return ((1 - back) * near + back * far / ratio) * ratio**back
