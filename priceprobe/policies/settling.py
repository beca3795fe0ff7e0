"""Traffic for the prices that alone stand between a test and its decision."""

import numpy as np
from torch import Tensor

from priceprobe.analysis.deciding import late_challengers, standing
from priceprobe.analysis.summary import near_best
from priceprobe.core.stopping import Stopping
from priceprobe.policies.modelled import Modelled

#: Once the model's own risk is at most this many times what the rule allows, its challengers get this share.
NEARLY, SHARE = 2.0, 0.3


def settling(shares: Tensor, modelled: Modelled, stopping: Stopping, unproven: bool) -> Tensor:
    """``shares``, with some moved to the leader's challengers in the runs that are nearly decided.

    An acquisition stops trying a price once the curve has ruled it out, but the stopping rule wants that price's own
    sales too, and would wait for ever. While the test is ``unproven``, with no outcome final yet, the challengers are
    the prices that late outcomes could make the best. Otherwise those would have no visitors when they came.
    """
    summary = modelled.summary()
    risk = 1 - near_best(summary.choices, summary.best, stopping.tolerance).mean(0)
    nearly = risk <= NEARLY * (1 - stopping.confidence)
    if not nearly.any():
        return shares
    if unproven:
        challengers = late_challengers(summary, stopping)
    else:
        found = standing(summary, modelled.own_counts(), summary.best, stopping)
        challengers, nearly = found.challengers, nearly & (found.confidence < stopping.confidence)
    total = challengers.sum(-1, keepdims=True)
    moved = SHARE * nearly[:, None] * (total > 0)
    challengers = np.divide(challengers, total, out=np.zeros_like(challengers), where=total > 0)
    return shares.lerp(shares.new_tensor(challengers), shares.new_tensor(moved))
