"""Where a live test stands, and whether to stop."""

import math
from typing import TYPE_CHECKING, Any

import pandas as pd
from markupsafe import Markup

from priceprobe.analysis import figures
from priceprobe.analysis.bands import band
from priceprobe.analysis.days_left import DaysLeft
from priceprobe.analysis.deciding import gain_to_come
from priceprobe.analysis.summary import Gain
from priceprobe.analysis.text import amount, as_text, confidence_percent, figure, in_notebook, percent
from priceprobe.core.checks import positions
from priceprobe.live import rounds
from priceprobe.live.accounts import Accounts
from priceprobe.live.days import Days
from priceprobe.live.log import Log
from priceprobe.live.notices import PRIOR_VALUES_UNUSED, notices, window
from priceprobe.live.replay import Replay
from priceprobe.live.reporting import BROKEN, CONTRADICTED, MISMATCHED, BaseReport
from priceprobe.live.served import padded
from priceprobe.live.store import Store, events
from priceprobe.live.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Report(BaseReport):
    """A test's state, from a fresh fit of its model to all its sound days.

    Attributes:
        best_price: The leader among the prices that are still offered.
        expected_loss: The profit per visitor that stopping now at the best price is expected to forgo.
        curve: Per price: visitors, sales, any mean ``value`` of a sale, profit per visitor with a 90% interval
            (``low``, ``high``), ``p_best``, and ``expected_loss``, the profit per visitor that stopping now at that
            price is expected to forgo.
        confidence: That the best price is within the tolerance of the highest profit, by the matured visitors too,
            and allowing for daily reading. It is 0 until some have matured.
        stop: Whether that and the matured sales meet the test's `Stopping`, the counts are sound and fit the shares,
            and the data either agrees with the model or alone confirms that price.
        matures: The days after which it took a visitor's outcome as final.
        gain: Per visitor from here on, of the best price over the control, if there is one.
        earned: The money made so far over serving the control to everyone, once the control has had visitors.
        stock: If that is limited: the units left, and the expected sell-out and leftover at the best price.
        set_aside: The reason for each day that it leaves out.
        warnings: Whatever may make the answer wrong, each with what to do about it.
        fit: The underlying `Fit`.
    """

    def __init__(self, store: Store, failure: str | None) -> None:
        with store.transaction() as connection:
            shares, log = events.latest(connection, "allocation")["shares"], Log.read(connection)
            self._days = days = Days(log)
            replay = Replay.read(connection, days, store.transaction)
            self._mislabelled = rounds.mislabelled(log, connection)
        plan, accounts = log.plan, Accounts(days)
        super().__init__(days, accounts, store.protect, check_split=True)
        self._verdict = verdict = Verdict(replay, days, padded(shares, len(plan.prices)))
        self.fit = fit = verdict.fit
        self.best_price, self.confidence, self.stock = fit.best_price, verdict.confidence, fit.stock
        self.stop = verdict.met and not self._blocked

        summary, (low, high), (visitors, sales) = fit.summary, band(fit.profit), replay.totals.astype(int)
        columns = {"price": fit.prices, "visitors": visitors, "sales": sales}
        columns |= {"value": fit.earning.mean_worth} if fit.earning.valued else {}
        columns |= {"profit": fit.profit.mean(0), "low": low, "high": high}
        columns |= {"p_best": summary.p_best, "expected_loss": summary.expected_loss}
        self.curve = pd.DataFrame(columns).iloc[positions(plan.prices, fit.prices)].reset_index(drop=True)
        self.expected_loss = float(columns["expected_loss"][fit.best])

        control = plan.limits.control_position(fit.prices)
        self.gain: Gain | None = None if control is None else gain_to_come(fit.profit, fit.prices, fit.best, control)
        self.earned = accounts.earned()
        self.warnings = [
            *[PRIOR_VALUES_UNUSED] * (replay.brings_values and not replay.valued),
            *(fit.warnings if fit.visitors else []),
            *notices(days, failure, self._mismatch, self._mislabelled),
        ]

    @property
    def days_left(self) -> DaysLeft:
        """The median and the 90th percentile of the days until it can stop, at today's traffic."""
        if self.stop or self._blocked:
            return DaysLeft(*[0.0 if self.stop else math.inf] * 2)
        return self._verdict.days_left

    @property
    def _blocked(self) -> bool:
        """Whether something must be put right before more data can lead to a stop."""
        return bool(
            self._mismatch or self._mislabelled or self._sold_out or self._days.trouble or not self._verdict.trusted
        )

    @property
    def _sold_out(self) -> bool:
        return self.stock is not None and self.stock.left <= 0

    @property
    def _earnings(self) -> str:
        return self.fit.earnings

    @property
    def _totals(self) -> tuple[int, int]:
        return self.fit.visitors, self.fit.sales

    def recommendation(self) -> str:
        """The answer in words: the decision, and then a line for each thing behind it."""
        sentences = [self._decision(), window(self._days), *self._about_stock()]
        if self.gain and self._has_leader:
            same = self.gain.price == self.gain.versus
            sentences.append("The control leads." if same else f"Against the control: {self.gain}")
        if self.earned and self.fit.sales:
            sentences.append(str(self.earned))
        if not self.stop and not self._no_forecast:
            sentences.append(str(self.days_left))
        return "\n".join(sentences)

    @property
    def _has_leader(self) -> bool:
        """Not if the best price is that only because no dearer one has sold yet."""
        summary = self.fit.summary
        return bool(self.fit.sales and summary.p_best[summary.best] >= summary.p_best[~summary.candidates].sum())

    @property
    def _no_forecast(self) -> str | None:
        paused = self._plan.paused is not None
        return None if self.stop else figures.no_forecast(paused, self._blocked, self.fit.sales)

    def _decision(self) -> str:
        fit, verdict, rule = self.fit, self._verdict, self._verdict.stopping
        best = f"{fit.mechanism.price_name} {amount(self.best_price)}"
        sure = confidence_percent(self.confidence)
        near = f"is within {percent(rule.tolerance)} of the best with confidence {sure}"
        loss = f"is expected to forgo {figure(self.expected_loss)} in {fit.earnings} per {fit.mechanism.customer}"
        if self.stop:
            return f"Stop and use {best}. It {near}, and stopping {loss}."
        if self._sold_out:
            return "There is nothing to decide until there is more stock."
        if self._mismatch:
            return f"{MISMATCHED} The leader is {best}."
        if self._mislabelled:
            return f"Do not decide by this test: its auction does not seem to be second-price. The leader is {best}."
        if self._days.trouble:
            return f"{BROKEN} The leader is {best}."
        if not verdict.trusted:
            return f"{CONTRADICTED} Its leader is {best}."
        if verdict.sales < rule.sales_needed:
            verb, noun = ("is", "sale") if verdict.sales == 1 else ("are", "sales")
            sales = f"{verdict.sales:,} {'matured ' * (verdict.sales != fit.sales)}{noun} so far"
            leader = f" The leader is {best}." * self._has_leader
            return f"Keep going: there {verb} {sales}, and a decision needs at least {rule.sales_needed:,}.{leader}"
        return f"Keep going. The leader, {best}, {near}; stopping needs {percent(rule.confidence)}, and now {loss}."

    def _about_stock(self) -> list[str]:
        if self.stock is None or not (self.fit.sales or self.stock.left <= 0):
            return []
        words = str(self.stock)
        if self.stock.sell_out and len(self._days.dates):
            days = math.ceil(self.stock.sell_out / self._days.daily_visitors())
            words += f" At today's traffic it sells out in about {days:,} day{'s' * (days > 1)}."
        pacing = (
            "The best price changes as the stock goes, so a test that is left running earns more than any one price."
        )
        return [words, *[pacing] * (self.stop and self.stock.customers > 0)]

    def table(self) -> pd.DataFrame:
        """`curve` by ascending price, as text for people."""
        return as_text(self.curve.sort_values("price").rename(columns={"profit": self.fit.earnings}))

    def plot(self, axes: "tuple[Axes, Axes] | None" = None) -> "tuple[Axes, Axes]":
        """Plot the fitted curves, as `Fit.plot` does."""
        return self.fit.plot(axes)

    def as_html(self) -> Markup:
        """The content of the page that `html` writes."""
        from priceprobe.analysis import page

        return page.of_product(self.fit, self, history=self if len(self.daily) else None)

    def to_dict(self) -> dict[str, Any]:
        """What ``priceprobe experiment report --json`` prints."""
        return {
            "best_price": self.best_price,
            "stop": self.stop,
            "confidence": self.confidence,
            "matures": self.matures,
            "expected_loss": self.expected_loss,
            "recommendation": self.recommendation(),
            "gain": self.gain and vars(self.gain),
            "earned": self.earned and vars(self.earned),
            **({"stock": vars(self.stock)} if self.stock else {}),
            "days_left": self.days_left.to_dict(),
            "set_aside": self._set_aside_by_name(),
            "curve": self.curve.to_dict("records"),
            "warnings": self.warnings,
        }

    def _repr_html_(self) -> str:
        return in_notebook(self.recommendation(), self.warnings, self.table())

    def __repr__(self) -> str:
        lines = [self.table().to_string(index=False), self.recommendation()]
        return "\n\n".join(lines + [f"Warning: {each}" for each in self.warnings])
