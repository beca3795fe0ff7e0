"""The groups of a catalog: products or segments, each with its own prices."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import TIE, Array, Mask, Positions
from priceprobe.core.errors import LimitError

LIST_PRICE = "list_price"
MAX_GROUPS, MAX_FEATURES = 100_000, 20
#: The groups times the longest list of prices.
MAX_CELLS = 2_000_000
#: Of all the features but the one with most values: their values in all, and those times the values of that one.
MAX_LEVELS, MAX_CROSSED = 500, 1_000_000
#: Relative prices fall into at most this many bands, and those within this share of each other into the same one.
_BANDS, _SAME_STEP = 10, 0.02
#: Groups draw on one list of prices if the average group has at least this share of all the prices that there are.
_SHARED_LIST = 0.5
#: Groups are worked on together up to this many prices in all.
_BATCH_PRICES = 4000


@dataclass(frozen=True)
class Batch:
    """Groups whose lists have the same ``size``."""

    members: Positions
    size: int

    def of(self, values: Any) -> Any:
        """Their part of ``(..., groups, prices)`` values."""
        return values[..., self.members, : self.size]


@dataclass(frozen=True)
class Groups:
    """Arrays are ``(groups, prices)``, by ascending price. A short list is padded with its last price.

    Attributes:
        labels: Each group's value in the ``by`` columns, which name its levels.
        features: For each column that groups share strength through, each group's value.
        sizes: ``(groups,)`` the lengths of the lists.
        list_price: ``(groups,)`` the price that the others are held against. Unless the table
            ``has_list_price``, it is the middle price.
        cells: For each row that the groups were made from, its place in the flattened arrays.
    """

    labels: pd.Index
    features: dict[Hashable, pd.Categorical]
    prices: Array
    margin: Array
    sizes: Positions
    list_price: Array
    has_list_price: bool
    cells: Positions = field(repr=False)

    @classmethod
    def of(
        cls,
        labels: pd.Index,
        features: dict[Hashable, Any],
        group: Positions,
        price: Array,
        margin: Array,
        list_price: Array | None = None,
    ) -> "Groups":
        """From a row per group and price. Where there are several ``by`` columns, each is a feature too."""
        sizes = np.bincount(group, minlength=len(labels))
        shared = {name: labels.get_level_values(name) for name in labels.names} if labels.nlevels > 1 else {}
        coded = {
            name: pd.Categorical.from_codes(*pd.factorize(np.asarray(each, object)))
            for name, each in (shared | features).items()
        }
        order, starts = np.lexsort((price, group)), sizes.cumsum() - sizes
        require_room(len(labels), int(sizes.max()), coded)
        cells = np.empty_like(order)
        cells[order] = group[order] * sizes.max() + np.arange(len(order)) - starts[group[order]]
        rows = order[starts[:, None] + np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)]
        usual = _middle_price(price[rows], sizes) if list_price is None else list_price
        return cls(labels, coded, price[rows], margin[rows], sizes, usual, list_price is not None, cells)

    def __len__(self) -> int:
        return len(self.sizes)

    def name(self, group: int) -> Any:
        """A group's label, as plain Python values."""
        return self.labels[group : group + 1].tolist()[0]

    @cached_property
    def listed(self) -> Mask:
        """False for the padding."""
        return np.arange(self.prices.shape[1]) < self.sizes[:, None]

    @cached_property
    def relative(self) -> Array:
        """Prices over the list price, or where that is 0 over the dearest."""
        usual = np.where(self.list_price > 0, self.list_price, self.prices[:, -1])
        return (self.prices / np.where(usual > 0, usual, 1)[:, None]).round(12)

    @cached_property
    def usual_margin(self) -> Array:
        """``(groups,)`` the mean size of the margin, or 1 if there is none."""
        size = np.abs(self.margin * self.listed).sum(1) / self.sizes
        return np.where(size > 0, size, 1)

    @cached_property
    def bands(self) -> Positions:
        """A small number that rises with the relative price, by which all groups' counts can be added up."""
        step = np.round(np.log(self.relative + _SAME_STEP) / _SAME_STEP)
        steps, count = np.unique(step[self.listed], return_counts=True)
        band = np.floor(_BANDS * (count.cumsum() - count / 2) / count.sum())
        return np.unique(band, return_inverse=True)[1][steps.searchsorted(step)]

    @cached_property
    def band_prices(self) -> Array:
        """``(bands,)`` the mean relative price in each."""
        band = self.bands[self.listed]
        return np.bincount(band, self.relative[self.listed]) / np.bincount(band)

    @cached_property
    def batches(self) -> list[Batch]:
        found = []
        for size in np.unique(self.sizes).tolist():
            members = np.flatnonzero(self.sizes == size)
            parts = -(-len(members) * size // _BATCH_PRICES)
            found += [Batch(each, size) for each in np.array_split(members, parts)]
        return found

    @cached_property
    def layers(self) -> dict[Hashable, Positions]:
        """Each group's code in the features that tell some groups apart, and not all."""
        return _layers(self.features)

    def laid_out(self, values: Any, padding: Any = 0) -> Any:
        """``(..., rows)`` values of the rows that the groups were made from, as ``(..., groups, prices)``."""
        values = np.asarray(values)
        found = np.full((*values.shape[:-1], self.prices.size), padding, values.dtype)
        found[..., self.cells] = values
        return found.reshape(*values.shape[:-1], *self.prices.shape)

    def by_row(self, values: Any) -> Any:
        """The inverse of `laid_out`."""
        return values.reshape(*values.shape[:-2], -1)[..., self.cells]

    def dearest_within_reach(self, sales: Array) -> Array:
        """``(groups,)`` the list price, or the dearest for which some group's sales speak: in its band or above."""
        sold = np.where(self.bands <= self.bands[sales > 0].max(initial=-1), self.prices, 0).max(1)
        return np.maximum(sold, self.list_price * self.has_list_price)

    @property
    def base(self) -> Array:
        """``(groups,)`` what gains are measured from: the list price, or else the middle one."""
        return self.list_price if self.has_list_price else self.list_price.clip(self.prices[:, 0], self.prices[:, -1])

    def position_of(self, price: Any) -> Positions:
        """``(groups,)`` where each group lists its ``price``, or −1."""
        same = np.isclose(self.prices, np.asarray(price, float)[..., None], rtol=TIE, atol=0)
        return np.where(same.any(1), same.argmax(1), -1)


def _middle_price(prices: Array, sizes: Positions) -> Array:
    """What stands in for a list price: the middle of the one list that all groups draw on, or else of each one's."""
    distinct = np.unique(prices)
    if sizes.mean() >= _SHARED_LIST * len(distinct):
        return np.full(len(sizes), distinct[(len(distinct) - 1) // 2])
    return prices[np.arange(len(sizes)), (sizes - 1) // 2]


def _layers(features: dict[Hashable, pd.Categorical]) -> dict[Hashable, Positions]:
    return {name: each.codes.astype(np.intp) for name, each in features.items() if 1 < len(each.categories) < len(each)}


def require_room(groups: int, longest: int, features: dict[Hashable, pd.Categorical]) -> None:
    if groups > MAX_GROUPS or groups * longest > MAX_CELLS:
        raise LimitError(
            f"{groups:,} groups with up to {longest:,} prices are over the limits of {MAX_GROUPS:,} groups and "
            f"{MAX_CELLS:,} groups times prices; round the prices, or split the catalog."
        )
    if len(features) > MAX_FEATURES:
        raise LimitError(f"{len(features)} features are over the limit of {MAX_FEATURES}; drop some.")
    sizes = sorted((len(features[name].categories), str(name)) for name in _layers(features))
    others = sum(size for size, _ in sizes[:-1])
    if others > MAX_LEVELS or (others and others * sizes[-1][0] > MAX_CROSSED):
        raise LimitError(
            f"Besides {sizes[-1][1]!r}, which has {sizes[-1][0]:,} values, the features have {others:,}. The limit is "
            f"{min(MAX_LEVELS, MAX_CROSSED // sizes[-1][0]):,}; merge values of {sizes[-2][1]!r}, or split the catalog."
        )
