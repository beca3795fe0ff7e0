"""From a catalog's counts by day, or by any other block, to counts that a model can take as they are.

A block has a level that all groups share, which is judged from them all together. Then each group has the levels and
the changes in demand that only its own data shows, as one product does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from priceprobe.core.checks import Array, Positions
from priceprobe.core.groups import Groups
from priceprobe.models.catalog.base import CatalogBelief, CatalogModel
from priceprobe.models.catalog.hierarchy import QUICK, Hierarchy
from priceprobe.models.catalog.pooled import fit_rates
from priceprobe.models.catalog.sharing import Sharing
from priceprobe.models.prior import price_features
from priceprobe.models.time.drift import relevance
from priceprobe.models.time.levels import block_levels

#: With more blocks than this, or fewer groups in the average one, each group has only its own levels.
_MOST_SHARED, _LEAST_GROUPS = 1000, 1.5
#: Shared levels and rates are fitted in turn, until the levels move by less than this in log odds.
_MOST_TURNS, _SETTLED = 8, 0.02
#: A group's latest blocks stay apart. Older ones are merged, into this many slots each time that their age doubles.
_RECENT, _PER_DOUBLING = 8, 3
#: Cells of the arrays that are worked on at once.
_AT_ONCE = 500_000


@dataclass(frozen=True)
class CatalogCounts:
    """The cells that had visitors.

    Attributes:
        keys: ``(4, cells)`` run, block, group and position of the price.
        timed: Whether the blocks are numbered in order of time.
    """

    runs: int
    keys: Positions
    refusals: Array
    sales: Array
    timed: bool = True

    @classmethod
    def of(cls, visitors: Array, sales: Array) -> "CatalogCounts":
        """From ``(runs, blocks, groups, prices)`` counts."""
        at = visitors.nonzero()
        return cls(len(visitors), np.stack(at), (visitors[at] - sales[at]).clip(min=0), sales[at])

    def totals(self, groups: Groups) -> tuple[Tensor, Tensor]:
        """``(runs, groups, prices)`` visitors and sales."""
        return self.summed(self.keys[[0, 2, 3]], (self.runs, *groups.prices.shape))

    def summed(self, keys: Any, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        cell = np.ravel_multi_index(tuple(keys), shape)
        refusals, sales = (
            np.bincount(cell, each, np.prod(shape)).reshape(shape) for each in (self.refusals, self.sales)
        )
        return torch.from_numpy((refusals + sales).astype(float)), torch.from_numpy(sales.astype(float))

    def where(self, kept: Any) -> "CatalogCounts":
        return replace(self, keys=self.keys[:, kept], refusals=self.refusals[kept], sales=self.sales[kept])

    def merged(self) -> "CatalogCounts":
        """With cells that have the same keys added up."""
        shape = tuple(self.keys.max(1, initial=0) + 1)
        cells, cell = np.unique(np.ravel_multi_index(tuple(self.keys), shape), return_inverse=True)
        refusals, sales = (np.bincount(cell, each, len(cells)).astype(float) for each in (self.refusals, self.sales))
        return replace(self, keys=np.stack(np.unravel_index(cells, shape)), refusals=refusals, sales=sales)

    def weighted(self, weight: Array) -> "CatalogCounts":
        return replace(self, refusals=self.refusals * weight, sales=self.sales * weight)

    def lifted(self, level: Array) -> "CatalogCounts":
        """As they would be with no ``level`` in the log odds: a refusal on a good day counts for more."""
        return replace(self, refusals=self.refusals * np.exp(level))


@dataclass(frozen=True)
class Demand:
    """A model's `belief`, and the doubt that the blocks' shared levels add to it. It is a `CatalogBelief` too.

    Attributes:
        visitors: ``(runs, groups, prices)`` as the model was given them, and so are ``sales``.
        error: ``(runs, bands, rank)`` root of the covariance of that doubt, in log odds.
        rates: The rough fit by which the levels were judged.
    """

    groups: Groups
    belief: CatalogBelief
    visitors: Tensor
    sales: Tensor
    error: Tensor
    rates: Hierarchy | None

    def draws(self, n: int) -> Iterator[Tensor]:
        shifts = (self.error @ self.error.new_empty(*self.error.shape[::2], n).normal_()).movedim(-1, 0)
        for batch, rates in zip(self.groups.batches, self.belief.draws(n), strict=True):
            yield (rates.logit() + shifts[..., batch.of(self.groups.bands)]).sigmoid() if self.error.any() else rates


def are_shared(counts: CatalogCounts) -> bool:
    """Whether the blocks are few, and are not mostly those of one group each."""
    _, block, group, _ = counts.keys
    blocks = int(block.max(initial=0)) + 1
    return blocks <= _MOST_SHARED and len(pd.unique(group * blocks + block)) >= _LEAST_GROUPS * len(pd.unique(block))


def fit_demand(model: CatalogModel, groups: Groups, counts: CatalogCounts, earlier: Demand | None = None) -> Demand:
    blocks = int(counts.keys[1].max(initial=0)) + 1
    error, rates = (
        torch.zeros(counts.runs, len(groups.band_prices), 0, dtype=torch.float64),
        earlier.rates if earlier else None,
    )
    if blocks > 1 and are_shared(counts):
        counts, error, rates = _shared(groups, counts, blocks, rates)
    visitors, sales = _own(groups, counts) if blocks > 1 else counts.totals(groups)
    belief = model.posterior(groups, visitors, sales, earlier.belief if earlier else rates)
    return Demand(groups, belief, visitors, sales, error, rates)


def _shared(
    groups: Groups, counts: CatalogCounts, blocks: int, rates: Hierarchy | None
) -> tuple[CatalogCounts, Tensor, Hierarchy]:
    """The catalog is taken as one product, with a price for each band, whose groups count by their odds of buying."""
    run, block, group, price = counts.keys
    keys, shape = (run, block, groups.bands[group, price]), (counts.runs, blocks, len(groups.band_prices))
    rates = rates or Hierarchy.before_data(groups, Sharing(), counts.runs)
    level = torch.zeros(shape[:2], dtype=torch.float64)
    for _ in range(_MOST_TURNS):
        rates = fit_rates(rates, *counts.lifted(level.numpy()[run, block]).totals(groups), None, QUICK)
        odds = (rates.chances[:2, ..., None] * (rates.mean + rates.variance.clamp(max=1) / 2)).sum(0)
        visitors, sales = counts.lifted(odds.numpy()[run, group, price]).summed(keys, shape)
        plain = counts.summed(keys, shape)[0] - sales
        refusals = (visitors - sales) * (plain.sum(1) / (visitors - sales).sum(1).clamp(min=1e-300))[:, None]
        levels, before = block_levels(refusals + sales, sales), level
        level = _centred(levels.rates[..., 0].logit(1e-12), plain)
        if (level - before).abs().max() < _SETTLED:
            break
    if counts.timed:
        trend = price_features(torch.from_numpy(groups.band_prices))[:, 1]
        since = partial(relevance, sales=sales, trend=trend, possible=torch.ones(blocks - 1, dtype=torch.bool))
        # A lasting change in level moves the curves, but the days before it still show their shapes.
        counts = counts.weighted(since(refusals * level.exp()[..., None] + sales)[0].numpy()[keys])
        level = _centred(level, plain * since(refusals + sales)[0])
    return counts.lifted(level.numpy()[run, block]), levels.error, rates


def _centred(level: Tensor, traffic: Tensor) -> Tensor:
    """``(runs, blocks)`` levels against the average over some ``(runs, blocks, bands)`` traffic."""
    weight = traffic.sum(-1) + 1e-12
    return level - (level + (weight / weight.sum(1, keepdim=True)).log()).logsumexp(1, keepdim=True)


def _own(groups: Groups, counts: CatalogCounts) -> tuple[Tensor, Tensor]:
    """Totals that allow for each group's own levels, and for the changes in its demand that are beyond doubt."""
    found = torch.zeros(2, counts.runs, *groups.prices.shape, dtype=torch.float64)
    slot = _slots(counts)
    width = int(slot.max()) + 1
    for members, own in _in_parts(groups, counts, width):
        run, _, group, price = counts.keys[:, own]
        size, row = int(groups.sizes[members[0]]), run * len(members) + members.searchsorted(group)
        visitors, sales = counts.where(own).summed((row, slot[own], price), (counts.runs * len(members), width, size))
        prices = groups.prices[members, :size]
        features = price_features(torch.from_numpy(prices / prices[:, -1:].clip(min=1e-300))).repeat(counts.runs, 1, 1)
        if counts.timed and width > 1:
            weight = relevance(visitors, sales, features[:, None, :, 1], torch.ones(width - 1, dtype=torch.bool))[1]
            visitors, sales = visitors * weight, sales * weight
        levels = block_levels(visitors, sales, None if counts.timed else features[..., 0])
        refusals, sales = (visitors - sales).sum(1) * levels.offset.exp(), sales.sum(1)
        information = refusals * sales / (refusals + sales).clamp(min=1e-300)
        totals = torch.stack([refusals + sales, sales]) / (1 + information * levels.error.square().sum(-1))
        found[:, :, members, :size] = totals.unflatten(1, (counts.runs, -1))
    return found[0], found[1]


def _slots(counts: CatalogCounts) -> Positions:
    """Each cell's place among the blocks of its own group."""
    _, block, group, _ = counts.keys
    if counts.timed:
        age = block.max() - block
        slot = np.where(age < _RECENT, age, _RECENT + _PER_DOUBLING * np.log2(age.clip(min=1) / _RECENT)).astype(
            np.intp
        )
        return slot.max() - slot
    pairs, cell = np.unique(group * (block.max() + 1) + block, return_inverse=True)
    return cell - pairs.searchsorted(group * (block.max() + 1))


def _in_parts(groups: Groups, counts: CatalogCounts, width: int) -> Iterator[tuple[Positions, Positions]]:
    """Some groups with lists of one length, and the positions of their cells."""
    parts = [
        each
        for batch in groups.batches
        for each in np.array_split(batch.members, -(-counts.runs * len(batch.members) * batch.size * width // _AT_ONCE))
        if len(each)
    ]
    part = np.zeros(len(groups), np.intp)
    part[np.concatenate(parts)] = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    order = part[counts.keys[2]].argsort(kind="stable")
    return zip(parts, np.split(order, part[counts.keys[2]][order].searchsorted(np.arange(1, len(parts)))), strict=True)
