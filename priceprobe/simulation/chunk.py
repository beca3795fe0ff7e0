"""One policy against one chunk of runs: the loop that both markets share."""

import copy
from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from priceprobe.envs.base import Traffic
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import BasePolicy, OnePricePolicy, Setting
from priceprobe.seeding import derive, one_thread, seeded
from priceprobe.simulation.assigning import by_shares, everyone
from priceprobe.simulation.job import Job, Result
from priceprobe.simulation.scoring import Score, hindsight


def run(job: Job, tick: Callable[[int], object] | None = None) -> Result:
    """`scoring.TOTALS`, each ``(runs, checkpoints)``, and ``plays``, ``(runs, prices)``. ``tick`` hears of progress."""
    mode = torch.no_grad if job.policy and job.policy.autograd else torch.inference_mode
    with seeded(derive(job.seed, job.chunk, job.label), job.device), one_thread(), mode():
        rng = np.random.default_rng(derive(job.seed, job.chunk))
        traffic = job.market.open(job.runs, rng, torch.device(job.device))
        score = Score(job, traffic, tick)
        if job.policy is None:
            hindsight(job, traffic, score)
            return score.result()
        policy = copy.deepcopy(job.policy)
        _play(job, policy, traffic, score)
        return score.result() | policy.extras() | {"profit": traffic.profit.cpu().numpy().copy()}


def _play(job: Job, policy: BasePolicy, traffic: Traffic, score: Score) -> None:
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
            assign = everyone(policy.best(seen))
        else:
            assign = by_shares(policy.shares(seen, batch), shape, ranks, job.label)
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
