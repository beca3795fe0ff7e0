"""An acquisition on a model of the whole catalog."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.checks import Array
from priceprobe.core.groups import Batch
from priceprobe.core.schedule import Schedule
from priceprobe.models.beliefs import Belief, Draws, Known
from priceprobe.models.catalog.base import CatalogModel
from priceprobe.models.catalog.counts import CatalogCounts
from priceprobe.models.catalog.demand import FittedDemand, fit_demand
from priceprobe.models.catalog.values import PooledValues, fit_values
from priceprobe.policies.acquisitions import Acquisition, Progress
from priceprobe.policies.base import require_shape, require_sums
from priceprobe.policies.catalog.base import CatalogOutcomes, CatalogPolicy, CatalogSetting, Stocks
from priceprobe.policies.net import net_belief

_REFITS = Schedule(growth=0.04)
_DRAWS = 200
#: Beyond this many blocks, the older half are merged in pairs.
_MOST_BLOCKS = 128


class Together(CatalogPolicy):
    """Each group's shares come from the ``acquisition``, on draws of its profit per visitor."""

    def __init__(self, setting: CatalogSetting, model: CatalogModel, acquisition: Acquisition) -> None:
        super().__init__(setting)
        self._model, self._acquisition = model, acquisition
        self._held = CatalogOutcomes(CatalogCounts.of(*np.zeros((2, setting.runs, 0, 0, 0))))
        self._demand: FittedDemand | None = None
        self._values: PooledValues | None = None
        self._seen_at_fit: int | None = None
        self._shares: Array = np.zeros(0)

    def observe(self, outcomes: CatalogOutcomes) -> None:
        held = self._held.then(outcomes)
        self._held = CatalogOutcomes(_thinned(held.counts), held.values and held.values.placed(block=0).merged(1.0))

    def shares(self, seen: int, batch: int, stocks: Stocks | None) -> Array:
        setting, groups, values = self.setting, self.setting.groups, self._held.values
        if not seen:
            # Nothing is known yet of what the groups share, and an even split teaches most of that.
            return np.repeat((setting.offered / setting.offered.sum(1, keepdims=True))[None], setting.runs, 0)
        if stocks is None and not _REFITS.due(seen, self._seen_at_fit):
            return self._shares
        self._seen_at_fit, self._demand = seen, fit_demand(self._model, groups, self._held.counts, self._demand)
        worths: Iterable[Tensor | None] = [None] * len(groups.batches)
        variance = torch.zeros_like(self._demand.sales)
        if values:
            self._values = fit_values(groups, values, setting.runs, self._values)
            worths, variance = self._values.draws(_DRAWS), self._values.sale_variance()
        progress = Progress(seen, batch if stocks else max(batch, round(_REFITS.wait(seen))), setting.horizon)
        self._shares = np.zeros((setting.runs, *groups.prices.shape))
        for part, rates, worth in zip(groups.batches, self._demand.draws(_DRAWS), worths, strict=True):
            self._shares[:, part.members, : part.size] = self._of(part, rates, worth, variance, stocks, progress)
        return self._shares

    def _of(
        self,
        batch: Batch,
        rates: Tensor,
        worth: Tensor | None,
        variance: Tensor,
        stocks: Stocks | None,
        progress: Progress,
    ) -> Array:
        setting, offered = self.setting, batch.of(self.setting.offered)
        # A retired price is stood in for by one that is offered, which then gets its share.
        place = np.where(offered, np.arange(batch.size), offered.argmax(1)[:, None])
        index = torch.from_numpy(place).repeat(setting.runs, 1)

        def rows(values: Tensor) -> Tensor:
            flat = values.flatten(-3, -2)
            return flat.gather(-1, index.expand_as(flat))

        margin = rows(torch.from_numpy(batch.of(setting.groups.margin)).expand_as(rates[0]))
        sale: Belief = Known(margin) if worth is None else _cycled(rows(worth))
        unit = sale.mean.abs().amax(1, keepdim=True).clamp(min=1e-100)
        stock = stocks.of(batch.members, setting.traffic, place) if stocks else None
        belief, noise = net_belief(_cycled(rows(rates)), sale, rows(batch.of(variance)), stock, unit)
        share = torch.from_numpy(setting.traffic[batch.members]).repeat(setting.runs)[:, None]
        found = self._acquisition(belief, torch.ones_like(margin[0]), replace(progress, variance=noise, share=share))
        require_shape(found, (len(index), batch.size), repr(self._acquisition))
        require_sums(float(found.min()), found.sum(-1), repr(self._acquisition))
        return torch.zeros_like(found).scatter_add_(1, index, found).view_as(rates[0]).numpy()


def _cycled(draws: Tensor) -> Draws:
    return Draws(lambda n: draws[torch.arange(n) % len(draws)], len(draws))


def _thinned(counts: CatalogCounts) -> CatalogCounts:
    """With few enough blocks that the work does not grow with the length of a test."""
    while counts.blocks > _MOST_BLOCKS:
        keys, pairs = counts.keys.copy(), counts.blocks // 4
        keys[1] = np.maximum(keys[1] // 2, keys[1] - pairs)
        counts = replace(counts, keys=keys).merged()
    return counts
