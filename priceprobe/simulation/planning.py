"""`plan`: how long a test would take and what it would cost, before there is any data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special

from priceprobe.analysis.days_left import DaysLeft
from priceprobe.analysis.text import amount, figure, percent
from priceprobe.core import checks
from priceprobe.core.checks import Array
from priceprobe.core.errors import InputError, LimitError
from priceprobe.core.limits import Limits, as_limits
from priceprobe.core.mechanisms import POSTED
from priceprobe.core.stopping import Stopping, as_stopping, as_window
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import Setting
from priceprobe.policies.guarded import Guarded
from priceprobe.policies.registry import as_policy
from priceprobe.seeding import one_thread, seeded

#: In log odds: how rough the conversion rate is, and how far each price lies off the curve.
_ROUGH, _QUIRK = 0.25, 0.03
#: The best price may lie beyond either end of the list, by this share of its span.
_BEYOND = 0.1
#: Runs × days × prices. A plan at the limit takes a few minutes.
_MOST_WORK = 2_000_000


@dataclass(frozen=True, repr=False)
class Forecast:
    """What `plan` found.

    Attributes:
        runs: A row per rehearsal: the ``days`` to its stop (infinite if none came), whether that was ``right``, its
            ``cost`` against serving the best price from the start, and with a control what it ``earned`` over that,
            whether it ``overspent``, and the ``daily_gain`` of the price that it chose.
        horizon: The days that each could run.
    """

    runs: pd.DataFrame
    horizon: int
    control: float | None
    stopping: Stopping

    @property
    def days(self) -> DaysLeft:
        """The median and the 90th percentile of the days to a decision. They are infinite beyond the horizon."""
        return DaysLeft(*np.quantile(self.runs["days"], [0.5, 0.9], method="higher").tolist())

    def to_dict(self) -> dict[str, Any]:
        """What ``priceprobe plan --json`` prints."""
        runs, stopped = self.runs, np.isfinite(self.runs["days"])
        found: dict[str, Any] = {"horizon": self.horizon, "days": self.days.to_dict(), "stopped": stopped.mean()}
        found["right"] = runs["right"][stopped].mean() if stopped.any() else None
        found["cost"] = {"median": runs["cost"].median(), "p90": runs["cost"].quantile(0.9)}
        if self.control is not None:
            found["earned"] = {"median": runs["earned"].median(), "p10": runs["earned"].quantile(0.1)}
            found["overspent"] = runs["overspent"].mean()
            found["daily_gain"] = runs["daily_gain"][stopped].mean() if stopped.any() else None
        return found

    def __repr__(self) -> str:
        found, (median, longest) = self.to_dict(), self.days
        lines = [
            f"{found['stopped']:.0%} of {len(self.runs)} rehearsals reached a decision within {self.horizon} days."
        ]
        if np.isfinite(median):
            lines[0] += (
                f" Half did within {median:.0f}" + f", and 9 in 10 within {longest:.0f}" * (longest < np.inf) + "."
            )
        else:
            lines[0] += " Fewer prices, prices further apart or a wider tolerance would be quicker."
        if found["right"] is not None:
            lines.append(
                f"{found['right']:.0%} of those chose within {percent(self.stopping.tolerance)} of the best profit."
            )
        usual, worst = map(figure, found["cost"].values())
        lines.append(f"Until then, testing cost {usual} against knowing the best price, and 1 time in 10 over {worst}.")
        if self.control is not None:
            (usual, worst), control = map(figure, found["earned"].values()), amount(self.control)
            lines.append(f"Against {control} for everyone it earned {usual}, and 1 time in 10 under {worst}.")
            if found["daily_gain"] is not None:
                lines.append(f"The chosen price then earned {figure(found['daily_gain'])} a day more, on average.")
            if found["overspent"]:
                lines.append(f"{found['overspent']:.0%} spent the loss budget first.")
        return "\n".join(lines)


def plan(
    prices: Any,
    conversion: float,
    visitors: int,
    cost: float = 0.0,
    *,
    limits: Limits | None = None,
    matures: int = POSTED.matures,
    stopping: Stopping | None = None,
    policy: Any = "auto",
    days: int = 120,
    runs: int = 60,
    seed: int = 0,
) -> Forecast:
    """Rehearse a live test day by day, on demand curves whose best price may be anywhere on the list.

    Args:
        prices: The prices to test, with their unit ``cost``.
        conversion: Roughly the share of visitors who buy at the control, or with none at the median price.
        visitors: New visitors a day.
        limits: As for `Experiment.create`, like ``matures``, ``stopping`` and ``policy``.
        days: The longest that the test may run.
        runs: Rehearsals, each on a curve of its own.
    """
    listed, limits, stopping = checks.as_prices(prices), as_limits(limits), as_stopping(stopping)
    margin, visitors = checks.as_margin(listed, cost, None), checks.as_count(visitors, "visitors")
    days, runs, seed = checks.as_count(days, "days"), checks.as_count(runs, "runs"), checks.as_count(seed, "seed", 0)
    if not 0 < checks.as_positive(conversion, "conversion") < 1:
        raise InputError(f"conversion={conversion:g} must lie between 0 and 1; write 0.03 for 3%.")
    if days <= as_window(matures):
        raise InputError(f"No outcome matures within days={days}; raise it above matures={matures}, or lower that.")
    if margin.max() <= 0:
        raise InputError(f"No price is above cost={cost:g}; check both.")
    if runs * days * len(listed) > _MOST_WORK:
        raise LimitError(f"{runs:,} runs × {days:,} days × {len(listed):,} prices is over {_MOST_WORK:,}; lower one.")
    rng, control = np.random.default_rng(seed), limits.control_position(listed)
    demand = _curves(listed, cost, conversion, np.median(listed) if control is None else listed[control], runs, rng)
    guarded = Guarded(as_policy(policy, POSTED.kind), limits, stopping, matures=matures)
    with seeded(seed), one_thread(), torch.no_grad():
        guarded.start(Setting(POSTED.kind, torch.tensor(listed), torch.tensor(margin), runs))
        served = _rehearse(guarded, demand, visitors, days, rng)

    ends, profit = guarded.extras(), demand * margin
    best, chosen = profit.max(1), profit[np.arange(runs), ends["choice"].astype(int)]
    stopped = np.isfinite(ends["stopped"])
    table = {"days": np.where(stopped, ends["stopped"] / visitors, np.inf)}
    table["right"] = stopped & (chosen >= best * (1 - stopping.tolerance))
    table["cost"] = (served * (best[:, None] - profit)).sum(1)
    if control is not None:
        table["earned"] = (served * (profit - profit[:, control, None])).sum(1)
        table["overspent"] = np.isfinite(ends["overspent"])
        table["daily_gain"] = np.where(stopped, visitors * (chosen - profit[:, control]), np.nan)
    return Forecast(pd.DataFrame(table), days, None if control is None else float(limits.control or 0), stopping)


def _curves(prices: Array, cost: float, conversion: float, at: float, runs: int, rng: np.random.Generator) -> Array:
    """``(runs, prices)`` logistic demand. Its slope is one over the margin at the best price, times the refusals."""
    margins = prices[prices > cost] - cost
    beyond = _BEYOND * np.ptp(margins)
    best = rng.uniform(max(margins.min() - beyond, margins.min() / 2), margins.max() + beyond, (runs, 1))
    level = special.logit(conversion) + _ROUGH * rng.standard_normal((runs, 1))
    fall = (prices - at) / (best * special.expit(-level))
    return special.expit(level - fall + _QUIRK * rng.standard_normal(fall.shape))


def _rehearse(guarded: Guarded, demand: Array, visitors: int, days: int, rng: np.random.Generator) -> Array:
    """``(runs, prices)`` visitors until each run's test ended. A day is drawn as counts, so traffic costs no time."""
    served = np.zeros_like(demand)
    for day in range(days + 1):
        shares, running = guarded.shares(day * visitors, visitors).numpy(), guarded.extras()["choice"] < 0
        if day == days or not running.any():
            break
        shown = rng.multinomial(visitors, shares / shares.sum(1, keepdims=True))
        served += shown * running[:, None]
        guarded.observe(Outcomes(*torch.tensor(np.stack([shown, rng.binomial(shown, demand)]), dtype=torch.float64)))
    return served
