"""An Excel workbook as a table. Errors and formulas with no stored value stay in it, as text that is refused."""

import io
import re
import struct
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import Any

import pandas as pd

from priceprobe.core.errors import DataError
from priceprobe.data.cells import UNSTORED_FORMULA
from priceprobe.data.header import PREAMBLE, find_header
from priceprobe.data.table import Columns, Table, name_key

#: A sheet's rows from the first, each a list of (value, number format).
Rows = Callable[[], Iterator[list[tuple[Any, str]]]]


def read_xlsx(data: bytes, wanted: Columns) -> Table:
    import openpyxl

    @cache
    def book(values: bool) -> Any:
        return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=values, keep_links=False)

    def cells(name: str, values: bool) -> Iterator[Any]:
        sheet = book(values)[name]
        sheet.reset_dimensions()  # Some programs state a size that is too small, which would cut rows off.
        return sheet.iter_rows()

    def rows(name: str) -> Iterator[list[tuple[Any, str]]]:
        # The formulas are read only as far as there is a cell that may be one.
        formulas: Iterator[Any] = iter(())
        line = 0
        for number, row in enumerate(cells(name, values=True), 1):
            found = [(cell.value, cell.number_format or "") for cell in row]
            if unsure := [i for i, cell in enumerate(row) if cell.value is None and _may_be_formula(cell)]:
                formulas = formulas if line else cells(name, values=False)
                written, line = next(islice(formulas, number - line - 1, None)), number
                for index in unsure:
                    if written[index].data_type == "f":
                        found[index] = UNSTORED_FORMULA, ""
            yield found

    # openpyxl warns of styles and extensions that it would lose on saving.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return _table({sheet.title: partial(rows, sheet.title) for sheet in book(True).worksheets}, wanted)


def _may_be_formula(cell: Any) -> bool:
    """A formula whose stored value is empty text has another type, and a cell that is not in the file has no row."""
    return cell.data_type == "n" and hasattr(cell, "row")


def read_xls(data: bytes, wanted: Columns) -> Table:
    import xlrd

    try:
        book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError, IndexError, struct.error) as error:
        raise OSError(f"it is not an Excel 97-2003 workbook: {error}") from None

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_TEXT and not cell.value:
            return UNSTORED_FORMULA  # In this format that is stored as empty text, which nothing else is.
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        return int(cell.value) if cell.ctype == xlrd.XL_CELL_NUMBER and cell.value.is_integer() else cell.value

    def number_format(cell: Any) -> str:
        found = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return (found and found.format_str) or ""

    def rows(sheet: Any) -> Iterator[list[tuple[Any, str]]]:
        return ([(value(cell), number_format(cell)) for cell in row] for row in sheet.get_rows())

    return _table({sheet.name: partial(rows, sheet) for sheet in book.sheets()}, wanted)


def _table(sheets: dict[str, Rows], wanted: Columns) -> Table:
    keys = wanted.keys
    candidates = [
        ((name, number), [value for value, _ in row])
        for name, rows in sheets.items()
        for number, row in enumerate(islice(rows(), PREAMBLE), 1)
    ]
    holding = sorted({place[0] for place, cells in candidates if keys <= set(map(name_key, cells))})
    if len(holding) > 1:
        raise DataError(f"The sheets {holding} all have these columns; keep one, or pass it as a DataFrame.")
    (name, above), names = find_header(candidates, wanted)
    names = names[: max(index for index, each in enumerate(names) if each) + 1]
    is_wanted = [name_key(each) in keys for each in names]
    found: dict[int, list[Any]] = {}
    signs: list[set[str]] = [set() for _ in names]
    for number, row in islice(enumerate(sheets[name](), 1), above, None):
        values: list[Any] = [None] * len(names)
        for index, (value, number_format) in enumerate(row[: len(names)]):
            if isinstance(value, int | float):
                signs[index].add(_sign(number_format))
            if value != "" and (is_wanted[index] or value != UNSTORED_FORMULA):
                values[index] = value
        if any(each is not None for each in values):
            found[number] = values
    frame = pd.DataFrame(list(found.values()), list(found), range(len(names)), dtype=object)
    # A wanted column stays as it is: beside an empty cell, a long id would be rounded.
    frame = frame.apply(lambda column: column if is_wanted[column.name] else column.infer_objects())
    units = {name_key(each): sign - {""} for each, sign in zip(names, signs, strict=True)}
    return Table(frame.set_axis(names, axis=1), wanted, units=units)


@cache
def _sign(number_format: str) -> str:
    """The % or currency sign that a number format shows. ``[$€-2]`` is a currency, and ``_€`` only a gap."""
    shown = re.sub(r"[_*].", "", re.sub(r"\[\$([^]-]*)[^]]*]", r"\1", number_format))
    return next((each for each in shown if each == "%" or unicodedata.category(each) == "Sc"), "")
