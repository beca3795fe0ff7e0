"""Guardrails and the stopping rule of a live test, around any policy."""

import copy

import numpy as np
from torch import Tensor

from priceprobe.analysis.summary import Summary, dearest_sold
from priceprobe.core.checks import Array
from priceprobe.core.limits import Limits
from priceprobe.models.registry import ModelSource
from priceprobe.outcomes import Ledger, Outcomes
from priceprobe.policies.auto import REFITS
from priceprobe.policies.base import BasePolicy, Setting
from priceprobe.policies.modelled import Modelled

_DRAWS = 1000


class Guarded(BasePolicy):
    """``policy`` within ``limits``. With ``stop``, a run moves to its best price once the stopping rule says so.

    As in a live test, losses and the stopping rule are judged by ``model`` if given, and otherwise by the model or
    prior that you gave the policy. The default model judges for the built-in policies.
    """

    replayable = False

    def __init__(
        self, policy: BasePolicy, limits: Limits | None = None, stop: bool = False, model: ModelSource | None = None
    ) -> None:
        self.policy, self.limits, self.stop, self._source = policy, limits or Limits(), stop, model

    def model_source(self) -> ModelSource | None:
        return self.policy.model_source()

    def judge(self) -> ModelSource | None:
        return self.policy.judge() if self._source is None else self._source

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self._inner = copy.deepcopy(self.policy)
        self._inner.start(setting)
        self._prices, self._margin = setting.prices.cpu().numpy(), setting.margin.cpu().numpy()
        self.limits.bounds(self._prices)
        self._judge = None
        if self.stop or self.limits.loss_budget is not None:
            self._judge = Modelled(self.judge(), setting)
        self._checked_at: int | None = None
        # The test's own counts, without those of a prior.
        self._visitors, self._sales, self._ledger = setting.zeros(), setting.zeros(), Ledger()
        self._choice = np.full(setting.runs, -1)
        self._stopped, self._overspent = np.full((2, setting.runs), np.nan)

    def shares(self, seen: int, batch: int) -> Tensor:
        if seen and (self._choice < 0).any() and REFITS.due(seen, self._checked_at):
            self._checked_at = seen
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
        profit, model = self._judge.profit(_DRAWS).cpu().numpy(), self._judge.model
        visitors, sales = self._visitors.cpu().numpy(), self._sales.cpu().numpy()
        over = self.limits.overspent(profit.mean(0), visitors, self._prices) & (self._choice < 0)
        if over.any():
            self._choice[over], self._overspent[over] = self.limits.control_position(self._prices), seen
        if self.stop:
            dearest = dearest_sold(model.prices.cpu().numpy(), model.sales.cpu().numpy())
            summary = Summary(profit, self._prices, self._margin, dearest, sales.sum(-1))
            done = summary.stop & (self._choice < 0)
            if done.any():
                done[done] = self._judge.trusted({int(run): int(summary.best[run]) for run in np.flatnonzero(done)})
            self._choice[done], self._stopped[done] = summary.best[done], seen

    def observe(self, outcomes: Outcomes) -> None:
        if (self._choice < 0).any():
            self._inner.observe(outcomes)
            if self._judge is not None:
                self._judge.observe(outcomes)
                new = self._ledger.increment(outcomes)
                self._visitors += new.visitors
                self._sales += new.sales

    def extras(self) -> dict[str, Array]:
        return {"choice": self._choice.astype(float), "stopped": self._stopped, "overspent": self._overspent}
