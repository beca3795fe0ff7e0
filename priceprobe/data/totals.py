"""Rows of totals and subtotals, known by their arithmetic and their place.

A total stands just before or after the rows that it adds up. Adding up is not enough, as an arm with half the traffic
can equal the others by chance. So its price and its labels must not look like those of one more row.
"""

import re
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from priceprobe.checks import TIE, Array
from priceprobe.data.cells import distinct_cells, is_blank, scan_numbers
from priceprobe.data.labels import label_key
from priceprobe.data.table import Mask, Table

_TOTAL = (
    r"(grand |sub-? ?)?total(s|e|es|t)?|sum|summe|somme|suma|soma|totaal|gesamt(summe|ergebnis)?|итого|合計|合计|总计"
)
#: A cell that says its row is no data; one that ends so; and one that agrees with the arithmetic that it is a total.
_CALLED_TOTAL = re.compile(rf"(?i)({_TOTAL}|average|mean)\W*")
_ENDS_IN_TOTAL = re.compile(r"(?i).*total\W*")
_HINTS_AT_TOTAL = re.compile(rf"(?i)\b({_TOTAL}|all|overall|combined|\w*ergebnis|\w+summe)\b|[Σ∑]")
_HINTS_AT_ARM = re.compile(r"(?i)control|baseline|current|original|default|holdout")
#: Money is rounded row by row, so its total may be off by this fraction.
_ROUNDING = 1e-3
#: With no price to judge by, a row must add up this many cells before chance is ruled out.
_BEYOND_CHANCE = 5
#: Shop prices are often multiples of this, and then one is easily the sum of two others.
_ROUND_PRICE = 5
#: Rows searched at first for the end of a run. It doubles, which keeps many short runs and one long one both quick.
_FIRST_REACH = 64


class Verdict(IntEnum):
    """What a row that adds up is, by rising evidence that it is a total."""

    DATA = 0
    PROBABLY_DATA = 1
    AMBIGUOUS = 2
    TOTAL = 3
    MARKED_TOTAL = 4


def leave_out_totals(table: Table) -> None:
    """Totals of any depth. A row that could as well be data is refused."""
    while len(table.rows) > 1:
        sums = _Sums(table)
        ends = {row: sums.of_all_others(row) for row in (len(table.rows) - 1, 0)}
        row = max(ends, key=ends.__getitem__)
        if ends[row] >= Verdict.TOTAL:
            table.leave_out(table.only(row), "a total of the other rows")
        elif (subtotals := sums.subtotals()).any():
            table.leave_out(subtotals, "a total of the neighbouring rows" if subtotals.sum() == 1 else "subtotals")
        elif (unpriced := sums.called_total() & sums.unpriced).any():
            # Analytics tools count a visitor once in the total, but under every price that they saw.
            table.leave_out(unpriced, "it is called a total, though it is not the sum of the other rows")
        else:
            _settle_doubts(table, sums, row, ends[row])
            return


def _settle_doubts(table: Table, sums: "_Sums", row: int, verdict: Verdict) -> None:
    if (called := sums.called_total()).any():
        raise ValueError(
            f"{table.place(table.only(int(called.argmax())))} is called a total or an average, but is not the sum of "
            "the rows beside it. Delete it, or rename it if it is data."
        )
    equals = f"{table.place(table.only(row))} equals the sum of the other rows"
    if verdict == Verdict.AMBIGUOUS:
        raise ValueError(f"{equals}. Delete it if it is their total, or move it between them if it is data.")
    if verdict == Verdict.PROBABLY_DATA:
        table.notes.append(f"{equals}, but was kept as data. Delete it if it is their total.")


