"""Which of several statements of one fact stands. The rule is the same in a live test and in a file."""

from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import Positions


def in_order(subject: Any, seconds: Any, midnight: Any) -> Positions:
    """The positions that sort statements, given in the order they were made, so that each subject's last stands.

    They go by time, and then in the order made. One whose time is its day's ``midnight`` came with a bare date, and
    follows whatever had already been said of that subject for that day.
    """
    rank = pd.Series(np.asarray(seconds, float))
    bare = rank == np.asarray(midnight)
    if bare.any():
        so_far = rank.groupby([np.asarray(subject), np.asarray(midnight)]).cummax()
        # Just after it, so that an earlier statement that is delivered again does not win.
        rank = rank.where(~bare, np.nextafter(so_far, np.inf))
    return rank.to_numpy().argsort(kind="stable")
