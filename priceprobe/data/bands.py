"""Telling ids, such as a store's number, from measures, such as income; and measures in bands."""

import re
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from priceprobe.core.checks import Array
from priceprobe.data.table import name_words

#: Comparing within ten bands of equal size leaves only a few percent of the bias that a measure causes.
BANDS = 10
_ID = re.compile(r"\b(u?u?id|no|nr|number|code|key|zip|postcode|row|index)$|^(#|unnamed: \d+|level 0)?$")
_PERSON = re.compile(
    r"(resp|respondent|response|person|participant|subject|panell?ist|interview|user|customer|visitor|shopper|member"
    r"|household|session) ?(id|no|nr|number|code|key|name)?|[pru]?id|uuid|e ?mail"
)


def named_as_id(name: Hashable) -> bool:
    return bool(_ID.search(name_words(name)))


def named_as_people(name: Hashable) -> bool:
    return bool(_PERSON.fullmatch(name_words(name)))


def are_codes(name: Hashable, distinct: Array) -> bool:
    """Whether these are whole numbers that are named as ids, or that count up with few gaps."""
    return not (distinct % 1).any() and (named_as_id(name) or bool(np.ptp(distinct) < 2 * len(distinct)))


def in_bands(values: Array) -> NDArray[np.intp]:
    """A code per row, for bands with about as many rows each. Empty cells have a band of their own."""
    known = np.isfinite(values)
    edges = np.unique(np.quantile(values[known], np.arange(1, BANDS) / BANDS, method="lower"))
    return np.where(known, edges.searchsorted(values), len(edges) + 1)
