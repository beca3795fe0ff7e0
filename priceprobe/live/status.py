"""How a live test is running, which needs no model."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class Status:
    """What `Experiment.status` gives.

    Attributes:
        paused: Whether the whole test is, and ``everyone`` whether that holds for returning visitors too.
        paused_groups: A catalog's groups that have a pause of their own.
        pause_prices: Those at which one product can be paused, with the default first.
        at_control: Whether a spent loss budget, or a week of broken counts, has sent new visitors to the control.
        entries: About how many offers and outcomes the log holds.
        started: Whether there is any of those, or a daily record.
        refitted: When the shares were last worked out.
        pending: Whether they do not yet allow for a record, or for a change of the days, the groups or the stock.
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
