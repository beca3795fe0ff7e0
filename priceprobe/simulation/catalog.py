"""One policy against one chunk of runs of a catalog."""

from collections.abc import Callable
from typing import Any

import numpy as np

from priceprobe.core.checks import Array
from priceprobe.core.limits import GroupLimits
from priceprobe.envs.catalog import Catalog
from priceprobe.envs.posted import mean_valuation
from priceprobe.models.catalog.counts import CatalogCounts
from priceprobe.policies.catalog.base import CatalogOutcomes, CatalogSetting, Stocks
from priceprobe.policies.catalog.choosing import on_catalog
from priceprobe.seeding import derive
from priceprobe.simulation.job import Job, Result
from priceprobe.simulation.scoring import TOTALS


def play(job: Job, market: Catalog, tick: Callable[[int], object] | None) -> Result:
    """As `chunk.run`. ``plays`` is by row of the table, and there are two totals for each group."""
    assert job.policy is not None
    groups, shape = market.groups, (job.runs, *market.groups.prices.shape)
    arrivals, luck = (np.random.default_rng(derive(job.seed, job.chunk, each)) for each in ("arrivals", "sales"))
    setting = CatalogSetting(groups, groups.listed, market.traffic, job.runs, job.customers, market.valued)
    policy, limits = on_catalog(job.policy, setting), job.limits and GroupLimits.of(job.limits, groups)
    left = None if market.stock is None else np.tile(market.stock, (job.runs, 1))
    plays, by_group, ends, totals = np.zeros(shape), np.zeros((2, *shape[:2])), [0], [np.zeros((len(TOTALS), job.runs))]
    best = [market.best(phase, job.customers) for phase in range(len(market.demand))]
    for seen in range(0, job.customers, job.batch_size):
        batch, demand = min(job.batch_size, job.customers - seen), market.demand[market.phase(seen)]
        stocks = None if left is None else Stocks(left, job.customers - seen, np.ones(shape[1:]))
        shares = policy.shares(seen, batch, stocks)
        shares = limits.apply(shares, groups.listed) if limits else shares
        came = arrivals.multinomial(batch, market.traffic, job.runs)
        shares = shares / shares.sum(-1, keepdims=True)
        visitors = came[..., None] * luck.multinomial(1, shares) if market.one_price else luck.multinomial(came, shares)
        plays += visitors * _scored(job, seen, batch)
        sales = luck.binomial(visitors, demand)
        if left is not None:
            visitors, sales = _while_in_stock(left, visitors, sales, luck)
        values = market.values_of(sales.astype(float), luck) if market.valued else None
        policy.observe(CatalogOutcomes(CatalogCounts.of(*np.stack([visitors, sales], dtype=float)[:, :, None]), values))

        expected, possible = (visitors * demand * market.worth).sum(-1), came * best[market.phase(seen)]
        by_group += np.stack([expected, possible]) * _scored(job, seen, batch)
        revenue = (sales * groups.prices).sum((1, 2))
        if values is not None:
            revenue = np.bincount(values.keys[0] // len(groups), values.sums[1], job.runs)
        worth = came @ mean_valuation(groups.prices, demand)
        totals.append(totals[-1] + [expected.sum(1), revenue, worth, possible.sum(1), possible.sum(1)])
        ends.append(seen + batch)
        if tick:
            tick(batch * job.runs)
    # A batch's visitors come in no particular order, so its totals grow evenly.
    at = job.warm_start + np.array([0, *job.checkpoints])
    running = np.apply_along_axis(lambda each: np.interp(at, ends, each), 0, np.array(totals))
    found = dict(zip(TOTALS, np.moveaxis(running[1:] - running[0], 0, -1), strict=True))
    return found | {"plays": groups.by_row(plays), "group_expected": by_group[0], "group_best": by_group[1]}


def _scored(job: Job, seen: int, batch: int) -> float:
    """The share of a batch that comes after the warm start."""
    return float(np.clip((seen + batch - job.warm_start) / batch, 0, 1))


def _while_in_stock(left: Array, visitors: Any, sales: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """The visitors who found some of the ``(runs, groups)`` stock that is ``left``, which is then reduced."""
    refusals, sales = visitors - sales, sales.copy()
    for at in zip(*np.nonzero(sales.sum(-1) >= left), strict=True):
        served = max(left[at], 0) / max(sales[at].sum(), 1)
        refusals[at], sales[at] = (
            rng.binomial(refusals[at], served),
            rng.multivariate_hypergeometric(sales[at], int(left[at])),
        )
    left -= sales.sum(-1)
    return refusals + sales, sales
