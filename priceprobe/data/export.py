"""A table as a file, in which ids, labels and the names of columns stay text."""

import csv
import os
import re
from pathlib import Path

import pandas as pd

from priceprobe.core.errors import InputError

_EXCEL_ROWS = 1_048_575
#: A spreadsheet would run a cell that starts like a formula. A leading apostrophe marks it as text.
_LIKE_A_FORMULA = re.compile(r"^(?=\s*[=+\-@＝＋－＠]|['\t\r\n])")
#: What XML cannot hold, or would change, and text that Excel would take for one of its own ``_xHHHH_`` escapes.
_ESCAPED_IN_EXCEL = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def export(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write Parquet, Excel or CSV, by the path's ending."""
    suffix = Path(path).suffix.lower()
    if suffix == ".parquet":
        table.to_parquet(path, index=False)
        return
    if suffix not in (".csv", ".xlsx"):
        raise InputError(f"Cannot export to {str(path)!r}; end the name with .csv, .xlsx or .parquet.")
    if suffix == ".xlsx" and len(table) > _EXCEL_ROWS:
        raise InputError(f"{len(table):,} rows are more than Excel holds; export to .parquet or .csv.")
    times = table.select_dtypes("datetimetz")
    table = table.assign(**{name: times[name].map(pd.Timestamp.isoformat, na_action="ignore") for name in times})
    as_text = _for_csv if suffix == ".csv" else _for_excel
    table = table.rename(columns=lambda name: as_text(str(name)))
    for index, (_, column) in enumerate(table.items()):
        if column.dtype.kind == "O":
            table.isetitem(index, column.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell))
    if suffix == ".csv":
        # In quotes, no line break or separator of any locale can end a cell.
        table.to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC)
        return
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        table.to_excel(writer, index=False)
        for row in writer.sheets["Sheet1"].iter_rows():
            for cell in row:
                if isinstance(cell.value, str):
                    cell.data_type = "s"


def _for_csv(text: str) -> str:
    return _LIKE_A_FORMULA.sub("'", text)


def _for_excel(text: str) -> str:
    return _ESCAPED_IN_EXCEL.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
