"""Where an auction's top two bids come from."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans, vq

from priceprobe.checks import TIE, Array, as_array, as_count, unknown
from priceprobe.envs.valuations import Empirical, as_valuations

#: The clusters, in order of mean top bid, that each data set of Table EC.2 draws from.
EBAY_CLUSTERS = {"ebay-5": range(6), "ebay-6": (0, 1), "ebay-7": (4, 5), "ebay-8": (2, 3)}


def lowest_winning_bid(reserves: Array) -> Array:
    """The top bid at which each reserve sells. A top bid of 0 stands for no bidders, and never does."""
    return np.maximum(reserves * (1 - TIE), 1e-200)


class Bids(ABC):
    """A joint distribution of the top bid and the second."""

    def for_runs(self, runs: int, rng: np.random.Generator) -> Self:
        """This source, with whatever is drawn once per run fixed."""
        return self

    @abstractmethod
    def draw(self, runs: int, n: int, rng: np.random.Generator) -> Array:
        """``(2, runs, n)`` top and second bids."""

    @abstractmethod
    def profit(self, reserves: Array, unsold: float = 0.0) -> Array:
        """``(runs or 1, reserves)`` expected revenue, with ``unsold`` earned when nothing sells."""

    @abstractmethod
    def candidates(self) -> Array:
        """Reserves among which the best of all lies."""


class Pairs(Bids):
    """Rows of (top bid, second bid), drawn with replacement. Write 0 for a bidder who is not there."""

    def __init__(self, pairs: Any) -> None:
        self.pairs = as_array(pairs, "bids")
        if self.pairs.ndim != 2 or self.pairs.shape[1] != 2 or not len(self.pairs):
            raise ValueError(
                f"bids has shape {self.pairs.shape}; give rows of (top bid, second bid), "
                "or period= with a list of such tables."
            )
        top, second = self.pairs.T
        for bad, fault in [
            (~np.isfinite(self.pairs).all(1), "a missing bid; write 0 where there was no bidder"),
            ((self.pairs < 0).any(1), "a negative bid; bids must be 0 or more"),
            (second > top * (1 + TIE), "a second bid above the top bid; put the top bid first"),
        ]:
            if bad.any():
                row = bad.argmax()
                raise ValueError(f"Row {row} of bids, ({top[row]:g}, {second[row]:g}), has {fault}.")

    def draw(self, runs: int, n: int, rng: np.random.Generator) -> Array:
        return self.pairs.take(rng.integers(len(self.pairs), size=(runs, n)).T, axis=0).T

    def profit(self, reserves: Array, unsold: float = 0.0) -> Array:
        top, second = np.sort(self.pairs, axis=0).T
        sold = len(top) - np.searchsorted(top, lowest_winning_bid(reserves))
        below = np.searchsorted(second, reserves)
        premium = np.append(second[::-1].cumsum()[::-1], 0)[below] - reserves * (len(top) - below)
        return (reserves * sold + premium + unsold * (len(top) - sold))[None] / len(top)

    def candidates(self) -> Array:
        return np.append(np.unique(self.pairs[:, 0]), 2 * self.pairs.max() + 1)


class Bidders(Bids):
    """``n`` independent bidders whose values follow a ``scipy.stats`` distribution or a sample."""

    def __init__(self, values: Any, n: int) -> None:
        self.values, self.n = as_valuations(values, "values"), as_count(n, "n", low=0)

    def draw(self, runs: int, n: int, rng: np.random.Generator) -> Array:
        # The top two of n uniform ranks, without drawing the others.
        exponents = 1 / np.maximum([self.n, self.n - 1], 1)[:, None, None]
        ranks = (rng.random((2, runs, n)) ** exponents).cumprod(0)
        bids = self.values.valuation((1 - ranks).clip(1e-16, 1 - 1e-16)).clip(min=0)
        bids[self.n :] = 0
        return bids

    def _two_or_more(self, share: Array) -> Array:
        return 1 - (1 - share) ** self.n - self.n * share * (1 - share) ** max(self.n - 1, 0)

    def profit(self, reserves: Array, unsold: float = 0.0) -> Array:
        sold = 1 - (1 - self.values.demand(np.maximum(reserves, 1e-200))) ** self.n
        # E[(b2 − r)⁺] is the integral from r of P(b2 > x), by the midpoint rule. That is exact for a sample.
        points = np.union1d(self.values.table[0], reserves)
        above = self._two_or_more(self.values.demand((points[1:] + points[:-1]) / 2)) * np.diff(points)
        premium = np.append(above[::-1].cumsum()[::-1], 0)[np.searchsorted(points, reserves)]
        return (reserves * sold + premium + unsold * (1 - sold))[None]

    def candidates(self) -> Array:
        values = self.values.table[0].clip(min=0)
        return values if not isinstance(self.values, Empirical) else np.append(values, 2 * values[-1] + 1)


class Mixture(Bids):
    """Several tables of bid pairs, mixed in each run by fresh weights from U[0.25, 0.75] (section EC.3)."""

    def __init__(self, parts: list[Any]) -> None:
        self.parts = [Pairs(part) for part in parts]
        self.weights = np.full((1, len(parts)), 1 / len(parts))

    def for_runs(self, runs: int, rng: np.random.Generator) -> Self:
        mixed = type(self)([part.pairs for part in self.parts])
        weights = rng.uniform(0.25, 0.75, (runs, len(self.parts)))
        mixed.weights = weights / weights.sum(1, keepdims=True)
        return mixed

    def draw(self, runs: int, n: int, rng: np.random.Generator) -> Array:
        part = (rng.random((runs, n, 1)) > self.weights.cumsum(1)[:, None, :-1]).sum(-1)
        sizes = np.array([len(each.pairs) for each in self.parts])
        rows = (sizes.cumsum() - sizes)[part] + rng.integers(sizes[part])
        return np.concatenate([each.pairs for each in self.parts]).T[:, rows]

    def profit(self, reserves: Array, unsold: float = 0.0) -> Array:
        return self.weights @ np.concatenate([part.profit(reserves, unsold) for part in self.parts])

    def candidates(self) -> Array:
        return np.unique(np.concatenate([part.candidates() for part in self.parts]))


class Scenarios(Bids):
    """Bid distributions known at a grid of reserves, of which each run draws one and keeps it.

    Args:
        reserves: Ascending.
        fill: ``(scenarios, reserves)`` chance that the top bid meets each reserve.
        above: Likewise, that the second bid is above it.
        second: Likewise, the second bid when it lies between that reserve and the next.
    """

    def __init__(self, reserves: Array, fill: Array, above: Array, second: Array) -> None:
        self.reserves, self.above = reserves, above
        self.fill = np.maximum.accumulate(fill[:, ::-1], axis=1)[:, ::-1]
        self.second = second.clip(reserves * (1 + 10 * TIE), np.append(reserves[1:] * (1 - 10 * TIE), np.inf))

    def for_runs(self, runs: int, rng: np.random.Generator) -> Self:
        rows = rng.integers(len(self.fill), size=runs)
        return type(self)(self.reserves, self.fill[rows], self.above[rows], self.second[rows])

    def _bids(self, rank: Array) -> Array:
        """One rank sets both bids. Expected revenue depends on each bid's own distribution only."""
        reached, passed = ((rank[..., None] < chance[:, None]).sum(-1) for chance in (self.fill, self.above))
        second = np.take_along_axis(np.pad(self.second, ((0, 0), (1, 0))), passed, 1)
        return np.stack([np.maximum(np.append(0, self.reserves)[reached], second), second])

    def draw(self, runs: int, n: int, rng: np.random.Generator) -> Array:
        return self._bids(rng.random((runs, n)))

    def profit(self, reserves: Array, unsold: float = 0.0) -> Array:
        edges = np.sort(np.pad(np.hstack([self.fill, self.above]), ((0, 0), (1, 1)), constant_values=(0, 1)))
        top, second = self._bids((edges[:, 1:] + edges[:, :-1]) / 2)[..., None]
        earned = np.where(top >= lowest_winning_bid(reserves), np.maximum(second, reserves), unsold)
        return (earned * np.diff(edges)[..., None]).sum(1)

    def candidates(self) -> Array:
        return self.reserves


