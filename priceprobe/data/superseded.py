"""Rows that would count a visitor again, as a live test's exports have: revised counts, and later offers."""

import re
from datetime import datetime
from itertools import compress

import numpy as np
import pandas as pd

from priceprobe.core import revisions
from priceprobe.core.errors import DataError
from priceprobe.data.cells import cells_where, is_number, scan_numbers
from priceprobe.data.labels import label_key, read_labels
from priceprobe.data.table import Table, name_key

#: The columns by which `Experiment.history` and `Experiment.records` are known.
_HISTORY = "id", "probability", "asked_at", "moved"
_RECORDS = {"day", "as of", "price", "visitors", "sales", "share", "allocation"}
_WORTH = "value", "units", "revenue"
#: Cells that decide whether a column holds labels.
_SAMPLE = 100


def is_export(table: Table) -> bool:
    """Whether a live test wrote every row, so that none is a total. A row that someone added has no time."""
    forms = {"asked_at": _HISTORY, "as_of": _RECORDS}
    return any(all(map(table.has, names)) and table.column(time).notna().all() for time, names in forms.items())


def leave_out_superseded(table: Table) -> None:
    if table.wanted.price is None:
        return
    if all(map(table.has, _HISTORY)):
        moved = cells_where(table.column("moved"), lambda cell: label_key(cell).casefold() in ("true", "1"), False)
        table.leave_out(moved, "a visitor's later offer, which was not made at random")
    day = next(filter(table.has, ("day", "date")), None)
    if (
        day
        and table.has("as_of")
        and len(table.wanted.summed) > 1
        and re.search(r"\d", str(table.column(day).head(1).tolist()))
    ):
        _leave_out_revised(table, day)


def _leave_out_revised(table: Table, day: str) -> None:
    """Of the counts for one day, price and set of labels, only those with the latest ``as_of`` stand."""
    known = [day, *(_WORTH if is_export(table) else ())]
    extra = [each for each in table.others() if name_key(each.name) not in {*_RECORDS, *known}]
    numeric = [all(map(is_number, each.dropna().head(_SAMPLE))) for each in extra]
    labels = [table.column(name) for name in (day, *table.wanted.labels) if name is not None]
    labels += [each for each, is_numeric in zip(extra, numeric, strict=True) if not is_numeric]
    keys = [list(map(label_key, each)) for each in labels if name_key(each.name) != "as of"]
    rows = pd.DataFrame(dict(enumerate([scan_numbers(table, table.wanted.price), *keys])))
    if not rows.duplicated().any():
        return
    subject = rows.groupby(list(rows), dropna=False).ngroup().to_numpy()
    codes, as_of = read_labels(table, "as_of")
    times = pd.DatetimeIndex([_wall_time(table, cell, codes, code) for code, cell in enumerate(as_of)])[codes]
    order = revisions.in_order(subject, times.as_unit("us").asi8, times.normalize().as_unit("us").asi8)
    standing = pd.Series(order).groupby(subject[order]).last().to_numpy()[subject]
    # A live test writes a row for each call. Elsewhere, rows with the same as_of are parts of one count.
    revised = codes != codes[standing] if extra else standing != np.arange(len(rows))
    for column in compress(extra, numeric):
        cells = pd.factorize(column)[0]
        if (unclear := revised & (cells != cells[standing])).any():
            raise DataError(
                f"{table.place(int(unclear.argmax()))} has the day and price of a row with a later as_of, but another "
                f"{column.name!r}. Delete that column if the later row revises it, or as_of if both rows count."
            )
    table.leave_out(revised, "counts that a later as_of revised")


def _wall_time(table: Table, cell: object, codes: np.ndarray, code: int) -> datetime:
    try:
        return datetime.fromisoformat(str(cell)).replace(tzinfo=None)
    except ValueError:
        problem = f"{str(cell)!r} must be written as 2026-03-01 or 2026-03-01T14:30, to tell which counts are latest."
        raise table.fault("as_of", codes == code, problem) from None
