"""The test of one product."""

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core import checks
from priceprobe.core.errors import InputError
from priceprobe.live import daily, history, log, serving, stock
from priceprobe.live.calls import Recording, Visitors
from priceprobe.live.days import Days
from priceprobe.live.plan import Plan, changing
from priceprobe.live.serving import Offer
from priceprobe.live.status import Pauses
from priceprobe.live.store import Store, events
from priceprobe.live.times import Moment

if TYPE_CHECKING:
    from priceprobe.live.report import Report


def _not_a_catalog(what: str) -> NoReturn:
    raise InputError(f"{what} is for a catalog, and this test has one product; create one with catalog= and by=.")


def _require_no(group: Any) -> None:
    for each in group if isinstance(group, list) else [group]:
        if each is not None:
            _not_a_catalog(f"group={repr(each)[:40]}")


def _usual_price(plan: Plan, allocation: events.Event) -> float:
    """The control, or else the price with the largest share."""
    control = plan.limits.control_position(np.array(plan.prices))
    return plan.prices[np.argmax(allocation["shares"]) if control is None else control]


class ProductDesk:
    """The methods are those of `Experiment`, within a transaction."""

    by: tuple[str, ...] = ()
    changing = staticmethod(changing)

    def __init__(self, plan: Plan) -> None:
        self._seed, self._zone = plan.seed, plan.zone

    def ask(self, connection: sa.Connection, who: Visitors) -> list[Offer]:
        _require_no(who.group)
        allocations = [events.latest(connection, "allocation")] * len(who.ids)
        return serving.ask(connection, self._seed, who.ids, who.moments, allocations, [{}] * len(who.ids))

    def stored_id(self, connection: sa.Connection, id: str, moment: Moment, group: Any) -> str:
        """The id under which `ask` would store this visit."""
        _require_no(group)
        return id

    def visits(self, connection: sa.Connection, who: Visitors) -> list[str]:
        """The stored id of the visit that each report is about."""
        _require_no(who.group)
        return who.ids

    def record(self, connection: sa.Connection, recording: Recording) -> None:
        (daily.add_table if recording.is_table else daily.add)(connection, recording)

    def allocation(self, connection: sa.Connection) -> pd.Series:
        stored = events.latest(connection, "allocation")
        return pd.Series(stored["shares"], pd.Index(stored["prices"], name="price"), name="share")

    def allocations(self, connection: sa.Connection) -> pd.DataFrame:
        stored = events.every(connection, "allocation")
        rows = [
            (each["seq"], each["at"], *pair)
            for each in stored
            for pair in zip(each["prices"], each["shares"], strict=True)
        ]
        return pd.DataFrame(rows, columns=["allocation", "set_at", "price", "share"])

    def prices(self, connection: sa.Connection, day: int) -> pd.Series:
        _not_a_catalog("prices()")

    def pauses(self, connection: sa.Connection) -> Pauses:
        plan = Plan.read(connection)
        usual, active = _usual_price(plan, events.latest(connection, "allocation")), np.array(plan.prices)[plan.active]
        prices = sorted(active.tolist(), key=lambda price: (price != usual, price))
        return Pauses(plan.paused is not None, plan.recalled_through is not None, [], prices)

    def counts(self, connection: sa.Connection) -> pd.DataFrame:
        return log.Log.read(connection).counts()

    def clock(self, connection: sa.Connection) -> tuple[float, list[int]]:
        """The latest time in the log, and the days that it has."""
        found = log.Log.read(connection)
        return found.clock, [each.day for each in found.days]

    def report(self, store: Store, failure: str | None) -> "Report":
        from priceprobe.live.report import Report

        return Report(store, failure)

    def offers(self, connection: sa.Connection) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The first columns of the history, and the offers behind it."""
        made = history.offers(connection, self._zone)
        return made[["id", "price", "probability"]].assign(**history.outcome_columns(made, Plan.read(connection))), made

    def records(self, connection: sa.Connection) -> pd.DataFrame:
        return daily.table(connection)

    def add_groups(self, connection: sa.Connection, table: Any, cost: Any) -> None:
        _not_a_catalog("add_groups")

    def retire_group(self, connection: sa.Connection, group: Any) -> None:
        _not_a_catalog("retire_group")

    def add_price(self, store: Store, price: float, margin: float | None, group: Any) -> None:
        _require_no(group)
        with store.transaction() as connection:
            trial, record = Plan.read(connection), events.latest(connection, "prior")
            first_prices = events.every(connection, "plan")[0]["prices"]
        trial.add(price, margin)
        # This can take seconds, so it is done before the plan is locked.
        if record or not trial.is_default:
            from priceprobe.live.replay import require_room_for

            require_room_for(trial, first_prices, record)
        with store.transaction() as connection, changing(connection) as plan:
            plan.add(price, margin)

    def retire_price(self, connection: sa.Connection, price: float, everyone: bool, group: Any) -> None:
        _require_no(group)
        with changing(connection) as plan:
            listed = plan.prices[checks.positions(checks.as_number(price, "price"), np.array(plan.prices))]
            plan.retired = sorted({*plan.retired, listed})
            if everyone:
                plan.withdrawn = sorted({*plan.withdrawn, listed})
            if not plan.active.any() or listed == plan.paused:
                raise InputError(f"{price:g} is the only price being served; add another or resume first.")

    def set_limits(self, connection: sa.Connection, changes: dict[str, Any], group: Any) -> None:
        _require_no(group)
        with changing(connection) as plan:
            plan.set_limits(changes)

    def set_stock(self, connection: sa.Connection, left: Any, horizon: Any, group: Any) -> None:
        _require_no(group)
        with changing(connection) as plan:
            days = Days(log.Log.read(connection))
            stock.restock(plan, days.log, left, horizon, days.seen)
            events.append(connection, "marked", {"stock": plan.stock})

    def add_stock(self, connection: sa.Connection, units: Any, group: Any) -> None:
        _require_no(group)
        with changing(connection) as plan:
            stock.refill(plan, log.Log.read(connection), units)
            events.append(connection, "marked", {"stock": plan.stock})

    def pause(self, connection: sa.Connection, price: Any, everyone: bool, group: Any) -> None:
        _require_no(group)
        with changing(connection) as plan:
            allocation = events.latest(connection, "allocation")
            price = _usual_price(plan, allocation) if price is None else price
            active = np.array(plan.prices)[plan.active]
            plan.paused = float(active[checks.positions(price, active)])
            plan.recalled_through = allocation["seq"] if everyone or plan.recalled_through is not None else None

    def resume(self, connection: sa.Connection, group: Any) -> None:
        _require_no(group)
        with changing(connection) as plan:
            plan.paused = plan.recalled_through = None
