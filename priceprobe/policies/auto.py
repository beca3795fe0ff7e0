"""The default policy, for both markets. docs/auto.md gives the reasons and the measurements."""

from dataclasses import dataclass

import torch
from torch import Tensor

from priceprobe.core.errors import InputError
from priceprobe.models import Belief, CensoredBids
from priceprobe.policies.acquisitions import Acquisition, Progress
from priceprobe.policies.base import Setting, winners
from priceprobe.policies.policy import ModelSource, Policy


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
    seen = getattr(posterior, "seen", torch.full_like(posterior.mean, progress.seen))
    return seen, _left(progress) / (_left(progress) + seen)


@dataclass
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
        for weight, hope in zip(self.doubt, getattr(posterior, "hopes", ()), strict=False):
            variance = variance + weight * (hope - mean).clamp(min=0).square()
        margin = margin * getattr(posterior, "trust", 1)
        profit, noise = margin * mean, (mean * (1 - mean)).clamp(min=1e-12)
        best, leader = profit.max(1, keepdim=True)

        # Splitting takes over from optimism when one batch can settle much, or when blocks differ in level.
        size = progress.batch * noise.gather(1, leader)
        split = ((size - 5) / 15).clamp(0.1, 1).maximum(getattr(posterior, "uneven", 0 * size))
        sds = (_left(progress) / (noise / variance + progress.batch)).log1p().sqrt()
        sds = sds * self.optimism * _standing(posterior, progress)[1] ** 0.9
        # Draws reach about two sds. A test with many batches left needs more than that, or it could stall.
        sds = sds - split * (0.8 * sds).clamp(max=1.9)
        # Among prices that could all be far better than the leader, the one expected to earn most goes first.
        enough = best + 0.4 * best.abs() + 0.1 * (profit - best)
        bound = torch.minimum(profit + margin.abs() * sds * variance.sqrt(), enough)
        # The first few dozen customers are spread widely, to see the whole curve once.
        spread = (0.8 * split).clamp(min=1.5 * (1 - progress.seen / 40))
        return winners(bound + spread * margin * (_draws(posterior) - mean))


class TemperedThompson:
    """Thompson sampling on expected profit, with draws pulled towards the mean while there is little data."""

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        mean = posterior.mean
        noise = _draws(posterior) - mean
        leader = noise.gather(2, mean.argmax(1)[:, None].expand(len(noise), -1, -1))
        seen, ahead = _standing(posterior, progress)
        warmth = 0.4 + 0.5 * ((seen + 1) / 300).log10().clamp(0, 1)
        return winners(mean + ahead * (0.3 * (noise - leader).std(0) + warmth * noise))


class Schedule:
    """Refit when the data has grown by 4%, or by ``most`` customers or 0.5%, whichever of those two is more."""

    def __init__(self, most: int = 500) -> None:
        self.most, self._next = most, 0.0

    def due(self, seen: int) -> bool:
        if seen < self._next:
            return False
        self._next = seen + min(0.04 * seen, max(self.most, 0.005 * seen))
        return True


class Auto(Policy):
    """`LogitGP` with `HorizonBound` for posted prices, and `CensoredBids` with `TemperedThompson` for auctions.

    Args:
        model: Another model, such as ``fit.model`` or one with trained hyperparameters.
        acquisition: Another acquisition.
    """

    kinds = ("posted", "auction")

    def __init__(self, model: ModelSource | None = None, acquisition: Acquisition | None = None) -> None:
        self.source, self._acquisition, self.random_start = model, acquisition, False

    def start(self, setting: Setting) -> None:
        posted = setting.kind == "posted"
        self.acquisition = self._acquisition or (HorizonBound() if posted else TemperedThompson())
        super().start(setting)
        if posted == isinstance(self.model, CensoredBids):
            raise InputError(f"A {type(self.model).__name__} does not model a {setting.kind} market; drop model=.")
        if isinstance(self.model, CensoredBids):
            self.model.unsold = setting.unsold
        self._schedule, self._shares = Schedule(500 if posted else 250), torch.empty(0)

    def shares(self, seen: int, batch: int) -> Tensor:
        if self._schedule.due(seen):
            self._shares = super().shares(seen, batch)
        return self._shares

    def __repr__(self) -> str:
        return "Auto()" if self.source is None else f"Auto({self.source!r})"
