"""The protocol between a driver and the policy of a catalog."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from priceprobe.core.checks import Array, Mask, Positions
from priceprobe.core.groups import Groups
from priceprobe.core.stock import UNLIMITED, Stock
from priceprobe.core.values import Values
from priceprobe.models.catalog.counts import CatalogCounts


@dataclass(frozen=True)
class CatalogSetting:
    """All that a policy is told about its catalog.

    Attributes:
        offered: ``(groups, prices)`` false for padding and retired prices. Each group has at least one that is true.
        traffic: ``(groups,)`` the share of the visitors that each is expected to get.
        horizon: Visitors in all, if known.
        valued: Whether sales come with values.
    """

    groups: Groups
    offered: Mask
    traffic: Array
    runs: int = 1
    horizon: int | None = None
    valued: bool = False


@dataclass(frozen=True)
class Stocks:
    """The ``(runs, groups)`` ``units`` left for the ``customers`` to come in all, and the units that a sale takes."""

    units: Array
    customers: float
    per_sale: Array

    def of(self, members: Positions, traffic: Array, prices: Positions) -> Stock:
        """That of some groups at the ``(members, n)`` positions of some prices, with a row for each run and group."""
        runs, per_sale = len(self.units), np.take_along_axis(self.per_sale[members], prices, 1)
        units = self.units[:, members].ravel().clip(max=UNLIMITED)
        return Stock(units, np.tile(self.customers * traffic[members], runs), np.tile(per_sale, (runs, 1)))


@dataclass(frozen=True)
class CatalogOutcomes:
    """Some blocks of traffic, numbered from 0. The ``values`` have a run for each run and group."""

    counts: CatalogCounts
    values: Values | None = None

    def then(self, later: "CatalogOutcomes") -> "CatalogOutcomes":
        old, new, keys = self.counts, later.counts, later.counts.keys.copy()
        keys[1] += old.keys[1].max(initial=-1) + 1
        refusals, sales = np.append(old.refusals, new.refusals), np.append(old.sales, new.sales)
        counts = replace(old, keys=np.hstack([old.keys, keys]), refusals=refusals, sales=sales)
        return CatalogOutcomes(counts, None if later.values is None else Values.joined([self.values, later.values]))


class CatalogPolicy(ABC):
    """Chooses how each group's traffic is shared among its prices."""

    def __init__(self, setting: CatalogSetting) -> None:
        self.setting = setting

    @abstractmethod
    def shares(self, seen: int, batch: int, stocks: Stocks | None) -> Array:
        """``(runs, groups, prices)`` probabilities for the catalog's next ``batch`` visitors."""

    @abstractmethod
    def observe(self, outcomes: CatalogOutcomes) -> None:
        """Learn from more blocks."""
