"""Each group's own levels by block, and the changes in its demand that only its own data shows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from priceprobe.analysis.nested import LEVEL_SDS
from priceprobe.core.checks import Array, Positions
from priceprobe.core.groups import Groups
from priceprobe.models.catalog.counts import CatalogCounts
from priceprobe.models.prior import price_features
from priceprobe.models.time.drift import relevance
from priceprobe.models.time.levels import block_levels, log_bayes_factor

#: The latest blocks stay apart: these many when a change is looked for, and these many for levels. Older ones are
#: merged, into this many slots each time that their age doubles.
_APART_FOR_CHANGES, _APART_FOR_LEVELS, _PER_DOUBLING = 8, 64, 3
#: The guess at how many groups have each of `LEVEL_SDS` counts as these numbers of groups.
_GUESSED = np.array([4, 0.3, 0.3, 0.3, 0.1, 0.02, 0.005])
_EM_STEPS = 30
#: A smaller sd of a group's levels is taken as none.
_LEAST_SD = 0.06
#: Cells of the arrays that are worked on at once.
_AT_ONCE = 500_000


def level_sds(groups: Groups, counts: CatalogCounts) -> Array:
    """``(runs, groups)`` how far each one's blocks differ. A small group cannot show that, but many of them do."""
    run, block, group, price = counts.keys
    row, visitors = run * len(groups) + group, counts.refusals + counts.sales
    cell = row * groups.prices.shape[1] + price
    shown, sold = (np.bincount(cell, each)[cell] for each in (visitors, counts.sales))
    rate, (day, days) = sold / shown.clip(min=1e-300), pd.factorize(row * counts.blocks + block)
    parts = counts.sales - visitors * rate, visitors * (1 - visitors / shown.clip(min=1e-300)) * rate * (1 - rate)
    surprise, information = (torch.from_numpy(np.bincount(day, each)) for each in parts)
    each_sd = (log_bayes_factor(surprise, information.clamp(min=0), sd).numpy() for sd in LEVEL_SDS)
    evidence = np.stack([np.bincount(days // counts.blocks, each, counts.runs * len(groups)) for each in each_sd], -1)
    evidence, common = evidence.reshape(counts.runs, len(groups), -1), _GUESSED
    for _ in range(_EM_STEPS):
        chances = special.softmax(evidence + np.log(common), -1)
        common = chances.sum(1, keepdims=True) + _GUESSED
    sd = chances @ LEVEL_SDS
    return np.where(sd > _LEAST_SD, sd, 0)


def own_totals(groups: Groups, counts: CatalogCounts) -> tuple[Tensor, Tensor]:
    """``(runs, groups, prices)`` visitors and sales, which allow for both."""
    if counts.timed:
        counts = counts.weighted(_since_change(groups, counts))
    sds, found = torch.from_numpy(level_sds(groups, counts)), torch.stack(counts.totals(groups))
    if counts.timed:
        counts = counts.where(sds.any(0).numpy()[counts.keys[2]])
    for part in _Part.each(groups, counts, _slots(counts, _APART_FOR_LEVELS)):
        prices = None if counts.timed else part.features[..., 0]
        levels = block_levels(part.visitors, part.sales, prices, sds[:, part.members].flatten())
        refusals, sales = (part.visitors - part.sales).sum(1) * levels.offset.exp(), part.sales.sum(1)
        information = refusals * sales / (refusals + sales).clamp(min=1e-300)
        totals = torch.stack([refusals + sales, sales]) / (1 + information * levels.error.square().sum(-1))
        found[:, :, part.members, : totals.shape[-1]] = totals.unflatten(1, (counts.runs, -1))
    return found[0], found[1]


def _since_change(groups: Groups, counts: CatalogCounts) -> Array:
    """Each cell's weight today, given the changes that are beyond doubt even on days as unsteady as the catalog's."""
    usual = np.median(level_sds(groups, counts), 1)[counts.keys[0]]
    steadied, weight = counts.weighted(1 / (1 + usual**2 * counts.sales)), np.ones(len(usual))
    for part in _Part.each(groups, steadied, _slots(counts, _APART_FOR_CHANGES)):
        anywhere = torch.ones(part.visitors.shape[1] - 1, dtype=torch.bool)
        weight[part.cells] = relevance(part.visitors, part.sales, part.features[:, None, :, 1], anywhere)[1].numpy()[
            part.keys
        ]
    return weight


def _slots(counts: CatalogCounts, apart: int) -> Positions:
    """Each cell's place among the blocks of its own group."""
    _, block, group, _ = counts.keys
    if counts.timed:
        age = counts.blocks - 1 - block
        slot = np.where(age < apart, age, apart + _PER_DOUBLING * np.log2(age.clip(min=1) / apart)).astype(np.intp)
        return slot.max(initial=0) - slot
    pairs, cell = np.unique(group * counts.blocks + block, return_inverse=True)
    return cell - pairs.searchsorted(group * counts.blocks)


class _Part:
    """Some groups with lists of one length, and their ``(runs × members, slots, prices)`` counts."""

    def __init__(
        self, groups: Groups, counts: CatalogCounts, slot: Positions, members: Positions, cells: Positions
    ) -> None:
        (run, _, group, price), size = counts.keys[:, cells], int(groups.sizes[members[0]])
        self.members, self.cells, self.keys = (
            members,
            cells,
            (run * len(members) + members.searchsorted(group), slot[cells], price),
        )
        shape = counts.runs * len(members), max(int(slot[cells].max()) + 1, 2), size
        self.visitors, self.sales = counts.where(cells).summed(self.keys, shape)
        prices = groups.prices[members, :size]
        self.features = price_features(torch.from_numpy(prices / prices[:, -1:].clip(min=1e-300))).repeat(
            counts.runs, 1, 1
        )

    @classmethod
    def each(cls, groups: Groups, counts: CatalogCounts, slot: Positions) -> Iterator["_Part"]:
        """Between them they have all the groups that have counts."""
        seen, width, parts = np.bincount(counts.keys[2], minlength=len(groups)) > 0, int(slot.max(initial=0)) + 1, []
        for batch in groups.batches:
            members, most = (
                batch.members[seen[batch.members]],
                max(_AT_ONCE // (counts.runs * width * max(batch.size, width)), 1),
            )
            parts += [members[start : start + most] for start in range(0, len(members), most)]
        part = np.zeros(len(groups), np.intp)
        for index, members in enumerate(parts):
            part[members] = index
        order = part[counts.keys[2]].argsort(kind="stable")
        edges = part[counts.keys[2]][order].searchsorted(np.arange(len(parts) + 1))
        return (
            cls(groups, counts, slot, members, order[edges[at] : edges[at + 1]]) for at, members in enumerate(parts)
        )