class _Sums:
    """A table's arithmetic. A *run* is the slice of rows that a row may be the total of."""

    def __init__(self, table: Table) -> None:
        wanted = table.wanted
        self.table, self.size = table, len(table.rows)
        self.cells = [scan_numbers(table, name) for name in wanted.summed]
        self.prices = None if wanted.price is None else scan_numbers(table, wanted.price)
        self.unpriced = np.zeros(self.size, bool) if self.prices is None else np.isnan(self.prices)
        self.counted = wanted.summed[0] in wanted.counts
        self.tolerance = 0 if self.counted else _ROUNDING
        #: With a row per visitor nothing is above 1, and no row adds up others.
        self.may_have_subtotals = not self.counted or any((each > 1).any() for each in self.cells)

    @cached_property
    def _labels(self) -> list[pd.Series]:
        """Every column in which a total may be named, or left blank."""
        table = self.table
        return [*(table.column(name) for name in table.wanted.labels if name is not None), *table.others()]

    def _adds_up(self, row: int, run: slice) -> bool:
        """Whether each of the row's numbers is the run's sum. A total may leave some blank."""
        pairs = [(each[row], np.nansum(each[run])) for each in self.cells if not np.isnan(each[row])]
        if self.prices is not None and not pairs:
            pairs = [(self.prices[row], np.nansum(self.prices[run]))]
        close = all(abs(total - parts) <= (self.tolerance + TIE) * total for total, parts in pairs)
        return close and any(total > 0 for total, _ in pairs)

    def of_all_others(self, row: int) -> Verdict:
        return self._judge(row, slice(1, self.size) if row == 0 else slice(0, row))

    def _judge(self, row: int, run: slice) -> Verdict:
        if not self._adds_up(row, run):
            return Verdict.DATA
        columns = [*self._labels, *(self.table.column(name) for name in self.table.wanted.numbers)]
        if any(_hints(each.iloc[row]) and not any(map(_hints, each.iloc[run].unique())) for each in _textual(columns)):
            return Verdict.MARKED_TOTAL
        parts = max(np.count_nonzero(each[run]) for each in self.cells)
        if self.unpriced[row] and (parts > 1 or np.nanmax([1, *(each[row] for each in self.cells)]) > 1):
            return Verdict.MARKED_TOTAL
        if parts < 2:
            return Verdict.DATA
        if any(is_blank(each.iloc[row]) and each.iloc[run].notna().all() for each in self._labels):
            return Verdict.TOTAL
        if self.prices is None:
            return Verdict.TOTAL if parts * len(self.cells) >= _BEYOND_CHANCE else Verdict.PROBABLY_DATA
        return self._by_price(self.prices[row], self.prices[run], run, self._labelled_alike(row, run))

    def _by_price(self, price: float, others: Array, run: slice, alike: bool | None) -> Verdict:
        """A total's price is the sum of the others, or a summary of them such as their mean."""
        distinct, has_labels = np.unique(others), bool(_textual(self._labels))
        if np.isclose(price, [others.sum(), distinct.sum()], rtol=TIE).any() and len(distinct) > 1:
            if len(distinct) > 2 or alike is False:
                return Verdict.TOTAL
            natural = np.isclose(distinct[1], 2 * distinct[0]) or not (distinct % _ROUND_PRICE).any()
            return Verdict.PROBABLY_DATA if alike else Verdict.AMBIGUOUS if natural else Verdict.TOTAL
        weights = [np.nan_to_num(each[run]) for each in self.cells]
        means = [others.mean(), *(others @ each / each.sum() for each in weights if each.any())]
        summaries = np.array([*means, others.sum(), np.median(others), others.min(), others.max(), 0])
        digits = len(f"{price:.10f}".rstrip("0").partition(".")[2])
        if alike or not (np.abs(summaries - price) <= 0.5 * 10.0**-digits).any():
            return Verdict.DATA
        # A table with a row per price does not list one of them twice.
        repeats = price in distinct and len(distinct) == len(others)
        if alike is False or (repeats and (has_labels or len(others) > 2)):
            return Verdict.TOTAL
        return Verdict.AMBIGUOUS if has_labels else Verdict.PROBABLY_DATA

    def _labelled_alike(self, row: int, run: slice) -> bool | None:
        """Whether the row's labels follow the run's pattern, as C follows A and B. ``None`` if there is none."""
        found = []
        for column in self._labels:
            own, others = label_key(column.iloc[row]), set(map(label_key, column.iloc[run].dropna().unique()))
            shapes = set(map(_shape, others))
            if _HINTS_AT_ARM.search(own) and own not in others:
                return True
            named = column.name in self.table.wanted.labels or not pd.api.types.is_numeric_dtype(column)
            if not named or others == {own}:
                continue
            if own in others:
                found.append(True)
            elif len(shapes) == 1 and re.search("[9A]", min(shapes)):
                found.append(_shape(own) in shapes)
        return all(found) if found else None

    def subtotals(self) -> Mask:
        """Totals that each follow their run, or each lead it. A grand total may stand at either end."""
        found = np.zeros(self.size, bool)
        for backwards in (False, True) if self.may_have_subtotals else ():
            for start in (0, 1):
                found[self._chain(start, backwards)] = True
                if found.any():
                    return found
        return found

    def _chain(self, start: int, backwards: bool) -> list[int]:
        """Runs that follow on from each other. Unless their totals are marked, they must cover the table."""
        values = np.nan_to_num(self.cells[0][::-1] if backwards else self.cells[0])
        before = values.cumsum() - values
        # The sum of all that precedes the run, if this row is its total.
        opening, slack = before - values, self.tolerance * values + TIE * before
        chain: dict[int, Verdict] = {}
        position, reach = start, _FIRST_REACH
        while position < self.size:
            ahead = slice(position, position + reach)
            closing = position + np.flatnonzero(np.abs(opening[ahead] - before[start]) <= slack[ahead])
            position, reach = position + reach, 2 * reach
            for end in closing[(closing > start) & (values[closing] > 0)].tolist():
                row, run = (
                    (self.size - 1 - end, slice(self.size - end, self.size - start))
                    if backwards
                    else (end, slice(start, end))
                )
                verdict = self._judge(row, run)
                if verdict > Verdict.PROBABLY_DATA or self._repeats_only_row(row, run):
                    chain[row] = verdict
                    start = position = end + 1
                    reach = _FIRST_REACH
                    break
        verdicts = list(chain.values())
        if start >= self.size - 1 and len(chain) > 1 and max(verdicts) >= Verdict.TOTAL:
            return list(chain)
        return [row for row, verdict in chain.items() if verdict == Verdict.MARKED_TOTAL]

    def _repeats_only_row(self, row: int, run: slice) -> bool:
        same_price = self.prices is not None and self.prices[row] == self.prices[run.start]
        return run.stop - run.start == 1 and same_price and self._adds_up(row, run)

    def called_total(self) -> Mask:
        """Rows named as totals: the first or last, or one that is as large as its two neighbours on one side."""
        found = np.zeros(self.size, bool)
        values = np.pad(np.nan_to_num(self.cells[0]), 2, constant_values=np.inf)
        for column in _textual([each for _, each in self.table.rows.items()]):
            for row in (0, self.size - 1):
                cell = column.iloc[row]
                found[row] |= bool(_CALLED_TOTAL.fullmatch(str(cell).strip())) and (column == cell).sum() == 1
        if self.counted and self.may_have_subtotals:
            large = np.flatnonzero(values[2:-2] >= np.minimum(values[:-4] + values[1:-3], values[3:-1] + values[4:]))
            for column in _textual(self._labels):
                codes, cells = distinct_cells(column)
                only_large = np.bincount(codes[large] + 1, minlength=len(cells) + 1) == np.bincount(codes + 1)
                named = [code for code in np.flatnonzero(only_large[1:]) if _ENDS_IN_TOTAL.fullmatch(str(cells[code]))]
                found |= np.isin(codes, named)
        return found


def _textual(columns: list[pd.Series]) -> list[pd.Series]:
    """The columns that hold text, or text among other single values."""
    kinds = ("string", "categorical", "mixed-integer", "mixed")
    found = [each for each in columns if pd.api.types.infer_dtype(each) in kinds and each.notna().any()]
    return [each for each in found if each.dtype != object or each.map(pd.api.types.is_hashable).all()]


def _hints(cell: object) -> bool:
    return isinstance(cell, str) and bool(_HINTS_AT_TOTAL.search(cell))


def _shape(label: str) -> str:
    """A label with each number as 9, each lone letter as A and each word as w."""
    return re.sub(r"\d+|[^\W\d_]+", lambda part: "9" if part[0].isdigit() else "A" if len(part[0]) == 1 else "w", label)
