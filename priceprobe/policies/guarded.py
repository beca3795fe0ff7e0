"""Guardrails and the stopping rule of a live test, around any policy."""

import copy
from dataclasses import replace

import numpy as np
from torch import Tensor

from priceprobe.analysis.deciding import gain_to_come, within_reach
from priceprobe.core.checks import Array
from priceprobe.core.limits import Limits, as_limits
from priceprobe.core.schedule import Schedule
from priceprobe.core.stopping import Stopping, as_stopping, as_window
from priceprobe.models.registry import ModelSource
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import BasePolicy, Setting
from priceprobe.policies.blocks import Blocks
from priceprobe.policies.caution import LARGE_BATCH
from priceprobe.policies.modelled import Modelled
from priceprobe.policies.refits import REFITS

#: Batches that could be days are each checked, until a hundred have passed.
_DAILY = Schedule(growth=0.01)


class Guarded(BasePolicy):
    """``policy`` within ``limits``. With ``stop``, a run moves to its best price once the stopping rule says so.

    ``stop`` is ``True`` or a `Stopping`, and rests on the batches that are at least ``matures`` batches old. As in a
    live test, it is judged by ``model`` if given, and otherwise by the model or prior that you gave the policy. The
    default model judges for the built-in policies.
    """

    replayable = False

    def __init__(
        self,
        policy: BasePolicy,
        limits: Limits | None = None,
        stop: bool | Stopping = False,
        model: ModelSource | None = None,
        matures: int = 0,
    ) -> None:
        self.policy, self.limits, self._source, self.matures = policy, as_limits(limits), model, as_window(matures)
        self.stopping = as_stopping(None if stop is True else stop) if stop else None

    def model_source(self) -> ModelSource | None:
        return self.policy.model_source()

    def judge(self) -> ModelSource | None:
        return self.policy.judge() if self._source is None else self._source

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self._inner = copy.deepcopy(self.policy)
        # A test that runs until it can stop does not know its horizon, so its exploring does not taper off.
        horizon = None if self.stopping and not self.policy.needs_horizon else setting.horizon
        self._inner.start(replace(setting, horizon=horizon, stopping=self.stopping, matures=self.matures))
        self._prices = setting.prices.cpu().numpy()
        self.limits.bounds(self._prices)
        self._control = self.limits.control_position(self._prices)
        watched = self.stopping or self.limits.loss_budget is not None
        self._blocks = Blocks(setting, self.matures, keeps=bool(self.stopping)) if watched else None
        #: The model of the matured batches, the window that they were chosen by, and how many it holds.
        self._matured = self.stopping and Modelled(self.judge(), setting)
        self._window, self._held = self.matures, 0
        self._checked_at: int | None = None
        self._choice = np.full(setting.runs, -1)
        names = "stopped", "overspent", "earned", "earned_low", "earned_high", "gain"
        self._figures = {name: np.full(setting.runs, np.nan) for name in names}

    def shares(self, seen: int, batch: int) -> Tensor:
        due = (_DAILY if batch >= LARGE_BATCH else REFITS).due(seen, self._checked_at)
        if self._blocks is not None and seen and due and (self._choice < 0).any():
            self._checked_at = seen
            self._check(self._blocks, seen)
        ended = self._choice >= 0
        shares = np.eye(len(self._prices))[self._choice]
        if not ended.all():
            free = self.limits.apply(self._inner.shares(seen, batch).cpu().numpy(), self._prices)
            shares = np.where(ended[:, None], shares, free)
        return self.setting.prices.new_tensor(shares)

    def _check(self, blocks: Blocks, seen: int) -> None:
        blocks.close()
        if self._control is not None:
            (gain, half), running = blocks.earned(self._control), self._choice < 0
            for name, values in (("earned", gain), ("earned_low", gain - half), ("earned_high", gain + half)):
                self._figures[name][running] = values[running]
            over = running & self.limits.overspent(gain)
            self._choice[over], self._figures["overspent"][over] = self._control, seen
        if self.stopping:
            self._decide(blocks, self.stopping, seen)

    def _decide(self, blocks: Blocks, stopping: Stopping, seen: int) -> None:
        window = blocks.window()
        sales = blocks.sales(window)
        done = (self._choice < 0) & stopping.is_met(1.0, sales)
        if not done.any():
            return
        matured = self._matured_by(blocks, window)
        judge = copy.deepcopy(matured) if window else matured
        for outcomes in blocks.young(window):
            judge.observe(outcomes)
        for each in (judge, matured):
            if each.net is not None:
                each.net.stock = blocks.stock()
        summary = judge.summary()
        done &= within_reach(summary, stopping)
        for each in [judge, matured] if window else [judge]:
            if done.any():
                found = each.standing(summary if each is judge else each.summary(), done, summary.best, stopping)
                done[done] = stopping.is_met(found.confidence, sales[done])
        if done.any():
            done[done] = judge.trusted({int(run): int(summary.best[run]) for run in np.flatnonzero(done)}, stopping)
        self._choice[done], self._figures["stopped"][done] = summary.best[done], seen
        for run in np.flatnonzero(done) if self._control is not None else []:
            gain = gain_to_come(summary.profit[:, run], self._prices, summary.best[run], self._control or 0)
            self._figures["gain"][run] = gain.gain

    def _matured_by(self, blocks: Blocks, window: int) -> Modelled:
        if not self._matured or window != self._window:
            self._matured, self._window, self._held = Modelled(self.judge(), self.setting), window, 0
        for parts in blocks.matured(window, self._held):
            for outcomes in parts:
                self._matured.observe(outcomes)
            self._held += 1
        return self._matured

    def observe(self, outcomes: Outcomes) -> None:
        if (self._choice < 0).any():
            self._inner.observe(outcomes)
            if self._blocks is not None:
                self._blocks.add(outcomes)

    def extras(self) -> dict[str, Array]:
        tolerance = np.full(self.setting.runs, (self.stopping or Stopping()).tolerance)
        return {"choice": self._choice.astype(float), "tolerance": tolerance} | self._figures
