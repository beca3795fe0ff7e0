"""Columns as numbers and outcomes. Each distinct cell is parsed once, and none is dropped or guessed."""

import numbers
import re
import unicodedata
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array, as_array
from priceprobe.core.errors import DataError
from priceprobe.data.table import Mask, Table

#: What stands in for a formula whose value the workbook does not hold.
UNSTORED_FORMULA = "#FORMULA!"
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(NULL|DIV/0|VALUE|REF|NUM|SPILL|CALC|FORMULA)!|NAME\?)")

_MARKS = ".,"
_OUTCOMES = {"true": 1, "yes": 1, "y": 1, "t": 1, "false": 0, "no": 0, "n": 0, "f": 0}
_GROUPED = [
    re.compile(rf"(\d+|[1-9]\d{{0,2}}([{other} '’]\d{{2,3}})*[{other} '’]\d{{3}}|)(\{mark}\d*)?([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
]
# A currency's sign or code on either side. A lone letter after the digits (5k, 3m) is not one.
_AMOUNT = re.compile(
    r"([-+]?)\s*([A-Z]{0,3}¤|[A-Z]{3}|KSh|kr\.?|Rs\.?|)\s*([-+]?)(.*?)\s*(¤|[A-Z]{3}|kr\.?|zł|Kč|円|元|원|%|)"
)
#: As in 19,- for 19,00.
_WHOLE_AMOUNT = re.compile(r"(?<=\d)([.,])[-–—]")
#: Accounts show a loss as (12.50) or $ (12.50), or as 12.50-.
_MINUS_LAST = re.compile(r"^([^-]*\d)-$")
_IN_BRACKETS = re.compile(r"^([^\d\s(]{0,4})\s*\(([^()]*\d[^()]*)\)$")
_DASH = re.compile(r"\W*[-–—]\W*")
#: Rows of other columns that are searched for the decimal mark.
_EVIDENCE = 1000
#: Cells that decide what a column holds.
_SAMPLE = 50


def _readings(cell: Any, outcome: bool) -> tuple[float, float, str]:
    """The cell's value if the decimal mark is a point, and if it is a comma, or else NaN; and its unit."""
    if isinstance(cell, numbers.Number | np.bool_):
        value = float(str(cell) if isinstance(cell, np.floating) else cell)  # type: ignore[arg-type]
        return value, value, ""
    text = unicodedata.normalize("NFKC", str(cell)).strip().replace("−", "-")
    text = _IN_BRACKETS.sub(r"-\1\2", _WHOLE_AMOUNT.sub(r"\g<1>00", text))
    text = _MINUS_LAST.sub(r"-\1", text)
    if outcome and text.casefold() in _OUTCOMES:
        return _OUTCOMES[text.casefold()], _OUTCOMES[text.casefold()], ""
    signs = [each for each in text if unicodedata.category(each) == "Sc"]
    match = _AMOUNT.fullmatch(text.replace(signs[0], "¤") if signs else text)
    if not match or "¢" in signs or not re.match(r"[.,]?\d", match[4]):
        return np.nan, np.nan, ""
    point, comma = (
        float(re.sub(rf"[^\deE+\-{mark}]", "", match[4]).replace(",", ".")) if pattern.fullmatch(match[4]) else np.nan
        for mark, pattern in zip(_MARKS, _GROUPED, strict=True)
    )
    sign = -1 if "-" in match[1] + match[3] else 1
    return sign * point, sign * comma, (match[2] + match[5]).replace("¤", "".join(signs[:1]))


def is_number(cell: Any, outcome: bool = False) -> bool:
    """With ``outcome``, yes and no are numbers too."""
    return not np.isnan(_readings(cell, outcome)[:2]).all()


def is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def is_error(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_SPREADSHEET_ERROR.fullmatch(cell))


def problem_with(cell: Any) -> str | None:
    """What makes a cell unusable in any column, with the mend."""
    if is_blank(cell):
        return "the cell is empty; fill it in or delete the row."
    if not is_error(cell):
        return None
    if cell == UNSTORED_FORMULA:
        return "the cell is a formula with no stored value; open the file in a spreadsheet and save it again."
    return f"the cell holds the error {cell}; mend its formula or delete the row."


def read_numbers(table: Table, name: Hashable) -> Array:
    """A column of amounts such as ``$1,299.00`` or ``19,99``; or of counts, as whole numbers or yes and no."""
    values, counts = scan_numbers(table, name), name in table.wanted.counts
    if counts and (units := " and ".join(sorted(table.units_of(name)))):
        problem = f"the numbers are shown with {units}, so they are not counts; name the column of counts."
        raise table.fault(name, np.ones(len(values), bool), problem)
    _require_one_currency(table, name)
    bad = ~(np.isfinite(values) & (values >= 0))
    if counts:
        bad |= values != np.floor(values)
    if bad.any():
        cell = table.column(name).iloc[int(bad.argmax())]
        raise table.fault(name, bad, problem_with(cell) or _problem_as_number(cell, values[bad][0], counts))
    return values


def read_signed(table: Table, name: Hashable, idle: Mask | None) -> Array:
    """A column of amounts that may be negative. It may be left empty in the ``idle`` rows, if that is its habit."""
    values, column = scan_numbers(table, name), table.column(name)
    _require_one_currency(table, name)
    bad = np.isnan(values)
    if idle is not None and bad[idle].sum() > idle.sum() / 2:
        bad[bad & idle] = ~cells_where(column[bad & idle], is_blank, True)
    if bad.any():
        bad[bad] = ~cells_where(column[bad], _is_dash, False)
    if bad.any():
        cell = column.iloc[int(bad.argmax())]
        mend = "the cell is empty; give what the sale was worth, or 0 where nothing sold." * is_blank(cell)
        raise table.fault(name, bad, mend or problem_with(cell) or _problem_as_number(cell, np.nan, False))
    return np.where(np.isnan(values), 0, values)


def _require_one_currency(table: Table, name: Hashable) -> None:
    if len(units := sorted(table.units_of(name))) > 1:
        problem = f"the numbers are shown with {' and '.join(units)}; use one currency."
        raise table.fault(name, np.ones(len(table.rows), bool), problem)


def _is_dash(cell: Any) -> bool:
    """Accounting formats show 0 as a dash."""
    return bool(_DASH.fullmatch(str(cell)))


def _problem_as_number(cell: Any, value: float, counts: bool) -> str:
    if not np.isnan(value):
        return f"{value:g} must be {'a whole' if counts else 'a finite'} number, zero or more."
    if counts and is_number(cell):
        return f"{str(cell)!r} is a rate or an amount of money, not a count; name the column of counts."
    forms = "as 1/0, true/false, yes/no or a count" if counts else "like 19.99, $1,299.00 or 19,99"
    return f"{str(cell)!r} is not a number; write it {forms}."


def scan_numbers(table: Table, name: Hashable) -> Array:
    """`read_numbers`, with NaN for a cell that holds no number."""
    if name not in table.parsed:
        column = table.column(name)
        table.parsed[name] = _stored(column) if pd.api.types.is_numeric_dtype(column) else _parse(table, name)
    return table.parsed[name]


def _stored(column: pd.Series) -> Array:
    width = getattr(column.dtype, "numpy_dtype", column.dtype)
    return as_array(column.to_numpy(width if width.kind == "f" else np.float64, na_value=np.nan), str(column.name))


def _all_readings(cells: pd.Index, outcome: bool) -> tuple[Array, np.ndarray]:
    """`_readings` of many cells, as ``(cells, 2)`` values and their units. Plain digits are read all at once."""
    values, units = np.full((len(cells), 2), np.nan), np.full(len(cells), "", object)
    plain = np.zeros(len(cells), bool)
    if cells.inferred_type == "string":
        text = pd.Series(cells, dtype="string[pyarrow]")
        plain = text.str.fullmatch(r"[0-9]+(\.[0-9]+)?").to_numpy(bool)
        text = text[plain]
        point = text.astype("float64[pyarrow]").to_numpy(float)
        thousands = np.where(text.str.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}"), np.round(1000 * point), np.nan)
        values[plain] = np.column_stack([point, np.where(text.str.contains(".", regex=False), thousands, point)])
    for index, cell in zip(np.flatnonzero(~plain), cells[~plain].to_numpy(), strict=True):
        values[index, 0], values[index, 1], units[index] = _readings(cell, outcome)
    return values, units


def distinct_cells(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the distinct cells, or -1 where it is empty."""
    codes, cells = pd.factorize(column)
    return codes, cells.categories[cells.codes] if isinstance(cells, pd.CategoricalIndex) else cells


def cells_where(column: pd.Series, test: Callable[[Any], object], missing: bool) -> Mask:
    """The rows whose cell passes a test, which is run once for each distinct one. Empty rows get ``missing``."""
    codes, cells = distinct_cells(column.map(str, na_action="ignore") if column.dtype == object else column)
    return np.array([*(bool(test(cell)) for cell in cells), missing])[codes]


def sample_of(column: pd.Series) -> pd.Series:
    """A few filled cells from all along a column, which show what it holds."""
    sample = column.iloc[:: max(1, len(column) // _SAMPLE)].dropna()
    return sample if len(sample) else column.dropna().head(_SAMPLE)


def guess_numbers(column: pd.Series) -> Array | None:
    """A column that was not asked for, as numbers with NaN for other cells; or ``None`` if most hold no number.

    Only their order is used, so a decimal mark that could be either is no fault.
    """
    if column.dtype.kind == "c":
        return None
    if column.dtype.kind in "iufb":
        return column.to_numpy(float, na_value=np.nan)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan)
    sample = sample_of(column)
    if sum(is_number(cell, outcome=True) for cell in sample) <= len(sample) / 2:
        return None
    codes, cells = distinct_cells(column)
    values = _all_readings(cells, outcome=True)[0]
    return np.append(values[:, np.isnan(values).sum(0).argmin()], np.nan)[codes]


def _parse(table: Table, name: Hashable) -> Array:
    counts = name in table.wanted.counts
    codes, cells = distinct_cells(table.column(name))

    def fault(bad: Mask, problem: str) -> DataError:
        return table.fault(name, np.append(bad, False)[codes], f"{str(cells[bad.argmax()])!r} {problem}")

    values, units = _all_readings(cells, counts)
    if counts:
        values[units != ""] = np.nan
    readable = np.asarray(~np.isnan(values).all(1))
    named = [each for each in pd.unique(units[readable]) if each]
    if len(named) > 1:
        others = readable & (units != "") & (units != named[0])
        raise fault(others, f"is in {named[1]} but earlier rows are in {named[0]}; use one currency.")
    table.units_of(name).update(named)

    # The first cell that only one mark could have written settles it for the column.
    only = readable[:, None] & np.isnan(values[:, ::-1])
    mark = table.decimal or (_MARKS[np.argwhere(only)[0, 1]] if only.any() else None)
    differs = readable & (values[:, 0] != values[:, 1])
    if mark is None and differs.any():
        mark = _mark_from_context(table, values[readable], cells, counts, bool(named))
        if mark is None:
            point, comma = values[differs][0]
            raise fault(
                differs,
                f"is ambiguous: it is {point:g} if the decimal mark is a point and {comma:g} if it is a comma, and no "
                "other cell shows which. Say so with decimal='.' or decimal=',' (--decimal).",
            )
    chosen = values[:, _MARKS.index(mark or ".")]
    if (unlike := readable & np.isnan(chosen)).any():
        raise fault(unlike, f"does not use {mark!r} as the decimal mark, as the rest do; use one mark throughout.")
    return np.append(chosen, np.nan)[codes]


def _mark_from_context(table: Table, values: Array, cells: pd.Index, counts: bool, has_currency: bool) -> str | None:
    """The decimal mark of a column in which every cell could have been written with either."""
    # Counts are whole, which settles 1,299. But 1.000 could still be one or a thousand.
    whole = (values % 1 == 0).all(0)
    if counts and whole.sum() == 1:
        return _MARKS[whole.argmax()]
    # Between commas, a bare 1.299 is a fraction and a count of "12,000" is thousands.
    if table.point_is_decimal and not has_currency and counts == any("," in str(cell) for cell in cells):
        return "."
    elsewhere = (cell for name in table.wanted.numbers for cell in table.column(name).head(_EVIDENCE).dropna())
    impossible = np.isnan([_readings(cell, False)[:2] for cell in elsewhere])
    marks = {_MARKS[row.argmin()] for row in impossible if row.sum() == 1}
    return marks.pop() if len(marks) == 1 else None
