"""A catalog's sound days, given to its policy and to its model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from priceprobe import policies
from priceprobe.analysis.earning import Earning
from priceprobe.analysis.summary import Summary
from priceprobe.core.checks import Array, Mask
from priceprobe.core.errors import InputError
from priceprobe.core.limits import SHARE_DECIMALS
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.plan import Plan
from priceprobe.live.replay import live_policy, next_batch
from priceprobe.models import Pooled
from priceprobe.models.catalog.counts import CatalogCounts
from priceprobe.models.catalog.demand import FittedDemand, fit_demand
from priceprobe.models.catalog.values import PooledValues, fit_values
from priceprobe.models.registry import catalog_model
from priceprobe.policies.catalog.base import CatalogOutcomes, CatalogSetting, Stocks
from priceprobe.policies.catalog.choosing import on_catalog
from priceprobe.seeding import derive, one_thread, seeded


def policy_of(plan: Plan) -> policies.BasePolicy:
    policy = live_policy(plan)
    if plan.model is not None:
        if not isinstance(policy, policies.Policy) or policy.source is not None:
            raise InputError(f"model= would replace the model of {plan.policy!r}; drop it, or use 'auto'.")
        catalog_model(plan.model)
        policy.source = plan.model
    return policy


@dataclass(frozen=True)
class Posterior:
    demand: FittedDemand
    values: PooledValues | None


@dataclass(frozen=True)
class CatalogReplay:
    days: CatalogDays

    def seed(self) -> int:
        return derive(self.days.plan.seed, self.days.whole.counts.sum(0).tolist())

    @cached_property
    def offered(self) -> Mask:
        """A retired group keeps its prices here, as its data still counts."""
        return self.days.groups.laid_out(~np.array(self.days.log.shelf.retired))

    @cached_property
    def stocks(self) -> Stocks | None:
        days = self.days
        if np.isinf(days.left).all() or days.plan.horizon is None:
            return None
        return Stocks(days.left[None], days.plan.horizon - days.seen, days.per_sale())

    def outcomes(self, cells: pd.DataFrame) -> CatalogOutcomes:
        keys, visitors, sales = self.days.weighed(cells)
        counts = CatalogCounts(1, np.vstack([0 * keys[0], keys]), visitors - sales, sales).merged()
        counts = replace(counts, refusals=counts.refusals.clip(min=0))
        return CatalogOutcomes(counts.where(counts.refusals + counts.sales > 0), self.days.values(cells))

    def decide(self) -> list[float | None]:
        """The share wanted for each row that is not retired."""
        days, plan = self.days, self.days.plan
        with seeded(self.seed()), one_thread(), torch.no_grad():
            policy, seen = policy_of(plan), int(days.cells["visitors"].sum())
            horizon = plan.horizon_after(seen, policy.needs_horizon)
            at_work = on_catalog(
                policy, CatalogSetting(days.groups, self.offered, days.traffic, 1, horizon, days.log.valued)
            )
            at_work.observe(self.outcomes(days.cells))
            shares = at_work.shares(seen, next_batch(seen, len(days.whole.dates)), self.stocks)
        pairs = zip(days.groups.by_row(shares[0]).round(SHARE_DECIMALS).tolist(), days.log.shelf.active, strict=True)
        return [share if active else None for share, active in pairs]

    def fit(self, cells: pd.DataFrame) -> Posterior:
        """By the test's model if that is one of a whole catalog, and otherwise by the default one."""
        model, outcomes = catalog_model(policy_of(self.days.plan).model_source()) or Pooled(), self.outcomes(cells)
        values = fit_values(self.days.groups, outcomes.values.merged(1.0), 1) if outcomes.values else None
        return Posterior(fit_demand(model, self.days.groups, outcomes.counts), values)

    def summaries(self, posterior: Posterior, size: int) -> Iterator[Summary]:
        """One for each of `Groups.batches`."""
        groups, sales, stocks = self.days.groups, posterior.demand.sales[0].numpy(), self.stocks
        worths: Iterator[Array] = (batch.of(groups.margin)[None] for batch in groups.batches)
        if posterior.values is not None:
            worths = (each[:, 0].numpy() for each in posterior.values.draws(size))
        dearest = groups.dearest_within_reach(sales)
        for batch, rates, worth in zip(groups.batches, posterior.demand.draws(size), worths, strict=True):
            every = np.tile(np.arange(batch.size), (len(batch.members), 1))
            earning = Earning(worth, stock=stocks.of(batch.members, self.days.traffic, every) if stocks else None)
            found = rates[:, 0].numpy()
            # NumPy is slow to reduce over a few prices while it is their values that lie side by side in memory.
            profit = np.asfortranarray(earning(found))
            prices, sold = batch.of(groups.prices), batch.of(sales).sum(1)
            yield Summary(
                profit, prices, earning.mean_worth, dearest[batch.members], sold, batch.of(self.offered), found
            )
