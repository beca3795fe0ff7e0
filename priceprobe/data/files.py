"""A DataFrame or a file, as the named columns of a table."""

import csv
import io
import itertools
import os
import warnings
import zipfile
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from priceprobe.checks import unknown

MAX_BYTES = 2**31
MAX_EXCEL_BYTES = 50 * 2**20
#: The header must be among this many first lines.
_PREAMBLE = 50
_SEPARATORS = ",;\t|"

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]


class MissingColumn(ValueError):
    """The table has no column of that name."""


@dataclass
class Table:
    """Rows that are not empty. The index is what an error should call each row."""

    rows: pd.DataFrame
    unit: str = "Row"
    #: The decimal mark, if the user gave it.
    decimal: str | None = None
    #: Whether 1.299 is a fraction. Where commas are decimal marks, files are not separated by them.
    point_is_decimal: bool = False
    #: The columns that were asked for.
    wanted: Sequence[Hashable] = ()

    def column(self, name: Hashable) -> pd.Series:
        """A column by name. Letter case, spacing and _ for a space do not matter, unless they tell two apart."""
        labels = list(self.rows.columns)
        found = [i for i, label in enumerate(labels) if label == name]
        found = found or [i for i, label in enumerate(labels) if _key(label) == _key(name)]
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are called {name!r}; rename all but one.")
        if not found:
            raise MissingColumn(*unknown("column", name, labels).args)
        return self.rows.iloc[:, found[0]]

    def fault(self, column: pd.Series, position: int, problem: str) -> ValueError:
        return ValueError(f"{self.unit} {column.index[position]}, column {column.name!r}: {problem}")


def read_table(source: Source, wanted: Sequence[Hashable], decimal: str | None = None) -> Table:
    """The table in a DataFrame, or in a CSV, TSV, Excel or Parquet file, whose header has the ``wanted`` names."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if isinstance(source, pd.DataFrame):
        named = any(name in wanted and name not in source.columns for name in source.index.names)
        table = Table(source.reset_index() if named else source)
    elif isinstance(source, str | os.PathLike):
        table = _read_file(Path(source), {_key(name) for name in wanted})
    else:
        raise ValueError(f"The data must be a DataFrame or a file's path, not {type(source).__name__}.")
    table.decimal, table.wanted = decimal, wanted
    suspects = table.column(wanted[0]).isna().to_numpy()
    if suspects.any():
        empty = suspects.copy()
        empty[suspects] = table.rows[suspects].isna().all(axis=1)
        table.rows = table.rows[~empty] if empty[:-1].any() else table.rows.iloc[: len(empty) - empty[-1]]
    for name in wanted:
        table.column(name)
    if table.rows.empty:
        raise ValueError("The table has a header but no rows; check that the right data was exported.")
    last = [(column, _key(column.iloc[-1]).rstrip(":")) for _, column in table.rows.items()]
    if any(key in ("total", "totals", "grand total") and (each == each.iloc[-1]).sum() == 1 for each, key in last):
        raise ValueError(f"{table.unit} {table.rows.index[-1]} is a row of totals, which would count twice; delete it.")
    return table


def _key(name: object) -> str:
    return " ".join(str(name).replace("_", " ").split()).casefold()


def _read_file(path: Path, wanted: set[str]) -> Table:
    if not path.is_file():
        raise ValueError(f"There is no file {str(path)!r}; check the path.")
    suffix = path.suffix.lower()
    excel = suffix in (".xlsx", ".xlsm")
    limit = MAX_EXCEL_BYTES if excel else MAX_BYTES
    if path.stat().st_size > limit:
        raise ValueError(f"{path} is over the limit of {limit >> 20:,} MiB; sum it to counts per price first.")
    if suffix in (".xls", ".ods", ".gz", ".zip"):
        raise ValueError(f"{path} is a {suffix} file; save it as .xlsx, .csv or .parquet.")
    try:
        if suffix in (".parquet", ".pq"):
            rows = pd.read_parquet(path)
            return Table(rows.reset_index(drop=rows.index.names == [None]).rename(index=lambda row: row + 1))
        return _read_excel(path, wanted) if excel else _read_text(path, wanted)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'.") from None
    except (pd.errors.ParserError, csv.Error, zipfile.BadZipFile, OSError, KeyError) as error:
        raise ValueError(f"{path} cannot be read as a table: {str(error).strip()}") from None


def _header(candidates: Sequence[tuple[Any, Sequence[Any]]], wanted: set[str]) -> tuple[Any, list[str]]:
    """The first (place, cells) with most of the wanted names. With none of them, the widest, for the error."""
    if not any(any(str(cell).strip() for cell in cells) for _, cells in candidates):
        raise ValueError("The file is empty; check that the right data was exported.")

    def merit(candidate: tuple[Any, Sequence[Any]]) -> tuple[int, int]:
        keys = {_key(cell) for cell in candidate[1]}
        return len(wanted & keys), 0 if wanted & keys else len(candidate[1])

    place, cells = max(candidates, key=merit)
    return place, [str(cell).strip() for cell in cells]


def _read_excel(path: Path, wanted: set[str]) -> Table:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False, na_values=[""])
    tops = {name: sheet.head(_PREAMBLE).fillna("").to_numpy() for name, sheet in sheets.items()}
    candidates = [((name, row), cells) for name, top in tops.items() for row, cells in enumerate(top)]
    holding = sorted({place[0] for place, cells in candidates if wanted <= {_key(cell) for cell in cells}})
    if len(holding) > 1:
        raise ValueError(f"The sheets {holding} all have these columns; keep one, or pass it as a DataFrame.")
    (name, row), names = _header(candidates, wanted)
    rows = sheets[name].iloc[row + 1 :].set_axis(names, axis=1).infer_objects()
    return Table(rows.set_axis(rows.index + 1))


def _read_text(path: Path, wanted: set[str]) -> Table:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(file, _PREAMBLE))
    candidates = [
        ((row, separator), next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for row, line in enumerate(lines)
        for separator in _SEPARATORS
    ]
    (row, separator), names = _header(candidates, wanted)
    # With a single column nothing is separated, and a comma can only be part of a number.
    separator = separator if len(names) > 1 else "\t"
    # The wanted columns are read as categories, so that a million rows cost what their few values do. A last row of
    # letters keeps them text, where pandas would take 1.299 for a fraction without asking.
    # A spare column catches rows with too many cells, which pandas would otherwise cut short or shift.
    textual = [_key(name) in wanted for name in names]
    letters = separator.join("x" * each for each in textual)
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        rows = pd.read_csv(
            io.BytesIO(path.read_bytes() + f"\n{letters}".encode()),
            encoding="utf-8-sig",
            sep=separator,
            skiprows=row + 1,
            names=range(len(names) + 1),
            dtype={index: "category" for index, each in enumerate([*textual, True]) if each},
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=False,
        ).iloc[:-1]
    spare = rows.pop(len(names)).notna().to_numpy()
    if spare.any() or not isinstance(rows.index, pd.RangeIndex):
        raise ValueError(
            f"Line {row + 2 + spare.argmax()} has more cells than the header's {len(names)}; "
            f"put quotes around any value that contains {separator!r}."
        )
    return Table(
        rows.set_axis(names, axis=1).set_axis(rows.index + row + 2),
        "Line",
        point_is_decimal=separator == "," or len(names) == 1,
    )
