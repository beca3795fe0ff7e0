"""Rows that would count a visitor again, as a live test's exports have: revised counts, and later offers."""

from datetime import datetime

import numpy as np
import pandas as pd

from priceprobe import revisions
from priceprobe.data.cells import is_number, scan_numbers
from priceprobe.data.labels import label_key, read_labels
from priceprobe.data.table import Table, name_key

#: The columns by which `Experiment.history` and `Experiment.records` are known.
_HISTORY, _RECORDS = ("id", "probability", "asked_at", "moved"), ("day", "as_of", "price", "visitors", "sales")
#: Cells that decide whether a column holds labels.
_SAMPLE = 100


def leave_out_superseded(table: Table) -> None:
    if table.wanted.price is None:
        return
    if all(map(table.has, _HISTORY)):
        moved = np.isin([label_key(cell).casefold() for cell in table.column("moved")], ["true", "1"])
        table.leave_out(moved, "a visitor's later offer, which was not made at random")
    day = next(filter(table.has, ("day", "date")), None)
    if day and table.has("as_of") and len(table.wanted.summed) > 1:
        _leave_out_revised(table, day)


def _leave_out_revised(table: Table, day: str) -> None:
    """Of the counts for one day, price and set of labels, only those with the latest ``as_of`` stand."""
    labels = [table.column(name) for name in (day, *table.wanted.labels) if name is not None]
    labels += [each for each in table.others() if not all(map(is_number, each.dropna().head(_SAMPLE)))]
    keys = {i: list(map(label_key, each)) for i, each in enumerate(labels) if name_key(each.name) != name_key("as_of")}
    rows = pd.DataFrame(keys).assign(price=scan_numbers(table, table.wanted.price))
    if not rows.duplicated().any():
        return
    subject = rows.groupby(list(rows), dropna=False).ngroup().to_numpy()
    codes, as_of = read_labels(table, "as_of")
    times = pd.DatetimeIndex([_wall_time(table, cell, codes, code) for code, cell in enumerate(as_of)])[codes]
    order = revisions.in_order(subject, times.as_unit("us").asi8, times.normalize().as_unit("us").asi8)
    standing = pd.Series(order).groupby(subject[order]).last().to_numpy()[subject]
    # Elsewhere, rows with the same as_of are parts of one count. A live test writes a row for each call.
    ours = tuple(map(name_key, table.rows.columns[: len(_RECORDS)])) == tuple(map(name_key, _RECORDS))
    revised = standing != np.arange(len(rows)) if ours else codes != codes[standing]
    table.leave_out(revised, "counts that a later as_of revised")


def _wall_time(table: Table, cell: object, codes: np.ndarray, code: int) -> datetime:
    try:
        return datetime.fromisoformat(str(cell)).replace(tzinfo=None)
    except ValueError:
        problem = f"{str(cell)!r} must be written as 2026-03-01 or 2026-03-01T14:30, to tell which counts are latest."
        raise table.fault("as_of", codes == code, problem) from None
