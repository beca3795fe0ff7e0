"""BMAB-SPAR's arithmetic, and its compiled loop over rounds."""

from typing import Any, NamedTuple

import numpy as np

from priceprobe.compiled import compiled, formula, on_tensors
from priceprobe.core.checks import Array, Positions
from priceprobe.models.conjugate import beta_variance, shrunk_mean
from priceprobe.models.inference.noise import GAMMA_ROWS, fill_betas, start_from
from priceprobe.policies.base import SCALED_DECIMALS

#: The normal draws that each rule takes per round and reserve: two for the chance of a sale, and one for the revenue.
NOISE = {"index": 0, "alt1": 2, "alt2": 3}
#: The rows of the evidence: trials and sales, and revenues and their sum.
_TRIALS, _SALES, _REVENUES, _TOTAL = range(4)


class Terms(NamedTuple):
    """The default models' priors, and the market's ``scale`` and the worth of an ``unsold`` item over it."""

    a: float
    b: float
    prior_count: float
    scale: float
    unsold: float


@formula
def score(chance: Any, revenue: Any, doubt: Any, selected: Any, unsold: float) -> Any:
    """The rule's value. ``doubt`` is a standard normal draw or 0, and ``selected`` is at least 1."""
    return chance * (revenue + doubt / selected**0.5 - unsold)


@formula
def untried_score(reserve: Any) -> Any:
    """Above any `score`, so that each scaled reserve is played once, from the lowest up, before the rule applies."""
    return 1e300 * (2 - reserve)


@compiled
def _learn(evidence: Array, arm: int, paid: float, count: float, floors: Array, scale: float) -> None:
    """Add ``count`` rounds to ``(4, reserves)`` evidence. ``floors`` are the least bids that meet the reserves."""
    sold, revenue = paid >= floors[arm], np.round(paid / scale, SCALED_DECIMALS)
    for reserve in range(len(floors)):
        above, success = floors[reserve] >= floors[arm], sold & (floors[reserve] <= paid)
        evidence[_TRIALS, reserve] += count * (success | (above & (not sold)))
        evidence[_SALES, reserve] += count * success
        evidence[_REVENUES, reserve] += count * (success & above)
        evidence[_TOTAL, reserve] += count * (success & above) * revenue


@on_tensors
def evidence_of(arms: Positions, paid: Array, counts: Array, floors: Array, scale: float) -> Array:
    """``(runs, 4, reserves)`` from ``(runs, rounds)`` auctions, each of which stands for so many ``counts``."""
    evidence = np.zeros((len(arms), 4, len(floors)))
    for run in range(len(arms)):
        for auction in range(arms.shape[1]):
            _learn(evidence[run], arms[run, auction], paid[run, auction], counts[run, auction], floors, scale)
    return evidence


@on_tensors
def play_rounds(
    revenues: Array,
    forced: Positions,
    noise: Array,
    seed: int,
    evidence: Array,
    selected: Array,
    reserves: Array,
    floors: Array,
    terms: Terms,
) -> Positions:
    """``(runs, rounds)`` reserves chosen with the default models, learning from each round before the next.

    Args:
        revenues: ``(runs, rounds, reserves)``, of which only the chosen are read.
        forced: ``(runs, rounds)`` the reserve to play, or −1 for the rule's own choice.
        noise: ``(rounds, runs, NOISE[rule] × reserves)``.
        evidence: ``(runs, 4, reserves)`` before these rounds, as is ``(runs, reserves)`` ``selected``.
        reserves: Scaled.
    """
    start_from(seed)
    runs, rounds, count = revenues.shape
    arms, evidence, selected = forced.copy(), evidence.copy(), selected.copy()
    chance, values, shapes = np.empty((1, count)), np.empty(count), np.empty(2 * count)
    doubt, scratch = np.zeros(count), np.empty((GAMMA_ROWS, 2 * count))
    for now in range(rounds):
        for run in range(runs):
            held = evidence[run]
            for each in range(count):
                trials = held[_TRIALS, each] + (terms.a + terms.b)
                shapes[each] = held[_SALES, each] + terms.a
                shapes[count + each], mean = trials - shapes[each], shapes[each] / trials
                chance[0, each] = mean + beta_variance(mean, trials)
            if noise.shape[2]:
                fill_betas(chance, shapes, noise[now, run : run + 1], scratch)
            for each in range(noise.shape[2] - 2 * count):
                doubt[each] = noise[now, run, 2 * count + each]
            for each in range(count):
                revenue = shrunk_mean(held[_TOTAL, each], held[_REVENUES, each], reserves[each], terms.prior_count)
                values[each] = score(chance[0, each], revenue, doubt[each], max(selected[run, each], 1.0), terms.unsold)
                if not selected[run, each]:
                    values[each] = untried_score(reserves[each])
            if arms[run, now] < 0:
                arms[run, now] = values.argmax()
            arm = arms[run, now]
            selected[run, arm] += 1
            _learn(held, arm, revenues[run, now, arm], 1.0, floors, terms.scale)
    return arms
