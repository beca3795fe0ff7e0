"""Forgetting on a timetable (section EC.5.3)."""

import copy
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from torch import Tensor

from priceprobe.core.checks import as_count
from priceprobe.outcomes import Ledger, Outcomes
from priceprobe.policies.base import BasePolicy, Setting
from priceprobe.policies.registry import as_policy


class Reset(BasePolicy):
    """Start ``policy`` (an object or a name) afresh at the first batch after every ``every`` customers."""

    replayable = False

    def __init__(self, policy: BasePolicy | str, every: int) -> None:
        self.policy, self.every = policy, as_count(every, "every")

    def judge(self) -> Any:
        return None if isinstance(self.policy, str) else self.policy.judge()

    def start(self, setting: Setting) -> None:
        super().start(setting)
        self._stock, self._ledger = setting.stock, Ledger()
        self._restart(0)

    def _restart(self, seen: int) -> None:
        self._inner = copy.deepcopy(as_policy(self.policy, self.setting.kind))
        left = self.every if self.setting.horizon is None else min(self.every, self.setting.horizon - seen)
        self._inner.start(replace(self.setting, horizon=max(left, 1), stock=self._stock))
        self._since = seen
        self._blocks: set[Hashable] = set()

    def shares(self, seen: int, batch: int) -> Tensor:
        if seen // self.every > self._since // self.every:
            self._restart(seen)
        return self._inner.shares(seen - self._since, batch)

    def observe(self, outcomes: Outcomes) -> None:
        if self._stock is not None:
            self._stock = self._stock.after(self._ledger.increment(outcomes))
        # Late sales from before the reset belong to what was forgotten.
        if not outcomes.age or outcomes.block in self._blocks:
            self._blocks.add(outcomes.block)
            self._inner.observe(outcomes)
