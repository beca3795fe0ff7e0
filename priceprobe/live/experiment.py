"""`Experiment`: a price test on real traffic. Serving reads the stored allocation and never loads torch."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import sqlalchemy as sa

from priceprobe.core import checks
from priceprobe.core.errors import InputError
from priceprobe.core.limits import Limits
from priceprobe.core.patience import TIMEOUT
from priceprobe.core.stopping import Stopping
from priceprobe.data.export import export
from priceprobe.live import background, inputs, serving, times, upkeep
from priceprobe.live.calls import Recording, Visitors
from priceprobe.live.catalog.shelf import Shelf
from priceprobe.live.creating import Goods, first_events, new_plan
from priceprobe.live.desks.catalog import CatalogDesk
from priceprobe.live.desks.product import ProductDesk
from priceprobe.live.inputs import Id
from priceprobe.live.outcomes import Given, told_each
from priceprobe.live.plan import Plan
from priceprobe.live.refit import refit
from priceprobe.live.serving import Offer
from priceprobe.live.status import Status, read_status
from priceprobe.live.store import Store, events, tallies, visitors
from priceprobe.live.weights import PERCENT, as_weights

if TYPE_CHECKING:
    from priceprobe.live.catalog.report import CatalogReport
    from priceprobe.live.report import Report

#: Seconds between one process's looks at whether a refit is due.
_BETWEEN_LOOKS = 1.0


class Experiment:
    """A durable test, safe to share between threads, processes and, on PostgreSQL, machines.

    Get one from `create` or `open`. A call that returns has been stored; one that raises has changed nothing.

    Attributes:
        name: The stem of its file; on PostgreSQL, the schema in its address, or else the database.
        by: The columns that name a catalog's groups. For one product there are none.
        seed: The seed that was given to `create`, or drawn there.
        mechanism: How its sales come about: by a posted price, or in a second-price or a first-price auction.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        if store.open():
            upkeep.run(store)
        with store.transaction() as connection:
            plan = Plan.read(connection)
            self._desk = CatalogDesk(plan, Shelf.read(connection)) if plan.catalog else ProductDesk(plan)
        self.kind, self.seed, self._zone = plan.kind, plan.seed, plan.zone
        self.name, self.by, self.mechanism = store.short_name, self._desk.by, plan.mechanism
        self._next_look = 0.0

    @classmethod
    def create(
        cls,
        where: str | os.PathLike[str],
        prices: Any = None,
        cost: float | str | None = None,
        seed: int | None = None,
        *,
        margin: Any = None,
        catalog: Any = None,
        by: Any = None,
        features: Any = None,
        one_price: bool = False,
        reserves: Any = None,
        auction: str | None = None,
        unsold: float = 0.0,
        policy: str = "auto",
        options: dict[str, Any] | None = None,
        model: Any = None,
        prior: Any = None,
        horizon: int | None = None,
        stock: float | None = None,
        limits: Limits | None = None,
        matures: int | None = None,
        stopping: Stopping | None = None,
        timezone: str = "UTC",
        auto_refresh: bool = True,
        timeout: float = TIMEOUT,
    ) -> Self:
        """Start a test. It never overwrites anything.

        Args:
            where: A path for SQLite, or a PostgreSQL address: a ``postgresql://`` URL, or ``host=... dbname=...``.
            prices: The prices to test.
            cost: The cost of one unit. For a catalog it may name a column.
            seed: With the visitor's id and the allocation, it decides the offer. By default one is drawn and
                kept as ``test.seed``, so that two tests assign independently.
            margin: In place of ``cost``, the profit of a sale at each price.
            catalog: In place of ``prices``, a DataFrame or a file with a row for each group and price. Its columns are
                ``price`` and those of ``by`` and ``features``. It may also have ``cost``, ``list_price``, ``control``
                and ``stock``.
            by: The column, or columns, that name each group of the catalog.
            features: Columns that describe the groups, so that similar ones learn from each other.
            one_price: Whether each group of the catalog shows everyone the same price on any one day.
            reserves: In place of ``prices``, the reserves of an auction.
            auction: That auction's type, ``"second-price"`` or ``"first-price"``.
            unsold: What an item that the auction leaves unsold is worth.
            policy: A built-in or registered name.
            options: The policy's settings, as for `policies.make`.
            model: The model for ``auto`` and for the report: a built-in or registered name, or one that can be saved.
                A catalog takes a name.
            prior: A `Fit` or a model to start from, with whatever data it holds.
            horizon: Visitors expected in all, if known.
            stock: The units that there are for those visitors, if they are limited.
            limits: A control price, and guardrails.
            matures: Days until a visitor's outcome is final, with any trial or return: 14 by default, and 0 in an
                auction. Stopping rests on the visitors who are that old.
            stopping: How near the best a price must be, and how surely, for the report to say stop.
            timezone: Where a day begins and ends, such as ``"Europe/Paris"``.
            auto_refresh: Whether to refit as data arrives. If not, call `refresh`.
            timeout: As for `open`.
        """
        goods = Goods(prices, cost, margin, catalog, by, features, one_price, reserves, auction, unsold, stock)
        plan = new_plan(goods, seed, policy, options, horizon, limits, matures, stopping, timezone, auto_refresh)
        first = first_events(plan, goods, model, prior)
        store = Store(where, checks.as_positive(timeout, "timeout"))
        store.create(first)
        return cls(store)

    @classmethod
    def open(cls, where: str | os.PathLike[str], timeout: float = TIMEOUT) -> Self:
        """Open a test, upgrading an older format. A call waits up to ``timeout`` seconds to connect, or for a lock."""
        return cls(Store(where, checks.as_positive(timeout, "timeout")))

    def close(self, cancel_refit: bool = False) -> None:
        """Close the connections. A background refit that this process started runs on, unless it is cancelled."""
        if cancel_refit:
            background.cancel(self._store)
        self._store.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Sent to another process, it opens the same test there."""
        return type(self).open, (self._store.where, self._store.timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, id: Id, at: Any = None, *, group: Any = None) -> Offer:
        """The visitor's offer. The first call records the visit; later ones give the same offer.

        In a catalog, give the ``group``: a label, or a tuple of them for several ``by`` columns. A visitor has an
        offer of their own in each.
        """
        return self.ask_many([id], at, group=None if group is None else [group])[0]

    def ask_many(self, ids: Iterable[Id], at: Any = None, *, group: Any = None) -> list[Offer]:
        """`ask` for many visitors in one transaction, with one time and group, or one each."""
        who = Visitors.of(ids, at, group, self._zone)
        with self._store.transaction() as connection:
            offers = self._desk.ask(connection, who)
            due = tallies.is_due(connection)
        self._after_traffic(due)
        return offers

    def has_seen(self, id: Id, *, group: Any = None) -> bool:
        """Whether the visitor is in the test already, so that `ask` would not count a new visit. It stores nothing."""
        with self._store.transaction() as connection:
            stored = self._desk.stored_id(connection, inputs.as_id(id), times.now(self._zone), group)
            return bool(visitors.offers_of(connection, [stored]))

    def tell(
        self,
        id: Id,
        bought: bool | None = None,
        *,
        value: float | None = None,
        units: float | None = None,
        revenue: float | None = None,
        at: Any = None,
        group: Any = None,
    ) -> None:
        """Report whether a visitor bought, or an auction's ``revenue``. The report with the latest time stands.

        A sale is worth its margin, unless you give its ``units`` or its ``value``: all the profit that it has brought
        so far. Without ``bought``, any amount but 0 is a sale. Telling only ``bought=True`` again keeps the amount.
        """
        amounts = {"value": value, "units": units, "revenue": revenue}
        self.tell_many(
            [id], None if bought is None else [bought], at=at, group=None if group is None else [group], **amounts
        )

    def tell_many(
        self,
        ids: Iterable[Id],
        bought: Any = None,
        *,
        value: Any = None,
        units: Any = None,
        revenue: Any = None,
        at: Any = None,
        group: Any = None,
    ) -> None:
        """`tell` for many visitors, all or none. Each argument is one value, a list, or is keyed by id."""
        who = Visitors.of(ids, at, group, self._zone)
        self._tell(who, Given(bought, revenue, value, units).told(self.mechanism, who.ids, ids))

    def tell_each(self, calls: Iterable[Mapping[str, Any]]) -> None:
        """Many calls of `tell`, all or none. Each is a dict of its arguments, so they need not give the same ones."""
        calls, outcome = list(calls), vars(Given()).keys()
        checks.require_known("argument of tell", chain.from_iterable(calls), ["id", "at", "group", *outcome])
        ids, at, groups = ([each.get(name) for each in calls] for name in ("id", "at", "group"))
        who = Visitors.of(ids, at, groups, self._zone)
        self._tell(who, told_each(self.mechanism, who.ids, [Given(*map(each.get, outcome)) for each in calls]))

    def _tell(self, who: Visitors, outcomes: list[visitors.Row]) -> None:
        with self._store.transaction() as connection:
            visits = self._desk.visits(connection, who)
            serving.tell(connection, self._zone, visits, outcomes, who.moments, self.mechanism)
            due = tallies.is_due(connection)
        self._after_traffic(due)

    def record(
        self,
        day: Any,
        visitors: Any = None,
        sales: Any = None,
        as_of: Any = None,
        *,
        value: Any = None,
        units: Any = None,
        revenue: Any = None,
        shares: Any = None,
        replace: bool = False,
    ) -> None:
        """Store a day's counts. Recording a day again revises it, and a record stands in place of that day's asks.

        It also takes a DataFrame or a file alone, with the columns ``day``, any of ``by``, ``price``, ``visitors``,
        ``sales`` and any ``value``, ``units`` or ``revenue``. In a catalog it revises only the groups that it names.

        Args:
            day: The day of the visits, to which their sales belong.
            visitors: A list in the order of `allocation`, or a Series indexed like it.
            sales: Their sales so far, in the same form.
            as_of: When the counts were taken; by default now.
            value: The profit that those sales have brought so far, as a total for each price.
            units: In place of ``value``, the units that they took.
            revenue: In a first-price auction, what they paid.
            shares: The split that served the day, if it was not an allocation of this test.
            replace: Let the record stand even though `ask` saw over twice as many visitors that day.
        """
        if self.mechanism.sees_revenue:
            raise InputError("A second-price test learns from each auction's revenue; use ask and tell, not record.")
        recording = Recording(day, visitors, sales, Given(None, revenue, value, units), as_of, shares, replace)
        with self._store.transaction(exclusive=True) as connection:
            self._desk.record(connection, recording)
            budgeted = Plan.read(connection).limits.loss_budget is not None
        if budgeted:
            self._keep_up()

    def refresh(self) -> None:
        """Refit now, after any refit that is under way, and store the new allocation."""
        refit(self._store)

    def refresh_if_due(self) -> None:
        """With ``auto_refresh``, start a background refit if one is due. `ask` and `tell` do this themselves."""
        if self._plan().auto_refresh:
            background.refit_if_due(self._store)

    def allocation(self, wait: bool = True) -> pd.Series:
        """The share of traffic that each price should get. In a catalog each group's shares add up to 1.

        With ``auto_refresh`` it first refits for any new `record`, unless it is not to ``wait``.
        """
        if wait:
            self._catch_up()
        with self._store.transaction() as connection:
            found = self._desk.allocation(connection)
        self._look()
        return found

    def weights(self, total: int = PERCENT) -> pd.Series:
        """The `allocation` as whole numbers that add up to ``total`` in each group, for a feature-flag tool."""
        return as_weights(self.allocation(), total)

    def status(self) -> Status:
        """Whether the test is paused, and how its refits are going. It fits no model."""
        failure = background.failure(self._store)
        with self._store.transaction() as connection:
            return read_status(connection, self._desk.pauses(connection), failure)

    def prices(self, day: Any = None) -> pd.Series:
        """With ``one_price``, each group's price for a day, by default today. Once given, it stays that day's."""
        ordinal = times.now(self._zone).day if day is None else times.as_days([day], self._zone)[0]
        self._catch_up()
        with self._store.transaction() as connection:
            return self._desk.prices(connection, ordinal)

    def _catch_up(self) -> None:
        with self._store.transaction() as connection:
            behind = Plan.read(connection).auto_refresh and events.unfitted_record(connection)
        if behind:
            refit(self._store, only_for_new_records=True)

    def allocations(self) -> pd.DataFrame:
        """Every allocation so far, by the number that `history` and `records` give: its time, prices and shares."""
        with self._store.transaction() as connection:
            table = self._desk.allocations(connection)
        return table.assign(set_at=self._timestamps(table["set_at"]))

    def counts(self) -> pd.DataFrame:
        """Visitors and sales so far at each price."""
        with self._store.transaction() as connection:
            return self._desk.counts(connection)

    def report(self) -> "Report | CatalogReport":
        """Profit at each price, and whether to stop: a `Report`, or for a catalog a `CatalogReport`."""
        return self._desk.report(self._store, background.failure(self._store))

    def history(self) -> pd.DataFrame:
        """Every offer: id, price, probability, outcome (no report counts as no sale), and the times of both.

        If any were told, it has each sale's ``value`` and ``units``. ``allocation`` is the one that served it, and
        ``moved`` marks an offer that was not the visitor's first.
        """
        with self._store.transaction() as connection:
            table, offers = self._desk.offers(connection)
        return table.assign(
            asked_at=self._timestamps(offers["at"]),
            told_at=self._timestamps(offers["told_at"]),
            allocation=offers["allocation"].astype("Int64"),
            moved=offers["move"] > 0,
        )

    def records(self) -> pd.DataFrame:
        """Every `record` call, revisions included: a row per day, ``as_of`` and price, with the share it had."""
        with self._store.transaction() as connection:
            return self._desk.records(connection)

    def export(self, path: str | os.PathLike[str], records: bool = False) -> int:
        """Write `history` as .csv, .xlsx or .parquet; or `records`, if asked or if there are no offers.

        Returns the number of rows.
        """
        table = self.records() if records else self.history()
        table = self.records() if table.empty else table
        self.write(table, path)
        return len(table)

    def write(self, table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
        """Write any table as `export` would: labels stay text, and the test's own file is never overwritten."""
        self._store.protect(path)
        export(table, path)

    def add_groups(self, catalog: Any, cost: float | str | None = None) -> None:
        """Add groups from a table like the first, or bring back retired ones. They start from their relatives."""
        self._change(self._desk.add_groups, catalog, cost)

    def retire_group(self, group: Any) -> None:
        """Take a group, or a list of them, out of the test. Its data still counts, and its visitors can be told."""
        self._change(self._desk.retire_group, group)

    def add_price(self, price: float, margin: float | None = None, *, group: Any = None) -> None:
        """Add a price to the test, or bring back a retired one. It starts with an even share."""
        self._desk.add_price(self._store, checks.as_number(price, "price", low=0), margin, group)
        self._keep_up()

    def retire_price(self, price: float, *, everyone: bool = False, group: Any = None) -> None:
        """Offer a price to no new visitor. With ``everyone``, those who hold it get another when they return.

        Its data still shapes the curve, and its visitors can still be told.
        """
        self._change(self._desk.retire_price, price, bool(everyone), group)

    def set_limits(self, *, group: Any = None, **changes: Any) -> None:
        """Change fields of the `Limits`, of all groups or of one. A new budget or control lets a spent test go on."""
        checks.require_known("limit", changes, asdict(Limits()))
        self._change(self._desk.set_limits, changes, group)

    def set_stopping(self, **changes: Any) -> None:
        """Change fields of the test's `Stopping`, or ``matures``, which then overrules the late changes seen so far."""
        with self._changing() as (connection, plan):
            plan.set_stopping(changes)
            if "matures" in changes:
                plan.window_set_on = int(self._desk.clock(connection)[0])

    def set_stock(self, left: float | None, horizon: int | None = None, *, group: Any = None) -> None:
        """Say how many units are ``left`` after the sales told so far, and if that has changed, the visitors to come.

        ``None`` lifts the limit. In a catalog the units are those of a ``group``, or a Series of them by group,
        and the visitors are those of all groups.
        """
        self._change(self._desk.set_stock, left, horizon, group)

    def add_stock(self, units: float, *, group: Any = None) -> None:
        """Add a delivery to the stock. In a catalog it is that of a ``group``, or a Series of them by group."""
        self._change(self._desk.add_stock, units, group)

    def exclude(self, days: Any) -> None:
        """Set aside a date, or a list of them. Their counts stay in the log, and out of the shares and the report."""
        self._mark(days, sound=False)

    def restore(self, days: Any) -> None:
        """Count these days after all, whether you or the test set them aside. Later ones are then held against them."""
        self._mark(days, sound=True)

    def _mark(self, days: Any, sound: bool) -> None:
        given = set(times.as_days(days, self._zone))
        with self._changing() as (connection, plan):
            held = self._desk.clock(connection)[1]
            all_past = max(given, default=0) < times.now(self._zone).day
            if all_past and not given & {*held, *plan.excluded, *plan.restored}:
                span = f"; it has some from {times.day_name(held[0])} to {times.day_name(held[-1])}" if held else " yet"
                raise InputError(f"This test has no visitors on {days!s}{span}.")
            plan.mark(given, sound)
            events.append(connection, "marked", {"days": sorted(given), "sound": sound})

    def set_auto_refresh(self, on: bool) -> None:
        """Turn refitting as data arrives on or off, for every server."""
        with self._changing() as (_, plan):
            plan.auto_refresh = bool(on)

    def pause(self, price: float | None = None, *, everyone: bool = False, group: Any = None) -> None:
        """Give every new visitor ``price``: by default the control, or else the price with the largest share.

        With ``everyone``, returning visitors get it too, until `resume`. In a catalog it is for all groups or for one,
        and a group with no control gets its list price.
        """
        self._change(self._desk.pause, price, everyone, group)

    def resume(self, *, group: Any = None) -> None:
        """End the pause of the whole test, or of one group. Returning visitors get their own offers again."""
        self._change(self._desk.resume, group)

    def _change(self, change: Callable[..., None], *arguments: Any) -> None:
        with self._store.transaction() as connection:
            change(connection, *arguments)
        self._keep_up()

    def _plan(self) -> Plan:
        with self._store.transaction() as connection:
            return Plan.read(connection)

    @contextmanager
    def _changing(self) -> Iterator[tuple[sa.Connection, Plan]]:
        with self._store.transaction() as connection, self._desk.changing(connection) as plan:
            yield connection, plan
        self._keep_up()

    def _timestamps(self, seconds: pd.Series) -> pd.Series:
        return pd.to_datetime(seconds.astype(float), unit="s", utc=True).dt.round("us").dt.tz_convert(self._zone)

    def _after_traffic(self, upkeep_is_due: bool) -> None:
        if upkeep_is_due:
            self._keep_up(upkeep.if_unclaimed)
        self._look()

    def _keep_up(self, work: Callable[[Store], None] = upkeep.run) -> None:
        """The caller's work is stored, so this cannot fail it. The report says so if the tally falls behind."""
        try:
            work(self._store)
        except Exception:
            background.logger.exception("Could not bring the tally and the loss budget up to date.")

    def _look(self) -> None:
        """Now and then, see whether a refit is due. The caller's work is stored, so this cannot fail it."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _BETWEEN_LOOKS
            try:
                self.refresh_if_due()
            except Exception:
                background.logger.exception("Could not start a refit; the last allocation stays in force.")

    def __repr__(self) -> str:
        shares = self.allocation()
        return f"Experiment({self._store.name!r})\n{self.counts().join(shares, on=shares.index.names)}"
