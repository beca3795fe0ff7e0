"""Guardrails and the stopping rule of a live test, around any policy."""

import copy

import numpy as np
from torch import Tensor

from priceprobe.analysis.summary import Decision, dearest_sold
from priceprobe.core.checks import Array
from priceprobe.core.limits import Limits
from priceprobe.outcomes import Outcomes
from priceprobe.policies.auto import Schedule
from priceprobe.policies.base import BasePolicy, Setting
from priceprobe.policies.policy import started_model

_DRAWS = 1000


class Guarded(BasePolicy):
    """``policy`` within ``limits``. With ``stop``, a run moves to its best price once the stopping rule says so.

    Losses and the stopping rule are judged by the default model, whatever model the policy has.
    """

    def __init__(self, policy: BasePolicy, limits: Limits | None = None, stop: bool = False) -> None:
        self.policy, self.limits, self.stop = policy, limits or Limits(), stop

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self._inner = copy.deepcopy(self.policy)
        self._inner.start(setting)
        self._prices, self._margin = setting.prices.cpu().numpy(), setting.margin.cpu().numpy()
        self.limits.bounds(self._prices)
        self._judge = None
        if self.stop or self.limits.loss_budget is not None:
            self._judge = started_model(None, setting)
        self._schedule = Schedule()
        self._choice = np.full(setting.runs, -1)
        self._stopped, self._overspent = np.full((2, setting.runs), np.nan)

    def shares(self, seen: int, batch: int) -> Tensor:
        if seen and (self._choice < 0).any() and self._schedule.due(seen):
            self._check(seen)
        ended = self._choice >= 0
        shares = np.eye(len(self._prices))[self._choice]
        if not ended.all():
            free = self.limits.apply(self._inner.shares(seen, batch).cpu().numpy(), self._prices)
            shares = np.where(ended[:, None], shares, free)
        return self.setting.prices.new_tensor(shares)

    def _check(self, seen: int) -> None:
        if self._judge is None:
            return
        unit = self._margin if self.setting.kind == "posted" else self.setting.scale
        profit = self._judge.belief().sample((_DRAWS,)).cpu().numpy() * unit
        visitors, sales = self._judge.visitors.cpu().numpy(), self._judge.sales.cpu().numpy()
        over = self.limits.overspent(profit.mean(0), visitors, self._prices) & (self._choice < 0)
        if over.any():
            self._choice[over], self._overspent[over] = self.limits.control_position(self._prices), seen
        if self.stop:
            decision = Decision.of(profit, self._prices, self._margin, dearest_sold(self._prices, sales), sales.sum(-1))
            done = decision.stop & (self._choice < 0)
            self._choice[done], self._stopped[done] = decision.best[done], seen

    def observe(self, outcomes: Outcomes) -> None:
        if (self._choice < 0).any():
            self._inner.observe(outcomes)
            if self._judge is not None:
                self._judge.observe(outcomes)

    def extras(self) -> dict[str, Array]:
        return {"choice": self._choice.astype(float), "stopped": self._stopped, "overspent": self._overspent}
