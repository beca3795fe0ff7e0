"""One policy against one chunk of runs: the loop that both markets share."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from priceprobe.checks import Array
from priceprobe.envs.base import Market, Traffic
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import BasePolicy, OnePricePolicy, Setting
from priceprobe.seeding import derive, seeded

#: Runs per chunk. Changing it changes the results for a seed.
CHUNK = 250
#: The running totals kept at each checkpoint.
TOTALS = ("expected", "revenue", "worth", "best", "optimum")

Result = dict[str, Array]


@dataclass(frozen=True)
class Job:
    """Everything that decides a chunk's result. A ``policy`` of ``None`` is the best fixed price in hindsight."""

    market: Market
    policy: BasePolicy | None
    label: str
    chunk: int
    runs: int
    batch_size: int
    warm_start: int
    checkpoints: tuple[int, ...]
    seed: int
    device: str

    @property
    def customers(self) -> int:
        return self.warm_start + self.checkpoints[-1]


def run(job: Job, tick: Callable[[int], object] | None = None) -> Result:
    """`TOTALS`, each ``(runs, checkpoints)``, and ``plays``, ``(runs, prices)``. ``tick`` hears of progress."""
    mode = torch.no_grad if job.policy and job.policy.autograd else torch.inference_mode
    with seeded(derive(job.seed, job.chunk, job.label), job.device), _one_thread(), mode():
        rng = np.random.default_rng(derive(job.seed, job.chunk))
        traffic = job.market.open(job.runs, rng, torch.device(job.device))
        score = _Score(job, traffic, tick)
        if job.policy is None:
            _hindsight(job, traffic, score)
            return score.result()
        policy = copy.deepcopy(job.policy)
        _play(job, policy, traffic, score)
        return score.result() | policy.extras() | {"profit": traffic.profit.cpu().numpy().copy()}


@contextmanager
def _one_thread() -> Iterator[None]:
    """Small tensors gain nothing from threads, and sums must not depend on how many there are."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class _Score:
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


def _play(job: Job, policy: BasePolicy, traffic: Traffic, score: _Score) -> None:
    market = job.market
    prices, margin = traffic.tensor(market.prices), traffic.tensor(market.margin)
    setting = Setting(market.kind, prices, margin, job.runs, job.customers, market.unsold)
    policy.start(setting)
    shape = job.runs, len(prices)
    ranks = np.random.default_rng(derive(job.seed, job.chunk, job.label, "visitors"))
    lags = len(market.delay)
    recent: deque[tuple[int, Tensor, Tensor]] = deque(maxlen=lags)
    for block, seen in enumerate(range(0, job.customers, job.batch_size)):
        batch = min(job.batch_size, job.customers - seen)
        if isinstance(policy, OnePricePolicy):
            assign = _everyone(policy.best(seen))
        else:
            assign = _assigner(policy.shares(seen, batch), shape, ranks, job.label)
        if market.kind == "auction":
            arms, revenues = [], []
            for customers in score.pieces(batch):
                arms.append(assign(customers.shape[-1]))
                revenues.append(traffic.respond(customers, arms[-1]))
                score.offers.append(arms[-1])
            arm, revenue = (arms[0], revenues[0]) if len(arms) == 1 else (torch.cat(arms, 1), torch.cat(revenues, 1))
            policy.observe(Outcomes.of_auctions(prices, arm, revenue))
            continue
        visitors, sales = setting.zeros(), prices.new_zeros(job.runs, lags * shape[1])
        for customers in score.pieces(batch):
            arm = assign(customers.shape[-1])
            sold = traffic.respond(customers, arm)
            score.offers.append(arm)
            visitors.scatter_add_(1, arm, torch.ones_like(sold))
            sales.scatter_add_(1, arm if lags == 1 else traffic.lag(customers) * shape[1] + arm, sold)
        if lags == 1:
            policy.observe(Outcomes(visitors, sales))
        else:
            recent.append((block, visitors, sales.unflatten(1, (lags, -1)).cumsum(1)))
            for label, shown, reported in recent:
                policy.observe(Outcomes(shown, reported[:, block - label], label, block - label))


def _everyone(arm: Tensor) -> Callable[[int], Tensor]:
    return lambda n: arm if n == 1 else arm.expand(-1, n)


def _assigner(
    shares: Tensor, shape: tuple[int, int], ranks: np.random.Generator, label: str
) -> Callable[[int], Tensor]:
    """A function that draws ``(runs, n)`` arms from ``shares``."""
    if not isinstance(shares, Tensor) or shares.shape != shape:
        raise ValueError(
            f"Policy {label!r} must return a tensor of shares of shape (runs, prices) = {shape}, "
            f"not {getattr(shares, 'shape', type(shares))}."
        )
    least, most = (each.item() for each in shares.aminmax())
    if least == 0 and most == 1:
        largest, arm = shares.max(1, keepdim=True)
        if largest.min().item() == 1 and shares.count_nonzero().item() == shape[0]:
            return _everyone(arm)
    bounds = shares.cumsum(-1, dtype=torch.float64)
    total = bounds.narrow(1, -1, 1)
    low, high = (each.item() for each in total.aminmax())
    if not (least >= 0 and low > 1 - 1e-5 and high < 1 + 1e-5):
        raise ValueError(
            f"Policy {label!r} gave shares as low as {least:g} that sum to between {low:g} and {high:g}; "
            "each run's must be 0 or more and sum to 1."
        )

    def draw(n: int) -> Tensor:
        # One customer after another, so that the draws do not depend on where a batch is cut.
        uniform = torch.from_numpy(ranks.random((n, shape[0])).T.copy()).to(total)
        return torch.searchsorted(bounds, uniform * total, right=True)

    return draw


def _hindsight(job: Job, traffic: Traffic, score: _Score) -> None:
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
