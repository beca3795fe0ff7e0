"""What a chunk earned, at each checkpoint."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.checks import Array
from priceprobe.envs.base import Traffic
from priceprobe.simulation.job import Job, Result

#: The running totals kept at each checkpoint.
TOTALS = ("expected", "revenue", "worth", "best", "optimum")


class Score:
    """Running totals. Offers are scored many at a time, which keeps the loop short when batches are small."""

    def __init__(self, job: Job, traffic: Traffic, tick: Callable[[int], object] | None) -> None:
        self.job, self.traffic, self.tick = job, traffic, tick
        self.totals = traffic.tensor(np.zeros((3, job.runs)))
        self.plays = traffic.tensor(np.zeros((job.runs, len(job.market.prices))))
        self.rows: list[Array] = []
        #: The arms offered to the customers from `pieces`, which the caller appends.
        self.offers: list[Tensor] = []
        self._stops = deque(job.warm_start + each for each in (0, *job.checkpoints) if job.warm_start + each)
        self._ticked = self._left = 0

    def pieces(self, customers: int) -> Iterator[Tensor]:
        """The next customers, cut wherever a checkpoint falls or the traffic needs it."""
        while customers:
            if not self._left:
                self._left = min(self.traffic.available(), self._stops[0] - self.traffic.served)
                self._stretch = self.traffic.take(self._left)
            size = min(customers, self._left)
            yield self._stretch.narrow(2, -self._left, size)
            customers, self._left = customers - size, self._left - size
            if not self._left:
                self._settle()

    def ahead(self, customers: int) -> Tensor:
        """Up to so many of those that `pieces` will give next, wherever the checkpoints fall."""
        return self.traffic.peek(customers, self._left)

    def _settle(self) -> None:
        if self.offers:
            arm = torch.cat(self.offers, 1)
            self.totals += self.traffic.score(self._stretch, arm)[:3].sum(-1)
            self.plays.scatter_add_(1, arm, self.plays.new_ones(arm.shape))
            self.offers.clear()
        if self.traffic.served == self._stops[0]:
            self._stop()

    def _stop(self) -> None:
        now = self._stops.popleft()
        if now == self.job.warm_start:
            self.totals.zero_()
            self.plays.zero_()
            self.traffic.restart_yardsticks()
        else:
            self.rows.append(np.concatenate([self.totals.cpu().numpy(), self.traffic.yardsticks()]))
        if self.tick:
            self.tick((now - self._ticked) * self.job.runs)
        self._ticked = now

    def result(self) -> Result:
        return dict(zip(TOTALS, np.stack(self.rows, -1), strict=True)) | {"plays": self.plays.cpu().numpy()}


def hindsight(job: Job, traffic: Traffic, score: Score) -> None:
    """BFPH: at each checkpoint, the fixed reserve that would have earned each run the most on its own bids."""
    totals = traffic.tensor(np.zeros((4, *score.plays.shape)))
    for customers in score.pieces(job.customers):
        scored = traffic.served - job.warm_start
        if scored <= 0:
            continue
        for index in range(totals.shape[-1]):
            arm = torch.full_like(customers[0], index, dtype=torch.long)
            totals[..., index] += traffic.score(customers, arm).sum(-1)
        best = totals[3].argmax(-1, keepdim=True)
        score.totals = totals[:3].gather(2, best.expand(3, -1, -1))[..., 0]
        score.plays.zero_().scatter_(1, best, scored)
