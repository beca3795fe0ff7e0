"""Whether one row is the total of a *run* of rows beside it.

Adding up is not enough, as an arm with half the traffic can equal the others by chance. So the row's price and labels
must not look like those of one more arm.
"""

import re
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from priceprobe.core.checks import TIE, Array
from priceprobe.data.cells import is_blank, is_number, scan_numbers
from priceprobe.data.labels import label_key
from priceprobe.data.table import Table

TOTAL_WORDS = (
    r"(grand |sub-? ?)?total(s|e|es|t)?|sum|summe|somme|suma|soma|totaal|gesamt(summe|ergebnis)?|итого|合計|合计|总计"
)
_EVERYTHING = "all( users| visitors)?|alle|tous|todos|overall|combined|[Σ∑]"
_NAMES_A_TOTAL = re.compile(rf"(?i)^({TOTAL_WORDS})\b|\b({TOTAL_WORDS})\W*$|^({_EVERYTHING})\W*$")
_NAMES_AN_ARM = re.compile(r"(?i)control|baseline|current|original|default|holdout")
#: Money is rounded row by row, so its total may be off by this fraction.
_ROUNDING = 1e-3
#: With no price to judge by, a row must add up this many cells before chance is ruled out.
_BEYOND_CHANCE = 5
#: Shop prices are often multiples of this, and then one is easily the sum of two others.
_ROUND_PRICE = 5
#: A total that counts each visitor once, or that is out of date, may be off by this fraction.
NEARLY = 0.1
#: Distinct cells that decide whether a column holds numbers.
_SAMPLE = 20


class Verdict(IntEnum):
    """What a row is, by rising evidence that it is a total. A marked one is named so, or has no price."""

    DATA = 0
    PROBABLY_DATA = 1
    AMBIGUOUS = 2
    TOTAL = 3
    MARKED_TOTAL = 4


def holds_text(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column)
    if kind.startswith("mixed"):
        return kind != "mixed-integer-float" and bool(column.map(pd.api.types.is_hashable).all())
    return kind in ("string", "categorical") and bool(column.notna().any())


def _holds_labels(column: pd.Series) -> bool:
    if pd.api.types.infer_dtype(column) in ("datetime64", "datetime", "date"):
        return True
    if not holds_text(column):
        return False
    # One word settles it, and saves a search for the distinct cells of a million timestamps.
    filled = column.dropna()
    return not (all(map(is_number, filled.head(1))) and all(map(is_number, filled.drop_duplicates().head(_SAMPLE))))


