"""The test of a catalog."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core import checks
from priceprobe.core.errors import InputError
from priceprobe.core.limits import SHARE_LIMITS, GroupLimits, Limits
from priceprobe.data.catalogs import CatalogTable
from priceprobe.live import counted, history, inputs
from priceprobe.live.calls import Recording, Visitors
from priceprobe.live.catalog import allocating, offers, records, stock
from priceprobe.live.catalog.allocating import changing
from priceprobe.live.catalog.banded import banded
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.catalog.log import CatalogLog
from priceprobe.live.catalog.recorded import WORTH
from priceprobe.live.catalog.series import from_series
from priceprobe.live.catalog.shelf import Shelf, as_label, as_labels
from priceprobe.live.outcomes import REVENUE_IS_FOR_AUCTIONS
from priceprobe.live.plan import Plan
from priceprobe.live.serving import Offer
from priceprobe.live.status import Pauses
from priceprobe.live.store import Store, events
from priceprobe.live.times import Moment

if TYPE_CHECKING:
    from priceprobe.live.catalog.report import CatalogReport


class CatalogDesk:
    """The methods are those of `Experiment`, within a transaction."""

    changing = staticmethod(allocating.changing_plan)

    def __init__(self, plan: Plan, shelf: Shelf) -> None:
        self._seed, self._zone = plan.seed, plan.zone
        self.by, self._one_price = tuple(shelf.by), shelf.one_price

    def _labels(self, who: Visitors) -> list[Any]:
        group = who.group
        if isinstance(group, pd.DataFrame) and set(self.by) <= set(group.columns):
            group = pd.Series(list(group[list(self.by)].itertuples(index=False, name=None)), group.index)
        # A tuple is one group's label, unless there is one column and so it can only be a label for each id.
        is_flat_tuple = isinstance(group, tuple) and not any(isinstance(each, tuple) for each in group)
        if is_flat_tuple and len(group) == len(self.by):
            return [group] * len(who.ids)
        return [as_label(each, self.by) for each in inputs.for_each(group, who.ids, "group", who.source)]

    def ask(self, connection: sa.Connection, who: Visitors) -> list[Offer]:
        return offers.ask(connection, self._seed, self._one_price, who.ids, self._labels(who), who.moments)

    def stored_id(self, connection: sa.Connection, id: str, moment: Moment, group: Any) -> str:
        return offers.stored_id(connection, self._one_price, id, as_label(group, self.by), moment)

    def visits(self, connection: sa.Connection, who: Visitors) -> list[str]:
        return offers.visits_of(connection, self._one_price, who.ids, self._labels(who), who.moments)

    def record(self, connection: sa.Connection, recording: Recording) -> None:
        if recording.given.revenue is not None:
            raise InputError(REVENUE_IS_FOR_AUCTIONS)
        plan, shelf = Plan.read(connection), Shelf.read(connection)
        days = counted.from_table(shelf, recording, WORTH) if recording.is_table else [from_series(shelf, recording)]
        for each in days:
            records.add(connection, plan, shelf, each, recording.replace)

    def allocation(self, connection: sa.Connection) -> pd.Series:
        shares, shelf = events.latest(connection, "allocation")["shares"], Shelf.read(connection)
        found = pd.Series(np.pad(shares, (0, len(shelf.price) - len(shares))), shelf.index(), name="share")
        return found[~np.take(shelf.closed, shelf.group)]

    def allocations(self, connection: sa.Connection) -> pd.DataFrame:
        stored, index = events.every(connection, "allocation"), Shelf.read(connection).index()
        sizes = [len(each["shares"]) for each in stored]
        seq, at = (np.repeat([each[key] for each in stored], sizes) for key in ("seq", "at"))
        found = pd.DataFrame({"allocation": seq, "set_at": at})
        rows = index[np.concatenate(list(map(np.arange, sizes)))].to_frame(index=False)
        return found.join(rows).assign(share=np.concatenate([each["shares"] for each in stored]))

    def prices(self, connection: sa.Connection, day: int) -> pd.Series:
        if not self._one_price:
            raise InputError(
                "This test draws a price for each visitor; use ask or allocation, or create one with one_price=True."
            )
        shelf = Shelf.read(connection)
        running = np.flatnonzero(~np.array(shelf.closed))
        allocations = offers.allocations_of(connection, [shelf.labels[each] for each in running])
        drawn = offers.for_the_day(connection, self._seed, allocations, [day] * len(running))
        return pd.Series([each["prices"][0] for each in drawn], shelf.groups().labels[running], name="price")

    def pauses(self, connection: sa.Connection) -> Pauses:
        shelf = Shelf.read(connection)
        own = [shelf.name(group) for group, price in enumerate(shelf.paused) if price is not None]
        return Pauses(shelf.is_halted, shelf.is_halted and None not in shelf.recalled_through, own, [])

    def counts(self, connection: sa.Connection) -> pd.DataFrame:
        return CatalogLog.read(connection).counts()

    def clock(self, connection: sa.Connection) -> tuple[float, list[int]]:
        found = CatalogLog.read(connection)
        return banded(found).clock, sorted(set(found.cells["day"]))

    def report(self, store: Store, failure: str | None) -> "CatalogReport":
        from priceprobe.live.catalog.report import CatalogReport

        with store.transaction() as connection:
            found = CatalogLog.read(connection)
        return CatalogReport(CatalogDays(found), failure, store.protect)

    def offers(self, connection: sa.Connection) -> tuple[pd.DataFrame, pd.DataFrame]:
        made, shelf = history.offers(connection, self._zone), Shelf.read(connection)
        labels = shelf.groups().labels[made["position"].to_numpy(int)].to_frame(index=False)
        first = (
            offers.as_given(made["id"], self._one_price).to_frame().join(labels).join(made[["price", "probability"]])
        )
        return first.assign(**history.outcome_columns(made, shelf.flat(Plan.read(connection)))), made

    def records(self, connection: sa.Connection) -> pd.DataFrame:
        return records.table(connection)

    def add_groups(self, connection: sa.Connection, table: Any, cost: Any) -> None:
        with changing(connection) as (plan, shelf):
            read = CatalogTable.read(table, shelf.by, list(shelf.features), shelf.cost_given if cost is None else cost)
            by_number = cost is None and not isinstance(shelf.cost_given, str | None)
            if by_number and (own := read.money("cost")) is not None and not np.allclose(own, read.cost):
                raise InputError(
                    f"The test was created with cost={shelf.cost_given}, and this table has other costs; give cost=."
                )
            if any(shelf.cost) and not read.cost.any() and cost is None and not read.table.has("cost"):
                raise InputError(
                    "The test's groups have costs, and these have none; add a column 'cost', or give cost=."
                )
            read.table.warn()
            shelf.add(read, plan.limits)
            events.append(connection, "marked", {"groups": len(shelf.labels)})

    def retire_group(self, connection: sa.Connection, group: Any) -> None:
        with changing(connection) as (_, shelf):
            for each in shelf.positions(as_labels(group)):
                shelf.closed[each] = True
            if all(shelf.closed):
                raise InputError(f"Retiring {repr(group)[:60]} would leave no group; add another first.")

    def add_price(self, store: Store, price: float, margin: float | None, group: Any) -> None:
        if margin is not None:
            raise InputError(f"In a catalog the margin is the price less the group's cost; drop margin={margin!r}.")
        with store.transaction() as connection, changing(connection) as (_, shelf):
            shelf.add_price(shelf.position(group), price)

    def retire_price(self, connection: sa.Connection, price: float, everyone: bool, group: Any) -> None:
        with changing(connection) as (_, shelf):
            row = shelf.row(own := shelf.position(group), price)
            shelf.retired[row], shelf.withdrawn[row] = True, everyone or shelf.withdrawn[row]
            if np.all(shelf.retired, where=np.equal(shelf.group, own)):
                raise InputError(f"{price:g} is the only price being served in {group!r}; add another first.")

    def set_limits(self, connection: sa.Connection, changes: dict[str, Any], group: Any) -> None:
        with changing(connection) as (plan, shelf):
            if group is not None and "loss_budget" in changes:
                raise InputError("A catalog has one loss budget; set it with no group=.")
            limits, chosen = replace(plan.limits, **changes), shelf.chosen(group)
            for name in changes.keys() & {*SHARE_LIMITS}:
                for each in chosen:
                    getattr(shelf, name)[each] = getattr(limits, name)
            lacking = [
                each for each in chosen if shelf.control[each] is None and changes.get("loss_budget") is not None
            ]
            if renewed := chosen if "control" in changes else lacking:
                control = GroupLimits.of(Limits(limits.control, loss_budget=limits.loss_budget), shelf.groups()).control
                for each in renewed:
                    shelf.control[each] = None if np.isnan(control[each]) else float(control[each])
            if group is None:
                plan.set_limits(changes)

    def set_stock(self, connection: sa.Connection, left: Any, horizon: Any, group: Any) -> None:
        with changing(connection) as (plan, shelf):
            restocked = stock.restock(plan, shelf, CatalogLog.read(connection), left, horizon, group)
            events.append(connection, "marked", {"stock": restocked})

    def add_stock(self, connection: sa.Connection, units: Any, group: Any) -> None:
        with changing(connection) as (_, shelf):
            refilled = stock.refill(shelf, CatalogLog.read(connection), units, group)
            events.append(connection, "marked", {"stock": refilled})

    def pause(self, connection: sa.Connection, price: float | None, everyone: bool, group: Any) -> None:
        with changing(connection) as (_, shelf):
            latest = events.latest(connection, "allocation")
            usual, held = shelf.usual_prices(latest["shares"]), shelf.halted if group is None else shelf.paused
            for each in shelf.chosen(group):
                held[each] = float(usual[each]) if price is None else checks.as_number(price, "price")
                if everyone or shelf.recalled_through[each] is not None:
                    shelf.recalled_through[each] = latest["seq"]

    def resume(self, connection: sa.Connection, group: Any) -> None:
        """A group's own pause and that of the whole test each outlast the other."""
        with changing(connection) as (_, shelf):
            ended, other = (shelf.halted, shelf.paused) if group is None else (shelf.paused, shelf.halted)
            for each in shelf.chosen(group):
                if group is not None and ended[each] is None and other[each] is not None:
                    raise InputError(f"Group {shelf.name(each)!r} is paused with the whole test; resume that.")
                ended[each] = None
                if other[each] is None:
                    shelf.recalled_through[each] = None
