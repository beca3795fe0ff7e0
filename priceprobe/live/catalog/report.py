"""Where the live test of a catalog stands, and whether to stop."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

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
from priceprobe.core.groups import Groups
from priceprobe.fitting.posterior import draws_for
from priceprobe.live import notices
from priceprobe.live.catalog.accounts import CatalogAccounts
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.catalog.replay import CatalogReplay, Posterior
from priceprobe.live.reporting import BROKEN, CONTRADICTED, MISMATCHED, BaseReport
from priceprobe.models.catalog import explaining
from priceprobe.seeding import one_thread, seeded

#: A model is not trusted if the groups whose data contradict it have over this share of the visitors.
_MOST_CONTRADICTED = 0.1


class CatalogReport(BaseReport):
    """The state of a catalog's test, from a fresh fit of all its groups together.

    Attributes:
        price_list: A row per group, as in `Fits.price_list`.
        best_price: The column of that name in the price list.
        gain: Of the best prices over the list prices, for as many visitors as there have been.
        over_one_price: Their gain over the best single price for all.
        explained: How much of the difference between groups each feature accounts for.
        confidence: That the whole price list earns within the tolerance of the best one, by the matured visitors too.
        stop: Whether that and the matured sales meet the test's `Stopping`, and the counts are sound.
        earned: The money made so far over each group's control. With no controls, it is the model's estimate against
            the list prices.
        set_aside: The reason for each day that it leaves out.
        matures: The days after which it took a visitor's outcome as final.
        warnings: Whatever may make the answer wrong, each with what to do about it.
    """

    def __init__(self, days: CatalogDays, failure: str | None, protect: Callable[[Any], None]) -> None:
        whole, groups, shelf, accounts = days.whole, days.groups, days.log.shelf, CatalogAccounts(days)
        super().__init__(whole, accounts, protect, check_split=not shelf.one_price)
        self._days, self._replay = days, CatalogReplay(days)
        self._visitors, self._sales, self._open = days.summed("visitors"), days.summed("sales"), ~np.array(shelf.closed)
        self._matured_sales = int(whole.counts[whole.matured, 1].sum())
        control = shelf.limits(groups).control
        self._base, self._base_name = _base_prices(groups, control)
        self._rates, self._modelled = np.zeros_like(groups.prices), np.zeros(draws_for(len(groups)))
        with seeded(self._replay.seed()), one_thread():
            posterior = self._replay.fit(days.cells)
            self._prices = prices = self._price_list(self._noting(posterior), self._before_any_sale())
            self.confidence = self._confidence()
        self.gain, self.over_one_price = prices.gain, prices.over_one_price
        self.explained = explaining.explained(getattr(posterior.demand.belief, "hierarchy", None))
        self.earned = accounts.earned() or self._earned_by_model(control)

        counts = posterior.demand.visitors[0].numpy() * groups.listed, posterior.demand.sales[0].numpy()
        contradicted = misfit.contradicted_groups(*counts, self._rates)
        self._trusted = self._visitors[contradicted].sum() <= _MOST_CONTRADICTED * self._visitors.sum()
        self._blocked = bool(not self._trusted or self._mismatch or whole.trouble)
        self.stop = not self._blocked and bool(days.plan.stopping.is_met(self.confidence, self._matured_sales))
        self.warnings = [
            *self._about_groups(contradicted, posterior),
            *notices.notices(whole, failure, self._mismatch, None),
        ]
        shown = self._visitors, self._sales, self._replay.offered
        self._findings = Findings(
            prices, *shown, self._words(), self.warnings, self.explained, self._earnings, days.plan.mechanism
        )
        self.price_list = self._findings.table()
        self.best_price = self.price_list["best_price"]

    @cached_property
    def days_left(self) -> DaysLeft:
        """The median and the 90th percentile of the days until it can stop, at today's traffic."""
        whole = self._days.whole
        if self.stop:
            return DaysLeft(0.0, 0.0)
        if self._blocked or not len(whole.dates):
            return DaysLeft(np.inf, np.inf)
        so_far = whole.so_far(whole.weighed.sum(2))
        return catalog_days_left(_forgone(self._prices), so_far, whole.daily_visitors(), self._plan.stopping)

    @property
    def _no_forecast(self) -> str | None:
        paused = self._days.log.shelf.is_halted
        return None if self.stop else figures.no_forecast(paused, self._blocked, self._sales.sum())

    @property
    def _totals(self) -> tuple[int, int]:
        return int(self._visitors.sum()), int(self._sales.sum())

    def _before_any_sale(self) -> Positions | None:
        """The prices to keep until something sells, as until then there is no reason to move from the base ones."""
        distance = np.abs(self._days.groups.prices - self._base[:, None])
        return None if self._sales.any() else np.where(self._replay.offered, distance, np.inf).argmin(1)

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

    def _confidence(self) -> float:
        """The lower of that from all the sound days, and that from the matured ones."""
        matured, tolerance = self._days.whole.matured, self._plan.stopping.tolerance
        found = _confidence_in(self._prices, tolerance) * bool(matured.any())
        if not found or matured.all():
            return found
        summaries = self._replay.summaries(self._replay.fit(self._days.matured()), len(self._modelled))
        return min(found, _confidence_in(self._price_list(summaries, self._prices.best), tolerance))

    def _earned_by_model(self, control: Array) -> Earned | None:
        days = self._days
        comparable = days.groups.has_list_price and self._prices.compared.all() and self._replay.stocks is None
        if not (comparable and np.isnan(control).all() and self._visitors.any()):
            return None
        low, high = band(self._modelled).tolist()
        return Earned("the list prices", float(self._modelled.mean()), low, high, modelled=True)

    @property
    def _earnings(self) -> str:
        return "profit" if self._days.log.valued or any(self._days.log.shelf.cost) else "revenue"

    def _about_groups(self, contradicted: Mask, posterior: Posterior) -> list[str]:
        days, groups = self._days, self._days.groups
        huge = np.zeros(len(groups), bool)
        if posterior.values is not None:
            huge[posterior.values.left_out.keys[0]] = True
        said = [
            (contradicted, "The data contradicts the model's curve in {}."),
            (np.array([each is not None for each in days.log.shelf.paused]), "The test is paused in {}."),
            (~self._open, "The price list leaves out what has been retired: {}."),
            (days.left <= 0, "The stock is sold out in {}. Days that end so say nothing of its demand."),
            (huge, "In {}, an order outweighs all the others, and was left out. Correct it if it is a mistake."),
        ]
        found = [words.format(named(groups, some)) for some, words in said if some.any()]
        return found + (self._prices.concerns(self._replay.offered, self._base_name) if self._sales.any() else [])

    def _words(self) -> list[str]:
        days, sold = self._days, self._sales.any()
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
            return MISMATCHED
        if self._days.trouble:
            return BROKEN
        if not self._trusted:
            return CONTRADICTED
        if (sales := self._matured_sales) < rule.sales_needed:
            return f"Keep going: a decision needs {rule.sales_needed:,} matured sales, and there are {sales:,}."
        return f"Keep going: the price list {near}, and stopping needs {percent(rule.confidence)}."

    @cached_property
    def curve(self) -> pd.DataFrame:
        """A row for each group and price: its counts, its profit per visitor with a 90% interval, and ``p_best``."""
        columns = {"visitors": self._visitors.astype(int), "sales": self._sales.astype(int)} | self._prices.columns
        rows = {name: self._days.groups.by_row(each) for name, each in columns.items()}
        return pd.DataFrame(rows, self._days.log.shelf.index()).reset_index()

    def recommendation(self) -> str:
        """The answer in words: the total and the decision, and then a line for each thing behind them."""
        return "\n".join(self._findings.words)

    def as_html(self) -> Markup:
        """The content of the page that `html` writes."""
        return self._findings.as_html(history=self if len(self.daily) else None)

    def to_dict(self) -> dict[str, Any]:
        """What ``priceprobe experiment report --json`` prints."""
        return {
            "stop": self.stop,
            "confidence": self.confidence,
            "matures": self.matures,
            "earned": self.earned and vars(self.earned),
            "days_left": self.days_left.to_dict(),
            **self._findings.to_dict(),
            "set_aside": self._set_aside_by_name(),
            "curve": self.curve.to_dict("records"),
            "warnings": self.warnings,
        }

    def _repr_html_(self) -> str:
        return self._findings.in_notebook()

    def __repr__(self) -> str:
        return self._findings.as_text()


def _base_prices(groups: Groups, control: Array) -> tuple[Array, str]:
    """``(groups,)`` the prices that gains are measured from, and what they are called."""
    if groups.has_list_price:
        return groups.base, "the list prices"
    lacking = np.isnan(control)
    return np.where(lacking, groups.base, control), "the middle prices" if lacking.any() else "the controls"


def _confidence_in(prices: PriceList, tolerance: float) -> float:
    return float(1 - when_read_daily((_forgone(prices) > tolerance).mean(0)))


def _forgone(prices: PriceList) -> Array:
    """Draws of the share of the best profit that the price list forgoes."""
    chosen, top = prices.totals
    return (top - chosen) / np.abs(top).clip(min=1e-300)
