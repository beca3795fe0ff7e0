"""Any model of a catalog on its counts by block, after the allowance for levels and for changes in demand."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from priceprobe.core.groups import Groups
from priceprobe.models.catalog.base import CatalogBelief, CatalogModel
from priceprobe.models.catalog.counts import CatalogCounts
from priceprobe.models.catalog.hierarchy import Hierarchy
from priceprobe.models.catalog.own_time import own_totals
from priceprobe.models.catalog.shared_time import LevelError, without_shared_levels
from priceprobe.models.catalog.sharing import Sharing


@dataclass(frozen=True)
class FittedDemand:
    """A model's `belief`, and the doubt that the blocks' shared levels add to it. It is a `CatalogBelief` too.

    Attributes:
        visitors: ``(runs, groups, prices)`` as the model was given them, and so are ``sales``.
        rates: The rough fit by which the levels were judged.
    """

    groups: Groups
    belief: CatalogBelief
    visitors: Tensor
    sales: Tensor
    errors: list[LevelError]
    rates: Hierarchy | None

    def draws(self, n: int) -> Iterator[Tensor]:
        shifts = [
            (
                each.codes[:, None],
                (each.root @ each.root.new_empty(*each.root.shape[:2], each.root.shape[-1], n).normal_()).movedim(
                    -1, 0
                ),
            )
            for each in self.errors
            if each.root.any()
        ]
        for batch, rates in zip(self.groups.batches, self.belief.draws(n), strict=True):
            own = [shift[..., codes[batch.members], batch.of(self.groups.bands)] for codes, shift in shifts]
            yield (rates.logit() + torch.stack(own).sum(0)).sigmoid() if own else rates


def fit_demand(
    model: CatalogModel, groups: Groups, counts: CatalogCounts, earlier: FittedDemand | None = None
) -> FittedDemand:
    errors: list[LevelError] = []
    rates = earlier.rates if earlier else None
    if counts.are_shared:
        counts, errors, rates = without_shared_levels(
            groups, counts, rates or Hierarchy.before_data(groups, Sharing(), counts.runs)
        )
    visitors, sales = own_totals(groups, counts) if counts.blocks > 1 else counts.totals(groups)
    belief = model.posterior(groups, visitors, sales, earlier.belief if earlier else rates)
    return FittedDemand(groups, belief, visitors, sales, errors, rates)
