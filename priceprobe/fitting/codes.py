"""Labels as whole numbers from 0, by which rows are summed."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Codes = NDArray[np.intp]
#: Rows that decide what kind a left-out column is. More would only cost time.
SAMPLED_ROWS = 20_000


def crossed(*labels: Codes | None) -> Codes:
    """A code for each combination that occurs, in ascending order of the labels. At least one must be given."""
    given = [each for each in labels if each is not None]
    found = np.zeros_like(given[0])
    for each in given:
        key = found * (each.max() + 1) + each
        # Counting is quicker than hashing, where the keys are few.
        found = ((np.bincount(key) > 0).cumsum() - 1)[key] if key.max() < len(key) else pd.factorize(key, sort=True)[0]
    return found


def sampled(positions: Codes) -> Codes:
    """At most `SAMPLED_ROWS` of them, and the same ones on every call."""
    if len(positions) <= SAMPLED_ROWS:
        return positions
    return np.random.default_rng(0).choice(positions, SAMPLED_ROWS, replace=False)