class Evidence:
    """A table's numbers and labels. ``cells`` are the columns that a total adds up."""

    def __init__(self, table: Table) -> None:
        wanted = table.wanted
        self.table, self.size = table, len(table.rows)
        self.cells = [scan_numbers(table, name) for name in wanted.summed]
        self.prices = None if wanted.price is None else scan_numbers(table, wanted.price)
        self.unpriced = np.zeros(self.size, bool) if self.prices is None else np.isnan(self.prices)
        self.counted = wanted.summed[0] in wanted.counts
        self.tolerance = 0 if self.counted else _ROUNDING

    @cached_property
    def label_columns(self) -> list[pd.Series]:
        """The columns in which a total may be named: those wanted as labels, and any other with text or dates."""
        wanted = [self.table.column(name) for name in self.table.wanted.labels if name is not None]
        others = [*self.table.others(), self.table.rows.index.to_flat_index().to_series()]
        return wanted + [each for each in others if _holds_labels(each)]

    @cached_property
    def _labels(self) -> list[np.ndarray]:
        return [each.to_numpy(object) for each in self.label_columns]

    def adds_up(self, row: int, run: slice, within: float = 0) -> bool:
        """Whether each of the row's numbers is the run's sum. A total may leave some blank."""
        pairs = [(each[row], np.nansum(each[run])) for each in self.cells if not np.isnan(each[row])]
        if self.prices is not None and not pairs:
            pairs = [(self.prices[row], np.nansum(self.prices[run]))]
        close = all(abs(total - parts) <= (max(self.tolerance, within) + TIE) * total for total, parts in pairs)
        return close and any(total > 0 for total, _ in pairs)

    def judge(self, row: int, run: slice, in_place: bool = True) -> Verdict:
        """A row that is not ``in_place`` was found by its arithmetic alone, so where it stands is no evidence."""
        if not self.adds_up(row, run):
            return Verdict.DATA
        if any(names_a_total(each[row]) and not any(map(names_a_total, set(each[run]))) for each in self._labels):
            return Verdict.MARKED_TOTAL
        parts = max(np.count_nonzero(each[run]) for each in self.cells)
        if self.unpriced[row] and (parts > 1 or np.nanmax([1, *(each[row] for each in self.cells)]) > 1):
            return Verdict.MARKED_TOTAL
        if parts < 2:
            return Verdict.DATA
        alike = self._labelled_alike(row, run)
        if self.prices is not None:
            return self._by_price(self.prices[row], self.prices[run], run, alike, trailing=in_place and row == run.stop)
        unlabelled = any(is_blank(each[row]) and not pd.isna(each[run]).any() for each in self._labels)
        return Verdict.TOTAL if unlabelled or parts * len(self.cells) >= _BEYOND_CHANCE else Verdict.PROBABLY_DATA

    def is_average(self, row: int, run: slice) -> bool:
        """Whether the row holds the run's means, and does not look like one more arm."""
        if self.prices is None or len(self.cells) < 2 or run.stop - run.start < 2:
            return False
        if not all(_rounds_to(each[run].mean(), each[row]) for each in (self.prices, *self.cells)):
            return False
        alike = self._labelled_alike(row, run)
        uneven = len(np.unique(self.cells[0][run])) > 2 and self.prices[row] not in self.prices[run]
        return alike is False or (alike is None and uneven)

    def is_nearly_total(self, row: int, run: slice) -> bool:
        """Whether the price is the sum of three or more others, and the counts nearly are."""
        if self.prices is None or len(self.cells) < 2 or len(np.unique(self.prices[run])) < 3:
            return False
        summed = _is_sum(self.prices[row], self.prices[run])
        return summed and self.adds_up(row, run, NEARLY) and not self._labelled_alike(row, run)

    def _by_price(self, price: float, others: Array, run: slice, alike: bool | None, trailing: bool) -> Verdict:
        """A total's price is the sum of the others, or a summary of them such as their mean."""
        distinct = np.unique(others)
        if _is_sum(price, others) and len(distinct) > 1:
            if len(distinct) > 2 or alike is False:
                return Verdict.TOTAL
            natural = np.isclose(distinct[1], 2 * distinct[0]) or not (distinct % _ROUND_PRICE).any()
            return Verdict.PROBABLY_DATA if alike else Verdict.AMBIGUOUS if natural else Verdict.TOTAL
        if alike:
            return Verdict.DATA
        weights = [np.nan_to_num(each[run]) for each in self.cells]
        means = [others.mean(), *(others @ each / each.sum() for each in weights if each.any())]
        summaries = [*means, others.sum(), np.median(others), others.min(), others.max(), len(others), 0]
        if not any(_rounds_to(each, price) for each in summaries):
            # An arm seldom has the traffic of three or more others, as well as their sales.
            return Verdict.DATA if len(others) < 3 else Verdict.AMBIGUOUS if alike is False else Verdict.PROBABLY_DATA
        # A table with a row per price does not list one of them twice.
        repeats = price in distinct and len(distinct) == len(others)
        if alike is False or (repeats and self._labels) or (len(others) > 2 and (repeats or trailing)):
            return Verdict.TOTAL
        return Verdict.AMBIGUOUS if self._labels or len(others) > 2 else Verdict.PROBABLY_DATA

    def _labelled_alike(self, row: int, run: slice) -> bool | None:
        """Whether the row's labels follow the run's pattern, as C follows A and B. ``None`` if there is none."""
        found = []
        for column in self._labels:
            own, others = _text(column[row]), set(map(_text, set(column[run])))
            shapes = set(map(_shape, others))
            if _NAMES_AN_ARM.search(own) and own not in others:
                return True
            if others == {own} or "" in others:
                continue
            if own in others or not own:
                found.append(bool(own))
            elif len(shapes) == 1 and re.search("[9A]", min(shapes)):
                found.append(_shape(own) in shapes)
        return all(found) if found else None


def _is_sum(price: float, others: Array) -> bool:
    """Of all the other prices, or of the distinct ones."""
    return bool(np.isclose(price, [others.sum(), np.unique(others).sum()], rtol=TIE).any())


def _rounds_to(value: float, shown: float) -> bool:
    digits = len(f"{shown:.10f}".rstrip("0").partition(".")[2])
    return bool(abs(value - shown) <= 0.5 * 10.0**-digits)


def names_a_total(cell: object) -> bool:
    return isinstance(cell, str) and bool(_NAMES_A_TOTAL.search(cell.strip()))


def _text(cell: object) -> str:
    return "" if is_blank(cell) else label_key(cell)


def _shape(label: str) -> str:
    """A label with each number as 9, each lone letter as A and each word as w."""
    return re.sub(r"\d+|[^\W\d_]+", lambda part: "9" if part[0].isdigit() else "A" if len(part[0]) == 1 else "w", label)
