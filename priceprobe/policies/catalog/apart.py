"""A one-product policy on each group of a catalog."""

import copy
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import torch

from priceprobe.core.checks import Array, Positions
from priceprobe.core.values import Values
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import BasePolicy, Setting, require_shape, require_sums
from priceprobe.policies.catalog.base import CatalogOutcomes, CatalogPolicy, CatalogSetting, Stocks


@dataclass
class _Alike:
    """Groups with the same prices, margins and traffic, which are runs of one policy."""

    members: Positions
    prices: Positions
    share: float
    policy: BasePolicy


class Apart(CatalogPolicy):
    """Each group has a copy of ``policy``, which sees its visitors alone."""

    def __init__(self, setting: CatalogSetting, policy: BasePolicy) -> None:
        super().__init__(setting)
        groups, alike = setting.groups, defaultdict(list)
        for group, own in enumerate(setting.offered):
            alike[
                own.tobytes(), groups.prices[group].tobytes(), groups.margin[group].tobytes(), setting.traffic[group]
            ].append(group)
        self._parts = [
            _Alike(np.array(members), setting.offered[members[0]].nonzero()[0], key[-1], copy.deepcopy(policy))
            for key, members in alike.items()
        ]
        self._part_of = np.zeros(len(groups), np.intp)
        for index, part in enumerate(self._parts):
            self._part_of[part.members] = index
        self._waiting: list[CatalogOutcomes] = []
        self._started = False

    def observe(self, outcomes: CatalogOutcomes) -> None:
        self._waiting.append(outcomes)

    def shares(self, seen: int, batch: int, stocks: Stocks | None) -> Array:
        setting = self.setting
        blocks, self._waiting = [block for each in self._waiting for block in self._blocks(each)], []
        found = np.zeros((setting.runs, *setting.offered.shape))
        for index, part in enumerate(self._parts):
            own = [
                each
                for each in (
                    self._outcomes(part, counts, values[index] if values else None) for counts, values in blocks
                )
                if each.visitors.any()
            ]
            if not self._started:
                part.policy.start(self._setting(part, stocks, own))
            for outcomes in own:
                part.policy.observe(outcomes)
            shares = part.policy.shares(round(seen * part.share), max(round(batch * part.share), 1))
            require_shape(shares, (setting.runs * len(part.members), len(part.prices)), repr(part.policy))
            require_sums(float(shares.min()), shares.sum(-1), repr(part.policy))
            found[:, part.members[:, None], part.prices] = shares.unflatten(0, (setting.runs, -1)).detach().numpy()
        self._started = True
        return found

    def _setting(self, part: _Alike, stocks: Stocks | None, past: list[Outcomes]) -> Setting:
        setting, first = self.setting, part.members[0]
        prices, margin = (
            torch.tensor(each[first, part.prices]) for each in (setting.groups.prices, setting.groups.margin)
        )
        stock = (
            stocks.of(part.members, setting.traffic, np.tile(part.prices, (len(part.members), 1))) if stocks else None
        )
        horizon = setting.horizon and max(round(setting.horizon * part.share), 1)
        runs = setting.runs * len(part.members)
        return Setting(
            "posted", prices, margin, runs, horizon, valued=setting.valued, stock=stock and stock.before(past)
        )

    def _blocks(self, outcomes: CatalogOutcomes) -> list[tuple[Array, list[Values] | None]]:
        """For each block, ``(2, runs, groups, prices)`` whole visitors and sales, and each part's values."""
        counts, values, found = outcomes.counts, outcomes.values, []
        for block in np.unique(counts.keys[1]):
            visitors, sales = (
                each.numpy() for each in counts.where(counts.keys[1] == block).totals(self.setting.groups)
            )
            whole = np.stack([(visitors - sales).round() + sales.round(), sales.round()])
            found.append((whole, None if values is None else self._by_part(values.where(values.keys[1] == block))))
        return found

    def _by_part(self, values: Values) -> list[Values]:
        part = self._part_of[values.keys[0] % len(self._part_of)]
        order = part.argsort(kind="stable")
        own = np.split(order, part[order].searchsorted(np.arange(1, len(self._parts))))
        return [Values(values.keys[:, each], values.sums[:, each]) for each in own]

    def _outcomes(self, part: _Alike, counts: Array, values: Values | None) -> Outcomes:
        visitors, sales = torch.from_numpy(counts[:, :, part.members[:, None], part.prices]).flatten(1, 2)
        if values is not None:
            run, group = np.divmod(values.keys[0], len(self.setting.groups))
            kept = np.isin(values.keys[2], part.prices)
            row = run * len(part.members) + part.members.searchsorted(group)
            values = replace(values, keys=np.stack([row, 0 * row, part.prices.searchsorted(values.keys[2])])).where(
                kept
            )
        return Outcomes(visitors, sales, values=values)
