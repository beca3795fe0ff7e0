"""The state of a model as format 1 held it, in a saved model or a ``state_dict``, brought up to date."""

from typing import Any

import numpy as np

from priceprobe.core.checks import Array

#: Format 1 did not count the blocks that taught its lag. This many leaves the counts to confirm it, as they did then.
_BLOCKS_REVISED = 2.0


def lag_by_price(lag: list[Any], sales: Array) -> dict[str, Any]:
    """It knew one lag for all prices, which each now gets in proportion to its ``(runs, ascending prices)`` sales."""
    *known, longest = lag
    before, after = pooled = np.swapaxes(known, 1, 2)
    changed = (before != after) & (np.arange(len(before)) <= longest)[:, None]
    by_price = pooled[..., None] * (sales + 1) / (sales + 1).sum(-1, keepdims=True)
    return {"known": by_price.tolist(), "revised": (_BLOCKS_REVISED * changed).tolist()}


def with_statistics(history: list[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    """It did not count the second bids at a reserve, which is the last of an auction's ``count`` statistics."""
    return [
        slot | {"counts": np.pad(slot["counts"], ((0, count - len(slot["counts"])), (0, 0), (0, 0)))}
        for slot in history
    ]
