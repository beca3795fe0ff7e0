"""KL-UCB (Garivier and Cappé, 2011)."""

import math

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import compiled, on_tensors
from priceprobe.core.checks import Array, Positions
from priceprobe.policies.baselines.index import IndexPolicy

#: Means stay this far inside (0, 1), and ln t above 0, so that every logarithm is finite.
_EDGE = 1e-12
#: From the bounds that it starts at, Halley's method is then right to about 1e-12.
_STEPS = 3
#: A share of an index that is well above its rounding error.
_MARGIN = 1e-8


class KLUCB(IndexPolicy):
    """The largest q with n·kl(mean, q) ≤ ln t (Garivier and Cappé, 2011)."""

    bounded = True

    def index(self, mean: Tensor, n: Tensor, t: int) -> Tensor:
        terms = torch.broadcast_tensors(*_terms(mean, n, t))
        return _indices(*(each.flatten() for each in terms)).view(terms[0].shape)

    def best(self, seen: int) -> Tensor:
        if type(self).index is not KLUCB.index:
            return super().best(seen)
        return _highest(*_terms(self.total / self.pulls, self.pulls, max(seen, 1)), self.setting.ascending)


def _terms(mean: Tensor, n: Tensor, t: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean x, the room ln t / n, and what the cross-entropy −x·ln q − (1 − x)·ln(1 − q) may come to."""
    x, room = mean.clamp(_EDGE, 1 - _EDGE), n.reciprocal().mul_(max(math.log(t), _EDGE))
    rest = 1 - x
    return x, room, room.addcmul(x, x.log(), value=-1).addcmul_(rest, rest.log(), value=-1)


@compiled
def _bernstein(x: float, room: float) -> float:
    """A bound on the index."""
    return x + room + math.sqrt(room * (room + 2 * x * (1 - x)))


@compiled
def _index(x: float, room: float, target: float) -> float:
    # In u = −ln(1 − q) the cross-entropy is convex and nearly linear, so Halley's method falls fast from above.
    u = min(target / (1 - x), -math.log(max(1 - _bernstein(x, room), 1e-300)))
    for _ in range(_STEPS):
        q = 1 - math.exp(-u)
        gap, miss = q - x, target + x * math.log(q) - (1 - x) * u
        u += q * miss * gap / (gap * gap + (1 - q) * x * miss / 2 + 1e-300)
    return 1 - math.exp(-u)


@on_tensors
def _indices(x: Array, room: Array, target: Array) -> Array:
    found = np.empty_like(x)
    for arm in range(len(x)):
        found[arm] = _index(x[arm], room[arm], target[arm])
    return found


@on_tensors
def _highest(x: Array, room: Array, target: Array, ascending: Positions) -> Positions:
    """``(runs, 1)`` the arm with the highest index. Only one that can reach the best so far has its own worked out."""
    best = np.empty((len(x), 1), np.int64)
    for run in range(len(x)):
        guess, highest = 0, -1.0
        for arm in range(x.shape[1]):
            roughly = x[run, arm] + math.sqrt(2 * room[run, arm] * x[run, arm] * (1 - x[run, arm]))
            if roughly > highest:
                guess, highest = arm, roughly
        # Just under the index of a likely winner, so that a tie still goes to the lowest price.
        top = _index(x[run, guess], room[run, guess], target[run, guess]) * (1 - _MARGIN)
        best[run, 0], log_top, log_rest = guess, math.log(top), math.log(1 - top)
        for arm in ascending:
            mean = x[run, arm]
            if math.isnan(mean):
                best[run, 0] = arm
                break
            if mean >= top or -mean * log_top - (1 - mean) * log_rest < target[run, arm]:
                index = _index(mean, room[run, arm], target[run, arm])
                if index > top:
                    best[run, 0], top = arm, index
                    log_top, log_rest = math.log(top), math.log(1 - top)
    return best
