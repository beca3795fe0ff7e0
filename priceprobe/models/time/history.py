"""A summary of fixed size that keeps blocks apart in time: recent ones singly, older ones merged."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from priceprobe.models.base import PriceModel
from priceprobe.outcomes import REVISABLE

_RECENT = 8  # latest blocks, never merged
#: The oldest a block can be and still wait for sales.
MAX_LAG = 64


@dataclass
class Slot:
    """Neighbouring blocks, taken together."""

    counts: Tensor  # (statistics, runs, prices)
    blocks: int = 1
    #: Set while sales may still come.
    age: int | None = None
    labels: list[Hashable] = field(default_factory=list)
    #: False if it has no order in time among the slots before it.
    timed: bool = True


class History:
    """Slots in order of time."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []

    def add(self, counts: Tensor, label: Hashable | None = None, age: int | None = None, timed: bool = True) -> None:
        """Add a new block, or an increment to the block called ``label``."""
        age = age if age is not None and age < MAX_LAG else None
        if label is not None:
            for slot in reversed(self.slots):
                if label in slot.labels:
                    slot.counts = (slot.counts + counts).clamp(min=0)
                    slot.age = age if slot.blocks == 1 else None
                    return
        self.slots.append(Slot(counts, age=age, labels=[] if label is None else [label], timed=timed))

    def stacked(self) -> Tensor:
        """``(statistics, runs, slots, prices)``"""
        return torch.stack([slot.counts for slot in self.slots], 2)

    def blocks_after(self) -> list[int]:
        """How many blocks came after each slot."""
        total, after = sum(slot.blocks for slot in self.slots), []
        for slot in self.slots:
            total -= slot.blocks
            after.append(total)
        return after

    def forget(self, keep: Tensor) -> None:
        """Empty the slots where the ``(runs, slots)`` mask is false."""
        for slot, kept in zip(self.slots, keep.T, strict=True):
            slot.counts = slot.counts * kept[:, None]

    def mergeable(self, waiting: int = 0) -> int:
        """How many of the oldest slots may merge, if blocks younger than ``waiting`` must stay apart."""
        older = self.slots[:-_RECENT]
        return next((i for i, slot in enumerate(older) if slot.age is not None and slot.age < waiting), len(older))

    def merge(self, size: int, waiting: int = 0, combine: Callable[[list[int]], Tensor] | None = None) -> None:
        """Merge the mergeable slots down to ``size``, so that a slot's length grows with its distance from now.

        ``combine`` gives the counts for a group of slots, by position. By default it is their sum.
        """
        count, after = self.mergeable(waiting), self.blocks_after()
        groups = [[index] for index in range(count)]

        def coarseness(left: int) -> float:
            members = groups[left] + groups[left + 1]
            return sum(self.slots[each].blocks for each in members) / (after[members[-1]] + 1)

        while len(groups) > size:
            left = min(range(len(groups) - 1), key=coarseness)
            groups[left : left + 2] = [groups[left] + groups[left + 1]]
        merged = []
        for group in groups:
            slots = [self.slots[index] for index in group]
            if len(slots) > 1:
                counts = combine(group) if combine else torch.stack([slot.counts for slot in slots]).sum(0)
                labels = [label for slot in slots for label in slot.labels][-REVISABLE:]
                slots = [Slot(counts, sum(slot.blocks for slot in slots), labels=labels)]
            merged += slots
        self.slots[:count] = merged


class TimedModel(PriceModel):
    """A model that keeps a `History`, with its statistics in ascending order of price."""

    order: Tensor

    def __init__(self, prices: Any) -> None:
        super().__init__(prices)
        self.register_buffer("order", self.x.argsort())
        self.reset()

    def reset(self, runs: int | None = None) -> Self:
        self.history = History()
        return super().reset(runs)

    def slots(self) -> list[Slot]:
        """The history, up to date."""
        return self.history.slots

    def spread(self, runs: int) -> Self:
        slots, totals = self.slots(), self._spreadable(runs)
        self.reset(runs)
        self.history.slots = [
            replace(slot, counts=slot.counts.to(self.prices).expand(-1, runs, -1), labels=[]) for slot in slots
        ]
        self.visitors, self.sales = totals.visitors, totals.sales
        return self

    def get_extra_state(self) -> dict[str, Any]:
        slots = [vars(slot) | {"counts": slot.counts.tolist(), "labels": list(slot.labels)} for slot in self.slots()]
        return super().get_extra_state() | {"history": slots}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.history.slots = [
            Slot(**slot | {"counts": self.prices.new_tensor(slot["counts"]), "labels": list(slot["labels"])})
            for slot in state["history"]
        ]
