"""Where a live test stands, and whether to stop."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from priceprobe.analysis.summary import CONFIDENCE, LEAST_SALES, TOLERANCE, Gain, band
from priceprobe.analysis.text import amount, as_text, in_notebook
from priceprobe.core.checks import positions
from priceprobe.live import background, traffic
from priceprobe.live.log import Log
from priceprobe.live.replay import Replay
from priceprobe.live.store import Store
from priceprobe.live.times import day_name
from priceprobe.models.checking import counts_confirm
from priceprobe.seeding import one_thread, seeded

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DAYS_NAMED = 5


class Report:
    """A test's state, from a fresh fit of its model to all its data.

    Attributes:
        curve: Per price: visitors, sales, profit per visitor with a 90% interval (``low``, ``high``), ``p_best``,
            and ``expected_loss``, the profit per visitor that stopping now at that price is expected to forgo.
        stop: Whether the best price is within 2% of the highest profit with probability 95%, the recorded
            traffic fits the shares, and the data either agrees with the model or alone confirms that price.
        gain: The best price against the control, if there is one.
        fit: The underlying `Fit`.
    """

    def __init__(self, store: Store) -> None:
        with store.transaction() as connection:
            log = Log.read(connection)
            replay = Replay.read(connection, log)
        self._protect, self._mismatch = store.protect, traffic.mismatch(log.records, len(log.plan.prices))
        with seeded(replay.seed()), one_thread():
            self.fit = fit = replay.fit()
        plan, (visitors, sales) = replay.plan, (fit.counts.visitors[0], fit.counts.sales[0])
        summary, (low, high) = fit.summary, band(fit.profit)
        self.best_price, self.confidence = fit.best_price, float(summary.confidence)
        offered = ~np.isin(fit.prices, plan.retired)
        choices = fit.prices[offered], fit.margin[offered], int(offered[: fit.best].sum())
        self._trusted = not fit.contradictions or counts_confirm(fit.model, 0, *choices)
        self.stop = bool(summary.stop) and self._mismatch is None and self._trusted

        columns = {"price": fit.prices, "visitors": visitors.astype(int), "sales": sales.astype(int)}
        columns |= {"profit": fit.profit.mean(0), "low": low, "high": high}
        columns |= {"p_best": summary.p_best, "expected_loss": summary.expected_loss}
        self.curve = pd.DataFrame(columns).iloc[positions(plan.prices, fit.prices)].reset_index(drop=True)
        self.expected_loss = float(columns["expected_loss"][fit.best])

        control = plan.limits.control_position(fit.prices)
        self.gain: Gain | None = None if control is None else summary.gain_over(control)
        self.warnings = [
            *(fit.warnings if fit.visitors else []),
            *_about_running(log, background.failure(store), self._mismatch),
        ]

    def recommendation(self) -> str:
        """The answer in words."""
        fit, best = self.fit, f"{self.fit.mechanism.price_name} {amount(self.best_price)}"
        near = f"is within {TOLERANCE:.0%} of the best with probability {self.confidence:.0%}"
        loss = f"is expected to forgo {self.expected_loss:.2g} in {fit.earnings} per {fit.mechanism.customer}"
        if self.stop:
            words = f"Stop and use {best}. It {near}, and stopping {loss}."
        elif self._mismatch:
            words = f"Do not decide yet: the recorded traffic does not match the shares. The leader is {best}."
        elif not self._trusted:
            words = f"Do not decide by this model: the data contradicts it. Its leader is {best}."
        elif fit.sales < LEAST_SALES:
            words = f"Keep going: there are {fit.sales} sales so far, and a decision needs at least {LEAST_SALES}."
        else:
            words = f"Keep going. The leader, {best}, {near}; stopping needs {CONFIDENCE:.0%}, and now {loss}."
        if self.gain and fit.sales:
            same = self.gain.price == self.gain.versus
            words += " The control leads." if same else f" Against the control: {self.gain}"
        return words

    def table(self) -> pd.DataFrame:
        """`curve` by ascending price, as text for people."""
        return as_text(self.curve.sort_values("price").rename(columns={"profit": self.fit.earnings}))

    def plot(self, axes: "tuple[Axes, Axes] | None" = None) -> "tuple[Axes, Axes]":
        return self.fit.plot(axes)

    def html(self, path: str | os.PathLike[str], title: str = "Live price test") -> None:
        """Write one self-contained HTML page."""
        from priceprobe.analysis.page import write_page

        self._protect(path)
        write_page({None: (self.fit, self)}, path, title)

    def to_dict(self) -> dict[str, Any]:
        """What ``priceprobe experiment report --json`` prints."""
        return {
            "best_price": self.best_price,
            "stop": self.stop,
            "confidence": self.confidence,
            "expected_loss": self.expected_loss,
            "recommendation": self.recommendation(),
            "gain": self.gain and vars(self.gain),
            "curve": self.curve.to_dict("records"),
            "warnings": self.warnings,
        }

    def _repr_html_(self) -> str:
        return in_notebook(self.recommendation(), self.warnings, self.table())

    def __repr__(self) -> str:
        lines = [self.table().to_string(index=False), self.recommendation()]
        return "\n\n".join(lines + [f"Warning: {each}" for each in self.warnings])


def _about_running(log: Log, failure: str | None, mismatch: traffic.Mismatch | None) -> list[str]:
    plan, found = log.plan, []
    if plan.paused is not None:
        who = "every new visitor" if plan.recalled_through is None else "everyone"
        found.append(f"The test is paused: {who} gets {amount(plan.paused)}.")
    if plan.overspent:
        found.append("The loss budget is spent: every new visitor gets the control. Raise it with set_limits to go on.")
    if failure:
        found.append(f"The last background refit failed, so the shares are out of date: {failure}")
    if len(log.later_sales):
        found.append(
            f"Sales to visitors who had been moved by a pause or a retirement for everyone ({len(log.later_sales):,}) "
            "are in counts() and history() but not in this report, as only first offers are made at random."
        )
    if log.replaced:
        found.append(
            f"The record for {_listed(sorted(log.replaced))} stands in place of the visitors from ask "
            f"({sum(log.replaced.values()):,}), who would otherwise count twice."
        )
    if mismatch:
        found.append(
            f"The traffic recorded for {_listed(mismatch.days)} does not match the shares that were set: "
            f"{amount(plan.prices[mismatch.position])} had {mismatch.visitors:,.0f} visitors where "
            f"{mismatch.expected:,.0f} were due. Visitors lost at one price bias the result, so check the feature flag "
            "and the query. Then record again: with the right counts, with shares= if the flag had other shares, or "
            "with zeros to drop a day."
        )
    return found


def _listed(days: list[int]) -> str:
    """The last few days by name."""
    earlier = len(days) - _DAYS_NAMED
    return ", ".join(map(day_name, days[-_DAYS_NAMED:])) + f" and {earlier} earlier" * (earlier > 0)
