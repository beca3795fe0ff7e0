"""A rehearsal's own record of its blocks, for what a live test reads from its log: maturity and money earned."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from priceprobe.analysis import maturing
from priceprobe.analysis.earned import Takings, earned_by_block, with_stock
from priceprobe.analysis.lag import Lag, Reported
from priceprobe.core.checks import Array, Positions
from priceprobe.core.stock import Stock
from priceprobe.core.values import Values
from priceprobe.outcomes import Outcomes
from priceprobe.policies.base import Setting


@dataclass
class _Block:
    """``sums`` is ``(4, runs, prices)`` visitors, sales, profit and its squares, by ascending price."""

    parts: list[Outcomes]
    sums: Array
    batch: int
    age: int = 0


class Blocks:
    """Each batch as last known. Those that are final at once are merged until `close` is called.

    It ``keeps`` their outcomes only if a model will ask for them.
    """

    def __init__(self, setting: Setting, matures: int, keeps: bool) -> None:
        self._setting, self._matures, self._keeps = setting, matures, keeps
        self._ascending = setting.ascending.cpu().numpy()
        self._blocks: list[_Block] = []
        self._labelled: dict[Hashable, int] = {}
        self._changes: dict[tuple[int, int], float] = {}
        self._lag = Lag(setting.runs, len(setting.prices))
        self._batch, self._open = -1, False

    def add(self, outcomes: Outcomes) -> None:
        sums = self._sums(outcomes)
        if outcomes.block in self._labelled:
            self._revise(self._labelled[outcomes.block], outcomes, sums)
            return
        self._batch += 1
        if outcomes.block is not None:
            self._labelled[outcomes.block] = len(self._blocks)
        if self._open:
            self._blocks[-1].sums += sums
            self._blocks[-1].parts += [outcomes] * self._keeps
        else:
            self._blocks.append(_Block([outcomes] * self._keeps, sums, self._batch))
            self._open = outcomes.block is None and not self._matures

    def close(self) -> None:
        self._open = False

    def window(self) -> int:
        """The age at which a block is final, judged from all runs together."""
        changes = np.zeros((len(self._blocks), self._lag.longest + 1))
        for place, change in self._changes.items():
            changes[place] = change
        sales = np.array([each.sums[1].sum() for each in self._blocks])
        return maturing.window(self._matures, changes, self._ages(), sales)

    def matured(self, window: int, after: int) -> Iterator[list[Outcomes]]:
        """The blocks that have reached this age, as final, ``after`` the first so many.

        One that cannot be revised is handed over only once, as no later window will differ.
        """
        for block in self._blocks[after : (self._ages() >= window).sum()]:
            if self._labelled:
                yield [Outcomes(each.visitors, each.sales, values=each.values) for each in block.parts]
            else:
                yield block.parts
                block.parts = []

    def young(self, window: int) -> list[Outcomes]:
        """The others, allowing for what is still to come."""
        young = self._ages() < window
        if not self._lag.longest:
            return [part for each in self._blocks[(~young).sum() :] for part in each.parts]
        visitors, sales = self._stacked()[:2]
        counts = self._reported(visitors, sales).weigh_whole(visitors, sales)[young][..., self._ascending.argsort()]
        weighed = zip(self._setting.prices.new_tensor(counts), self._blocks[(~young).sum() :], strict=True)
        return [Outcomes(shown, sold, values=self._values(block)) for (shown, sold), block in weighed]

    def _values(self, block: _Block) -> Values | None:
        return Values.joined(each.values for each in block.parts) if self._setting.valued else None

    def stock(self) -> Stock | None:
        """What each run has left."""
        stock, (visitors, sales) = self._setting.stock, self._stacked()[:2].sum((1, 3))
        return stock and replace(stock, units=stock.units - sales, customers=stock.customers - visitors)

    def sales(self, window: int) -> Array:
        """``(runs,)`` in the blocks that have reached this age."""
        return self._stacked()[1][self._ages() >= window].sum((0, 2))

    def earned(self, control: int) -> tuple[Array, Array]:
        """``(runs,)`` gain over the price at that position, and half the width of its interval."""
        visitors, sales, money, squares = self._stacked()
        margin, place = self._setting.margin.cpu().numpy()[self._ascending], self._ascending.argsort()[control]
        takings = Takings.at_fixed_shares(visitors, money, squares)
        reported = self._reported(visitors, sales)
        gain, half = earned_by_block(takings, reported, place, margin)
        if self._setting.stock is not None:
            gain, half = with_stock((gain, half), takings, sales, reported, place, self._setting.stock)
        return gain[-1], half[-1]

    def _reported(self, visitors: Array, sales: Array) -> Reported:
        return self._lag.reported(self._ages(), self._lag.trust(self._ages(), visitors, sales))

    def _ages(self) -> Positions:
        return self._batch - np.array([each.batch for each in self._blocks])

    def _stacked(self) -> Array:
        return np.stack([each.sums for each in self._blocks], 1)

    def _revise(self, index: int, outcomes: Outcomes, sums: Array) -> None:
        block = self._blocks[index]
        age = block.age + 1 if outcomes.age is None else outcomes.age
        counts = block.sums[None, :2], sums[None, :2]
        self._lag.revise([block.age, age], *counts)
        if age > block.age and (change := Lag.changes(*counts).sum()):
            self._changes[index, age] = change
        block.parts, block.sums, block.age = [outcomes], sums, age

    def _sums(self, outcomes: Outcomes) -> Array:
        setting = self._setting
        if setting.mechanism.sees_revenue:
            arm, profit = outcomes.rounds()[0], setting.profit_of(outcomes)
            money = [setting.zeros().scatter_add_(1, arm, each) for each in (profit, profit.square())]
        elif outcomes.values is not None:
            total, squares = setting.prices.new_tensor(outcomes.values.by_price(*outcomes.sales.shape)[1:3])
            unsold = outcomes.visitors - outcomes.sales
            money = [total + setting.unsold * unsold, squares + setting.unsold**2 * unsold]
        else:
            money = [outcomes.sales * setting.margin, outcomes.sales * setting.margin.square()]
        return torch.stack([outcomes.visitors, outcomes.sales, *money]).cpu().numpy()[..., self._ascending]
