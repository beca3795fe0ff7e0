"""A table of offers as a file, in which ids stay text."""

import os
from pathlib import Path

import pandas as pd

_EXCEL_ROWS = 1_048_575


def export(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write Parquet, Excel or CSV, by the path's ending. Only Parquet keeps every id to the letter."""
    suffix = Path(path).suffix.lower()
    if suffix == ".parquet":
        table.to_parquet(path, index=False)
        return
    if suffix not in (".csv", ".xlsx"):
        raise ValueError(f"Cannot export to {str(path)!r}; end the name with .csv, .xlsx or .parquet.")
    times = table.select_dtypes("datetimetz")
    table = table.assign(**{name: times[name].map(pd.Timestamp.isoformat, na_action="ignore") for name in times})
    if suffix == ".csv":
        # A spreadsheet would run a cell that starts like a formula. A leading apostrophe marks it as text.
        table.replace({"id": r"^(\s*[=+\-@]|['\t\r])"}, {"id": r"'\1"}, regex=True).to_csv(path, index=False)
        return
    if len(table) > _EXCEL_ROWS:
        raise ValueError(f"{len(table):,} rows are more than Excel holds; export to .parquet or .csv.")
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        # Excel's format has no place for control characters.
        table.replace({"id": r"[\x00-\x08\x0b\x0c\x0e-\x1f]"}, {"id": "\ufffd"}, regex=True).to_excel(
            writer, index=False
        )
        for cell in writer.sheets["Sheet1"]["A"]:
            cell.data_type = "s"
