"""The one record that markets and logs hand to policies and models."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from priceprobe.core.errors import InputError
from priceprobe.core.values import Values

#: How many of the latest labelled blocks can still be revised.
REVISABLE = 256


@dataclass(frozen=True)
class Outcomes:
    """What one block of traffic (a batch, a day, a village) showed.

    Attributes:
        visitors: ``(runs, prices)`` customers offered each price.
        sales: ``(runs, prices)`` sales reported so far.
        block: A label. Sending it again revises the earlier record. ``None`` is a block that is never revised.
        age: Blocks that have passed since this one, while sales may still come. ``None`` means complete.
        arm: Auctions only. ``(runs, rounds)`` position of each round's reserve in the list of reserves.
        revenue: Auctions only. ``(runs, rounds)`` what each round paid.
        timed: False for blocks with no order in time, such as villages.
        groups: Auctions only, and only for code that sets ``takes_groups``. Each column of ``arm`` and ``revenue`` is
            then a group of rounds with one reserve, whose revenues no reserve lies between, and ``revenue`` is their
            mean. This is ``(2, runs, groups)``: how many they are, and their mean square over that mean squared.
        values: What the sales were worth, if that is not simply their margin.
    """

    visitors: Tensor
    sales: Tensor
    block: Hashable | None = None
    age: int | None = None
    arm: Tensor | None = None
    revenue: Tensor | None = None
    timed: bool = True
    groups: Tensor | None = None
    values: Values | None = None

    @staticmethod
    def of_auctions(reserves: Tensor, arm: Tensor, revenue: Tensor, groups: Tensor | None = None) -> "Outcomes":
        """The record of some auctions, from reserve and revenue alone.

        Revenue 0 at reserve 0 counts as a sale, as with a lone bidder: it says nothing against higher reserves.
        """
        record = object.__new__(_Auctions)
        vars(record).update(reserves=reserves, arm=arm, revenue=revenue, groups=groups)
        return record

    @staticmethod
    def joined(reserves: Tensor, parts: "list[Outcomes]") -> "Outcomes":
        """Several records of auctions as one."""
        arms, revenues = zip(*(each.rounds() for each in parts), strict=True)
        groups = None
        if any(each.groups is not None for each in parts):
            pairs = zip(parts, revenues, strict=True)
            groups = torch.cat(
                [paid.new_ones(2, *paid.shape) if a.groups is None else a.groups for a, paid in pairs], 2
            )
        return Outcomes.of_auctions(reserves, torch.cat(arms, 1), torch.cat(revenues, 1), groups)

    def moved(self, place: Tensor, size: int) -> "Outcomes":
        """The same outcomes on a list of ``size`` prices, in which each of this one's stands at ``place``."""
        empty = self.visitors.new_zeros(self.visitors.shape[0], size)
        visitors, sales = (empty.index_copy(1, place, each) for each in (self.visitors, self.sales))
        arm = None if self.arm is None else place.take(self.arm)
        values = None if self.values is None else self.values.moved(place.cpu().numpy(), size)
        return replace(self, visitors=visitors, sales=sales, arm=arm, values=values)

    def among(self, kept: Tensor) -> "Outcomes":
        """One run's outcomes at the prices in the mask ``kept``."""
        found = replace(self, visitors=self.visitors[:, kept], sales=self.sales[:, kept])
        if self.values is not None:
            place = np.where(kept.numpy(), kept.cumsum(0).numpy() - 1, -1)
            found = replace(found, values=self.values.moved(place, int(kept.sum())))
        if self.arm is None or self.revenue is None:
            return found
        rounds = kept[self.arm[0]]
        arm, groups = (
            (kept.cumsum(0) - 1)[self.arm[:, rounds]],
            None if self.groups is None else self.groups[..., rounds],
        )
        return replace(found, arm=arm, revenue=self.revenue[:, rounds], groups=groups)

    def of_run(self, run: int) -> "Outcomes":
        """A copy of one run's outcomes, on the CPU."""
        given = {name: getattr(self, name) for name in ("visitors", "sales", "arm", "revenue")}
        rows: dict[str, Any] = {
            name: torch.tensor(each[run : run + 1].tolist(), dtype=each.dtype)
            for name, each in given.items()
            if each is not None
        }
        return replace(self, **rows, values=None if self.values is None else self.values.of_run(run))

    def rounds(self) -> tuple[Tensor, Tensor]:
        """``arm`` and ``revenue``, for code that cannot work without them."""
        if self.arm is None or self.revenue is None:
            raise InputError("These outcomes have no auction rounds; build them with Outcomes.of_auctions.")
        return self.arm, self.revenue

    @property
    def auctions(self) -> float:
        """How many each run had."""
        return self.rounds()[0].shape[1] if self.groups is None else float(self.groups[0, 0].sum())

    def counted(self, values: Tensor) -> Tensor:
        """``(..., runs, rounds)`` values, each times the auctions that it stands for."""
        return values if self.groups is None else values * self.groups[0]

    def squared(self, revenue: Tensor) -> Tensor:
        """The mean square behind each ``revenue``, which may be on any scale."""
        return revenue.square() if self.groups is None else revenue.square() * self.groups[1]


