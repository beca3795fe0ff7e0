"""How long outcomes go on changing."""

import numpy as np

from priceprobe.core.checks import Array, Positions

#: Changes to less than this share of the sales cannot matter to a decision, so nobody need wait for them.
_STRAGGLERS = 0.005
#: Once this many blocks have reached an age, changes that only one of them shows are a correction.
_PATTERN = 3


def window(stated: int, changes: Array, ages: Positions, sales: Array) -> int:
    """The ``stated`` age at which outcomes are final, or a later one if they have been seen to change until then.

    Args:
        changes: ``(blocks, ages)`` sales that came or went at each age.
        ages: ``(blocks,)`` the age that each has reached, and ``sales`` its sales.
    """
    late = np.flip(np.flip(changes, 1).cumsum(1), 1)
    reached = ages[:, None] >= np.arange(changes.shape[1])
    material = late.sum(0) - (reached.sum(0) >= _PATTERN) * late.max(0, initial=0) > _STRAGGLERS * (sales @ reached)
    return max(stated, int(np.flatnonzero(material).max(initial=0)))
