"""How late sales are reported, learned from revisions by the chain-ladder method."""

from typing import Any

import torch
from torch import Tensor

from priceprobe.models.time.history import MAX_LAG
from priceprobe.models.time.timing import TIMING
from priceprobe.outcomes import Outcomes


class Lag:
    """For each age, the sales known just before it and just after, over the blocks seen at both."""

    def __init__(self, like: Tensor) -> None:
        self._before, self._after = like.new_zeros(2, len(like), MAX_LAG + 1)
        #: The greatest age at which a count has changed.
        self.longest = 0

    def state(self) -> list[Any]:
        return [self._before.tolist(), self._after.tolist(), self.longest]

    def restore(self, state: list[Any]) -> None:
        self._before, self._after = self._before.new_tensor(state[:2])
        self.longest = state[2]

    def repeated(self, like: Tensor) -> "Lag":
        """A copy for each run of ``like``."""
        copies = Lag(like)
        copies._before += self._before.to(like)
        copies._after += self._after.to(like)
        copies.longest = self.longest
        return copies

    def revise(self, earlier: Outcomes, later: Outcomes) -> None:
        if earlier.age is None or earlier.age >= MAX_LAG:
            return
        start, stop = earlier.age, earlier.age + 1 if later.age is None else min(later.age, MAX_LAG)
        if stop <= start:
            return
        # A recount moves the visitors a little. Where they moved a lot, new sales say nothing about the lag.
        growth = later.visitors.sum(-1, keepdim=True) / earlier.visitors.sum(-1, keepdim=True).clamp(min=1e-12)
        same = (growth - 1).abs() < TIMING.recount
        first, last = same * growth * earlier.sales.sum(-1, keepdim=True), same * later.sales.sum(-1, keepdim=True)
        # Over a gap of several ages, the sales are taken to have come evenly.
        path = first.lerp(last, torch.linspace(0, 1, stop - start + 1).to(first))
        self._before[:, start + 1 : stop + 1] += path[:, :-1]
        self._after[:, start + 1 : stop + 1] += path[:, 1:]
        if stop > self.longest and not torch.equal(first, last):
            self.longest = stop

    def discount(self, visitors: Tensor, sales: Tensor, ages: list[int]) -> Tensor:
        """``(runs, blocks, 1)`` weights for the ``(runs, blocks, prices)`` visitors of blocks with these ages.

        A corrected mistake looks just like late sales. So the lag is applied only as far as younger blocks really
        do show fewer sales than older ones at the same prices.
        """
        powers = visitors.new_tensor([1, 0.75, 0.5, 0.25, 0])[:, None, None, None]
        weights = self.reported()[:, ages, None] ** powers
        exposure = (visitors * weights).sum(2).clamp(min=1e-300)
        fit = (sales * weights.log()).sum((2, 3)) - (sales.sum(1) * exposure.log()).sum(-1)
        fit[0] += TIMING.lag_doubt
        return weights[fit.argmax(0), torch.arange(len(visitors), device=fit.device)]

    def reported(self) -> Tensor:
        """``(runs, MAX_LAG + 1)`` share of its final sales that a block shows at each age."""
        kept = (self._before + 0.5) / (self._after + 0.5)
        return kept.roll(-1, 1).flip(1).cumprod(1).flip(1)
