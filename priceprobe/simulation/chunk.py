"""One policy against one chunk of runs: the loop that both markets share."""

import copy
from collections import deque
from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.errors import InputError
from priceprobe.core.stock import Stock
from priceprobe.core.values import Values
from priceprobe.envs.base import Market, Traffic
from priceprobe.envs.catalog import Catalog
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import BasePolicy, LoopPolicy, OnePricePolicy, Setting
from priceprobe.seeding import derive, one_thread, seeded
from priceprobe.simulation import catalog
from priceprobe.simulation.assigning import by_shares, everyone, in_turn
from priceprobe.simulation.job import Job, Result
from priceprobe.simulation.scoring import Score, hindsight

Watch = Callable[[list[Outcomes]], object]


def run(job: Job, tick: Callable[[int], object] | None = None, watch: Watch | None = None) -> Result:
    """`scoring.TOTALS`, each ``(runs, checkpoints)``, and ``plays``, ``(runs, prices)``.

    ``tick`` hears of progress, and ``watch`` of what the policy is told after each batch.
    """
    mode = torch.no_grad if job.policy and job.policy.autograd else torch.inference_mode
    with seeded(derive(job.seed, job.chunk, job.label), job.device), one_thread(), mode():
        if isinstance(job.market, Catalog):
            return catalog.play(job, job.market, tick)
        rng = np.random.default_rng(derive(job.seed, job.chunk))
        traffic = job.market.open(job.runs, rng, torch.device(job.device))
        traffic.horizon, traffic.batch_size = job.customers, job.batch_size
        score = Score(job, traffic, tick)
        if job.policy is None:
            hindsight(job, traffic, score)
            return score.result()
        policy = copy.deepcopy(job.policy)
        _play(job, policy, traffic, score, watch)
        return score.result() | policy.extras() | {"profit": traffic.profit.cpu().numpy().copy()}


def setting_of(job: Job, device: torch.device) -> Setting:
    market = cast(Market, job.market)
    prices, margin = (torch.tensor(each, dtype=torch.float64, device=device) for each in (market.prices, market.margin))
    stock = None if market.stock is None else Stock(market.stock, job.customers)
    return Setting(
        market.kind, prices, margin, job.runs, job.customers, market.unsold, valued=market.valued, stock=stock
    )


def _play(job: Job, policy: BasePolicy, traffic: Traffic, score: Score, watch: Watch | None) -> None:
    setting = setting_of(job, traffic.device)
    policy.start(setting)
    shape = job.runs, len(setting.prices)
    ranks = np.random.default_rng(derive(job.seed, job.chunk, job.label, "visitors"))
    serve = (
        _Auctions(setting, traffic, score) if setting.mechanism.sees_revenue else _Sales(setting, traffic, score, job)
    )
    looping = policy if isinstance(policy, LoopPolicy) and job.batch_size == 1 else None
    seen = 0
    while seen < job.customers:
        batch = min(job.batch_size, job.customers - seen)
        chosen = None if looping is None else _looped(looping, traffic, score, job.customers - seen)
        if chosen is not None:
            batch, assign = chosen.shape[1], in_turn(chosen)
        elif isinstance(policy, OnePricePolicy) and type(policy).shares is OnePricePolicy.shares:
            assign = everyone(policy.best(seen))
        else:
            assign = by_shares(policy.shares(seen, batch), shape, ranks, job.label)
        seen += batch
        told = serve(batch, assign)
        if watch:
            for step in _single_rounds(setting, told[0]) if chosen is not None else [told]:
                watch(step)
        for outcomes in told:
            policy.observe(outcomes)


def _looped(policy: LoopPolicy, traffic: Traffic, score: Score, left: int) -> Tensor | None:
    """``(runs, rounds)`` reserves for some of the rounds that are ``left``, if the policy and the market allow it."""
    rounds = min(policy.rounds_at_once(), left)
    if not rounds:
        return None
    customers = score.ahead(rounds)
    revenues, shape = traffic.respond_to_all(customers), (*customers.shape[1:], len(policy.setting.prices))
    if revenues is not None and revenues.shape != shape:
        raise InputError(
            f"{type(traffic).__name__}.respond_to_all gave the shape {tuple(revenues.shape)}; it must give "
            f"(runs, n, prices) = {shape}."
        )
    return None if revenues is None else policy.choices(revenues)


