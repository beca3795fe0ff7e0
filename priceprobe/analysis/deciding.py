"""How sure a test may be of its leader, when it is read every day. A live test and a rehearsal share this rule.

A curve lends each price the sales of its neighbours, and near a tie that can settle the matter by shape alone. So every
price is allowed a quirk, which only its own visitors can rule out. Prices that are worth testing often nearly tie, and
an early lead among them is mostly luck, so the draws are weighted toward a near tie. A test that is read daily has
many chances to be lucky, so the risk that remains is then marked up.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from priceprobe.analysis.summary import Gain, Summary, near_best
from priceprobe.core.checks import Array, Mask
from priceprobe.core.stopping import Stopping

#: The sd of a price's quirk in log odds, and how many median prices apart two must be for theirs to differ.
_QUIRK_SD, _QUIRK_LENGTH = 0.12, 0.15
_JITTER = 1e-8
#: The sd of what outcomes still to come do to the log of demand, from one end of the list to the other.
_UNSEEN_TILT = 0.6
#: What daily reading multiplies the risk by.
_READING = 2.0
#: The model's own risk, with none of that, counts by this much.
_MODEL_RISK = 0.5
#: Before a test, a gap of about this share of profit is this many times likelier than a curve's prior makes it.
NEAR_TIE, NEAR_TIE_ODDS = 0.05, 12.0


@dataclass(frozen=True)
class OwnCounts:
    """What each price's own visitors show, as ``(..., prices)`` arrays with the blocks' levels taken out.

    Attributes:
        rate: Of sales, among ``visitors``.
        level_variance: What doubt about the blocks' levels adds to the variance of its log odds.
    """

    visitors: Array
    rate: Array
    level_variance: Array

    def of(self, runs: Mask) -> "OwnCounts":
        return OwnCounts(self.visitors[runs], self.rate[runs], self.level_variance[runs])

    def information(self, rate: Array) -> Array:
        """About each price's log odds, if its rate is near this."""
        alone = self.visitors * rate * (1 - rate)
        return alone / (1 + alone * self.level_variance)


@dataclass(frozen=True)
class Standing:
    """Where the leader stands.

    Attributes:
        confidence: ``(...,)`` that it is right.
        challengers: ``(..., prices)`` the chance that each other price is the best, and by more than the tolerance.
        profit: The draws behind both, with any quirks.
    """

    confidence: Array
    challengers: Array
    profit: Array


def within_reach(summary: Summary, stopping: Stopping, times: float = 1 / _MODEL_RISK) -> Mask:
    """``(...,)`` whether the model's own risk is at most some ``times`` what is allowed. By default, if it may stop."""
    risk = 1 - near_best(summary.choices, summary.best, stopping.tolerance).mean(0)
    return risk <= times * (1 - stopping.confidence)


def standing(summary: Summary, own: OwnCounts | None, leader: Any, stopping: Stopping) -> Standing:
    """That of the price at position ``leader``. With no ``own`` counts, as in an auction, there are no quirks."""
    profit = summary.profit
    if own is not None and summary.rates is not None and summary.earning is not None:
        profit = summary.earning(_with_quirks(summary.rates, summary.prices, own))
    choices, leads = np.where(summary.offered, profit, -np.inf), np.arange(profit.shape[-1]) == leader[..., None]
    leading, rival = (np.where(each, choices, -np.inf).max(-1) for each in (leads, ~leads))
    beaten = ~near_best(choices, leader, stopping.tolerance)
    chance = np.average(beaten, 0, _toward_a_tie(leading - rival, leading))
    by_model = 1 - near_best(summary.choices, leader, stopping.tolerance).mean(0)
    risk = np.maximum(when_read_daily(chance), _MODEL_RISK * by_model)
    return Standing(1 - risk, _challengers(choices, leader, stopping), profit)


def when_read_daily(risk: Array) -> Array:
    """It is marked up in its odds, so that it stays a probability."""
    return _READING * risk / (1 + (_READING - 1) * risk)


def _toward_a_tie(gap: Array, profit: Array) -> Array:
    """A weight for each draw of the ``gap`` between the leader's ``profit`` and another price's."""
    scale = NEAR_TIE * np.abs(profit.mean(0)).clip(min=1e-100)
    return 1 + NEAR_TIE_ODDS * np.exp(-((gap / scale) ** 2) / 2)


def late_challengers(summary: Summary, stopping: Stopping) -> Array:
    """`Standing.challengers`, if trials or returns that nobody has seen yet were to tilt the curve either way."""
    along = (summary.prices - summary.prices.mean()) / (np.ptp(summary.prices) or 1)
    tilt = np.random.default_rng(0).normal(0, _UNSEEN_TILT, (*summary.profit.shape[:-1], 1))
    return _challengers(summary.choices * np.exp(tilt * along), summary.best, stopping)


def _challengers(choices: Array, leader: Array, stopping: Stopping) -> Array:
    beaten = ~near_best(choices, leader, stopping.tolerance)
    return ((choices == choices.max(-1, keepdims=True)) & beaten[..., None]).mean(0)


def quirk_covariance(prices: Array) -> Array:
    """``(prices, prices)`` in log odds."""
    apart = (prices[:, None] - prices) / (_QUIRK_LENGTH * (np.median(prices) or 1))
    return _QUIRK_SD**2 * (np.exp(-(apart**2) / 2) + _JITTER * np.eye(len(prices)))


def _with_quirks(rates: Array, prices: Array, own: OwnCounts) -> Array:
    """Each of the ``(draws, ..., prices)`` curves plus quirks, drawn given what the counts leave unexplained by it."""
    rng, mean = np.random.default_rng(0), rates.mean(0).clip(1e-9, 1 - 1e-9)
    slope, root, prior = mean * (1 - mean), np.sqrt(own.information(mean)), quirk_covariance(prices)
    quirks = rng.standard_normal(rates.shape) @ np.linalg.cholesky(prior).T
    unexplained = root * ((own.rate - rates) / slope - quirks) + rng.standard_normal(rates.shape)
    scaled = root[..., None] * prior
    gain = np.linalg.solve(np.eye(len(prices)) + scaled * root[..., None, :], scaled)
    quirks += np.moveaxis(np.moveaxis(unexplained, 0, -2) @ gain, -2, 0)
    return (rates + slope * quirks).clip(0, 1)


def gain_to_come(profit: Array, prices: Array, leader: int, control: int) -> Gain:
    """The leader's gain per customer over the control, from ``(draws, prices)`` profit, allowing for its being picked.

    A leader is more often lucky than unlucky, and today's price is seldom far from the best. So the draws are weighted
    toward a near tie, which shrinks a gain that is within the noise and leaves a clear one as it is.
    """
    difference = profit[:, leader] - profit[:, control]
    weights = _toward_a_tie(difference, profit[:, leader])
    order = difference.argsort()
    evenly = (np.arange(len(order)) + 0.5) / len(order) * weights.sum()
    resampled = difference[order][weights[order].cumsum().searchsorted(evenly)]
    return Gain.between(float(prices[leader]), float(prices[control]), resampled)


def own_counts(visitors: Array, sales: Array, offset: Array | float = 0.0, variance: Array | float = 0.0) -> OwnCounts:
    """From counts whose pooled log odds the blocks' levels have raised by ``offset``, with that ``variance``."""
    rate = special.expit(special.logit((sales / visitors.clip(min=1e-300)).clip(0, 1)) - offset)
    return OwnCounts(visitors, rate, variance + np.zeros_like(rate))
