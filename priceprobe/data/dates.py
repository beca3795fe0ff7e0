"""Columns as dates, however they are stored or spelled. A time of day is read on the clock that wrote it."""

import re
import warnings
from collections.abc import Hashable, Iterator
from datetime import date

import numpy as np
import pandas as pd

from priceprobe.core.checks import Array
from priceprobe.data.cells import distinct_cells, sample_of
from priceprobe.data.labels import label_key, read_labels
from priceprobe.data.table import Table, name_words

_MONTH = r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
#: pandas reads nearly anything as a date, such as the age band 10-20 or the version 1.2.10.
_DATE = re.compile(
    rf"\d{{4}}[-/]\d\d?([-/]\d\d?)?$|\d{{4}}\. ?\d\d?\. ?\d|\d\d?[-/]\d\d?[-/]\d\d|\d\d?\. ?\d\d?\. ?\d{{4}}"
    rf"|\d\d\.\d\d\.\d\d$|\d.*{_MONTH}|{_MONTH}.*\d",
    re.I,
)
_TIME = r"(T|,? +(at )?)\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?( ?[A-Z]{1,4})?( ?[-+]\d\d(:?\d\d)?)?"
#: The hour of a timestamp, and its am or pm.
_HOUR = r"^.*?[T ](\d\d?):\d\d[:.,\d]* ?([AaPp][Mm])?.*$"
_ISO = r"\d{4}-\d\d-\d\d"
_ABOUT_TIME = re.compile(r"\b(date|day|time|datetime|timestamp|ts|created|epoch)\b| at$")
#: A number is a date only within these years.
_FIRST, _LAST = pd.Timestamp("1990"), pd.Timestamp("2100")
#: Days since 1970 are ``number / per day - shift``: for Excel's serial numbers, and Unix time from s to ns.
_CLOCKS = (1, 25_569), *((86_400 * 1000**power, 0) for power in range(4))
_PERIODS = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
HOURS, _MONTHS, _DATE_PARTS = 24, 12, 3
#: Hours by which a time on the hour may fall short, as a fraction of a day in floating point.
_ROUNDING = 1e-5
#: The share of cells that must be dates.
_MOST = 0.5


def read_days(column: pd.Series) -> Array | None:
    """Days since 1970, with NaN for a cell that is no date; or ``None`` if the column is not one of dates."""
    times = read_times(column)
    return None if times is None else np.floor(times)


