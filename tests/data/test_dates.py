import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priceprobe.data.dates import periods, read_days

SPELLINGS = [
    *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S+09:00", "%Y/%m/%d %H:%M", "%Y%m%d", "%d/%m/%Y", "%m/%d/%y %I:%M %p"),
    *("%d.%m.%Y %H:%M", "%b %d, %Y", "%A, %d %B %Y", "%d-%b-%y", "%a %b %d %H:%M:%S %Y"),
]
STORED = [
    lambda times: times.dt.tz_localize("Etc/GMT-9"),
    lambda times: times.dt.date,
    lambda times: times.dt.to_period("D"),
    lambda times: times.dt.strftime("%Y%m%d").astype(int),
    lambda times: (times - pd.Timestamp("1970")) // pd.Timedelta("1ms"),
    lambda times: (times - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D"),
]


@settings(max_examples=6)
@given(st.integers(19_000, 22_000))
def test_every_spelling_gives_the_days(first):
    days = first + np.arange(40) // 2
    times = pd.Series(pd.to_datetime(days * 24 + np.arange(40) % 2 * 23, unit="h"), name="createdAt")
    for column in [*map(times.dt.strftime, SPELLINGS), *(store(times) for store in STORED)]:
        assert (read_days(column) == days).all(), column[0]


@pytest.mark.parametrize(
    "cells", [["10-20", "20-30"], ["1.2.10", "1.3.11"], ["May", "June"], [45_000, 46_000], [20_261_399], [None], ["7"]]
)
def test_what_only_resembles_a_date_is_none(cells):
    assert read_days(pd.Series(cells, name="label")) is None


def test_periods_grow_and_keep_empty_cells_together():
    days = read_days(pd.Series(["2026-03-01", "2026-03-02", "2026-03-03", None, "2026-04-01", "n/a"]))
    found = {name: codes.tolist() for name, codes in periods(days)}
    assert (found["week"], found["month"]) == ([0, 1, 1, 2, 3, 2], [0, 0, 0, 1, 2, 1])
