"""What the models that keep blocks apart in time share."""

from dataclasses import replace
from typing import Any, Self

from torch import Tensor

from priceprobe.models.base import PriceModel
from priceprobe.models.time.history import History, Slot
from priceprobe.outcomes import Outcomes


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
        slots = self.slots()
        super().spread(runs)
        self.history.slots = [
            replace(slot, counts=slot.counts.to(self.prices).expand(-1, runs, -1), labels=[]) for slot in slots
        ]
        return self

    def _start_from(self, totals: Outcomes) -> None:
        self.visitors, self.sales = totals.visitors, totals.sales

    def get_extra_state(self) -> dict[str, Any]:
        slots = [vars(slot) | {"counts": slot.counts.tolist(), "labels": list(slot.labels)} for slot in self.slots()]
        return super().get_extra_state() | {"history": slots}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.history.slots = [
            Slot(**slot | {"counts": self.prices.new_tensor(slot["counts"]), "labels": list(slot["labels"])})
            for slot in state["history"]
        ]
