"""The levels of blocks, and the changes in demand, that groups share: all of them, or those with a feature's value.

Such a set of groups is taken as one product with a price for each band, in which a group counts by its odds of buying.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.checks import Array, Positions
from priceprobe.core.groups import Groups
from priceprobe.models.catalog.counts import CatalogCounts
from priceprobe.models.catalog.hierarchy import ROUGH_FIT, Hierarchy
from priceprobe.models.catalog.own_time import level_sds
from priceprobe.models.catalog.pooled import fit_rates
from priceprobe.models.prior import price_features
from priceprobe.models.time.drift import relevance
from priceprobe.models.time.levels import block_levels

#: Levels and rates are fitted in turn, until the levels move by less than this in log odds.
_MOST_TURNS, _SETTLED = 8, 0.02
#: A feature has levels if its values times the square of the blocks are at most this.
_MOST_WORK = 20_000_000


@dataclass(frozen=True)
class LevelError:
    """The doubt that a layer's levels leave: a ``(runs, values, bands, rank)`` root of its covariance in log odds."""

    codes: Positions
    root: Tensor


class _Layer:
    """``level`` is ``(runs × values, blocks)``."""

    def __init__(self, groups: Groups, counts: CatalogCounts, codes: Positions) -> None:
        (run, block, group, price), values = counts.keys, int(codes.max()) + 1
        self._keys, self._codes = (run * values + codes[group], block, groups.bands[group, price]), codes
        self._shape = counts.runs * values, counts.blocks, len(groups.band_prices)
        self._trend = price_features(torch.from_numpy(groups.band_prices))[:, 1]
        self.level = torch.zeros(self._shape[:2], dtype=torch.float64)

    def at_cells(self) -> Array:
        return self.level.numpy()[self._keys[:2]]

    def _table(self, counts: CatalogCounts, log_odds: Array) -> tuple[Tensor, Tensor]:
        """Refusals and sales. A cell's refusals count by its odds of a sale, against the others' in its band."""
        weighed, sales = counts.lifted(log_odds).summed(self._keys, self._shape)
        weighed, plain = weighed - sales, counts.summed(self._keys, self._shape)[0] - sales
        return weighed * (plain.sum(1) / weighed.sum(1).clamp(min=1e-300))[:, None], sales

    def fit(self, counts: CatalogCounts, log_odds: Array) -> LevelError:
        """Given each cell's log odds without this layer's level."""
        refusals, sales = self._table(counts, log_odds)
        levels = block_levels(refusals + sales, sales)
        self._centre(levels.rates[..., 0].logit(1e-12), refusals)
        return LevelError(self._codes, levels.error.unflatten(0, (counts.runs, -1)))

    def since_change(self, counts: CatalogCounts, log_odds: Array) -> Array:
        """Each cell's weight today. The levels are then held against the blocks that still count."""
        refusals, sales = self._table(counts, log_odds)
        weight = relevance(refusals + sales, sales, self._trend, torch.ones(self._shape[1] - 1, dtype=torch.bool))[0]
        self._centre(self.level, refusals * weight)
        return weight.numpy()[self._keys]

    def _centre(self, level: Tensor, traffic: Tensor) -> None:
        weight = traffic.sum(-1) + 1e-12
        self.level = level - (level + (weight / weight.sum(1, keepdim=True)).log()).logsumexp(1, keepdim=True)


def without_shared_levels(
    groups: Groups, counts: CatalogCounts, rates: Hierarchy
) -> tuple[CatalogCounts, list[LevelError], Hierarchy]:
    """Also gives the rough ``rates`` by which the levels were judged, found from earlier ones."""
    run, _, group, price = counts.keys
    codes = [each for each in groups.layers.values() if (each.max() + 1) * counts.blocks**2 <= _MOST_WORK]
    layers = [_Layer(groups, counts, each) for each in [np.zeros(len(groups), np.intp), *sorted(codes, key=np.max)]]
    level = np.zeros(len(run))
    for _ in range(_MOST_TURNS):
        rates = fit_rates(rates, *counts.lifted(level).totals(groups), None, ROUGH_FIT)
        odds = (rates.chances[:2, ..., None] * (rates.mean + rates.variance.clamp(max=1) / 2)).sum(0)
        log_odds, before, errors = odds.numpy()[run, group, price], level, []
        for layer in layers:
            others = level - layer.at_cells()
            errors.append(layer.fit(counts, log_odds + others))
            level = others + layer.at_cells()
        if np.sqrt(np.average((level - before) ** 2, weights=counts.refusals + counts.sales)) < _SETTLED:
            break
    if not counts.timed:
        return counts.lifted(level), errors, rates
    # A group's own good or bad day must not pass for a change in many.
    sd = level_sds(groups, counts.lifted(level))[run, group]
    steadied = counts.weighted(1 / (1 + sd**2 * (counts.refusals + counts.sales) * np.exp(log_odds.clip(max=0))))
    weight, wider = np.ones(len(run)), np.zeros(len(run))
    for layer in layers:
        weight = np.minimum(weight, layer.since_change(steadied, log_odds + wider))
        wider = wider + layer.at_cells()
    return counts.weighted(weight).lifted(wider), errors, rates
