"""Monitored UCB (Cao, Wen, Kveton and Xie, 2019)."""

import math

import torch
from torch import Tensor

from priceprobe.core.checks import as_count, as_positive
from priceprobe.policies.base import Setting
from priceprobe.policies.baselines.index import IndexPolicy
from priceprobe.policies.baselines.rewards import Rewards


class MUCB(IndexPolicy):
    """UCB1 with forced exploration, restarted when an arm's last ``window`` rewards show a change.

    Args:
        window: The two halves of an arm's latest rewards are compared.
        segments: Stationary stretches expected (M), which sets the share of forced exploration.
    """

    bounded = True
    replayable = False

    def __init__(self, window: int = 800, segments: float = 4, scale: float | None = None) -> None:
        super().__init__(scale)
        self.window, self.segments = as_count(window, "window", low=2), as_positive(segments, "segments")

    def start(self, setting: Setting) -> None:
        super().start(setting)
        arms, horizon = len(setting.prices), setting.known_horizon("M-UCB")
        self.threshold = math.sqrt(self.window / 2 * math.log(2 * arms * horizon**2))
        width = 2 * self.threshold + 3 * math.sqrt(self.window)
        self.gamma = min(1.0, math.sqrt(self.segments * arms * width / (2 * horizon)))
        # Each arm's running total after each of its last pulls, so that a half-sum is one subtraction.
        self._totals = setting.prices.new_zeros(setting.runs, arms * (self.window + 1))
        self._batches = setting.zeros()[:, :1].long()

    def index(self, mean: Tensor, n: Tensor, t: int) -> Tensor:
        return mean + (2 * n.sum(-1, keepdim=True).log() / n).sqrt()

    def best(self, seen: int) -> Tensor:
        arms = self.pulls.shape[-1]
        turn = self._batches % int(arms / self.gamma)
        self._batches += 1
        return torch.where(turn < arms, self.setting.ascending[turn.clamp(max=arms - 1)], super().best(seen))

    def learn(self, rewards: Rewards) -> None:
        before = self.total.clone()
        super().learn(rewards)
        rounds, arm = rewards.outcomes.visitors.max(-1, keepdim=True)
        if not rounds.any():
            return
        pulls, total = self.pulls.gather(1, arm).long(), self.total.gather(1, arm)
        size, half = self.window + 1, self.window // 2
        # Within a batch, rewards count as arriving evenly.
        back = torch.arange(min(int(rounds.max()), size), device=arm.device)
        each = (total - before.gather(1, arm)) / rounds
        self._totals.scatter_(1, arm * size + (pulls - back) % size, total - back * each)
        middle, first = (self._totals.gather(1, arm * size + (pulls - k * half) % size) for k in (1, 2))
        changed = ((pulls >= 2 * half) & ((total - 2 * middle + first).abs() > self.threshold))[:, 0]
        if changed.any():
            for state in (self.pulls, self.total, self._totals, self._batches):
                state[changed] = 0
