"""Shares as whole numbers, which is how a feature-flag tool takes them."""

import numpy as np
import pandas as pd

from priceprobe.core.checks import as_count
from priceprobe.core.errors import LimitError

PERCENT, MAX_TOTAL = 100, 10**6
#: Decimals of a point that are kept, so that 0.29 of 100 is 29 and not just under it.
_DECIMALS = 6


def as_weights(shares: pd.Series, total: int) -> pd.Series:
    """An allocation by largest remainder: each group's weights add up to ``total``, and each is within 1 of exact."""
    if (total := as_count(total, "The total of the weights")) > MAX_TOTAL:
        raise LimitError(f"The total of the weights, {total:,}, is over {MAX_TOTAL:,}; give a smaller one.")
    group = pd.factorize(shares.index.droplevel("price"))[0] if shares.index.nlevels > 1 else np.zeros(len(shares), int)
    whole, remainder = np.divmod((shares.to_numpy() * total).round(_DECIMALS), 1)
    rank = pd.Series(remainder).groupby(group).rank(method="first", ascending=False).to_numpy()
    spare = total - np.bincount(group, whole)[group]
    return pd.Series(whole + (rank <= spare), shares.index, int, "weight")
