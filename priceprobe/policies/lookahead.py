"""The default acquisition: information-directed sampling that knows how many customers are left."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import compiled, on_tensors
from priceprobe.core.checks import Array, Mask, Positions, as_count, as_positive
from priceprobe.core.errors import NumericalError
from priceprobe.models.beliefs import Belief
from priceprobe.models.inference.algebra import dot
from priceprobe.policies.acquisitions import Progress
from priceprobe.policies.caution import Reach, blocks_differ, linked

_TINY = 1e-100


@dataclass(frozen=True)
class LookAhead:
    """Gives each portion of a batch to the price that settles the most regret for the regret that it costs.

    Profit counts as a share of each draw's best, so that a few draws with huge sales do not decide. The leader is the
    price with the highest expected share, and its rivals are the prices that beat it in some draws. A visitor at any
    price helps to settle a rival as far as the draws in which that rival wins differ from the rest at that price. This
    is Russo and Van Roy's information ratio, with information weighted by what is at stake. A stake is the square
    root of a rival's lead, so that a likely rival counts for more than a long shot, which rests on the prior's tails.

    Attributes:
        payback: What a portion settles must repay its cost this many times over before the customers run out.
        urgency: The share of the leader's regret that counts as a cost of staying with it. Below 1, exploring waits
            while the leader's own visitors still teach much.
        draws: From the posterior, for each decision.
        portions: Shares are multiples of one over this.
        reach: How prices far above the dearest that sold are discounted.
    """

    payback: float = 4.0
    urgency: float = 0.5
    draws: int = 200
    portions: int = 10
    reach: Reach = field(default_factory=Reach)

    def __post_init__(self) -> None:
        as_positive(self.payback, "payback")
        as_positive(self.urgency, "urgency")
        as_count(self.draws, "draws", low=2)
        as_count(self.portions, "portions")

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        values = posterior.sample((self.draws,)).transpose(0, 1).double()
        runs, _, prices = values.shape
        reach = torch.as_tensor(self.reach(progress)).to(values).expand(runs, prices)
        # What a reserve earns when nothing sells is not in doubt.
        regret, winner, stake = _regrets(
            values, margin.to(values).expand_as(reach), reach, progress.mechanism.sees_revenue
        )
        signal = progress.signal(values).expand_as(values)
        if not math.isfinite(regret.sum() + signal.sum()):
            raise NumericalError("The posterior's draws, or their noise, hold NaN or infinity; check the model.")
        size = torch.as_tensor(progress.share * progress.batch / self.portions).to(values).expand(runs, 1)
        hurdle = self.payback * progress.batch / max(progress.after, 1e-9)
        anchored = blocks_differ(progress, size).expand_as(size)
        counts = _plan(signal, regret, winner, stake, size, anchored, hurdle, float(self.urgency), self.portions)
        return linked(counts / self.portions, progress, 1 / self.portions)


@on_tensors
def _regrets(values: Array, margin: Array, reach: Array, has_floor: bool) -> tuple[Array, Positions, Array]:
    """``(runs, prices)`` expected regret, and ``(runs, draws)`` each draw's best price and what is at stake with it.

    Only the share ``reach`` of a price's profit counts: all of it, or if it ``has_floor`` what is above its lowest.
    """
    runs, draws, prices = values.shape
    regret, winner, stake = np.zeros((runs, prices)), np.empty((runs, draws), np.int64), np.empty((runs, draws))
    sure, behind = np.empty(prices), np.empty((draws, prices))
    for run in range(runs):
        for price in range(prices):
            sure[price] = 0.0
            if has_floor and reach[run, price] < 1:
                sure[price] = (1 - reach[run, price]) * (values[run, :, price] * margin[run, price]).min()
        for draw in range(draws):
            profit, top, largest, best = behind[draw], -math.inf, _TINY, 0
            for price in range(prices):
                profit[price] = sure[price] + reach[run, price] * margin[run, price] * values[run, draw, price]
            for price in range(prices):
                best = price if profit[price] > top else best
                top, largest = max(top, profit[price]), max(largest, abs(profit[price]))
            for price in range(prices):
                profit[price] = (top - profit[price]) / largest
                regret[run, price] += profit[price] / draws
            winner[run, draw] = best
        leader = regret[run].argmin()
        for draw in range(draws):
            stake[run, draw] = math.sqrt(behind[draw, leader])
    return regret, winner, stake


@compiled
def _rivals(signal: Array, winner: Positions, stake: Array, variance: Array, divergence: Array, owed: Array) -> int:
    """Fill in what one run's draws say of its rivals, and give their number.

    Args:
        signal: ``(draws, prices)`` on a scale where one customer's noise is 1, and ``variance`` gets its variance.
        divergence: Gets ``(rivals, prices)`` evidence per customer, as a Kullback–Leibler divergence.
        owed: Gets ``(rivals,)`` what is at stake with each, per draw.
    """
    draws, prices = signal.shape
    mean, wins, place, rivals = np.zeros(prices), np.zeros(len(owed)), np.full(prices, -1), 0
    for draw in range(draws):
        for price in range(prices):
            mean[price] += signal[draw, price] / draws
    variance.fill(0.0)
    for draw in range(draws):
        for price in range(prices):
            variance[price] += (signal[draw, price] - mean[price]) ** 2 / draws
        if stake[draw] > 0:
            if place[winner[draw]] < 0:
                divergence[rivals].fill(0.0)
                place[winner[draw]], owed[rivals], rivals = rivals, 0.0, rivals + 1
            rival = place[winner[draw]]
            wins[rival], owed[rival] = wins[rival] + 1, owed[rival] + stake[draw] / draws
            for price in range(prices):
                divergence[rival, price] += signal[draw, price] - mean[price]
    for rival in range(rivals):
        for price in range(prices):
            # A rival's few draws differ from the rest by chance too, at prices that say nothing of it.
            by_chance = variance[price] / wins[rival]
            divergence[rival, price] = max((divergence[rival, price] / wins[rival]) ** 2 - by_chance, 0.0) / 2
    return rivals


@compiled
def _settles(divergence: float, variance: float, planned: float, more: float) -> float:
    """The share of a rival's stake that ``more`` customers settle. A price tells no more once its demand is known."""
    worth = more / ((1 + variance * planned) * (1 + variance * (planned + more)))
    return -math.expm1(-divergence * worth) if divergence else 0.0


