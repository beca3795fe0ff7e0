"""How a live test is running, which needs no model."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from priceprobe.live.plan import Plan
from priceprobe.live.store import events, tallies


@dataclass(frozen=True)
class Status:
    """What `Experiment.status` gives.

    Attributes:
        paused: Whether the whole test is paused.
        everyone: Whether that pause holds for returning visitors too.
        paused_groups: A catalog's groups that have a pause of their own.
        pause_prices: The prices at which one product can be paused, with the default first.
        at_control: Whether a spent loss budget, or a week of broken counts, has sent new visitors to the control.
        entries: About how many offers and outcomes the log holds.
        started: Whether the test has any offer or daily record.
        refitted: When the shares were last worked out.
        pending: Whether the shares do not yet allow for a record, or for a change of the days, the groups or the stock.
        failure: Why the last background refit failed, if none has succeeded since.
    """

    paused: bool
    everyone: bool
    paused_groups: list[Any]
    pause_prices: list[float]
    at_control: bool
    entries: int
    started: bool
    refitted: datetime
    pending: bool
    failure: str | None


class Pauses(NamedTuple):
    """The fields of a `Status` that one product and a catalog work out differently."""

    paused: bool
    everyone: bool
    paused_groups: list[Any]
    pause_prices: list[float]


def read_status(connection: sa.Connection, pauses: Pauses, failure: str | None) -> Status:
    plan, entries = Plan.read(connection), tallies.arrivals(connection)
    return Status(
        *pauses,
        at_control=plan.overspent or (plan.blind and plan.limits.control is not None),
        entries=entries,
        started=bool(entries or events.last_seq(connection, "record")),
        refitted=datetime.fromtimestamp(events.latest(connection, "refit")["at"], plan.zone),
        pending=events.unfitted_record(connection),
        failure=failure,
    )
