"""A test's log up to some point, with what a refit and the upkeep ask of it. A catalog answers in its own way."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
import sqlalchemy as sa

from priceprobe.live.accounts import Accounts
from priceprobe.live.catalog import allocating
from priceprobe.live.catalog.accounts import CatalogAccounts
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.catalog.log import CatalogLog
from priceprobe.live.days import Days
from priceprobe.live.log import Log
from priceprobe.live.plan import Plan, changing
from priceprobe.live.store import events
from priceprobe.live.store.tallies import Mark
from priceprobe.live.store.transactions import Transactions
from priceprobe.live.tally import FEWEST_ROWS, MOST_ROWS

#: A share for each price, or ``None`` for one that is retired.
Shares = list[float | None]
#: A spent budget opens again only if late sales or a correction show that under this share of it was lost.
_MISTAKEN = 0.5


class Snapshot(ABC):
    """Only `wanted` needs a model, so only it loads torch."""

    log: Log | CatalogLog

    @staticmethod
    def read(connection: sa.Connection, mark: Mark | None = None) -> "Snapshot":
        """The log up to ``mark``, or all of it."""
        if Plan.read(connection).catalog:
            return _OfCatalog(CatalogLog.read(connection, mark))
        return _OfProduct(Log.read(connection, mark))

    def budget_used(self) -> float:
        """The money lost against the control, if there is a loss budget. With none, nothing needs working out."""
        return 0.0 if self.log.plan.limits.loss_budget is None else self._lost()

    def is_overspent(self, used: float, now: Plan) -> bool:
        """Whether the budget is spent. If the plan has changed since the log was read, what it says ``now`` stands."""
        if now != self.log.plan:
            return now.overspent
        return bool(now.limits.overspent(-used / (_MISTAKEN if now.overspent else 1)))

    @property
    @abstractmethod
    def days(self) -> Days | CatalogDays: ...

    @abstractmethod
    def _lost(self) -> float: ...

    @abstractmethod
    def sale_at_stake(self) -> float:
        """About the most money that one visitor can lose."""

    @abstractmethod
    def rows_between_upkeeps(self) -> tuple[int, int]:
        """The fewest and the most visits and reports."""

    @abstractmethod
    def wanted(self, transaction: Transactions) -> Shares:
        """The policy's shares. While the latest counts are broken, they are those that it last wanted."""

    @abstractmethod
    def store_refit(self, connection: sa.Connection, wanted: Shares, read: events.Event) -> None:
        """Log the shares that are ``wanted``, and how much of the log was ``read`` for them."""

    @abstractmethod
    def changing(self, connection: sa.Connection) -> AbstractContextManager[Plan]:
        """Edit the plan. It is stored with the allocation that follows, or not at all."""


class _OfProduct(Snapshot):
    log: Log

    def __init__(self, log: Log) -> None:
        self.log = log

    @cached_property
    def days(self) -> Days:
        return Days(self.log)

    def _lost(self) -> float:
        return Accounts(self.days).lost()

    def sale_at_stake(self) -> float:
        sales, total = self.days.values().by_price(1, len(self.days.prices))[:2, 0]
        return np.abs([self.days.margin, total / sales.clip(min=1)]).max() or 1.0

    def rows_between_upkeeps(self) -> tuple[int, int]:
        return FEWEST_ROWS, MOST_ROWS

    def wanted(self, transaction: Transactions) -> Shares:
        if self.days.trouble:
            with transaction() as connection:
                return events.latest(connection, "refit")["shares"]
        from priceprobe.live.replay import Replay

        with transaction() as connection:
            replay = Replay.read(connection, self.days, transaction)
        return replay.decide()

    def store_refit(self, connection: sa.Connection, wanted: Shares, read: events.Event) -> None:
        events.append(connection, "refit", {"shares": wanted} | read)

    def changing(self, connection: sa.Connection) -> AbstractContextManager[Plan]:
        return changing(connection)


class _OfCatalog(Snapshot):
    log: CatalogLog

    def __init__(self, log: CatalogLog) -> None:
        self.log = log

    @cached_property
    def days(self) -> CatalogDays:
        return CatalogDays(self.log)

    def _lost(self) -> float:
        return CatalogAccounts(self.days).lost()

    def sale_at_stake(self) -> float:
        """A catalog's visitors are spread over its groups, so it is what the average sale brings."""
        cells = self.days.cells
        return max(cells["money"].abs().sum() / max(cells["sales"].sum(), 1), self.log.groups.usual_margin.mean())

    def rows_between_upkeeps(self) -> tuple[int, int]:
        """The work grows with the catalog, and so does the wait, which keeps its cost per visitor the same."""
        log = self.log
        return max(FEWEST_ROWS, len(log.groups)), max(MOST_ROWS, len(log.group), len(log.tally.cells))

    def wanted(self, transaction: Transactions) -> Shares:
        if self.days.trouble:
            with transaction() as connection:
                return events.latest(connection, "wanted").get("shares", [])
        from priceprobe.live.catalog.replay import CatalogReplay

        return CatalogReplay(self.days).decide()

    def store_refit(self, connection: sa.Connection, wanted: Shares, read: events.Event) -> None:
        # Servers often read the latest refit, so a catalog's shares are kept out of it.
        events.append(connection, "wanted", {"shares": wanted})
        events.append(connection, "refit", read)

    def changing(self, connection: sa.Connection) -> AbstractContextManager[Plan]:
        return allocating.changing_plan(connection)
