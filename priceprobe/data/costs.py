"""A column of costs that nobody named."""

import re
from collections.abc import Iterable

import pandas as pd

from priceprobe.core.errors import DataError
from priceprobe.data.cells import is_number
from priceprobe.data.table import name_words

_COST = re.compile(r"(?<![a-z])((unit)?costs?|cogs)(?![a-z])")
#: Cells that decide whether a column holds numbers.
_SAMPLE = 20


def refuse_unused_cost(left_out: Iterable[pd.Series]) -> None:
    for column in left_out:
        if _COST.search(name_words(column.name)) and any(map(is_number, column.dropna().head(_SAMPLE))):
            raise DataError(
                f"The table has a column {column.name!r}, but no cost was given, so the best price could be below "
                f"cost. Pass cost={column.name!r} (--cost) if that is the unit cost, or else the unit cost as a "
                "number; cost=0 maximises revenue."
            )
