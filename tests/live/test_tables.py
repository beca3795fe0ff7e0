"""One product's daily counts from a table, and its shares as whole numbers."""

import numpy as np
import pandas as pd
import pytest
import shop
from hypothesis import given
from hypothesis import strategies as st

import priceprobe as pp
from priceprobe.live.weights import as_weights

CLEAN = (
    "day,price,visitors,sales,value\n2026-03-13,39,1000,5,150.5\n2026-03-13,19,1000,40,400\n2026-03-14,19,900,30,310\n"
)
AS_SAVED = (
    "Spring test\n\nDate;Price;Visitors;Sales;Value\n13.03.2026;39,00;1.000;5;150,5\n;;;;\n"
    "13.03.2026;19,00;1.000;40;400\n14.03.2026;19,00;900;30;310\n"
)


@pytest.mark.parametrize("text", [CLEAN, AS_SAVED])
def test_a_file_stores_what_its_days_would(tmp_path, text):
    (tmp_path / "days.csv").write_text(text)
    test, twin = shop.create(tmp_path, [19, 39]), pp.Experiment.create(tmp_path / "twin.db", [19, 39])
    test.record(tmp_path / "days.csv", as_of="2026-03-15")
    twin.record("2026-03-13", [1000, 1000], [40, 5], "2026-03-15", value=[400, 150.5])
    twin.record("2026-03-14", [900, 0], [30, 0], "2026-03-15", value=[310, 0])
    pd.testing.assert_frame_equal(test.records(), twin.records())


@pytest.mark.filterwarnings("ignore:.*revised")
def test_a_tests_own_export_can_be_recorded(tmp_path):
    floors = {"reserves": [1, 2], "auction": "first-price"}
    test, twin = (pp.Experiment.create(tmp_path / name, **floors) for name in ("test.db", "twin.db"))
    test.record("2026-03-01", [100, 100], [50, 20], "2026-03-02", revenue=[80, 50])
    test.record("2026-03-01", [100, 100], [60, 20], "2026-03-05", revenue=[99, 50], shares=[60, 40])
    test.export(tmp_path / "days.xlsx")
    twin.record(tmp_path / "days.xlsx", shares="share")
    pd.testing.assert_frame_equal(twin.records(), test.records().tail(2).reset_index(drop=True))


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("2026-03-15,19,10,11,5", "2026-03-15.*exceed"),
        ("2026-03-15,20,10,1,5", "20 is not on the list"),
        ("2026-03-14,19,10,1,5", "Line 5.*duplicate"),
    ],
)
def test_one_bad_row_stores_no_day(tmp_path, row, words):
    (tmp_path / "days.csv").write_text(CLEAN + row)
    test = shop.create(tmp_path, [19, 39])
    with pytest.raises(pp.InputError, match=words):
        test.record(tmp_path / "days.csv")
    with pytest.raises(pp.InputError, match="visitors and sales"):
        test.record("2026-03-01")
    assert not test.status().started


@given(st.lists(st.lists(st.integers(0, 50), min_size=1, max_size=7).filter(any), min_size=1), st.integers(1, 1000))
def test_weights_add_up_and_are_the_nearest_that_do(groups, total):
    shares = {(g, p): each / sum(own) for g, own in enumerate(groups) for p, each in enumerate(own)}
    shares = pd.Series(shares).rename_axis(["sku", "price"])
    weights = as_weights(shares, total)
    error = (weights - total * shares).groupby("sku")
    assert (weights.groupby("sku").sum() == total).all() and not weights[shares == 0].any()
    # Moving a point from the most over to the most under would otherwise bring both nearer.
    assert (error.max() - error.min() <= 1 + 1e-6).all()


@pytest.mark.parametrize("total", [100, 1000])
def test_traffic_that_follows_the_weights_passes_the_check(tmp_path, total):
    test = shop.create(tmp_path, [19, 24, 29, 34, 39, 44, 49])
    visitors = test.weights(total).to_numpy() * 10**7 // total
    test.record("2026-03-01", visitors, np.round(visitors * 0.01))
    assert len(set(visitors)) == 2 and not any("match" in each for each in test.report().warnings)
