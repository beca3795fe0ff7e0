"""The allocation that follows from a catalog's settings and from its latest refit."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import sqlalchemy as sa

from priceprobe.core.errors import InputError
from priceprobe.live.catalog.shelf import Shelf, key_of
from priceprobe.live.plan import Plan, edited
from priceprobe.live.store import events
from priceprobe.live.store import groups as stored


@contextmanager
def changing(connection: sa.Connection) -> Iterator[tuple[Plan, Shelf]]:
    """Edit the plan and the shelf. They are stored with the allocation that follows, or not at all."""
    with edited(connection) as plan:
        shelf = Shelf.read(connection)
        before = json.dumps(vars(shelf))
        yield plan, shelf
    if json.dumps(vars(shelf)) != before:
        events.append(connection, "shelf", vars(shelf))
    publish(connection, plan, shelf)


@contextmanager
def changing_plan(connection: sa.Connection) -> Iterator[Plan]:
    """`changing`, where the shelf stays as it is."""
    with edited(connection) as plan:
        yield plan
    publish(connection, plan, Shelf.read(connection))


def publish(connection: sa.Connection, plan: Plan, shelf: Shelf) -> None:
    """Store the shares to serve, given those that the policy wanted. A price it has not weighed gets an even one."""
    groups, wanted = shelf.groups(), events.latest(connection, "wanted").get("shares", [])
    limits, active = shelf.limits(groups), groups.laid_out(shelf.active)
    if plan.horizon is None and any(each is not None for each in shelf.stock):
        raise InputError("A stock needs the number of visitors to come, to all groups together; give horizon= too.")
    weighed = groups.laid_out(np.array([*wanted, *[None] * (len(shelf.price) - len(wanted))], float))
    shares = limits.apply(np.where(np.isnan(weighed), 1 / active.sum(1, keepdims=True).clip(min=1), weighed), active)
    only = np.where(plan.overspent or plan.blind, limits.control, np.nan)
    for paused in (np.array(each, float) for each in (shelf.halted, shelf.paused)):
        only = np.where(np.isnan(paused), only, paused)
    fixed, columns = ~np.isnan(only), np.arange(active.shape[1])
    shares = np.where(fixed[:, None], active & (columns == groups.position_of(only)[:, None]), shares)
    for bad, problem in (
        (
            np.isnan(limits.control) & (plan.limits.loss_budget is not None),
            "has no control for the loss budget; give it one",
        ),
        (~shares.any(1), "is paused at a price that it would not serve; pause it at another, or resume"),
    ):
        if (bad & active.any(1)).any():
            raise InputError(f"Group {shelf.name(int((bad & active.any(1)).argmax()))!r} {problem}.")
    events.append(connection, "allocation", {"shares": groups.by_row(shares).tolist()})

    seq, withdrawn = events.last_seq(connection, "allocation"), groups.laid_out(shelf.withdrawn)
    control_served = (shares * (columns == limits.control_position[:, None])).any(1)

    def allocation(group: int) -> events.Event:
        prices, on = groups.prices[group], active[group]
        return {
            "seq": seq,
            "prices": prices[on].tolist(),
            "shares": shares[group][on].tolist(),
            "withdrawn": prices[withdrawn[group]].tolist(),
            "recalled_through": shelf.recalled_through[group],
            "fixed": bool(fixed[group]),
            "control": shelf.control[group] if control_served[group] else None,
        }

    stored.write(connection, map(allocation, range(len(groups))), lambda group: key_of(shelf.labels[group]))