@on_tensors
def _plan(
    signal: Array,
    regret: Array,
    winner: Positions,
    stake: Array,
    size: Array,
    anchored: Mask,
    hurdle: float,
    urgency: float,
    portions: int,
) -> Array:
    """``(runs, prices)`` portions of ``(runs, 1)`` ``size``. An ``anchored`` run keeps every other at its leader."""
    runs, draws, prices = signal.shape
    counts, variance, owed = np.zeros((runs, prices)), np.empty(prices), np.empty(min(draws, prices))
    divergence, settles = np.empty((len(owed), prices)), np.empty((prices, len(owed)))
    for run in range(runs):
        rivals = _rivals(signal[run], winner[run], stake[run], variance, divergence, owed)
        leader, customers = regret[run].argmin(), size[run, 0]
        doubt = max(regret[run, leader], _TINY)
        # The plan starts with the whole batch at the leader, and each portion may then move to a better use.
        settled, cost, counts[run, leader] = hurdle * doubt, urgency * doubt * portions, portions
        for rival in range(rivals):
            gain = owed[rival] * _settles(divergence[rival, leader], variance[leader], 0.0, customers * portions)
            settled, owed[rival] = settled + gain, owed[rival] - gain
            for price in range(prices):
                settles[price, rival] = _settles(divergence[rival, price], variance[price], 0.0, customers)
        for _ in range(0, portions, 1 + anchored[run, 0]):
            chosen, best = leader, settled / cost
            for price in range(prices):
                ratio = (settled + dot(owed, settles[price], rivals)) / (
                    cost + regret[run, price] - regret[run, leader]
                )
                if price != leader and (ratio > best or (ratio == best and price < chosen)):
                    chosen, best = price, ratio
            if chosen == leader:
                break
            counts[run, chosen], counts[run, leader] = counts[run, chosen] + 1, counts[run, leader] - 1
            cost, planned = cost + regret[run, chosen] - regret[run, leader], counts[run, chosen] * customers
            for rival in range(rivals):
                gain = owed[rival] * settles[chosen, rival]
                settled, owed[rival] = settled + gain, owed[rival] - gain
                settles[chosen, rival] = _settles(divergence[rival, chosen], variance[chosen], planned, customers)
    return counts
