"""What the calls that add to the log do now and then: bring the tally up to date, and hold the loss budget.

Neither needs a model, so neither waits for a refit. They come sooner as the budget runs low.
"""

import numpy as np

from priceprobe.live.accounts import Accounts
from priceprobe.live.days import Days
from priceprobe.live.log import Log
from priceprobe.live.plan import Plan, changing
from priceprobe.live.store import Store, tallies

#: Visits and reports from one upkeep to the next.
FEWEST_ROWS, MOST_ROWS = 100, 4000
#: Between two, the log grows by at most this share, and at most about this share of the budget that is left can go.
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
        log = Log.read(connection, mark)
    budget, arrivals, wait, lost = log.plan.limits.loss_budget, sum(log.tally.mark), MOST_ROWS, 0.0
    if budget is not None:
        days = Days(log)
        sales, total = days.values().by_price(1, len(days.prices))[:2, 0]
        lost, largest_sale = lost_against_budget(days), np.abs([days.margin, total / sales.clip(min=1)]).max() or 1.0
        if lost <= budget:
            wait = int(np.clip(_BITE * min((budget - lost) / largest_sale, arrivals), FEWEST_ROWS, MOST_ROWS))
    with store.transaction(exclusive=True) as connection:
        if mark is not None:
            log.tally.store(connection)
        tallies.schedule(connection, arrivals + wait)
        now = Plan.read(connection)
        if is_overspent(lost, log.plan, now) != now.overspent:
            with changing(connection) as plan:
                plan.overspent = not plan.overspent


def lost_against_budget(days: Days) -> float:
    """With no budget, nothing needs working out."""
    return 0.0 if days.plan.limits.loss_budget is None else Accounts(days).lost()


def is_overspent(lost: float, then: Plan, now: Plan) -> bool:
    """Whether a test that had ``lost`` this much has spent its budget. If its plan has changed since, that stands."""
    if then != now:
        return now.overspent
    return bool(now.limits.overspent(-lost / (_MISTAKEN if now.overspent else 1)))
