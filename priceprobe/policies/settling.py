"""Traffic for the prices that alone stand between a test and its decision."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from priceprobe.analysis.deciding import late_challengers, standing
from priceprobe.analysis.summary import near_best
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
        most: The challengers' largest share.
        cost: Below that, their share is what costs this share of the leader's profit.
        unproven: Until some outcomes are final, this share goes to the prices that trials or returns could yet make
            the best. Otherwise those would have no matured visitors when it turned out so.
    """

    nearly: float = 4.0
    most: float = 0.4
    cost: float = 0.01
    unproven: float = 0.3

    def __call__(self, shares: Tensor, modelled: Modelled, stopping: Stopping, unproven: bool) -> Tensor:
        summary, allowed = modelled.summary(), 1 - stopping.confidence
        risk = 1 - near_best(summary.choices, summary.best, stopping.tolerance).mean(0)
        nearly = risk <= self.nearly * allowed
        if not nearly.any():
            return shares
        found, profit = standing(summary, modelled.own_counts(), summary.best, stopping), summary.profit.mean(0)
        challengers, leading = _as_shares(found.challengers), np.take_along_axis(profit, summary.best[:, None], 1)
        forgone = (challengers * (leading - profit)).sum(1) / np.abs(leading[:, 0]).clip(min=1e-300)
        # They go on past the rule's own bar, as the report's draws differ a little from these.
        open_ = nearly & (1 - found.confidence > allowed / 2)
        moves = [challengers * (open_ * self.cost / forgone.clip(min=self.cost / self.most))[:, None]]
        if unproven:
            moves.append(_as_shares(late_challengers(summary, stopping)) * self.unproven * (risk <= allowed)[:, None])
        for moved in map(shares.new_tensor, moves):
            shares = shares * (1 - moved.sum(1, keepdim=True)) + moved
        return shares


def _as_shares(weights: Array) -> Array:
    return weights / weights.sum(-1, keepdims=True).clip(min=1e-300)


SETTLING = Settling()
