"""What the calls that add to the log do now and then: bring the tally up to date, and hold the loss budget.

Neither needs a model, so neither waits for a refit. They come sooner as the budget runs low.
"""

import numpy as np

from priceprobe.live.plan import Plan
from priceprobe.live.snapshots import Snapshot
from priceprobe.live.store import Store, tallies
from priceprobe.live.tally import MOST_ROWS

#: Between upkeeps, the log grows by at most this share, and at most about this share of the budget left can go.
_LARGEST_STEP = 0.25


def if_unclaimed(store: Store) -> None:
    with store.transaction() as connection:
        claimed = tallies.claim(connection, MOST_ROWS)
    if claimed:
        run(store)


def run(store: Store) -> None:
    with store.transaction() as connection:
        mark = tallies.settled(connection)
    with store.transaction() as connection:
        snapshot = Snapshot.read(connection, mark)
    log, used, (fewest, most) = snapshot.log, snapshot.budget_used(), snapshot.rows_between_upkeeps()
    budget, arrivals, wait = log.plan.limits.loss_budget, sum(log.tally.mark), most
    if budget is not None and used <= budget:
        wait = int(np.clip(_LARGEST_STEP * min((budget - used) / snapshot.sale_at_stake(), arrivals), fewest, most))
    with store.transaction(exclusive=True) as connection:
        if mark is not None:
            log.tally.store(connection)
        tallies.schedule(connection, arrivals + wait)
        now = Plan.read(connection)
        if snapshot.is_overspent(used, now) != now.overspent:
            with snapshot.changing(connection) as plan:
                plan.overspent = not plan.overspent
