"""Where an auction's top two bids come from."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from priceprobe.core.checks import TIE, Array, as_array, as_count
from priceprobe.core.errors import InputError
from priceprobe.envs.valuations import Empirical, as_valuations


def lowest_winning_bid(reserves: Array) -> Array:
    """The top bid at which each reserve sells. A top bid of 0 stands for no bidders, and never does."""
    return np.maximum(reserves * (1 - TIE), 1e-200)


def _profit(top: Array, second: Array, weights: Array, reserves: Array, unsold: float) -> Array:
    """r·P(top ≥ r) + E[(second − r)⁺] over weighted pairs, and ``unsold`` where nothing sells."""

    def total_from(floors: Array, bids: Array, values: Array) -> Array:
        order = bids.argsort()
        return np.append(values[order][::-1].cumsum()[::-1], 0)[np.searchsorted(bids[order], floors)]

    sold = total_from(lowest_winning_bid(reserves), top, weights)
    premium = total_from(reserves, second, weights * second) - reserves * total_from(reserves, second, weights)
    return (reserves * sold + premium + unsold * (weights.sum() - sold)) / weights.sum()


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
            raise InputError(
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
                raise InputError(f"Row {row} of bids, ({top[row]:g}, {second[row]:g}), has {fault}.")

    def draw(self, runs: int, n: int, rng: np.random.Generator) -> Array:
        return self.pairs.take(rng.integers(len(self.pairs), size=(runs, n)).T, axis=0).T

    def profit(self, reserves: Array, unsold: float = 0.0) -> Array:
        top, second = self.pairs.T
        return _profit(top, second, np.ones_like(top), reserves, unsold)[None]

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
        reached, passed = (
            np.stack([np.searchsorted(-falling, -ranks) for falling, ranks in zip(chance, rank, strict=True)])
            for chance in (self.fill, self.above)
        )
        second = np.take_along_axis(np.pad(self.second, ((0, 0), (1, 0))), passed, 1)
        return np.stack([np.maximum(np.append(0, self.reserves)[reached], second), second])

    def draw(self, runs: int, n: int, rng: np.random.Generator) -> Array:
        return self._bids(rng.random((runs, n)))

    def profit(self, reserves: Array, unsold: float = 0.0) -> Array:
        edges = np.sort(np.pad(np.hstack([self.fill, self.above]), ((0, 0), (1, 1)), constant_values=(0, 1)))
        runs = zip(*self._bids((edges[:, 1:] + edges[:, :-1]) / 2), np.diff(edges), strict=True)
        return np.stack([_profit(top, second, weights, reserves, unsold) for top, second, weights in runs])

    def candidates(self) -> Array:
        return self.reserves
