"""Random second-price auction markets, so that nothing is tuned to a fixed benchmark. All of it is synthetic."""

from dataclasses import dataclass

import numpy as np

from priceprobe.core.checks import Array
from priceprobe.envs.auction import SecondPriceAuction

SHAPES = ("smooth", "heaped", "flat", "two-peaked")
_AUCTIONS, _MOST_BIDDERS = 20_000, 5


@dataclass(frozen=True)
class GeneratedAuction:
    """An auction market. ``bidders`` is the chance of 0, 1 … 5 bidders in a round."""

    market: SecondPriceAuction
    shape: str
    bidders: Array


def random_auction(seed: int, index: int = 0) -> GeneratedAuction:
    """The ``index``-th auction market of the family ``seed``.

    It has 8 to 40 reserves, evenly spaced from 0 to about the 90th to 98th percentile of the top bid. Each round has
    0 to 5 bidders. Their bids are lognormal (``"smooth"``), mostly on a few round numbers (``"heaped"``), so
    heavy-tailed that many reserves earn alike (``"flat"``), or from a low and a high group (``"two-peaked"``).
    """
    rng = np.random.default_rng([seed, index])
    shape = str(rng.choice(SHAPES))
    bidders = rng.binomial(_MOST_BIDDERS, rng.uniform(0.2, 0.7), _AUCTIONS)
    bids = _bids(shape, (_AUCTIONS, _MOST_BIDDERS), rng) * (np.arange(_MOST_BIDDERS) < bidders[:, None])
    pairs = np.sort(bids)[:, :-3:-1] * 10 ** rng.uniform(-1, 2)
    reserves = np.linspace(0, np.quantile(pairs[:, 0], rng.uniform(0.9, 0.98)), rng.integers(8, 41))
    chances = np.bincount(bidders, minlength=_MOST_BIDDERS + 1) / _AUCTIONS
    return GeneratedAuction(SecondPriceAuction(reserves, pairs), shape, chances)


def _bids(shape: str, size: tuple[int, int], rng: np.random.Generator) -> Array:
    if shape == "flat":
        # With P(bid > r) = 1 / r, a lone bidder brings the same revenue at every reserve from 1 up to the cap.
        return np.minimum(rng.random(size) ** -rng.uniform(0.8, 1.1), rng.uniform(4, 10)) * rng.lognormal(0, 0.1, size)
    if shape == "two-peaked":
        ratio = rng.uniform(2, 5)
        high = rng.random(size) < rng.uniform(0.5, 1.3) / ratio
        return np.where(high, ratio, 1) * rng.lognormal(0, rng.uniform(0.05, 0.2), size)
    bids = rng.lognormal(0, rng.uniform(0.3, 0.9), size)
    if shape == "smooth":
        return bids
    step = rng.uniform(0.3, 0.8)
    return np.where(rng.random(size) < rng.uniform(0.5, 1), step * np.maximum(np.round(bids / step), 1), bids)
