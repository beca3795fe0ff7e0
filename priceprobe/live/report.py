"""Where a live test stands, and whether to stop."""

import os
from datetime import datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from scipy import stats

from priceprobe.checks import positions
from priceprobe.deciding import CONFIDENCE, LEAST_SALES, TOLERANCE, Decision, chance_best
from priceprobe.fitting.result import Gain
from priceprobe.fitting.text import amount, as_text, in_notebook
from priceprobe.live.inputs import day_name
from priceprobe.live.log import by_knowledge
from priceprobe.live.refit import Replay
from priceprobe.live.store import Store, every, latest
from priceprobe.seeding import seeded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Report:
    """A test's state, from a fresh fit to all its data.

    Attributes:
        curve: Per price: visitors, sales, profit per visitor with a 90% interval (``low``, ``high``), ``p_best``,
            and ``expected_loss``, the profit per visitor that stopping now at that price is expected to forgo.
        stop: Whether the best price is within 2% of the highest profit with probability 95%.
        gain: The best price against the control, if there is one.
        fit: The underlying `Fit`.
    """

    def __init__(self, store: Store) -> None:
        self._protect, replay = store.protect, Replay.read(store)
        with seeded(replay.seed()):
            self.fit = fit = replay.fit()
        plan, (visitors, sales) = replay.plan, (fit.counts.visitors[0], fit.counts.sales[0])
        active = ~np.isin(fit.prices, plan.retired)
        profit = fit.profit[:, active]
        # Sales in an earlier fit, or at a retired price, also vouch for the prices below them.
        dearest = fit.model.prices[fit.model.sales[0] > 0].numpy().max(initial=0)
        decision = Decision.of(profit, fit.prices[active], fit.margin[active], dearest, fit.sales)
        fit.best = int(np.flatnonzero(active)[decision.best])
        self.best_price, self.confidence = fit.best_price, float(decision.confidence)
        self.stop = bool(decision.stop)

        low, high = np.quantile(fit.profit, [0.05, 0.95], axis=0)
        p_best = np.zeros(len(active))
        p_best[active] = chance_best(profit)
        columns = {"price": fit.prices, "visitors": visitors.astype(int), "sales": sales.astype(int)}
        columns |= {"profit": fit.profit.mean(0), "low": low, "high": high, "p_best": p_best}
        columns |= {"expected_loss": (profit.max(1, keepdims=True) - fit.profit).clip(min=0).mean(0)}
        self.curve = pd.DataFrame(columns).iloc[positions(plan.prices, fit.prices)].reset_index(drop=True)
        self.expected_loss = float(columns["expected_loss"][fit.best])

        control, self.gain = plan.limits.control_position(fit.prices), None
        if control is not None:
            difference = fit.profit[:, fit.best] - fit.profit[:, control]
            self.gain = Gain.between(self.best_price, float(fit.prices[control]), difference)
        self.warnings = [*(fit.warnings if fit.visitors else []), *_about_running(store, replay)]

    def recommendation(self) -> str:
        """The answer in words."""
        fit, best = self.fit, f"{self.fit.price_name} {amount(self.best_price)}"
        near = f"is within {TOLERANCE:.0%} of the best with probability {self.confidence:.0%}"
        loss = f"is expected to forgo {self.expected_loss:.2g} per {fit.customer}"
        if self.stop:
            words = f"Stop and use {best}. It {near}, and stopping {loss}."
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
        return as_text(self.curve.sort_values("price"))

    def plot(self, axes: "tuple[Axes, Axes] | None" = None) -> "tuple[Axes, Axes]":
        return self.fit.plot(axes)

    def html(self, path: str | os.PathLike[str], title: str = "Live price test") -> None:
        """Write one self-contained HTML page."""
        from priceprobe.fitting.page import write_page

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


def _about_running(store: Store, replay: Replay) -> list[str]:
    with store.transaction() as connection:
        records, allocations = every(connection, "record"), every(connection, "allocation")
        failure, refit = latest(connection, "failure"), latest(connection, "refit")
    plan, found = replay.plan, []
    if plan.paused is not None:
        found.append(f"The test is paused: every new visitor gets {amount(plan.paused)}.")
    if plan.overspent:
        found.append("The loss budget is spent: every new visitor gets the control. Raise it with set_limits to go on.")
    if failure and failure["at"] > refit["at"]:
        found.append(f"The last background refit failed, so the shares are out of date: {failure['error']}")
    mismatched = _mismatched_days(records, allocations, ZoneInfo(plan.timezone))
    if mismatched:
        listed = ", ".join(map(day_name, mismatched[-5:])) + " and earlier days" * (len(mismatched) > 5)
        found.append(
            f"The traffic recorded for {listed} does not match the shares that were set. Check the feature flag "
            "and the query: visitors lost at one price bias the result."
        )
    return found


def _mismatched_days(records: list[dict[str, Any]], allocations: list[dict[str, Any]], zone: ZoneInfo) -> list[int]:
    """Days whose visitors fit none of the allocations that could have been serving them.

    Those are the one in force when the day was first recorded, the one before it, and any in force on that date.
    """
    first = {record["day"]: record["seq"] for record in reversed(records)}
    last = {record["day"]: record for record in by_knowledge(records)}
    dates = np.array([datetime.fromtimestamp(each["at"], zone).toordinal() for each in allocations])
    sequence, found = [each["seq"] for each in allocations], []
    for day, record in sorted(last.items()):
        stop = np.searchsorted(sequence, first[day])
        that_day = allocations[max(dates.searchsorted(day) - 1, 0) : dates.searchsorted(day, "right")]
        candidates = [*allocations[max(stop - 2, 0) : stop], *that_day]
        if not any(_fits(np.array(record["visitors"]), np.array(each["shares"])) for each in candidates):
            found.append(day)
    return found


def _fits(visitors: np.ndarray, shares: np.ndarray) -> bool:
    """Whether every price's visitors are within chance, or within a point, of its share."""
    size, total = max(len(visitors), len(shares)), visitors.sum()
    visitors, shares = (np.pad(each, (0, size - len(each))) for each in (visitors, shares))
    low, high = stats.binom.interval(1 - 1e-4 / size, total, shares.clip(0, 1))
    return bool((((low <= visitors) & (visitors <= high)) | (np.abs(visitors - shares * total) <= 0.01 * total)).all())