def trim_and_scale(pairs: Any) -> Array:
    """Drop the pairs whose top bid is above the 95th percentile, and divide by the largest bid left."""
    pairs = Pairs(pairs).pairs
    kept = pairs[pairs[:, 0] <= np.percentile(pairs[:, 0], 95)]
    return kept / (kept.max() or 1)


def clusters(pairs: Any, gap: bool = False, seed: int = 0) -> list[Array]:
    """Six k-means clusters of the trimmed and scaled pairs, by mean top bid.

    With ``gap`` they are clustered on top bid and relative gap (top − second) / top, and ordered by mean gap.
    """
    pairs = trim_and_scale(pairs)
    top, second = pairs.T
    features = np.column_stack([top, (top - second) / np.maximum(top, 1e-300)]) if gap else pairs
    centers = kmeans(features, min(6, len(features)), rng=seed)[0]
    if len(centers) < 6:
        raise ValueError(f"These {len(pairs)} bid pairs form only {len(centers)} clusters; 6 need more varied bids.")
    labels = vq(features, centers)[0]
    return [pairs[labels == label] for label in centers[:, 1 if gap else 0].argsort()]


def ebay_mixture(pairs: Any, name: str, seed: int = 0) -> Mixture:
    """The paper's recipe for ``"ebay-5"`` to ``"ebay-8"``, on any table of bid pairs. Bids come out in [0, 1]."""
    if name.lower() not in EBAY_CLUSTERS:
        raise unknown("data set", name, EBAY_CLUSTERS)
    parts = clusters(pairs, seed=seed)
    return Mixture([parts[index] for index in EBAY_CLUSTERS[name.lower()]])


def top_two(log: pd.DataFrame, auction: str = "auction", bidder: str | None = "bidder", bid: str = "bid") -> Array:
    """``(auctions, 2)`` top and second bid from a row per bid, in order of first appearance.

    Only each bidder's highest bid counts; with ``bidder=None`` every row is another bidder. An auction with one
    bidder has second bid 0.
    """
    for column in filter(None, (auction, bidder, bid)):
        if column not in log:
            raise unknown("column", column, log.columns)
        missing = log[column].isna().to_numpy()
        if missing.any():
            raise ValueError(f"Row {log.index[missing.argmax()]} has no {column!r}; fill it in or drop the row.")
    amounts = as_array(log[bid], bid)
    if (amounts < 0).any():
        raise ValueError(f"Row {log.index[amounts.argmin()]} has the negative bid {amounts.min():g}; correct it.")
    who = np.arange(len(log)) if bidder is None else log[bidder].to_numpy()
    best = pd.Series(amounts).groupby([pd.factorize(log[auction])[0], who]).max().droplevel(1)
    best = best.sort_values(ascending=False)
    rank = best.groupby(level=0).cumcount().to_numpy()
    pairs = np.zeros((best.index.nunique(), 2))
    pairs[best.index[rank < 2], rank[rank < 2]] = best[rank < 2]
    return pairs
