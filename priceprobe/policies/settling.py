"""Traffic for the prices that alone stand between a test and its decision."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from priceprobe.analysis.deciding import late_challengers, within_reach
from priceprobe.core.checks import Array
from priceprobe.core.stopping import Stopping
from priceprobe.policies.modelled import Modelled


@dataclass(frozen=True)
class Settling:
    """Moves some of a policy's shares to the leader's challengers, in the runs that are nearly decided.

    An acquisition stops trying a price once the curve has ruled it out, or once knowing more would not pay. But the
    stopping rule wants that price's own sales, and would wait for ever.

    Attributes:
        nearly: A run is nearly decided once its model's risk is at most this many times what the rule allows.
        settled: It is settled once the rule's risk is this many times that, as a report's draws differ from these.
        most: The challengers' largest share.
        cost: Below that, their share is what costs this share of the leader's profit.
        unproven: Until some outcomes are final, this share goes to the prices that trials or returns could yet make
            the best. Otherwise those would have no matured visitors when it turned out so.
    """

    nearly: float = 6.0
    settled: float = 0.5
    most: float = 0.5
    cost: float = 0.015
    unproven: float = 0.3

    def __call__(self, shares: Tensor, modelled: Modelled, stopping: Stopping, unproven: bool) -> Tensor:
        # A test that was given a horizon is there to earn until then.
        hurries = modelled.setting.horizon is None
        if not hurries and not unproven:
            return shares
        everyone = modelled.summary()
        runs = within_reach(everyone, stopping, self.nearly)
        if not runs.any():
            return shares
        summary, found = everyone.of(runs), modelled.standing(everyone, runs, everyone.best, stopping)
        challengers, profit = _as_shares(found.challengers), summary.profit.mean(0)
        leading = np.take_along_axis(profit, summary.best[:, None], 1)
        forgone = (challengers * (leading - profit)).sum(1) / np.abs(leading[:, 0]).clip(min=1e-300)
        unsettled = hurries & (1 - found.confidence > self.settled * (1 - stopping.confidence))
        moves = np.zeros((2, *shares.shape))
        moves[0, runs] = challengers * (unsettled * self.cost / forgone.clip(min=self.cost / self.most))[:, None]
        if unproven:
            share = self.unproven * within_reach(summary, stopping)
            moves[1, runs] = _as_shares(late_challengers(summary, stopping)) * share[:, None]
        for moved in shares.new_tensor(moves):
            shares = shares * (1 - moved.sum(1, keepdim=True)) + moved
        return shares


def _as_shares(weights: Array) -> Array:
    return weights / weights.sum(-1, keepdims=True).clip(min=1e-300)


SETTLING = Settling()
