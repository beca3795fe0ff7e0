"""A summary of fixed size that keeps blocks apart in time: recent ones singly, older ones merged."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from priceprobe.outcomes import REVISABLE

_RECENT = 8  # latest blocks, never merged
#: The oldest a block can be and still wait for sales.
MAX_LAG = 64
#: Slots are merged only once there are this many too many, which saves time.
MERGED_AT_ONCE = 8


@dataclass(frozen=True)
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
            for index, slot in reversed(list(enumerate(self.slots))):
                if label in slot.labels:
                    counts = (slot.counts + counts).clamp(min=0)
                    self.slots[index] = replace(slot, counts=counts, age=age if slot.blocks == 1 else None)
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
        """Multiply the counts by ``(runs, slots, prices or 1)`` weights."""
        pairs = zip(self.slots, keep.unbind(1), strict=True)
        self.slots = [replace(slot, counts=slot.counts * kept) for slot, kept in pairs]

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
