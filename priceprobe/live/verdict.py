"""The stopping rule, applied to a live test."""

from functools import cached_property

import numpy as np

from priceprobe.analysis.days_left import DaysLeft, Pace, days_left
from priceprobe.analysis.deciding import Standing, standing
from priceprobe.analysis.earning import Earning
from priceprobe.core.checks import Array
from priceprobe.fitting.result import Fit
from priceprobe.live.accounts import Accounts
from priceprobe.live.days import Days
from priceprobe.live.replay import Replay
from priceprobe.models.checking import counts_at, counts_confirm
from priceprobe.seeding import one_thread, seeded

#: Under this confidence, the matured days speak against the leader.
_CLEARLY_AGAINST = 0.5


class Verdict:
    """Whether the leader of ``fit``, which has all the sound days, is borne out by the matured ones.

    Attributes:
        confidence: In the leader: the lower of that from all of those days, and that from the matured ones.
        sales: Those of the matured days.
        trusted: Whether the data agrees with the model, or alone confirms the leader.
    """

    def __init__(self, replay: Replay, days: Days, shares: Array) -> None:
        self._days, self._shares, self.stopping = days, shares, replay.plan.stopping
        with seeded(replay.seed()), one_thread():
            self.fit = fit = replay.fit()
            self._standing = self._standing_in(fit)
            self.confidence = float(self._standing.confidence)
            if not days.matured.any():
                self.confidence = 0.0
            elif not days.matured.all():
                self.confidence = min(self.confidence, float(self._standing_in(replay.matured().fit()).confidence))
        self.sales = int(days.counts[days.matured, 1].sum())
        offered = fit.summary.offered
        earning = Earning(fit.margin, fit.earning.unsold, fit.earning.stock).at(fit.prices[offered], fit.prices)
        choices = fit.prices[offered], earning, int(offered[: fit.best].sum())
        self.trusted = not fit.contradictions or counts_confirm(fit.model, 0, *choices, self.stopping)

    @property
    def met(self) -> bool:
        return self.stopping.is_met(self.confidence, self.sales) and self.trusted

    @cached_property
    def days_left(self) -> DaysLeft:
        """If it is not met yet."""
        days, fit = self._days, self.fit
        if not len(days.dates):
            return DaysLeft(np.inf, np.inf)
        totals, plan = days.weighed.sum(2), days.plan
        rate = fit.draws.mean(0)
        noise = (fit.earning.mean_worth - fit.earning.unsold) ** 2 * rate * (1 - rate) + rate * fit.sale_variance
        if plan.mechanism.sees_revenue:
            takings = Accounts(days).takings
            visitors, money, squares = (each.sum((0, 1)) for each in (takings.visitors, takings.money, takings.squares))
            noise = (squares - money**2 / visitors.clip(min=1) + noise + fit.profit.mean(0) ** 2) / (visitors + 1)
        adapts = plan.policy == "auto" and plan.paused is None and not (plan.overspent or plan.blind)
        shares = plan.limits.bounds(np.array(plan.prices), plan.active)[0] if adapts else self._shares
        so_far = days.so_far(totals)
        daily = days.daily_visitors()
        pace = Pace(daily, daily * so_far[-1, 1] / max(so_far[-1, 0], 1), noise, shares[days.order], so_far)
        found = days_left(np.where(fit.summary.offered, self._standing.profit, -np.inf), pace, self.stopping)
        # If the matured days speak against the leader, demand has changed, and the young ones must mature first.
        changed = self.sales > 0 and self.confidence < _CLEARLY_AGAINST
        return found._replace(p90=max(found.p90, days.window * changed))

    def _standing_in(self, fit: Fit) -> Standing:
        return standing(fit.summary, counts_at(fit.model, fit.prices, 0), self.fit.summary.best, self.stopping)
