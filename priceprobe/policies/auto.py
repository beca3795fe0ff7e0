"""The default policy, for both markets. docs/auto.md gives the reasons and the measurements."""

from dataclasses import dataclass

import torch
from torch import Tensor

from priceprobe.core.mechanisms import POSTED, SECOND_PRICE, Mechanism
from priceprobe.core.schedule import Schedule
from priceprobe.models.beliefs import Belief
from priceprobe.models.registry import ModelSource
from priceprobe.policies import caution
from priceprobe.policies.acquisitions import Acquisition, Progress
from priceprobe.policies.base import Setting, winners
from priceprobe.policies.policy import Policy


def _draws(posterior: Belief) -> Tensor:
    """Shares are multiples of one over this many draws. A single run, as in a live test, can afford more."""
    return posterior.sample((1000 if len(posterior.mean) == 1 else 64,))


def _left(progress: Progress) -> int:
    """Customers still to come. With no horizon, the test is taken to be at most a quarter done."""
    if progress.horizon is None:
        return max(3 * progress.seen, 100 * progress.batch, 2000)
    return max(progress.horizon - progress.seen, progress.batch)


def _standing(posterior: Belief, progress: Progress) -> tuple[Tensor, Tensor]:
    """The customers that the posterior rests on, and the share of the test still ahead.

    After a change in demand the posterior rests on few, and exploring starts over.
    """
    counts = progress.counts
    seen = posterior.mean.new_tensor(progress.seen) if counts is None else counts.visitors.sum(-1, keepdim=True)
    return seen, _left(progress) / (_left(progress) + seen)


@dataclass(frozen=True)
class HorizonBound:
    """An upper bound on profit that narrows as the customers left run out, with large batches split.

    A price's bound is √log(1 + customers left / visitors its posterior is worth) sds above its mean, after Lai
    (1987), shrunk by the share of the test still ahead. Each draw from the posterior then nudges the bounds, and
    a price's share is how often it comes first.

    Attributes:
        optimism: Multiplies the number of sds.
        doubt: Against a prior that may be wrong, the weights given to what the counts do not rule out and to what
            a price's own sales suggest. Each adds its squared excess over the mean to the variance.
    """

    optimism: float = 1.3
    doubt: tuple[float, float] = (0.012, 0.1)

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        mean, variance = posterior.mean, posterior.variance.clamp(min=1e-300)
        for weight, rate in zip(self.doubt, caution.plausible_rates(progress), strict=False):
            variance = variance + weight * (rate - mean).clamp(min=0).square()
        margin = margin * caution.reach(progress)
        profit, noise = margin * mean, progress.noise(mean)
        best, leader = profit.max(1, keepdim=True)

        # Splitting takes over from optimism when one batch can settle much, or when blocks differ in level.
        size = progress.batch * noise.gather(1, leader)
        split = ((size - 5) / 15).clamp(0.1, 1).maximum(0 * size + caution.blocks_differ(progress))
        sds = (_left(progress) / (noise / variance + progress.batch)).log1p().sqrt()
        sds = sds * self.optimism * _standing(posterior, progress)[1] ** 0.9
        # Draws reach about two sds. A test with many batches left needs more than that, or it could stall.
        sds = sds - split * (0.8 * sds).clamp(max=1.9)
        # Among prices that could all be far better than the leader, the one expected to earn most goes first.
        enough = best + 0.4 * best.abs() + 0.1 * (profit - best)
        bound = torch.minimum(profit + margin.abs() * sds * variance.sqrt(), enough)
        # The first few dozen customers are spread widely, to see the whole curve once.
        draw_weight = (0.8 * split).clamp(min=1.5 * (1 - progress.seen / 40))
        return winners(bound + draw_weight * margin * (_draws(posterior) - mean))


@dataclass(frozen=True)
class TemperedThompson:
    """Thompson sampling on expected profit, with draws pulled towards the mean while there is little data."""

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        mean = margin * posterior.mean
        noise = margin * _draws(posterior) - mean
        leader = noise.gather(2, mean.argmax(1)[:, None].expand(len(noise), -1, -1))
        seen, ahead = _standing(posterior, progress)
        temperature = 0.4 + 0.5 * ((seen + 1) / 300).log10().clamp(0, 1)
        return winners(mean + ahead * (0.3 * (noise - leader).std(0) + temperature * noise))


#: Each mechanism's acquisition, and how often it is asked.
DEFAULTS: dict[Mechanism, tuple[Acquisition, Schedule]] = {
    POSTED: (HorizonBound(), Schedule(growth=0.04, most=500)),
    SECOND_PRICE: (TemperedThompson(), Schedule(growth=0.04, most=250)),
}


class Auto(Policy):
    """`LogitGP` with `HorizonBound` for posted prices, and `CensoredBids` with `TemperedThompson` for auctions.

    Args:
        model: Another model, in any form that `Policy` takes, such as ``fit.model`` or a registered name.
        acquisition: Another acquisition.
    """

    def __init__(self, model: ModelSource | None = None, acquisition: Acquisition | None = None) -> None:
        self.source, self._acquisition, self.random_start = model, acquisition, False

    def start(self, setting: Setting) -> None:
        usual, self._schedule = DEFAULTS[setting.mechanism]
        self.acquisition = self._acquisition or usual
        super().start(setting)
        self._seen_at_fit: int | None = None

    def shares(self, seen: int, batch: int) -> Tensor:
        if self._schedule.due(seen, self._seen_at_fit):
            self._seen_at_fit = seen
            self._shares = super().shares(seen, batch)
        return self._shares

    def __repr__(self) -> str:
        return "Auto()" if self.source is None else f"Auto({self.source!r})"
