"""Delimited text as a table."""

import csv
import io
import re
import warnings
from collections.abc import Iterator

import pandas as pd

from priceprobe.core.errors import DataError
from priceprobe.data.cells import is_number
from priceprobe.data.header import PREAMBLE, find_header
from priceprobe.data.table import OVERFLOW, Columns, Table, name_key

_SEPARATORS = ",;\t|"
#: Comment lines that follow an empty one, as between the tables of an analytics export, and the line after them.
_NEXT_SECTION = re.compile(r"^[ \t,;]*\n(?:#[ -].*\n|[ \t,;]*\n)*#[ -].*\n(?:[ \t,;]*\n)*(.*)", re.M)


def read_text(data: bytes, wanted: Columns) -> Table:
    text = _decode(data)
    top = text.split("\n", 2 * PREAMBLE)[: 2 * PREAMBLE]
    (above, separator), names = find_header(list(_candidates(top)), wanted)
    # With a single column nothing is separated, and a comma can only be part of a number.
    separator = separator if len(names) > 1 else "\t"
    body = text[sum(len(line) + 1 for line in top[:above]) :]
    notes: list[str] = []
    if any(line.startswith("#") for line in top[:above]):
        body, notes = _first_section(body, above, separator, wanted)
    rows = _parse(body.removesuffix("\n"), above, separator, names, wanted)
    return Table(rows, wanted, "Line", point_is_decimal=separator == "," or len(names) == 1, notes=notes)


def _decode(data: bytes) -> str:
    """By its byte-order mark, or as UTF-8, or as Windows-1252. Detectors that guess misread £ and é in short files."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text or (text and decoded.contains_replacement_characters):
        raise DataError(
            "The file has NUL bytes or others that are not text in UTF-8, Windows-1252 or UTF-16 with a byte-order "
            "mark. If it is not damaged, save it as 'CSV UTF-8'."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _records(lines: list[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's first line, the line after its last, and its cells. A quoted cell may span lines."""
    reader, start = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        yield start, reader.line_num, cells
        start = reader.line_num


def _candidates(top: list[str]) -> Iterator[tuple[tuple[int, str], list[str]]]:
    """Each line is tried afresh as the header's first, so that a stray quote in a title cannot hide it."""
    for row in range(min(len(top), PREAMBLE)):
        for separator in _SEPARATORS:
            _, length, cells = next(_records(top[row:], separator))
            yield (row + length, separator), cells


def _first_section(body: str, above: int, separator: str, wanted: Columns) -> tuple[str, list[str]]:
    """An analytics export may hold several tables, each under comment lines and a header of its own."""
    headers = [
        (section, cells)
        for section in _NEXT_SECTION.finditer(body)
        if any(cells := next(_records([section[1]], separator))[2]) and not any(map(is_number, cells))
    ]
    if not headers:
        return body, []
    end = headers[0][0].start()
    line = above + body.count("\n", 0, end) + 1
    if any(wanted.keys <= set(map(name_key, cells)) for _, cells in headers):
        raise DataError(f"Another table after line {line} has these columns; keep only the one that you want.")
    return body[:end], [f"Everything from line {line} on was left out: it is another table."]


def _parse(body: str, above: int, separator: str, names: list[str], wanted: Columns) -> pd.DataFrame:
    """The rows, indexed by the line on which each starts."""
    # The wanted columns are read as categories, so that a million rows cost what their few values do. A last row of
    # letters keeps them text, where pandas would take 1.299 for a fraction without asking.
    # A spare column catches rows with too many cells, which pandas would otherwise cut short or shift.
    textual = [name_key(name) in wanted.keys for name in names]
    letters = separator.join("x" * each for each in textual)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            rows = pd.read_csv(
                io.BytesIO(f"{body}\n{letters}".encode()),
                sep=separator,
                names=range(len(names) + 1),
                dtype={index: "category" for index, each in enumerate([*textual, True]) if each},
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
            ).iloc[:-1]
    except pd.errors.ParserError as error:
        line = _record_lines(body, above, separator, names, wanted)[-1]
        raise _open_quote(line) if "inside string" in str(error) else error from None
    if not isinstance(rows.index, pd.RangeIndex) or ('"' in body and len(rows) != body.count("\n") + 1):
        rows.index = pd.Index(_record_lines(body, above, separator, names, wanted))
    else:
        rows.index += above + 1
    return rows.set_axis([*names, OVERFLOW], axis=1)


def _record_lines(body: str, above: int, separator: str, names: list[str], wanted: Columns) -> list[int]:
    """The line on which each record starts. Refuses one that is too long, or whose quotes take in other rows."""
    keys = set(map(name_key, wanted.numbers))
    numeric = [index for index, name in enumerate(names) if name_key(name) in keys]

    def is_row(line: str) -> bool:
        cells = [cell.strip(' "') for cell in line.split(separator)]
        numbers = [index < len(cells) and is_number(cells[index], outcome=True) for index in numeric]
        return any(numbers) if len(cells) >= len(names) else all(numbers)

    lines, starts = body.split("\n"), [above + 1]
    try:
        for start, stop, cells in _records(lines, separator):
            if len(cells) > len(names) + 1:
                raise too_many_cells(f"Line {starts[-1]}", len(names))
            if stop > start + 1 and numeric and sum(map(is_row, lines[start:stop])) > 1:
                raise _open_quote(starts[-1])
            starts.append(above + stop + 1)
    except csv.Error:  # A cell of over 128 kB.
        raise _open_quote(starts[-1]) from None
    return starts[:-1]


def _open_quote(line: int) -> DataError:
    return DataError(
        f'Line {line} has a cell that opens with a quote mark (") and so takes in the rows below it. Delete the mark, '
        'or put the cell in quotes and double the mark: """27 wide".'
    )


def too_many_cells(place: str, width: int) -> DataError:
    return DataError(
        f"{place} has more cells than the header's {width}; put quotes around any value that contains the separator."
    )
