"""How long a test has yet to run.

For one product that comes from many simulated futures of a Gaussian that stands in for its posterior. A catalog's doubt
is a sum over groups, which is steady enough to be carried forward by the square-root law.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from priceprobe.analysis.deciding import NEAR_TIE, NEAR_TIE_ODDS, when_read_daily
from priceprobe.core.checks import TIE, Array, Mask, Positions
from priceprobe.core.stopping import Stopping

#: The futures that are simulated, and the most prices that each follows.
_FUTURES, _CONTENDERS = 400, 10
#: This share of the largest variance is added to each, and none is taken to be under the second figure.
_JITTER, _LEAST_VARIANCE = 1e-9, 1e-30
#: Among many prices, the contenders are at these quantiles of where the best one lies, which reach well into its tails.
_PLACES = special.ndtr(np.linspace(-2.5, 2.5, _CONTENDERS))
#: The days on which a future is looked at. Beyond the last, a test is said never to stop.
_LOOKS = np.unique(np.geomspace(1, 1000, 40).round())
#: Once it has a leader, an adaptive policy gives its challengers about this share of the traffic.
_CHALLENGED = 0.15
#: The 90th percentile is stretched by this, for what the Gaussian and these shares miss of the real test.
_SLACK = 1.1
#: Nine in ten synthetic catalogs stopped within this multiple of the visitors that the square-root law gave.
_CATALOG_P90 = 2.0


class DaysLeft(NamedTuple):
    """The median and the 90th percentile of the days until a test can stop. Beyond about 1,000 they are infinite."""

    median: float
    p90: float

    def to_dict(self) -> dict[str, float | None]:
        """For JSON, which has no infinity."""
        return {name: None if np.isinf(days) else days for name, days in self._asdict().items()}

    def __str__(self) -> str:
        if np.isinf(self.median):
            return "At today's traffic a decision is years away."
        longest = "but it could take years" if np.isinf(self.p90) else f"and 9 times in 10 at most {self.p90:,.0f}"
        days = f"{self.median:,.0f} more day" + "s" * (self.median != 1)
        return f"At today's traffic a decision should take about {days}, {longest}."


@dataclass(frozen=True)
class Pace:
    """How a test gathers its evidence.

    Attributes:
        daily: Visitors a day, with ``sales`` among them.
        noise: ``(prices,)`` the variance of one visitor's profit.
        shares: ``(prices,)`` of the traffic, which each price is sure of. An adaptive policy deals out the rest.
        so_far: ``(window + 1, 2)`` all the visitors and sales up to each of the last days. The first have matured.
    """

    daily: float
    sales: float
    noise: Array
    shares: Array
    so_far: Array


def days_left(profit: Array, pace: Pace, stopping: Stopping) -> DaysLeft:
    """From ``(draws, prices)`` profit, with none at the prices that can no longer be chosen."""
    rng, window, kept = np.random.default_rng(0), len(pace.so_far) - 1, _contenders(profit)
    draws = profit[:, kept]
    mean, covariance = draws.mean(0), np.atleast_2d(np.cov(draws.T))
    covariance += (_JITTER * covariance.diagonal().max() + _LEAST_VARIANCE) * np.eye(len(kept))
    past = np.flip([_is_sure(*each, stopping) for each in _pasts(mean, covariance, pace, rng)], 0)
    future = [_is_sure(*each, stopping) for each in _futures(draws, covariance, pace, kept, stopping, rng)]
    sure, day = np.concatenate([past, future]), np.concatenate([np.arange(-window, 1), _LOOKS])
    sales = np.concatenate([pace.so_far[:, 1], pace.so_far[-1, 1] + pace.sales * _LOOKS])
    # What is sure on one day has matured a window later, and must then still hold with the younger visitors.
    then = day.searchsorted(day + window, side="right") - 1
    stops = sure & sure[then] & ((sales >= stopping.sales_needed) & (day + window > 0))[:, None]
    needed = np.where(stops.any(0), (day + window)[stops.argmax(0)], np.inf)
    median, p90 = np.quantile(needed, [0.5, 0.9], method="higher").tolist()
    return DaysLeft(median, float(np.ceil(_SLACK * p90)))


def catalog_days_left(forgone: Array, so_far: Array, daily: float, stopping: Stopping) -> DaysLeft:
    """From draws of the share of the best profit that the price list forgoes. The others are as in `Pace`."""
    sure_enough = when_read_daily(np.arange(len(forgone)) / len(forgone)) <= 1 - stopping.confidence
    bound, (visitors, sales) = np.sort(forgone)[-sure_enough.sum()], so_far[-1]
    if not sales:
        return DaysLeft(np.inf, np.inf)
    for_confidence = visitors * (bound / max(stopping.tolerance, TIE)) ** 2 * np.array([1, _CATALOG_P90])
    needed = np.maximum(for_confidence, visitors * stopping.sales_needed / sales)
    # The last of those visitors may have come already, and must in any case mature.
    days = so_far[:-1, 0].searchsorted(needed) + np.ceil((needed - visitors).clip(min=0) / daily)
    return DaysLeft(*np.where(days > _LOOKS[-1], np.inf, days.clip(min=1)).tolist())


def _contenders(profit: Array) -> Positions:
    """The positions of the prices that can be best. Where they are many, a few stand for their neighbours."""
    winners = np.sort(profit.argmax(1))
    distinct = np.unique(winners)
    if len(distinct) <= _CONTENDERS:
        return distinct
    return np.unique(np.quantile(winners, _PLACES, method="nearest"))


def _pasts(mean: Array, covariance: Array, pace: Pace, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """The posterior as it may have stood today and on each earlier day of the window, with less data."""
    means, root, widened = np.tile(mean, (_FUTURES, 1)), np.linalg.cholesky(covariance), 1.0
    for visitors in pace.so_far[::-1, 0]:
        wider = pace.so_far[-1, 0] / max(visitors, 1e-9)
        means = means + np.sqrt(max(wider - widened, 0)) * rng.standard_normal(means.shape) @ root.T
        widened = wider
        yield means, np.broadcast_to(covariance * wider, (_FUTURES, *covariance.shape))


def _futures(
    draws: Array, covariance: Array, pace: Pace, kept: Positions, stopping: Stopping, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """The posterior at each look, in futures that each take one of the ``draws`` as the truth."""
    truth, means = draws[rng.integers(len(draws), size=_FUTURES)], np.tile(draws.mean(0), (_FUTURES, 1))
    covariances, identity = np.tile(covariance, (_FUTURES, 1, 1)), np.eye(len(kept))
    for days in np.diff(_LOOKS, prepend=0):
        threats = _threats(means, covariances, stopping)
        wanted = identity[means.argmax(1)] * (1 - _CHALLENGED)
        wanted += _CHALLENGED * threats / threats.sum(1, keepdims=True).clip(min=1e-300)
        shares = pace.shares[kept] + max(1 - pace.shares.sum(), 0) * wanted
        root = np.sqrt(days * pace.daily * shares / pace.noise[kept].clip(min=_LEAST_VARIANCE))
        scaled = root[..., None] * covariances
        gain = np.linalg.solve(identity + scaled * root[:, None], scaled).swapaxes(1, 2)
        surprise = root * (truth - means) + rng.standard_normal(means.shape)
        means, covariances = means + (gain @ surprise[..., None])[..., 0], covariances - gain @ scaled
        yield means, covariances


def _threats(means: Array, covariances: Array, stopping: Stopping) -> Array:
    """``(futures, prices)`` the chance that each price beats the leader by more than the tolerance."""
    row, leader = np.arange(len(means)), means.argmax(1)
    top, variances = means[row, leader, None], covariances.diagonal(0, 1, 2)
    apart = (variances + variances[row, leader, None] - 2 * covariances[row, leader]).clip(min=1e-300)
    gap, beyond, tie = means - top, stopping.tolerance * np.abs(top), (NEAR_TIE * top) ** 2
    # The stopping rule's weights toward a near tie make each gap a mixture of two normals.
    kept = (tie / (tie + apart)).clip(min=1e-300)
    odds = NEAR_TIE_ODDS * np.sqrt(kept) * np.exp(-(gap**2) / (tie + apart) / 2)
    near, far = (special.ndtr((each * gap - beyond) / np.sqrt(each) / np.sqrt(apart)) for each in (kept, 1.0))
    threats = (far + odds * near) / (1 + odds)
    threats[row, leader] = 0
    return threats


def _is_sure(means: Array, covariances: Array, stopping: Stopping) -> Mask:
    return when_read_daily(_threats(means, covariances, stopping).sum(1)) <= 1 - stopping.confidence
