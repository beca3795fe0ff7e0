"""A DataFrame or a file, as a table in which every row is data."""

import bz2
import csv
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree.ElementTree import ParseError

import pandas as pd

from priceprobe.core.errors import DataError, LimitError
from priceprobe.data import sheets, text
from priceprobe.data.asides import leave_out_asides
from priceprobe.data.superseded import leave_out_superseded
from priceprobe.data.table import OVERFLOW, Columns, Table, index_names
from priceprobe.data.totals import leave_out_totals

#: Limits on the size after decompression. A workbook's is lower, as it takes a hundred times longer to read.
MAX_BYTES, MAX_EXCEL_BYTES = 2**31, 200 * 2**20
_CELL_BYTES = 8
_COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGED = (pd.errors.ParserError, csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError, ParseError, EOFError)

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]


def read_table(source: Source, wanted: Columns, decimal: str | None = None) -> Table:
    """The table whose header has the ``wanted`` names. Its ``notes`` say which rows were left out."""
    if decimal not in (None, ".", ","):
        raise DataError(f"decimal must be '.' or ',', not {decimal!r}.")
    if isinstance(source, pd.DataFrame):
        named = any(name in wanted.names and name not in source.columns for name in index_names(source.index))
        table = Table(_without_views(source.reset_index() if named else source), wanted)
    elif isinstance(source, str | os.PathLike):
        table = _read_file(Path(source), wanted)
    else:
        raise DataError(f"The data must be a DataFrame or a file's path, not {type(source).__name__}.")
    table.decimal = decimal
    for name in wanted.names:
        table.column(name)
    leave_out_asides(table)
    leave_out_totals(table)
    if table.unit == "Line":
        _finish_text(table)
    leave_out_superseded(table)
    if table.rows.empty:
        raise DataError("The table has a header but no rows; check that the right data was exported.")
    if table.notes:
        _restore_numbers(table)
    return table


def _without_views(rows: pd.DataFrame) -> pd.DataFrame:
    """pandas can do next to nothing with Arrow's string views, which Polars makes."""
    rows = rows.copy(deep=False)
    for index, kind in enumerate(rows.dtypes):
        if kind.name == "string_view[pyarrow]":
            rows.isetitem(index, rows.iloc[:, index].array.__arrow_array__().to_pylist())
    return rows


def _finish_text(table: Table) -> None:
    overflow, table.rows = table.rows[OVERFLOW].notna().to_numpy(), table.rows.iloc[:, :-1]
    if overflow.any():
        raise text.too_many_cells(table.place(int(overflow.argmax())), table.rows.shape[1])


def _restore_numbers(table: Table) -> None:
    """A word in a row that was left out may have made a whole column text."""
    table.rows = table.rows.copy(deep=False)
    others = [each.name for each in table.others()]
    for index, (name, column) in enumerate(table.rows.items()):
        if name in others and pd.api.types.is_string_dtype(column.dtype):
            with suppress(ValueError, TypeError):
                table.rows.isetitem(index, pd.to_numeric(column))


def _read_file(path: Path, wanted: Columns) -> Table:
    if not path.is_file():
        raise DataError(f"There is no file {str(path)!r}; check the path.")
    try:
        suffix, data = _unpack(path)
        if not data:
            raise DataError(f"{path} is empty; check that the right data was exported.")
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path, data, wanted)
        if suffix in (".xlsx", ".xlsm"):
            _limit(path, sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(data)).infolist()), MAX_EXCEL_BYTES)
            return sheets.read_xlsx(data, wanted)
        if suffix == ".xls":
            _limit(path, len(data), MAX_EXCEL_BYTES)
            return sheets.read_xls(data, wanted)
        if suffix in (".ods", ".xlsb", ".numbers"):
            raise DataError(f"{path} is a {suffix} file; save it as .xlsx, .csv or .parquet.")
        return text.read_text(data, wanted)
    except (*_DAMAGED, OSError, KeyError) as error:
        raise DataError(f"{path} cannot be read as a table ({str(error).strip()}); save or export it again.") from None


def _limit(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(
            f"{path}, unpacked, is over the limit of {limit >> 20:,} MiB; sum it to counts per price first."
        )


def _unpack(path: Path) -> tuple[str, bytes]:
    """The ending and the content of a file, or of the one inside it."""
    _limit(path, path.stat().st_size, MAX_BYTES)
    suffix = path.suffix.lower()
    if suffix in _COMPRESSED:
        with _COMPRESSED[suffix](path) as file:
            # Seeking keeps nothing in memory, and stops at the end.
            _limit(path, file.seek(MAX_BYTES + 1), MAX_BYTES)
            file.seek(0)
            return Path(path.stem).suffix.lower(), file.read()
    if suffix != ".zip":
        return suffix, path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        files = [each for each in archive.infolist() if not (each.is_dir() or Path(each.filename).name.startswith("."))]
        if len(files) != 1 or files[0].flag_bits & 1:
            raise DataError(f"{path} must hold one file, with no password, and holds {len(files)}; unpack it first.")
        _limit(path, files[0].file_size, MAX_BYTES)
        return Path(files[0].filename).suffix.lower(), archive.read(files[0])


def _read_parquet(path: Path, data: bytes, wanted: Columns) -> Table:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(data))
    except pa.ArrowInvalid as error:
        raise OSError(error) from None
    about = file.metadata
    stored = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
    _limit(path, max(stored, _CELL_BYTES * about.num_rows * about.num_columns), MAX_BYTES)
    # Beside an empty cell, pandas would round whole numbers to floats.
    rows = file.read().to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get)
    rows = rows.reset_index(drop=all(name is None or name in rows for name in index_names(rows.index)))
    return Table(rows.set_axis(rows.index + 1), wanted)
