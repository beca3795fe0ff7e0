"""Finding totals and subtotals by their place: just before or just after the run of rows that they add up."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from priceprobe.core.checks import TIE
from priceprobe.core.errors import DataError
from priceprobe.data.cells import distinct_cells
from priceprobe.data.superseded import is_export
from priceprobe.data.table import Mask, Table
from priceprobe.data.verdicts import NEARLY, TOTAL_WORDS, Evidence, Verdict, holds_text, names_a_total

#: A cell that says that its row is no data, and one that ends so.
_CALLED_TOTAL = re.compile(
    rf"(?i)({TOTAL_WORDS}|average|avg|mean|median|mittelwert|durchschnitt|moyenne|promedio|平均)\W*"
)
_ENDS_IN_TOTAL = re.compile(r"(?i).*total\W*")
#: Counts of at least this seldom add up by chance.
_TELLING_COUNT = 10
#: Rows searched at first for the end of a run. It doubles, which keeps many short runs and one long one both quick.
_FIRST_REACH = 64
#: A column with more labels than this that sound like totals has one for each group, and not one for all.
_LABELS_TRIED = 10


def leave_out_totals(table: Table) -> None:
    """Totals of any depth. A row that could as well be data is refused."""
    while len(table.rows) > 1 and table.wanted.summed and not is_export(table):
        evidence, last = Evidence(table), len(table.rows) - 1
        ends = {last: slice(0, last), 0: slice(1, last + 1)}
        verdicts = {row: evidence.judge(row, run) for row, run in ends.items()}
        row = max(verdicts, key=verdicts.__getitem__)
        if verdicts[row] >= Verdict.TOTAL:
            table.leave_out(table.only(row), "a total of the other rows")
        elif subtotals := _subtotals(evidence) or _gathered_subtotals(table):
            table.leave_out(table.only(subtotals), "a total of other rows")
        elif (block := _totals_by_price(evidence)).any():
            table.leave_out(block, "totals of the other rows at each price")
        elif ((called := _called_total(evidence)) & evidence.unpriced).any():
            # Analytics tools count a visitor once in the total, but under every price that they saw.
            table.leave_out(called & evidence.unpriced, "it is called a total, though it is not the sum of the others")
        else:
            _refuse_doubtful(evidence, called, ends, verdicts)
            if verdicts[row] == Verdict.PROBABLY_DATA:
                table.notes.append(
                    f"{table.place(row)} equals the sum of the other rows, but was kept. Delete it if it is a total."
                )
            return


def _refuse_doubtful(evidence: Evidence, called: Mask, ends: dict[int, slice], verdicts: dict[int, Verdict]) -> None:
    place = evidence.table.place
    if called.any():
        raise DataError(
            f"{place(int(called.argmax()))} is called a total or an average, and cannot be checked as the sum of the "
            "rows beside it. Delete it, or rename it if it is data."
        )
    for row, run in ends.items():
        for what, seems in {
            "equals the sum": verdicts[row] == Verdict.AMBIGUOUS,
            "nearly equals the sum": evidence.is_nearly_total(row, run),
            "equals the average": evidence.is_average(row, run),
        }.items():
            if seems:
                raise DataError(
                    f"{place(row)} {what} of the other rows. Delete it if it is a total or an average, or move it "
                    "between them if it is data."
                )


def _gathered_subtotals(table: Table) -> list[int]:
    """Each group's or block's total, where they all stand together at one end."""
    for name in table.wanted.labels if len(table.wanted.summed) > 1 else ():
        if name is not None:
            order = pd.factorize(table.column(name))[0].argsort(kind="stable")
            if (np.diff(order) < 0).any() and (found := _subtotals(Evidence(table.reordered(order)))):
                return order[found].tolist()
    return []


def _totals_by_price(evidence: Evidence) -> Mask:
    """Rows under a label such as "Total", or under none, that hold at each price what all the other rows do."""
    if evidence.prices is not None and evidence.counted and len(evidence.cells) > 1:
        price = pd.factorize(evidence.prices, use_na_sentinel=False)[0]
        counts = np.nan_to_num(evidence.cells)
        for column in evidence.label_columns:
            codes, cells = distinct_cells(column)
            for code in [-1, *(code for code, cell in enumerate(cells) if names_a_total(cell))][:_LABELS_TRIED]:
                rows, called = codes == code, code >= 0 and _CALLED_TOTAL.fullmatch(str(cells[code]).strip())
                # With only one other label, the two may be alike by chance.
                several = len(cells) - (code >= 0) > 1
                if rows.sum() > 1 and (several or called):
                    own, rest = ([np.bincount(price, each * at) for each in counts] for at in (rows, ~rows))
                    if np.allclose(own, rest, rtol=NEARLY if several and called else 0, atol=0):
                        return rows
    return np.zeros(evidence.size, bool)


def _has_sums(evidence: Evidence) -> bool:
    """With a row per visitor nothing is above 1, and no row adds up others."""
    return not evidence.counted or any((each > 1).any() for each in evidence.cells)


def _subtotals(evidence: Evidence) -> list[int]:
    """Totals that each follow their run, or each lead it. A grand total may stand at either end."""
    if not _has_sums(evidence):
        return []
    directions = [_Runs(evidence, backwards) for backwards in (False, True)]
    chains = (runs.chain(start) for runs in directions for start in (0, 1))
    return next(filter(None, chains), None) or [row for runs in directions for row in runs.telling()]


class _Runs:
    """The table read from the top or from the bottom, so that a total comes after its run."""

    def __init__(self, evidence: Evidence, backwards: bool) -> None:
        self.evidence, self.backwards = evidence, backwards
        self.values = [np.nan_to_num(each[::-1] if backwards else each) for each in evidence.cells]
        self.before = [each.cumsum() - each for each in self.values]

    def _in_table(self, start: int, end: int) -> tuple[int, slice]:
        """The row at ``end``, and the run from ``start`` up to it."""
        size = self.evidence.size
        return (size - 1 - end, slice(size - end, size - start)) if self.backwards else (end, slice(start, end))

    def _ends(self, start: int) -> Iterator[int]:
        """Where a run from ``start`` is followed by its sum in the first column."""
        position, reach = start + 1, _FIRST_REACH
        while position < self.evidence.size:
            values, before = (each[0][position : position + reach] for each in (self.values, self.before))
            gap = np.abs(before - self.before[0][start] - values)
            found = (gap <= self.evidence.tolerance * values + TIE * before) & (values > 0)
            yield from (position + np.flatnonzero(found)).tolist()
            position, reach = position + reach, 2 * reach

    def _next_total(self, start: int) -> tuple[int, int, Verdict] | None:
        evidence = self.evidence
        for end in self._ends(start):
            row, run = self._in_table(start, end)
            verdict = evidence.judge(row, run)
            # The subtotal of a single row repeats it.
            repeats = end == start + 1 and evidence.prices is not None and evidence.prices[row] == evidence.prices[run]
            if verdict >= Verdict.AMBIGUOUS or (repeats and evidence.adds_up(row, run)):
                return end, row, verdict
        return None

    def chain(self, start: int) -> list[int]:
        """The totals of runs that follow on from each other. Unless they are marked, they must cover the table."""
        found: dict[int, Verdict] = {}
        while start < self.evidence.size and (total := self._next_total(start)):
            end, row, found[row] = total
            start = end + 1
        if start >= self.evidence.size - 1 and len(found) > 1 and max(found.values()) >= Verdict.TOTAL:
            return list(found)
        return [row for row, verdict in found.items() if verdict == Verdict.MARKED_TOTAL]

    def telling(self) -> list[int]:
        """Totals anywhere whose visitors and sales are both too many to add up by chance."""
        prices = self.evidence.prices
        if prices is None or not self.evidence.counted or len(self.values) < 2:
            return []
        starts = self.before[0].searchsorted(self.before[0] - self.values[0])
        exact = [
            (before - before[starts] == values) & (values >= _TELLING_COUNT)
            for values, before in zip(self.values, self.before, strict=True)
        ]
        ends = np.flatnonzero(np.all(exact, axis=0) & (starts < np.arange(len(starts)) - 1))
        pairs = (self._in_table(int(starts[end]), end) for end in ends.tolist())
        verdicts = {row: self.evidence.judge(row, run, in_place=False) for row, run in pairs}
        totals = [row for row, verdict in verdicts.items() if verdict >= Verdict.TOTAL]
        # 30 is the sum of 5, 10 and 15, but it is a price if any row that is no total has it too.
        offered = set(np.delete(prices, totals).tolist()) if totals else set()
        return [row for row in totals if verdicts[row] == Verdict.MARKED_TOTAL or prices[row] not in offered]


def _called_total(evidence: Evidence) -> Mask:
    """Rows named as totals: the first or last, or one that is as large as its two neighbours on one side."""
    found = np.zeros(evidence.size, bool)
    for column in [*evidence.label_columns, *map(evidence.table.column, evidence.table.wanted.numbers)]:
        for row in (0, evidence.size - 1):
            cell = column.iloc[row]
            if isinstance(cell, str) and _CALLED_TOTAL.fullmatch(cell.strip()):
                found[row] |= (column == cell).sum() == 1
    if evidence.counted and _has_sums(evidence):
        values = np.pad(np.nan_to_num(evidence.cells[0]), 2, constant_values=np.inf)
        large = values[2:-2] >= np.minimum(values[:-4] + values[1:-3], values[3:-1] + values[4:])
        for column in filter(holds_text, evidence.label_columns):
            codes, cells = distinct_cells(column)
            only_large = np.setdiff1d(codes[large], [-1, *np.unique(codes[~large])])
            found |= np.isin(codes, [code for code in only_large if _ENDS_IN_TOTAL.fullmatch(str(cells[code]))])
    return found
