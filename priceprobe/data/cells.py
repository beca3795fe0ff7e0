"""Columns as numbers, outcomes and labels. Each distinct cell is parsed once, and none is dropped or guessed."""

import numbers
import re
import unicodedata
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from priceprobe.checks import Array
from priceprobe.data.files import Table

_OUTCOMES = {"true": 1, "yes": 1, "y": 1, "t": 1, "false": 0, "no": 0, "n": 0, "f": 0}
_GROUPED = {
    mark: re.compile(rf"(\d+|[1-9]\d{{0,2}}([{other} '’]\d{{2,3}})*[{other} '’]\d{{3}}|)(\{mark}\d*)?([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}
# A currency's sign or code on either side. A lone letter after the digits (5k, 3m) is not one.
_AMOUNT = re.compile(r"([-+]?)\s*([A-Z]{0,3}¤|[A-Z]{3}|KSh|kr\.?|Rs\.?|)\s*([-+]?)(.*?)\s*(¤|[A-Z]{3}|kr\.?|zł|Kč|%|)")


def _distinct(table: Table, column: pd.Series) -> tuple[NDArray[np.intp], list[Any]]:
    codes, values = pd.factorize(column)
    if codes.min() < 0:
        raise table.fault(column, int(codes.argmin()), "the cell is empty; fill it in or delete the row.")
    return codes, list(values)


def _readings(cell: Any, outcome: bool) -> tuple[dict[str, float], str]:
    """The cell's value under each decimal mark that could have written it, and its currency."""
    if isinstance(cell, numbers.Number | np.bool_):
        return dict.fromkeys(".,", float(cell)), ""  # type: ignore[arg-type]
    text = unicodedata.normalize("NFKC", str(cell)).strip().replace("−", "-")
    if outcome and text.casefold() in _OUTCOMES:
        return dict.fromkeys(".,", float(_OUTCOMES[text.casefold()])), ""
    signs = [each for each in text if unicodedata.category(each) == "Sc"]
    match = _AMOUNT.fullmatch(text.replace(signs[0], "¤") if signs else text)
    if not match or not re.match(r"[.,]?\d", match[4]):
        return {}, ""
    readings = {
        mark: float(re.sub(rf"[^\deE+\-{mark}]", "", match[4]).replace(",", "."))
        * (-1 if "-" in match[1] + match[3] else 1)
        for mark, pattern in _GROUPED.items()
        if pattern.fullmatch(match[4])
    }
    return readings, (match[2] + match[5]).replace("¤", "".join(signs[:1]))


def read_numbers(table: Table, name: Hashable, counts: bool = False) -> Array:
    """A column of amounts such as ``$1,299.00`` or ``19,99``; with ``counts``, whole numbers or yes and no."""
    column = table.column(name)
    if pd.api.types.is_numeric_dtype(column) and not column.hasnans:
        values = column.to_numpy(dtype=np.float64)
        if column.dtype == np.float32:
            codes, cells = pd.factorize(column)
            values = cells.to_numpy().astype(str).astype(np.float64)[codes]
    else:
        values = _parse(table, column, counts)
    bad = ~(np.isfinite(values) & (values >= 0))
    if counts:
        bad |= values != np.floor(values)
    if bad.any():
        need = "a whole number" if counts else "a finite number"
        raise table.fault(column, int(bad.argmax()), f"{values[bad][0]:g} must be {need}, zero or more.")
    return values


def _parse(table: Table, column: pd.Series, counts: bool) -> Array:
    codes, cells = _distinct(table, column)

    def fault(index: int, problem: str) -> ValueError:
        return table.fault(column, int((codes == index).argmax()), f"{str(cells[index])!r} {problem}")

    readings, units = zip(*(_readings(cell, counts) for cell in cells), strict=True)
    for index, reading in enumerate(readings):
        if not reading:
            forms = "1/0, true/false, yes/no or a count" if counts else "like 19.99, $1,299.00 or 19,99"
            raise fault(index, f"is not a number; write it {'as ' * counts}{forms}.")
    named = list(dict.fromkeys(filter(None, units)))
    if len(named) > 1:
        raise fault(units.index(named[1]), f"is in {named[1]} but earlier rows are in {named[0]}; use one currency.")
    marks = [table.decimal] if table.decimal else [".", ","]
    for index, reading in enumerate(readings):
        possible = [mark for mark in marks if mark in reading]
        if not possible:
            raise fault(
                index, f"does not use {marks[0]!r} as the decimal mark, as the rest do; use one mark throughout."
            )
        marks = possible
    if len(marks) == 2:
        # Counts are whole, which settles 1,299. But 1.000 could still be one or a thousand.
        whole = [mark for mark in marks if counts and all(each[mark].is_integer() for each in readings)]
        if len(whole) == 1:
            marks = whole
        elif table.point_is_decimal and not named and counts == any("," in str(cell) for cell in cells):
            # Between commas, a bare 1.299 is a fraction and a count of "12,000" is thousands.
            marks = ["."]
        elif any(each["."] != each[","] for each in readings):
            marks = _marks_elsewhere(table) or marks
    for index, reading in enumerate(readings):
        if reading[marks[0]] != reading[marks[-1]]:
            raise fault(
                index,
                f"is ambiguous: it is {reading['.']:g} if the decimal mark is a point and {reading[',']:g} if it is a "
                "comma, and no other cell shows which. Say so with decimal='.' or decimal=',' (--decimal).",
            )
    return np.array([reading[marks[0]] for reading in readings])[codes]


def _marks_elsewhere(table: Table) -> list[str]:
    """The decimal marks that cells in the other wanted columns must be using."""
    readings = (_readings(cell, False)[0] for name in table.wanted for cell in table.column(name).head(1000).dropna())
    return sorted({mark for reading in readings if len(reading) == 1 for mark in reading})


def read_labels(table: Table, name: Hashable, fold_case: bool = True) -> tuple[NDArray[np.intp], list[Any]]:
    """A code per row and the labels, in order of first appearance. Spaces around a label do not count."""
    codes, cells = _distinct(table, table.column(name))
    cells = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
    merged = pd.factorize(
        pd.Series([cell.casefold() if fold_case and isinstance(cell, str) else cell for cell in cells])
    )[0]
    return merged[codes], [cells[index] for index in np.unique(merged, return_index=True)[1]]