class _Auctions(Outcomes):
    """Counts per reserve are worked out when first read. Most auction policies need only the rounds."""

    reserves: Tensor

    @cached_property
    def visitors(self) -> Tensor:
        return self._per_reserve(torch.ones_like(self.rounds()[1]))

    @cached_property
    def sales(self) -> Tensor:
        arm, revenue = self.rounds()
        return self._per_reserve(self.reserves.take(arm).sub_(revenue, alpha=2).le_(0))

    def _per_reserve(self, values: Tensor) -> Tensor:
        return values.new_zeros(values.shape[0], self.reserves.shape[0]).scatter_add_(
            1, self.rounds()[0], self.counted(values)
        )


def still_takes_groups(kind: type) -> bool:
    """A class's ``takes_groups``, unless it or a mixin has changed how it learns since that was declared."""
    for each in kind.__mro__:
        if "takes_groups" in vars(each):
            return vars(each)["takes_groups"]
        if vars(each).keys() & {"observe", "observe_revisions", "absorb", "learn"}:
            break
    return False


class Ledger:
    """Turns revised blocks into increments, for whatever keeps running totals."""

    def __init__(self) -> None:
        self.open: dict[Hashable, Outcomes] = {}
        self._closed: set[Hashable] = set()

    def state(self) -> dict[str, Any]:
        blocks = [[label, each.age, each.visitors.tolist(), each.sales.tolist()] for label, each in self.open.items()]
        values = [[label, each.values.state()] for label, each in self.open.items() if each.values is not None]
        return {"open": blocks, "closed": list(self._closed)} | ({"values": values} if values else {})

    @classmethod
    def from_state(cls, state: dict[str, Any], like: Tensor) -> "Ledger":
        ledger = cls()
        ledger._closed = set(state["closed"])
        for label, age, visitors, sales in state["open"]:
            ledger.open[label] = Outcomes(like.new_tensor(visitors), like.new_tensor(sales), label, age)
        for label, values in state.get("values", []):
            ledger.open[label] = replace(ledger.open[label], values=Values.from_state(values))
        return ledger

    def increment(self, outcomes: Outcomes) -> Outcomes:
        """What ``outcomes`` adds to all that came before. A refund makes it negative."""
        block = outcomes.block
        if block is None:
            return outcomes
        if block in self._closed:
            raise InputError(
                f"Block {block!r} is older than the latest {REVISABLE} and can no longer be revised; "
                "reset and replay the blocks with the corrected counts."
            )
        earlier = self.open.get(block)
        self.open[block] = outcomes
        if len(self.open) > REVISABLE:
            oldest = next(iter(self.open))
            del self.open[oldest]
            self._closed.add(oldest)
        if earlier is None:
            return outcomes
        if earlier.values is not None:
            outcomes = replace(outcomes, values=Values.joined([outcomes.values, earlier.values.weighted(-1)]))
        return replace(outcomes, visitors=outcomes.visitors - earlier.visitors, sales=outcomes.sales - earlier.sales)
