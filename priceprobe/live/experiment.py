"""`Experiment`: a price test on real traffic. Serving reads the stored allocation and never loads torch."""

import hashlib
import json
import os
import time
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import asdict, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import sqlalchemy as sa

from priceprobe import checks
from priceprobe.limits import Limits
from priceprobe.live import background, inputs, log
from priceprobe.live.export import export
from priceprobe.live.plan import Plan, changing
from priceprobe.live.store import Store, append, every, latest, reports, unfitted_record, visits

if TYPE_CHECKING:
    from priceprobe.live.report import Report

_COLUMNS = sa.select(visits.c.id, visits.c.seq, visits.c.price, visits.c.probability)
_FIND = _COLUMNS.where(visits.c.id.in_(sa.bindparam("ids", expanding=True)))
_ADD_REPORT = reports.insert()


class Offer(NamedTuple):
    """A price, and the probability with which it was drawn."""

    price: float
    probability: float


class Experiment:
    """A durable test, safe to share between threads, processes and, on PostgreSQL, machines.

    Get one from `create` or `open`. A call that returns has been stored; one that raises has changed nothing.
    """

    def __init__(self, store: Store) -> None:
        store.verify()
        self._store = store
        plan = self._plan()
        self.kind, self._seed, self._zone = plan.kind, plan.seed, ZoneInfo(plan.timezone)
        self._next_look = 0.0

    @classmethod
    def create(
        cls,
        where: str | os.PathLike[str],
        prices: Any = None,
        cost: float = 0.0,
        seed: int = 0,
        *,
        margin: Any = None,
        reserves: Any = None,
        auction: str | None = None,
        unsold: float = 0.0,
        policy: str = "auto",
        options: dict[str, Any] | None = None,
        prior: Any = None,
        horizon: int | None = None,
        limits: Limits | None = None,
        timezone: str = "UTC",
        auto_refresh: bool = True,
    ) -> Self:
        """Start a test. It never overwrites anything.

        Args:
            where: A path for SQLite, or a ``postgresql://`` URL.
            prices: The prices to test, with a unit ``cost`` or a ``margin`` for each.
            seed: With the visitor's id and the allocation, it decides the offer.
            reserves: The reserves to test instead, with ``auction="second-price"`` and the worth of an ``unsold`` item.
            policy: A name, with ``options`` as for `policies.make`.
            prior: A `Fit` or a model to start from, with whatever data it holds.
            horizon: Visitors expected in all, if known.
            limits: A control price, and guardrails.
            timezone: Where a day begins and ends, such as ``"Europe/Paris"``.
            auto_refresh: Whether to refit as data arrives. If not, call `refresh`.
        """
        if (prices is None) == (reserves is None):
            raise ValueError("Give either prices= for a posted price or reserves= for an auction.")
        if reserves is not None or auction is not None:
            checks.require_second_price(auction)
        if (cost or margin is not None) if auction else unsold:
            raise ValueError("cost= and margin= are for posted prices, and unsold= is for auctions; drop the other.")
        if not isinstance(policy, str):
            raise ValueError(f"policy must be a name, as only data is stored, not {policy!r}; see options= and prior=.")
        try:
            ZoneInfo(timezone), json.dumps(options)
        except (ZoneInfoNotFoundError, IsADirectoryError, TypeError) as error:
            raise ValueError(f"{error}; give a zone like 'Europe/Paris', and options as plain values.") from None
        if not isinstance(limits, Limits | None):
            raise ValueError(f"limits must be a priceprobe.Limits, not {limits!r}.")
        listed = checks.as_prices(prices if reserves is None else reserves)
        plan = Plan(
            kind="auction" if auction else "posted",
            prices=listed.tolist(),
            margin=checks.as_margin(listed, cost, margin).tolist(),
            cost=float(cost) if margin is None else None,
            seed=checks.as_count(seed, "seed", low=0),
            policy=policy.strip().lower(),
            options=options or {},
            horizon=None if horizon is None else checks.as_count(horizon, "horizon"),
            unsold=checks.as_number(unsold, "unsold", low=0),
            timezone=timezone,
            auto_refresh=bool(auto_refresh),
            limits=limits or Limits(),
        )
        # The default starts from an even split, which needs no model.
        shares = [1 / len(listed)] * len(listed)
        record: dict[str, Any] = {}
        if plan.policy != "auto" or options or prior is not None:
            from priceprobe.live.refit import first_shares

            shares, record = first_shares(plan, prior)
        first = {
            "plan": asdict(plan),
            "refit": {"shares": shares, "arrivals": 0, "record": 0},
            "allocation": plan.allocation(shares),
        }
        store = Store(where)
        store.create(first | ({"prior": record} if record else {}))
        return cls(store)

    @classmethod
    def open(cls, where: str | os.PathLike[str], timeout: float = 30.0) -> Self:
        """Open a test. A call waits up to ``timeout`` seconds for a locked database."""
        return cls(Store(where, checks.as_positive(timeout, "timeout")))

    def close(self) -> None:
        self._store.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, id: str, at: Any = None) -> Offer:
        """The visitor's offer. The first call records the visit; later ones give the same offer."""
        return self.ask_many([id], at)[0]

    def ask_many(self, ids: Iterable[str], at: Any = None) -> list[Offer]:
        """`ask` for many visitors in one transaction, with one time or a time each."""
        ids = inputs.as_ids(ids)
        moments = self._moments(at, ids)
        with self._store.transaction() as connection:
            allocation = latest(connection, "allocation")
            bounds = list(accumulate(allocation["shares"]))
            rows: dict[str, dict[str, Any]] = {}
            for id, (seconds, day) in zip(ids, moments, strict=True):
                digest = hashlib.blake2b(f"{self._seed}:{id}".encode(), digest_size=6).digest()
                arm = bisect_right(bounds, int.from_bytes(digest) / 2**48 * bounds[-1])
                offer = {"price": allocation["prices"][arm], "probability": allocation["shares"][arm]}
                rows.setdefault(id, {"id": id, "at": seconds, "day": day, **offer})
            if rows:
                # In one order everywhere, so that overlapping calls cannot deadlock.
                connection.execute(self._store.add_visit, [rows[id] for id in sorted(rows)])
            found = _find(connection, ids)
        self._look()
        return [Offer(found[id].price, found[id].probability) for id in ids]

    def tell(self, id: str, bought: bool | None = None, *, revenue: float | None = None, at: Any = None) -> None:
        """Report whether a visitor bought, or what an auction paid. The report with the latest time stands."""
        self.tell_many([id], None if bought is None else [bought], revenue=revenue, at=at)

    def tell_many(self, ids: Iterable[str], bought: Any = None, *, revenue: Any = None, at: Any = None) -> None:
        """`tell` for many visitors, all or none. Each argument is one value, or one per id."""
        ids = inputs.as_ids(ids)
        name, given, other = ("bought", bought, revenue) if self.kind == "posted" else ("revenue", revenue, bought)
        if given is None or other is not None:
            raise ValueError(f"In this {self.kind} test, tell takes {name}= and nothing else about the outcome.")
        values, moments = inputs.for_each(given, ids, name), self._moments(at, ids)
        with self._store.transaction() as connection:
            found = _find(connection, ids)
            for id in ids:
                if id not in found:
                    raise ValueError(f"Unknown id {id!r}; only a visitor who was given an offer by ask can be told.")
            if self.kind == "posted":
                values = [inputs.as_bought(each) for each in values]
            else:
                values = checks.as_auctions([found[id].price for id in ids], values)[1].tolist()
            rows = [
                {"visit": found[id].seq, "value": value, "at": seconds, "day": day}
                for id, value, (seconds, day) in zip(ids, values, moments, strict=True)
            ]
            if rows:
                connection.execute(_ADD_REPORT, rows)
        self._look()

    def record(self, day: Any, visitors: Any, sales: Any, as_of: Any = None) -> None:
        """Store a day's counts as known at ``as_of`` (by default now). Recording a day again revises it.

        The counts are lists in the order of `allocation`, or Series indexed by price. A sale belongs to the day of
        the visit.
        """
        if self.kind == "auction":
            raise ValueError("An auction test learns from each auction's revenue; use ask and tell, not record.")
        ordinal = inputs.as_day(day, self._zone)
        seconds, known = inputs.as_moment(as_of, self._zone)
        if known < ordinal and as_of is not None:
            raise ValueError(f"as_of={as_of!r} is before the day itself, {inputs.day_name(ordinal)}; check both.")
        with self._store.transaction(exclusive=True) as connection:
            plan = Plan.read(connection)
            prices = np.array(plan.prices)
            shown, sold = (inputs.by_price(visitors, prices, "visitors"), inputs.by_price(sales, prices, "sales"))
            checks.as_counts(shown, sold, prices)
            asked = connection.scalar(sa.select(visits.c.seq).where(visits.c.day == ordinal).limit(1))
            if asked and all(each["day"] != ordinal for each in every(connection, "record")):
                raise ValueError(f"{inputs.day_name(ordinal)} has visitors from ask, who would count twice; use tell.")
            when = {"day": ordinal, "as_of": seconds, "age": max(known - ordinal, 0)}
            append(connection, "record", when | {"visitors": shown.tolist(), "sales": sold.tolist()})

    def refresh(self) -> None:
        """Refit now, after any refit that is under way, and store the new allocation."""
        from priceprobe.live.refit import refit

        refit(self._store)

    def allocation(self) -> pd.Series:
        """The share of traffic that each price should get. With ``auto_refresh`` it allows for every `record`."""
        with self._store.transaction() as connection:
            behind = Plan.read(connection).auto_refresh and unfitted_record(connection)
        if behind:
            self.refresh()
        with self._store.transaction() as connection:
            stored = latest(connection, "allocation")
        self._look()
        return pd.Series(stored["shares"], pd.Index(stored["prices"], name="price"), name="share")

    def counts(self) -> pd.DataFrame:
        """Visitors and sales so far at each price."""
        with self._store.transaction() as connection:
            plan, days = log.days(connection)
        visitors, sales = log.totals(plan, days).astype(int)
        return pd.DataFrame({"price": plan.prices, "visitors": visitors, "sales": sales})

    def report(self) -> "Report":
        """Profit at each price, and whether to stop."""
        from priceprobe.live.report import Report

        return Report(self._store)

    def history(self) -> pd.DataFrame:
        """Every offer: id, price, probability, outcome (no report counts as no sale), and the times of both."""
        with self._store.transaction() as connection:
            offers = log.offers(connection)
        value = offers["value"].fillna(0)
        times = {
            name: pd.to_datetime(offers[column].astype(float), unit="s", utc=True)
            .dt.round("us")
            .dt.tz_convert(self._zone)
            for name, column in (("asked_at", "at"), ("told_at", "told_at"))
        }
        outcome = {"bought": value > 0} if self.kind == "posted" else {"revenue": value}
        return offers[["id", "price", "probability"]].assign(**outcome, **times)

    def records(self) -> pd.DataFrame:
        """Every `record` call, revisions included: a row per day, ``as_of`` and price."""
        with self._store.transaction() as connection:
            stored, prices = every(connection, "record"), Plan.read(connection).prices
        rows = [
            (inputs.day_name(each["day"]), pd.Timestamp(each["as_of"], unit="s", tz=self._zone), price, int(n), int(s))
            for each in stored
            for price, n, s in zip(prices, each["visitors"], each["sales"], strict=False)
        ]
        return pd.DataFrame(rows, columns=["day", "as_of", "price", "visitors", "sales"])

    def export(self, path: str | os.PathLike[str], records: bool = False) -> int:
        """Write `history` as .csv, .xlsx or .parquet; or `records`, if asked or if there are no offers.

        Returns the number of rows.
        """
        self._store.protect(path)
        table = self.records() if records else self.history()
        table = self.records() if table.empty else table
        export(table, path)
        return len(table)

    def add_price(self, price: float, margin: float | None = None) -> None:
        """Add a price to the test, or bring back a retired one. It starts with an even share."""
        price = checks.as_number(price, "price", low=0)
        with changing(self._store) as (connection, plan):
            back = [each for each in plan.retired if abs(each - price) <= checks.TIE * price]
            if back and margin is None:
                plan.retired.remove(back[0])
                return
            if (margin is None) == (plan.cost is None):
                raise ValueError(f"Give margin= for {price:g} exactly when the test was created with margins.")
            if self.kind == "auction" and latest(connection, "prior").get("data"):
                raise ValueError("This test started from an auction fit, which holds for its own reserves only.")
            plan.prices = checks.as_prices([*plan.prices, price]).tolist()
            plan.margin.append(price - (plan.cost or 0) if margin is None else checks.as_number(margin, "margin"))

    def retire_price(self, price: float) -> None:
        """Offer a price to no new visitor. Its data still shapes the curve, and its visitors can still be told."""
        with changing(self._store) as (_, plan):
            listed = plan.prices[checks.positions(checks.as_number(price, "price"), np.array(plan.prices))]
            plan.retired = sorted({*plan.retired, listed})
            if not plan.active.any() or listed == plan.paused:
                raise ValueError(f"{price:g} is the only price being served; add another or resume first.")

    def set_limits(self, **changes: Any) -> None:
        """Change fields of the test's `Limits`. A new loss budget or control lets an overspent test go on."""
        with changing(self._store) as (_, plan):
            for name in changes.keys() - asdict(plan.limits).keys():
                raise checks.unknown("limit", name, asdict(plan.limits))
            plan.limits = replace(plan.limits, **changes)
            plan.overspent &= not changes.keys() & {"loss_budget", "control"}

    def set_auto_refresh(self, on: bool) -> None:
        """Turn refitting as data arrives on or off, for every server."""
        with changing(self._store) as (_, plan):
            plan.auto_refresh = bool(on)

    def pause(self, price: float | None = None) -> None:
        """Give every new visitor ``price``: by default the control, or else the price with the largest share."""
        with changing(self._store) as (connection, plan):
            price = plan.limits.control if price is None else price
            price = plan.prices[np.argmax(latest(connection, "allocation")["shares"])] if price is None else price
            active = np.array(plan.prices)[plan.active]
            plan.paused = float(active[checks.positions(price, active)])

    def resume(self) -> None:
        with changing(self._store) as (_, plan):
            plan.paused = None

    def _plan(self) -> Plan:
        with self._store.transaction() as connection:
            return Plan.read(connection)

    def _moments(self, at: Any, ids: list[str]) -> list[tuple[float, int]]:
        if isinstance(at, str) or not isinstance(at, Iterable):
            return [inputs.as_moment(at, self._zone)] * len(ids)
        return [inputs.as_moment(each, self._zone) for each in inputs.for_each(at, ids, "at")]

    def _look(self) -> None:
        """At most once a second, see whether a refit is due. The caller's work is stored, so this cannot fail it."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + 1
            try:
                if self._plan().auto_refresh:
                    background.refit_if_due(self._store)
            except OSError:
                background.logger.exception("Could not start a refit; the last allocation stays in force.")

    def __repr__(self) -> str:
        return f"Experiment({self._store.name!r})\n{self.counts().assign(share=self.allocation().to_numpy())}"


def _find(connection: sa.Connection, ids: list[str]) -> dict[str, Any]:
    parts = (connection.execute(_FIND, {"ids": ids[start : start + 900]}) for start in range(0, len(ids), 900))
    return {row.id: row for part in parts for row in part}
