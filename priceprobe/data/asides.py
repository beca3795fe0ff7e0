"""Rows that are not data: empty ones, further rows of the header, and remarks."""

import re

import numpy as np
import pandas as pd

from priceprobe.data.cells import cells_where, is_blank, is_error, is_number, scan_numbers
from priceprobe.data.table import Mask, Table, name_key

#: Qualtrics puts the questions and then their ids under the header.
_SUBHEADERS = 2
_UNIT = re.compile(r"[-–—%#$€£¥]|[A-Z]{3}|\(.*\)|\[.*]|(?i:n|count|number|units?)")
_COMMENT = re.compile(r"#([ -]|$)|```")


def leave_out_asides(table: Table) -> None:
    """Only a row with no number in any wanted column can be one. Any other such row stays, to be refused."""
    _leave_out_subheaders(table)
    wordy = np.all([np.isnan(scan_numbers(table, name)) for name in table.wanted.numbers], axis=0)
    if not wordy.any():
        return
    rows = table.rows[wordy]
    filled = np.column_stack([~cells_where(column, is_blank, True) for _, column in rows.items()])
    empty, comment, header, lone = np.zeros((4, len(wordy)), bool)
    empty[wordy] = ~filled.any(1)
    comment[wordy] = cells_where(rows.iloc[:, 0], lambda cell: _COMMENT.match(str(cell)), False)
    wanted = [table.column(name)[wordy] for name in table.wanted.names]
    header[wordy] = np.all([_repeats_name(column) for column in wanted], axis=0)
    if rows.shape[1] > 1 and len(table.wanted.names) > 1:
        lone[wordy] = (filled.sum(1) == 1) & ~np.any(
            [cells_where(each, is_error, False) for _, each in rows.items()], axis=0
        )
    remarks = comment | _footnotes(table, empty, lone | comment)
    table.leave_out(remarks, "a remark, not data")
    table.leave_out((empty | header)[~remarks])


def _repeats_name(column: pd.Series) -> Mask:
    return cells_where(column, lambda cell: name_key(cell) == name_key(column.name), False)


def _footnotes(table: Table, empty: Mask, lone: Mask) -> Mask:
    """``lone`` cells of text at the end, set off from the data by an empty row."""
    data = np.flatnonzero(~(empty | lone))
    after = data[-1] + 1 if data.size else len(lone)
    # A workbook's empty rows are gone already, but leave a gap in the numbering.
    numbers = table.rows.index[after - 1 : after + 1]
    gap = len(numbers) == 2 and pd.api.types.is_integer_dtype(numbers) and numbers[1] > numbers[0] + 1
    return lone & (np.arange(len(lone)) >= after) & (gap or empty[after : after + 1].any())


def _leave_out_subheaders(table: Table) -> None:
    """Units, or a survey's questions and ids."""
    depth = 0
    for position in range(min(_SUBHEADERS, len(table.rows))):
        cells = [table.column(name).iloc[position] for name in table.wanted.numbers]
        if any(is_number(cell, outcome=True) for cell in cells):
            break
        row = table.rows.iloc[position]
        texts = [(name, cell) for name, cell in row.items() if isinstance(cell, str)]
        units = [_UNIT.fullmatch(str(cell).strip()) for cell in cells if not is_blank(cell)]
        if any(cell.startswith('{"ImportId"') or _squeezed(cell) == _squeezed(name) != "" for name, cell in texts) or (
            position == 0 and units and all(units)
        ):
            depth = position + 1
    table.leave_out(np.arange(len(table.rows)) < depth, "part of the header")


def _squeezed(name: object) -> str:
    return name_key(name).replace(" ", "")
