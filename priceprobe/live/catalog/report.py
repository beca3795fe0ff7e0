"""Where the live test of a catalog stands, and whether to stop."""

import os
from collections.abc import Callable, Iterator
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from priceprobe.analysis import figures, misfit
from priceprobe.analysis.bands import band
from priceprobe.analysis.catalog_page import Findings
from priceprobe.analysis.days_left import DaysLeft, catalog_days_left
from priceprobe.analysis.deciding import when_read_daily
from priceprobe.analysis.earned import Earned
from priceprobe.analysis.price_list import PriceList, named, profit_at
from priceprobe.analysis.summary import Summary
from priceprobe.analysis.text import confidence_percent, percent
from priceprobe.core.checks import Array, Mask, Positions
from priceprobe.fitting.posterior import draws_for
from priceprobe.live import notices, traffic
from priceprobe.live.catalog.accounts import CatalogAccounts
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.catalog.replay import CatalogReplay, Posterior
from priceprobe.models.catalog import explaining
from priceprobe.seeding import one_thread, seeded

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A model is not trusted if the groups whose data contradict it have over this share of the visitors.
_CONTRADICTED = 0.1


class CatalogReport:
    """The state of a catalog's test, from a fresh fit of all its groups together.

    Attributes:
        price_list: A row per group, as in `Fits.price_list`. ``curve`` has one for each group and price.
        gain: Of the best prices over the list prices, for as many visitors as there have been. ``over_one_price`` is
            that over the best single price for all.
        explained: How much of the difference between groups each feature accounts for.
        confidence: That the whole price list earns within the tolerance of the best one, by the matured visitors too.
        stop: Whether that and the matured sales meet the test's `Stopping`, and the counts are sound.
        days_left: The median and the 90th percentile of the days until it can stop, at today's traffic.
        earned: The money made so far over each group's control. With no controls, it is the model's estimate against
            the list prices.
        set_aside: The reason for each day that it leaves out.
    """

    def __init__(self, days: CatalogDays, failure: str | None, protect: Callable[[Any], None]) -> None:
        self._days, self._protect, self._replay = days, protect, CatalogReplay(days)
        whole, groups, shelf = days.whole, days.groups, days.log.shelf
        self._visitors, self._open = days.summed("visitors"), ~np.array(shelf.closed)
        control = shelf.limits(groups).control
        self._base = np.where(np.isnan(control) | groups.has_list_price, groups.base, control)
        self._base_name = (
            "the list prices"
            if groups.has_list_price
            else "the middle prices"
            if np.isnan(control).any()
            else "the controls"
        )
        self._rates, self._modelled = np.zeros_like(groups.prices), np.zeros(draws_for(len(groups)))
        with seeded(self._replay.seed()), one_thread():
            posterior = self._replay.fit(days.cells)
            # Until something sells, there is no reason to move from the list prices.
            nearest = np.where(self._replay.offered, np.abs(groups.prices - self._base[:, None]), np.inf).argmin(1)
            self._prices = prices = self._price_list(
                self._noting(posterior), None if days.cells["sales"].any() else nearest
            )
            self.confidence = self._confidence(prices) * bool(whole.matured.any())
            if self.confidence and not whole.matured.all():
                matured = self._replay.summaries(self._replay.fit(days.matured()), draws_for(len(groups)))
                self.confidence = min(self.confidence, self._confidence(self._price_list(matured, prices.best)))
        self.gain, self.over_one_price = prices.gain, prices.over_one_price
        self.explained = explaining.explained(getattr(posterior.demand.belief, "hierarchy", None))
        self.matures, self._sales = whole.window, int(whole.counts[whole.matured, 1].sum())
        self.set_aside = {date.fromordinal(day): reason for day, reason in whole.set_aside.items()}
        self._accounts = CatalogAccounts(days)
        self.earned = self._accounts.earned() or self._earned_by_model(control)

        records = [each for each in whole.log.records if each["day"] not in whole.set_aside]
        self._mismatch = None if shelf.one_price else traffic.mismatch(records, len(whole.prices))
        contradicted = self._contradicted(posterior)
        self._trusted = self._visitors[contradicted].sum() <= _CONTRADICTED * self._visitors.sum()
        sound = self._trusted and not self._mismatch and not whole.trouble
        self.stop = bool(sound and days.plan.stopping.is_met(self.confidence, self._sales))
        paused = any(each is not None for each in shelf.halted)
        self._no_forecast = None if self.stop else figures.no_forecast(paused, not sound, days.cells["sales"].sum())
        self.days_left = DaysLeft(*[0.0 if self.stop else np.inf] * 2)
        if sound and not self.stop and len(whole.dates):
            so_far = whole.so_far(whole.weighed.sum(2))
            self.days_left = catalog_days_left(_forgone(prices), so_far, whole.daily_visitors(), days.plan.stopping)
        self.warnings = self._about_groups(contradicted, posterior) + notices.notices(
            whole, failure, self._mismatch, None
        )
        counts = self._visitors, days.summed("sales"), self._replay.offered
        self._findings = Findings(
            prices, *counts, self._words(), self.warnings, self.explained, self._earnings, days.plan.mechanism
        )
        self.price_list = self._findings.table()
        self.best_price = self.price_list["best_price"]

    def _noting(self, posterior: Posterior) -> Iterator[Summary]:
        """The summaries, of which the mean demand and the gain of the prices that were served are kept."""
        for batch, summary in zip(
            self._days.groups.batches, self._replay.summaries(posterior, len(self._modelled)), strict=True
        ):
            assert summary.rates is not None
            self._rates[batch.members, : batch.size] = summary.rates.mean(0)
            gain = summary.profit - profit_at(summary, self._base[batch.members])[..., None]
            self._modelled += np.tensordot(gain, batch.of(self._visitors))
            yield summary

    def _price_list(self, summaries: Iterator[Summary], chosen: Positions | None = None) -> PriceList:
        return PriceList(
            self._days.groups, summaries, self._visitors.sum(1) * self._open, self._base, chosen, self._open
        )

    def _confidence(self, prices: PriceList) -> float:
        return float(1 - when_read_daily((_forgone(prices) > self._days.plan.stopping.tolerance).mean(0)))

    def _earned_by_model(self, control: Array) -> Earned | None:
        days = self._days
        comparable = days.groups.has_list_price and self._prices.compared.all() and self._replay.stocks is None
        if not (comparable and np.isnan(control).all() and self._visitors.any()):
            return None
        low, high = band(self._modelled).tolist()
        return Earned("the list prices", float(self._modelled.mean()), low, high, modelled=True)

    def _contradicted(self, posterior: Posterior) -> Mask:
        groups, counts = self._days.groups, (posterior.demand.visitors[0].numpy(), posterior.demand.sales[0].numpy())
        each = zip(groups.sizes, groups.prices, *counts, self._rates, strict=True)
        return np.array(
            [
                bool(misfit.contradicted_rates(p[:size], n[:size], s[:size], rate[None, :size]))
                for size, p, n, s, rate in each
            ]
        )

    @property
    def _earnings(self) -> str:
        return "profit" if self._days.log.valued or any(self._days.log.shelf.cost) else "revenue"

    def _about_groups(self, contradicted: Mask, posterior: Posterior) -> list[str]:
        days, groups = self._days, self._days.groups
        huge = (
            np.zeros(len(groups), bool)
            if posterior.values is None
            else np.isin(np.arange(len(groups)), posterior.values.left_out.keys[0])
        )
        said = [
            (contradicted, "The data contradicts the model's curve in {}."),
            (np.array([each is not None for each in days.log.shelf.paused]), "The test is paused in {}."),
            (~self._open, "The price list leaves out what has been retired: {}."),
            (days.left <= 0, "The stock is sold out in {}. Days that end so say nothing of its demand."),
            (
                huge,
                "In {}, an order outweighs all the others, and was left out. Correct it if it is a mistake.",
            ),
        ]
        found = [words.format(named(groups, some)) for some, words in said if some.any()]
        return found + (
            self._prices.concerns(self._replay.offered, self._base_name) if days.cells["sales"].any() else []
        )

    def _words(self) -> list[str]:
        days, sold = self._days, self._days.cells["sales"].any()
        total = self._prices.sentences(self._earnings, days.plan.mechanism.customer, self._base_name) if sold else []
        earned = [str(self.earned)] if self.earned and sold else []
        left = [] if self.stop or self._no_forecast else [str(self.days_left)]
        return [" ".join([*total[:1], self._decision()]), *total[1:], *earned, notices.window(days.whole), *left]

    def _decision(self) -> str:
        rule = self._days.plan.stopping
        sure = confidence_percent(self.confidence)
        near = f"is within {percent(rule.tolerance)} of the best one with confidence {sure}"
        if self.stop:
            return f"Stop and use them: the price list {near}."
        if self._mismatch:
            return "Do not decide yet: the recorded traffic does not match the shares."
        if self._days.trouble:
            return "Do not decide yet: the latest counts are broken."
        if not self._trusted:
            return "Do not decide by this model: the data contradicts it."
        if self._sales < rule.sales_needed:
            return f"Keep going: a decision needs {rule.sales_needed:,} matured sales, and there are {self._sales:,}."
        return f"Keep going: the price list {near}, and stopping needs {percent(rule.confidence)}."

    @cached_property
    def curve(self) -> pd.DataFrame:
        groups, found = self._days.groups, self._findings
        columns = {"visitors": found.visitors.astype(int), "sales": found.sales.astype(int)} | self._prices.columns
        return pd.DataFrame(
            {name: groups.by_row(each) for name, each in columns.items()}, self._days.log.shelf.index()
        ).reset_index()

    @cached_property
    def daily(self) -> pd.DataFrame:
        """As `Report.daily`, over all groups."""
        return self._accounts.daily()

    @cached_property
    def shares(self) -> pd.DataFrame:
        """The share of each day's visitors in each band of prices, which are percentages of the list price."""
        return self._accounts.shares()

    def recommendation(self) -> str:
        """The answer in words: the total and the decision, and then a line for each thing behind them."""
        return "\n".join(self._findings.words)

    def plot_days(self, axes: "list[Axes] | None" = None) -> "list[Axes]":
        """As `Report.plot_days`."""
        from priceprobe.analysis.timeline import plot_days

        return plot_days(self.daily, self.shares, self._days.plan.mechanism, self._earnings, axes)

    def html(self, path: str | os.PathLike[str], title: str = "Live price test") -> None:
        """Write one self-contained HTML page."""
        from priceprobe.analysis import page

        self._protect(path)
        page.write(self.as_html(), path, title)

    def as_html(self) -> Markup:
        """The content of that page."""
        return self._findings.as_html(history=self if len(self.daily) else None)

    def key_figures(self) -> list[figures.KeyFigure]:
        """As `Report.key_figures`."""
        plan, visitors, sales = self._days.plan, int(self._visitors.sum()), int(self._findings.sales.sum())
        return [
            figures.money(self.earned, sales > 0),
            figures.days_left(self._no_forecast or self.days_left),
            figures.confidence(self.confidence, plan.stopping.confidence),
            figures.traffic(plan.mechanism, visitors, sales),
        ]

    def to_dict(self) -> dict[str, Any]:
        """What ``priceprobe experiment report --json`` prints."""
        found = {
            "stop": self.stop,
            "confidence": self.confidence,
            "matures": self.matures,
            "earned": self.earned and vars(self.earned),
            "days_left": self.days_left.to_dict(),
        }
        aside = {str(day): reason for day, reason in self.set_aside.items()}
        return (
            found
            | self._findings.to_dict()
            | {"set_aside": aside, "curve": self.curve.to_dict("records"), "warnings": self.warnings}
        )

    def _repr_html_(self) -> str:
        return self._findings.in_notebook()

    def __repr__(self) -> str:
        return self._findings.as_text()


def _forgone(prices: PriceList) -> Array:
    """Draws of the share of the best profit that the price list forgoes."""
    chosen, top = prices.totals
    return (top - chosen) / np.abs(top).clip(min=1e-300)
