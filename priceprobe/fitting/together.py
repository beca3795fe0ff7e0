"""Demand curves for all the groups of a table, from one model of them all."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from priceprobe.analysis import misfit
from priceprobe.analysis.earning import Earning
from priceprobe.core.checks import Array
from priceprobe.core.groups import Groups
from priceprobe.core.values import Values
from priceprobe.fitting.catalog import Described, catalog_counts
from priceprobe.fitting.counts import Counts, Rows
from priceprobe.fitting.demand import Demand
from priceprobe.fitting.floors import FloorFit
from priceprobe.fitting.posterior import draws_for, interpolation, loaded
from priceprobe.fitting.result import Fit
from priceprobe.fitting.worth import Worth, values_of, worth_of
from priceprobe.models import CatalogModel, LogitGP, PriceModel
from priceprobe.models.catalog.base import CatalogBelief
from priceprobe.models.catalog.demand import fit_demand
from priceprobe.models.catalog.hierarchy import Hierarchy
from priceprobe.models.catalog.values import fit_values


class PooledFit(Fit):
    """One group of a pooled fit. Its ``model`` holds the group's own counts, and nothing of its relatives.

    Args:
        effective: ``(2, prices)`` the visitors and sales that the pooled model was given.
        contradicted: Whether those contradict the curve, which is checked for all groups at once.
        any_sold: Whether any group had a sale.
    """

    def __init__(self, effective: Array, contradicted: bool, any_sold: bool, *fit: Any, **options: Any) -> None:
        super().__init__(*fit, **options)
        self._effective, self._contradicted, self._any_sold = effective, contradicted, any_sold

    @property
    def _sold_elsewhere(self) -> bool:
        return self._any_sold

    @property
    def _own_counts_bound_it(self) -> bool:
        """Relatives cannot rule out that this group's demand ends where its sales do."""
        return True

    @cached_property
    def contradictions(self) -> list[str]:
        if not self._contradicted:
            return []
        visitors, sales = self._effective
        found = misfit.contradicted_rates(self.prices, visitors, sales, self.draws.mean(0)[None])
        return misfit.in_words(found, self.mechanism.rate_name)

    def _draws_between(self, prices: Array) -> Array:
        weights = interpolation(prices, self.prices)
        return special.expit(special.logit(self.draws.clip(1e-300, 1 - 1e-16)) @ weights)


class PooledFloorFit(PooledFit, FloorFit):
    """One slot of a pooled fit to first-price auctions."""


@dataclass(frozen=True)
class AllGroups:
    """Fits all groups by one ``model``. Everything else is as it would be with the ``separate`` fitter."""

    model: CatalogModel
    described: Described
    separate: Demand

    def separates_blocks(self, prices: Array) -> bool:
        return True

    def untrained(self, source: Any) -> "AllGroups":
        return self

    def __call__(self, rows: Rows, groups: list[int]) -> list[Fit]:
        fits = self.pooled(rows)[0]
        return [fits[index] for index in groups]

    def pooled(self, rows: Rows) -> tuple[list[Fit], Hierarchy | None]:
        """Each group's fit, and what was learned of the features."""
        groups, size, separate = self.described.groups, draws_for(len(rows.groups)), self.separate
        demand = fit_demand(self.model, groups, catalog_counts(rows))
        effective, counts = np.stack([demand.visitors[0], demand.sales[0]]), rows.counts()
        reach = groups.dearest_within_reach(effective[1])
        draws, any_sold = by_group(groups, demand, size), bool(rows.sales.any())
        rates = groups.laid_out(np.concatenate([each.mean(0) for each in draws]))
        contradicted = misfit.contradicted_groups(effective[0], effective[1], rates)
        result = PooledFloorFit if separate.result is FloorFit else PooledFit
        fits: list[Fit] = [
            result(
                effective[:, index, : groups.sizes[index]],
                contradicted[index],
                any_sold,
                counts[index],
                *separate.margins[index],
                draws[index],
                partial(_own_model, counts[index]),
                seed=separate.seed,
                sold_before=reach[index] or None,
                worth=worth,
            )
            for index, worth in enumerate(self._worths(rows, size))
        ]
        return fits, getattr(demand.belief, "hierarchy", None)

    def _worths(self, rows: Rows, size: int) -> list[Worth]:
        groups, stocks = self.described.groups, self.separate.stocks
        margins = [margin for margin, _ in self.separate.margins]
        if rows.worth is None:
            return [Worth(Earning(margin, stock=stock)) for margin, stock in zip(margins, stocks, strict=True)]
        each = list(zip(rows.members(), rows.listed, margins, strict=True))
        values = Values.joined(values_of(rows, *own).placed(run=index) for index, own in enumerate(each))
        plain = LogitGP(rows.listed[0])
        worths = [worth_of(rows, *own, plain, 1, stock) for own, stock in zip(each, stocks, strict=True)]
        pooled = by_group(groups, fit_values(groups, values.merged(1.0), 1), size)
        return [
            replace(own, earning=replace(own.earning, worth=draws)) for own, draws in zip(worths, pooled, strict=True)
        ]


def _own_model(counts: Counts) -> list[PriceModel]:
    return [loaded(None, [counts])]


def by_group(groups: Groups, belief: CatalogBelief, size: int) -> list[Array]:
    """Each group's ``(size, prices)`` draws in the first run."""
    found: list[Any] = [None] * len(groups)
    for batch, draws in zip(groups.batches, belief.draws(size), strict=True):
        for group, own in zip(batch.members, draws[:, 0].transpose(0, 1).contiguous().numpy(), strict=True):
            found[group] = own
    return found