def read_times(column: pd.Series) -> Array | None:
    """`read_days`, with the time of day as a fraction that is right to the hour."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if column.dtype.kind == "M" and not isinstance(column.dtype, pd.ArrowDtype):
        times = pd.DatetimeIndex(column).tz_localize(None)
        return _days(times) + times.hour.to_numpy(float) / HOURS
    if column.dtype.kind in "iuf":
        return _from_numbers(column)
    sample = sample_of(column).astype(str).str.strip()
    if sample.str.fullmatch(r"\d+(\.\d+)?").all():
        return _from_numbers(pd.to_numeric(column.astype(object), errors="coerce")) if len(sample) else None
    if _parsed(pd.Index(sample.str.replace(_TIME, "", regex=True))).notna().mean() <= _MOST:
        return None
    text = column.astype("string[pyarrow]").str.strip()
    hours = _written_hours(text) if sample.str.contains(":").any() else 0
    text = text.str.slice(0, 10) if sample.str.match(_ISO).all() else text.str.replace(_TIME, "", regex=True)
    codes, cells = distinct_cells(text)
    return np.append(_days(_parsed(cells)), np.nan)[codes] + hours / HOURS


def hours_of(times: Array) -> np.ndarray:
    """The hour of the day, from 0, and 0 where there is no date."""
    return np.nan_to_num(times % 1 * HOURS + _ROUNDING).astype(np.intp) % HOURS


def _written_hours(text: pd.Series) -> Array:
    """The hour of each cell, and 0 where none is written."""
    codes, cells = distinct_cells(text.str.replace(_HOUR, r"@\1\2", regex=True))
    hours, half = np.zeros(len(cells) + 1), HOURS // 2
    for at, cell in enumerate(cells):
        if found := re.fullmatch(r"@(\d+)([ap]m)?", cell.lower()):
            hours[at] = int(found[1]) % half + half * (found[2] == "pm") if found[2] else int(found[1]) % HOURS
    return hours[codes]


def periods(days: Array) -> Iterator[tuple[str, np.ndarray]]:
    """A code per row by day, then by week and so on. Rows with no date share one."""
    codes, distinct = pd.factorize(days, use_na_sentinel=False)
    for name, frequency in _PERIODS.items():
        yield name, pd.factorize(pd.to_datetime(distinct, unit="D").to_period(frequency).asi8)[0][codes]


def _days(times: pd.DatetimeIndex) -> Array:
    return np.where(times.isna(), np.nan, times.to_numpy().astype("datetime64[D]").astype(np.int64))


def _parsed(cells: pd.Index) -> pd.DatetimeIndex:
    """Of the two readings of 01/02/2026, the one that spans less time. Either gives the same days apart."""
    return min(_readings(cells), key=lambda times: np.ptp(_days(times.dropna())) if times.notna().any() else 0)


def _readings(cells: pd.Index) -> list[pd.DatetimeIndex]:
    """With the month first, and with the day first."""
    cells = cells.astype(object).str.replace("[年月]", "-", regex=True).str.removesuffix("日")
    cells = cells.where([bool(_DATE.search(cell)) for cell in cells])
    readings = []
    for dayfirst in (False, True):
        # pandas warns where only one reading is possible, and it is not the one asked for.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            times = pd.to_datetime(cells, format="mixed", dayfirst=dayfirst, errors="coerce", utc=True)
        readings.append(times.tz_localize(None))
    return readings


def _from_numbers(column: pd.Series) -> Array | None:
    """20260301 is a date in any column. Serial numbers and Unix times need a name that says so."""
    values = column.to_numpy(float, na_value=np.nan)
    if np.isnan(values).all() or np.isinf(values).any():
        return None
    low, high = np.nanmin(values), np.nanmax(values)
    if _FIRST.year <= low // 10_000 and high // 10_000 < _LAST.year:
        codes, cells = distinct_cells(column)
        times = pd.to_datetime(cells.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce")
        return np.append(_days(times), np.nan)[codes] if times.notna().all() else None
    if _ABOUT_TIME.search(name_words(column.name)):
        first, last = _days(pd.DatetimeIndex([_FIRST, _LAST]))
        for per_day, shift in _CLOCKS:
            if first <= low / per_day - shift and high / per_day - shift < last:
                return values / per_day - shift
    return None


def read_dates(table: Table, name: Hashable) -> tuple[np.ndarray, list[date]]:
    """A code per row and the ascending dates, in a column where the very day matters and so is never guessed."""
    codes, cells = read_labels(table, name)
    text = pd.Index(list(map(label_key, cells))).str.replace(_TIME, "", regex=True)
    if text.str.fullmatch(r"[\d.]+").all() and (numbers := pd.to_numeric(text, errors="coerce")).notna().all():
        serial = read_days(pd.Series(numbers, name=name))
        text = text if serial is None else pd.to_datetime(serial, unit="D").strftime("%Y-%m-%d")
    month_first, day_first = _readings(text)
    day_first, order = day_first.where(~text.str.match(r"\d{4}"), month_first), _order_of(text)
    for bad, problem in (
        (month_first.isna() | (text.str.count(r"\d+|[^\W\d]+") < _DATE_PARTS), "is not a date"),
        ((month_first != day_first) & (order is None), "could have the day or the month first"),
    ):
        if (rows := np.asarray(bad)[codes]).any():
            raise table.fault(name, rows, f"{text[codes[rows][0]]!r} {problem}; write it as 2026-03-01.")
    days, place = np.unique((day_first if order else month_first).date, return_inverse=True)
    return place[codes], days.tolist()


def _order_of(text: pd.Index) -> bool | None:
    """Whether the day comes before the month, if a number above 12 shows that."""
    numbers = text.str.extract(r"^(\d{1,2})\D(\d{1,2})\D").astype(float)
    day_first, month_first = (numbers > _MONTHS).any()
    return None if day_first == month_first else bool(day_first)
