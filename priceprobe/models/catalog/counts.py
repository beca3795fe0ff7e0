"""A catalog's counts by day, or by any other block."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from priceprobe.core.checks import Array, Positions
from priceprobe.core.groups import Groups

#: With more blocks than this, or fewer groups in the average one, the blocks are not shared.
_MOST_SHARED, _LEAST_GROUPS = 1000, 1.5


@dataclass(frozen=True)
class CatalogCounts:
    """The cells that had visitors.

    Attributes:
        keys: ``(4, cells)`` run, block, group and position of the price.
        timed: Whether the blocks are numbered in order of time.
    """

    runs: int
    keys: Positions
    refusals: Array
    sales: Array
    timed: bool = True

    @classmethod
    def of(cls, visitors: Array, sales: Array) -> "CatalogCounts":
        """From ``(runs, blocks, groups, prices)`` counts."""
        at = visitors.nonzero()
        return cls(len(visitors), np.stack(at), (visitors[at] - sales[at]).clip(min=0), sales[at])

    def totals(self, groups: Groups) -> tuple[Tensor, Tensor]:
        """``(runs, groups, prices)`` visitors and sales."""
        return self.summed(self.keys[[0, 2, 3]], (self.runs, *groups.prices.shape))

    def summed(self, keys: Any, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        cell = np.ravel_multi_index(tuple(keys), shape)
        refusals, sales = (
            np.bincount(cell, each, np.prod(shape)).reshape(shape) for each in (self.refusals, self.sales)
        )
        return torch.from_numpy((refusals + sales).astype(float)), torch.from_numpy(sales.astype(float))

    def where(self, kept: Any) -> "CatalogCounts":
        return replace(self, keys=self.keys[:, kept], refusals=self.refusals[kept], sales=self.sales[kept])

    def merged(self) -> "CatalogCounts":
        """With cells that have the same keys added up."""
        shape = tuple(self.keys.max(1, initial=0) + 1)
        cells, cell = np.unique(np.ravel_multi_index(tuple(self.keys), shape), return_inverse=True)
        refusals, sales = (np.bincount(cell, each, len(cells)).astype(float) for each in (self.refusals, self.sales))
        return replace(self, keys=np.stack(np.unravel_index(cells, shape)), refusals=refusals, sales=sales)

    def weighted(self, weight: Array) -> "CatalogCounts":
        return replace(self, refusals=self.refusals * weight, sales=self.sales * weight)

    def lifted(self, level: Array) -> "CatalogCounts":
        """As they would be with no ``level`` in the log odds: a refusal on a good day counts for more."""
        return replace(self, refusals=self.refusals * np.exp(level))

    @property
    def blocks(self) -> int:
        return int(self.keys[1].max(initial=0)) + 1

    @property
    def are_shared(self) -> bool:
        """Whether the blocks are few, and are not mostly those of one group each."""
        _, block, group, _ = self.keys
        pairs = len(pd.unique(group * self.blocks + block))
        return 1 < self.blocks <= _MOST_SHARED and pairs >= _LEAST_GROUPS * len(pd.unique(block))
