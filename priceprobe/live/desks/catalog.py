"""The test of a catalog."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe.core import checks
from priceprobe.core.errors import InputError
from priceprobe.core.limits import SHARE_LIMITS, GroupLimits, Limits
from priceprobe.data.catalogs import CatalogTable
from priceprobe.live import background, counted, inputs, log, stock
from priceprobe.live.catalog import offers, records, series
from priceprobe.live.catalog.allocating import changing, publish
from priceprobe.live.catalog.banded import banded
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.catalog.log import CatalogLog
from priceprobe.live.catalog.recorded import WORTH
from priceprobe.live.catalog.shelf import Shelf, as_label
from priceprobe.live.outcomes import Given
from priceprobe.live.plan import Plan
from priceprobe.live.serving import Offer
from priceprobe.live.store import Store, events
from priceprobe.live.times import Moment

if TYPE_CHECKING:
    from priceprobe.live.catalog.report import CatalogReport


def first_events(plan: Plan, table: CatalogTable, one_price: bool, cost: Any) -> Any:
    """What `Store.create` is to write. It refuses a policy or a model that could not run."""
    shelf = Shelf.of(table, plan.limits, one_price, cost)

    def write(connection: sa.Connection) -> None:
        for kind, body in {"plan": asdict(plan), "shelf": vars(shelf), "refit": {"arrivals": 0, "record": 0}}.items():
            events.append(connection, kind, body)
        if plan.policy != "auto" or plan.options or plan.model is not None:
            from priceprobe.live.catalog.replay import CatalogReplay

            events.append(
                connection, "wanted", {"shares": CatalogReplay(CatalogDays(CatalogLog.read(connection))).decide()}
            )
        publish(connection, plan, shelf)

    return write


class CatalogDesk:
    """The methods are those of `Experiment`, within a transaction."""

    def __init__(self, connection: sa.Connection, plan: Plan) -> None:
        shelf = Shelf.read(connection)
        self._seed, self._zone = plan.seed, ZoneInfo(plan.timezone)
        self.by, self._one_price = tuple(shelf.by), shelf.one_price

    def _labels(self, group: Any, ids: list[str], source: Any) -> list[Any]:
        if isinstance(group, pd.DataFrame) and set(self.by) <= set(group.columns):
            group = pd.Series(list(group[list(self.by)].itertuples(index=False, name=None)), group.index)
        # A tuple is one group's label, unless there is one column and so it can only be a label for each id.
        if (
            isinstance(group, tuple)
            and len(group) == len(self.by)
            and not any(isinstance(each, tuple) for each in group)
        ):
            return [group] * len(ids)
        return [as_label(each, self.by) for each in inputs.for_each(group, ids, "group", source)]

    def ask(
        self, connection: sa.Connection, ids: list[str], moments: list[Moment], group: Any, source: Any
    ) -> list[Offer]:
        return offers.ask(connection, self._seed, self._one_price, ids, self._labels(group, ids, source), moments)

    def stored_id(self, connection: sa.Connection, id: str, moment: Moment, group: Any) -> str:
        return offers.stored_id(connection, self._one_price, id, as_label(group, self.by), moment)

    def visits(
        self, connection: sa.Connection, ids: list[str], moments: list[Moment], group: Any, source: Any
    ) -> list[str]:
        return offers.visits_of(connection, self._one_price, ids, self._labels(group, ids, source), moments)

    def record(
        self,
        connection: sa.Connection,
        day: Any,
        counts: tuple[Any, Any],
        given: Given,
        as_of: Any,
        shares: Any,
        replace: bool,
    ) -> None:
        plan, shelf, (visitors, sales) = Plan.read(connection), Shelf.read(connection), counts
        if given.revenue is not None:
            raise InputError("revenue= is for auctions; give the profit of the day's sales as value=, or their units=.")
        if visitors is None or sales is None:
            days = counted.from_table(shelf, day, counts, given, shares, WORTH)
        else:
            parts = {"visitors": visitors, "sales": sales, "value": given.value, "units": given.units, "shares": shares}
            days = series.from_series(shelf, day, {name: each for name, each in parts.items() if each is not None})
        for each in days:
            records.add(connection, plan, shelf, each, as_of, replace)

    def allocation(self, connection: sa.Connection) -> pd.Series:
        shares, shelf = events.latest(connection, "allocation")["shares"], Shelf.read(connection)
        found = pd.Series(np.pad(shares, (0, len(shelf.price) - len(shares))), shelf.index(), name="share")
        return found[~np.take(shelf.closed, shelf.group)]

    def allocations(self, connection: sa.Connection) -> pd.DataFrame:
        stored, index = events.every(connection, "allocation"), Shelf.read(connection).index()
        sizes = [len(each["shares"]) for each in stored]
        found = pd.DataFrame(
            {
                name: np.repeat([each[key] for each in stored], sizes)
                for name, key in (("allocation", "seq"), ("set_at", "at"))
            }
        )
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

    def pauses(self, connection: sa.Connection) -> dict[str, Any]:
        shelf = Shelf.read(connection)
        own = [shelf.name(group) for group, price in enumerate(shelf.paused) if price is not None]
        whole = any(each is not None for each in shelf.halted)
        everyone = whole and None not in shelf.recalled_through
        return {"paused": whole, "everyone": everyone, "paused_groups": own, "pause_prices": []}

    def counts(self, connection: sa.Connection) -> pd.DataFrame:
        return CatalogLog.read(connection).counts()

    def clock(self, connection: sa.Connection) -> tuple[float, list[int]]:
        found = CatalogLog.read(connection)
        return banded(found).clock, sorted(set(found.cells["day"]))

    def report(self, store: Store) -> "CatalogReport":
        from priceprobe.live.catalog.report import CatalogReport

        with store.transaction() as connection:
            found = CatalogLog.read(connection)
        return CatalogReport(CatalogDays(found), background.failure(store), store.protect)

    def offers(self, connection: sa.Connection) -> tuple[pd.DataFrame, pd.DataFrame]:
        made, shelf = log.offers(connection, self._zone), Shelf.read(connection)
        labels = shelf.groups().labels[made["position"].to_numpy(int)].to_frame(index=False)
        first = (
            offers.as_given(made["id"], self._one_price).to_frame().join(labels).join(made[["price", "probability"]])
        )
        return first.assign(**log.outcome_columns(made, shelf.flat(Plan.read(connection)))), made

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
            for each in shelf.positions(_listed(group)):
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
            limits, chosen = replace(plan.limits, **changes), self._chosen(shelf, group)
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

    @staticmethod
    def _chosen(shelf: Shelf, group: Any) -> list[int]:
        return list(range(len(shelf.labels))) if group is None else shelf.positions(_listed(group))

    def set_stock(self, connection: sa.Connection, left: Any, horizon: Any, group: Any) -> None:
        with changing(connection) as (plan, shelf):
            days = CatalogDays(CatalogLog.read(connection))
            if horizon is not None:
                plan.horizon = days.seen + checks.as_count(horizon, "horizon", low=0)
            totals = {
                own: None if units is None else checks.as_number(units, "stock", low=0) + float(days.log.sold[own])
                for own, units in _by_group(shelf, left, group)
            }
            self._restock(connection, shelf, days.log, totals)

    def add_stock(self, connection: sa.Connection, units: Any, group: Any) -> None:
        with changing(connection) as (_, shelf):
            totals: dict[int, float | None] = {}
            for own, more in _by_group(shelf, units, group):
                if (had := totals.get(own, shelf.stock[own])) is None:
                    raise InputError(
                        f"Group {shelf.name(own)!r} has no stock to add {more!r} to; call set_stock first."
                    )
                totals[own] = had + checks.as_positive(more, "units")
            self._restock(connection, shelf, CatalogLog.read(connection), totals)

    def _restock(
        self, connection: sa.Connection, shelf: Shelf, found: CatalogLog, totals: dict[int, float | None]
    ) -> None:
        if len(found.cells):
            through = stock.held_through(int(found.cells["day"].max()), self._zone)
            shelf.earlier_stock += [(group, through, shelf.stock[group]) for group in totals]
        for group, units in totals.items():
            shelf.stock[group] = units
        events.append(connection, "marked", {"stock": len(totals)})

    def pause(self, connection: sa.Connection, price: float | None, everyone: bool, group: Any) -> None:
        with changing(connection) as (_, shelf):
            latest = events.latest(connection, "allocation")
            usual, held = shelf.usual_prices(latest["shares"]), shelf.halted if group is None else shelf.paused
            for each in self._chosen(shelf, group):
                held[each] = float(usual[each]) if price is None else checks.as_number(price, "price")
                if everyone or shelf.recalled_through[each] is not None:
                    shelf.recalled_through[each] = latest["seq"]

    def resume(self, connection: sa.Connection, group: Any) -> None:
        """A group's own pause and that of the whole test each outlast the other."""
        with changing(connection) as (_, shelf):
            ended, other = (shelf.halted, shelf.paused) if group is None else (shelf.paused, shelf.halted)
            for each in self._chosen(shelf, group):
                if group is not None and ended[each] is None and other[each] is not None:
                    raise InputError(f"Group {shelf.name(each)!r} is paused with the whole test; resume that.")
                ended[each] = None
                if other[each] is None:
                    shelf.recalled_through[each] = None


def _listed(group: Any) -> list[Any]:
    """One group's label, or a list or an index of them."""
    return list(group) if isinstance(group, list | pd.Index | pd.Series | np.ndarray) else [group]


def _by_group(shelf: Shelf, amounts: Any, group: Any) -> list[tuple[int, Any]]:
    """One amount for the ``group``, or a dict or a Series of them by group."""
    keyed = isinstance(amounts, Mapping | pd.Series) and group is None
    pairs = list(amounts.items()) if keyed else [(label, amounts) for label in _listed(group)]
    return list(zip(shelf.positions([label for label, _ in pairs]), (each for _, each in pairs), strict=True))