def _single_rounds(setting: Setting, auctions: Outcomes) -> list[list[Outcomes]]:
    rounds = zip(*(each.split(1, 1) for each in auctions.rounds()), strict=True)
    return [[Outcomes.of_auctions(setting.prices, *one)] for one in rounds]


class _Auctions:
    """Serves a batch, and gives each round's reserve and revenue."""

    def __init__(self, setting: Setting, traffic: Traffic, score: Score) -> None:
        self.setting, self.traffic, self.score = setting, traffic, score

    def __call__(self, batch: int, assign: Callable[[int], Tensor]) -> list[Outcomes]:
        arms, revenues = [], []
        for customers in self.score.pieces(batch):
            arms.append(assign(customers.shape[-1]))
            revenues.append(self.traffic.respond(customers, arms[-1]))
            self.score.offers.append(arms[-1])
        arm, revenue = (arms[0], revenues[0]) if len(arms) == 1 else (torch.cat(arms, 1), torch.cat(revenues, 1))
        return [Outcomes.of_auctions(self.setting.prices, arm, revenue)]


class _Sales:
    """Serves a batch, and gives its counts after those of any earlier batches whose sales are still coming in."""

    def __init__(self, setting: Setting, traffic: Traffic, score: Score, job: Job) -> None:
        self.setting, self.traffic, self.score, self.lags = setting, traffic, score, job.market.final_after + 1
        self.recent: deque[tuple[int, Tensor, Tensor, Values | None]] = deque(maxlen=self.lags)

    def __call__(self, batch: int, assign: Callable[[int], Tensor]) -> list[Outcomes]:
        visitors, lags = self.setting.zeros(), self.lags
        runs, prices = visitors.shape
        sales = visitors.new_zeros(runs, lags * prices)
        values = Values.joined([]) if self.setting.valued else None
        for customers in self.score.pieces(batch):
            arm = assign(customers.shape[-1])
            self.score.offers.append(arm)
            served = self.traffic.admit(customers, arm)
            if served is None and self.setting.stock:
                raise InputError(
                    f"The market has a stock, so its {type(self.traffic).__name__} must implement admit()."
                )
            visitors.scatter_add_(1, arm, visitors.new_ones(arm.shape) if served is None else served)
            reports = self.traffic.reports(customers, arm) if lags > 1 else [(0, self.traffic.respond(customers, arm))]
            for lag, change in reports:
                place, change = lag * prices + arm if lags > 1 else arm, change if served is None else change * served
                sales.scatter_add_(1, place, change)
                if values is not None:
                    values = self._with(values, place, change, self.traffic.value(customers, arm))
        if lags == 1:
            return [Outcomes(visitors, sales, values=values)]
        now = self.recent[-1][0] + 1 if self.recent else 0
        self.recent.append((now, visitors, sales.unflatten(1, (lags, -1)).cumsum(1), values))
        return [
            Outcomes(shown, reported[:, now - block], block, now - block, values=self._known(worth, now - block))
            for block, shown, reported, worth in self.recent
        ]

    def _with(self, values: Values, place: Tensor, change: Tensor, worth: Tensor) -> Values:
        """``values`` and those of more sales and returns. Until they are told, their block is their lag."""
        (lag, price), size = np.divmod(place.cpu().numpy(), len(self.setting.prices)), change.cpu().numpy()
        new = Values.of(price, worth.cpu().numpy(), np.abs(size), np.arange(len(size))[:, None], lag)
        new = new.weighted(size[size != 0])
        return Values.joined([values, new]).merged(self.setting.scale) if len(values) else new

    @staticmethod
    def _known(values: Values | None, age: int) -> Values | None:
        return None if values is None else values.where(values.keys[1] <= age).placed(block=0)
