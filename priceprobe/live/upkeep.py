"""What the calls that add to the log do now and then: bring the tally up to date, and hold the loss budget.

Neither needs a model, so neither waits for a refit. They come sooner as the budget runs low.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import sqlalchemy as sa

from priceprobe.live.accounts import Accounts
from priceprobe.live.catalog import allocating
from priceprobe.live.catalog.accounts import CatalogAccounts
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.catalog.log import CatalogLog
from priceprobe.live.days import Days
from priceprobe.live.log import Log
from priceprobe.live.plan import Plan, changing
from priceprobe.live.store import Store, tallies
from priceprobe.live.tally import FEWEST_ROWS, MOST_ROWS

#: Between upkeeps, the log grows by at most this share, and at most about this share of the budget left can go.
_BITE = 0.25
#: A spent budget opens again only if late sales or a correction show that under this share of it was lost.
_MISTAKEN = 0.5


def if_unclaimed(store: Store) -> None:
    with store.transaction() as connection:
        claimed = tallies.claim(connection, MOST_ROWS)
    if claimed:
        run(store)


def run(store: Store) -> None:
    with store.transaction() as connection:
        mark = tallies.settled(connection)
    with store.transaction() as connection:
        log = CatalogLog.read(connection, mark) if Plan.read(connection).catalog else Log.read(connection, mark)
    fewest, most = FEWEST_ROWS, MOST_ROWS
    if isinstance(log, CatalogLog):
        # This work grows with the catalog, and so does the wait, which keeps its cost per visitor the same.
        fewest, most = max(fewest, len(log.groups)), max(most, len(log.group), len(log.tally.cells))
    budget, arrivals, wait, lost = log.plan.limits.loss_budget, sum(log.tally.mark), most, 0.0
    if budget is not None:
        days = CatalogDays(log) if isinstance(log, CatalogLog) else Days(log)
        if (lost := lost_against_budget(days)) <= budget:
            wait = int(np.clip(_BITE * min((budget - lost) / _sale_at_stake(days), arrivals), fewest, most))
    with store.transaction(exclusive=True) as connection:
        if mark is not None:
            log.tally.store(connection)
        tallies.schedule(connection, arrivals + wait)
        now = Plan.read(connection)
        if is_overspent(lost, log.plan, now) != now.overspent:
            with changing_plan(connection, now) as plan:
                plan.overspent = not plan.overspent


@contextmanager
def changing_plan(connection: sa.Connection, like: Plan) -> Iterator[Plan]:
    """`plan.changing`, for either kind of test."""
    if like.catalog:
        with allocating.changing(connection) as (plan, _):
            yield plan
    else:
        with changing(connection) as plan:
            yield plan


def _sale_at_stake(days: Days | CatalogDays) -> float:
    """The most that a sale brings at any price; or in a catalog, whose visitors are spread out, the average."""
    if isinstance(days, CatalogDays):
        return max(days.cells["money"].abs().sum() / max(days.cells["sales"].sum(), 1), days.groups.usual_margin.mean())
    sales, total = days.values().by_price(1, len(days.prices))[:2, 0]
    return np.abs([days.margin, total / sales.clip(min=1)]).max() or 1.0


def lost_against_budget(days: Days | CatalogDays) -> float:
    """With no budget, nothing needs working out."""
    if days.plan.limits.loss_budget is None:
        return 0.0
    return (CatalogAccounts(days) if isinstance(days, CatalogDays) else Accounts(days)).lost()


def is_overspent(lost: float, then: Plan, now: Plan) -> bool:
    """Whether a test that had ``lost`` this much has spent its budget. If its plan has changed since, that stands."""
    if then != now:
        return now.overspent
    return bool(now.limits.overspent(-lost / (_MISTAKEN if now.overspent else 1)))
