"""What a model of a whole catalog takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from priceprobe.core.groups import Groups


class CatalogBelief(Protocol):
    def draws(self, n: int) -> Iterator[Tensor]:
        """``(n, runs, members, prices)`` for each of `Groups.batches` in turn, drawn jointly across them all."""


class CatalogModel(ABC):
    """A posterior over the demand of all groups at once. It holds settings, and no data."""

    @abstractmethod
    def posterior(self, groups: Groups, visitors: Tensor, sales: Tensor, earlier: Any = None) -> CatalogBelief:
        """Given ``(runs, groups, prices)`` counts, which allow for blocks, lag and drift and so need not be whole.

        ``earlier`` is only a place to start from: a policy's last answer, or a rough fit of the default model.
        """


@dataclass(frozen=True)
class Drawn:
    """A `CatalogBelief` held as ``(draws, runs, groups, prices)`` values."""

    groups: Groups
    values: Tensor

    def draws(self, n: int) -> Iterator[Tensor]:
        chosen = torch.randperm(len(self.values))[torch.arange(n) % len(self.values)]
        return (batch.of(self.values)[chosen] for batch in self.groups.batches)
