import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import priceprobe as pp
from priceprobe.data import samples
from priceprobe.data.cells import read_numbers
from priceprobe.data.files import read_table
from priceprobe.data.table import Columns

COLUMNS = Columns("price", counts=("visitors", "sales"))
BODY = "A,19,1000,90 B,29,1000,30 C,39,1000,10"


@pytest.fixture
def read(tmp_path):
    """The visitors in these rows, which have spaces between them and _ for a space, and the notes."""

    def visitors(rows, header="variant,price,visitors,sales"):
        (tmp_path / "test.csv").write_text("\n".join([header, *rows.split()]).replace("_", " "), encoding="utf-8")
        table = read_table(tmp_path / "test.csv", COLUMNS)
        read_numbers(table, "price")
        return read_numbers(table, "visitors").sum(), " ".join(table.notes)

    return visitors


@pytest.mark.parametrize(
    "total",
    [
        "Sum,87,3000,130",
        ",87,3000,130",
        "Yhteensä,87,3000,130",
        "D,87,3000,130",
        "Grand_total,29,3000,130",
        "Razem,29.00,3000,130",
        "Razem,22.85,3000,130",
        "Razem,,3000,130",
        "Razem,3,3000,130",
        "Razem,Razem,3000,130",
        ",,3000,130,Grand_total",
        'Total,87,"3,000",',
        "Total,,2900,130",
    ],
)
@pytest.mark.parametrize("line", [2, 5])
def test_a_total_is_left_out_and_named(read, total, line):
    visitors, note = read(f"{total} {BODY}" if line == 2 else f"{BODY} {total}")
    assert visitors == 3000 and f"Line {line} was left out" in note


@pytest.mark.parametrize(
    ("rows", "visitors"),
    [
        (f"{BODY} X_total,87,3000,130 A,5,10,1 Y_total,5,10,1 {BODY} Z_total,87,3000,130 All,179,6010,261", 6010),
        (f"All,,6000,260 North,,3000,130 {BODY} South,,3000,130 {BODY}", 6000),
        (f"{BODY} Razem,87,3000,130 {BODY} Razem,87,3000,130", 6000),
        (f"{BODY} Subtotal,29,3000,130 D,49,500,5 Total,34,3500,135", 3500),
        (f"Total,87,3000,130 {BODY} Total,87,3000,130", 3000),
        ("A,19,1000,90 Total,19,1000,90", 1000),
        (f"{BODY} ,87,3000,130 D,49,500,5", 3500),
        (f"{BODY} {BODY} All,19,2000,180 All,29,2000,60 All,39,2000,20", 6000),
        (f"Total,19,1950,180 Total,29,1980,60 Total,39,2000,20 {BODY} {BODY}", 6000),
        (f"D,49,500,5 E,59,700,5 {BODY} Razem,87,3000,130 F,5,10,1", 4210),
    ],
)
def test_subtotals_at_any_depth(read, rows, visitors):
    assert read(rows)[0] == visitors


@pytest.mark.parametrize(
    "rows",
    [
        "A,19,1000,60 B,29,2000,80 C,39,1000,20",
        "B,29,2000,80 A,19,1000,60 C,39,1000,20",
        "Control,29,2000,80 Low,19,1000,60 High,39,1000,20",
        "Today,19,2000,80 Mid,29,1000,60 High,39,1000,20",
        "A,10,1000,60 B,20,1000,20 C,30,2000,80",
        "A,19,2000,80 B,29,2000,80",
        "Basic,19,1000,60 Plus,29,1000,20 All_access,49,2000,80",
        "day_1,19,1000,60 day_1,29,1000,20 day_2,19,2000,80",
        "A,10,500,30 B,20,500,10 C,30,1000,40 D,40,2000,5",
        "Colgate_Total,19,1000,60 Colgate_Total,29,2000,80 Crest,19,500,20 Crest,29,500,9",
    ],
)
def test_a_real_row_that_equals_the_others_stays(read, rows):
    assert read(rows)[0] == 4000


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("Low,19,1000,60 High,39,1000,20 Razem,29,2000,80", "Line 4 equals the sum.*move it"),
        (f"{BODY} ,87,2980,130", "Line 5 nearly equals the sum"),
        (f"{BODY} Razem,25,3000,130", "Line 5 equals the sum"),
        (f"{BODY} Razem,87,3000,130 Średnia,29,1000,43", "Line 6 equals the average"),
        (f"{BODY} Average,29,1000,43", "Line 5 is called a total or an average"),
        (f"{BODY} North_total,87,2990,130 {BODY}", "Line 5 is called a total"),
    ],
)
def test_a_row_that_could_be_either_is_refused(read, rows, message):
    with pytest.raises(ValueError, match=message):
        read(rows)


def test_a_blank_in_a_column_of_numbers_makes_no_total(read):
    assert read("29,2000,80, 19,1000,60,-34% 39,1000,20,+34%", "price,visitors,sales,lift")[0] == 4000


def test_a_last_row_at_the_mean_price_needs_no_label(read):
    assert read("19,1000,90 29,1000,30 49,1000,10 32.33,3000,130", "price,visitors,sales")[0] == 3000


def test_subtotals_gathered_at_the_end_and_a_total_in_the_index():
    table = pd.DataFrame(
        {"sku": list("aaabbb"), "price": [19, 29, 39] * 2, "visitors": 100, "sales": [9, 5, 1, 8, 4, 2]}
    )
    gathered = pd.concat([table, table.groupby("sku", as_index=False).sum()], ignore_index=True)
    assert read_table(gathered, Columns("price", ("visitors", "sales"), labels=("sku",))).rows.equals(table)
    indexed = pd.DataFrame({"price": [29, 19, 39], "visitors": [20, 10, 10], "sales": [3, 2, 1]}, ["Total", "x", "yy"])
    assert read_table(indexed, COLUMNS).rows.index.tolist() == ["x", "yy"]


@given(st.integers(0, 2**32), st.integers(1, 3), st.booleans())
def test_small_daily_counts_lose_no_row_but_their_total(seed, most, with_total):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"day": np.arange(60) // 4, "price": [10, 20, 30, 60] * 15, "visitors": rng.integers(1, 2 + most, 60)}
    )
    table["sales"] = rng.binomial(table["visitors"], 0.2)
    given = pd.concat([table, table.sum().to_frame().T], ignore_index=True) if with_total else table
    assert len(read_table(given, COLUMNS).rows) == 60


def test_totals_under_visitors_auctions_and_valuations(visitors):
    def summed(table):
        return pd.read_csv(io.StringIO(pd.concat([table, table.sum().to_frame().T]).to_csv(index=False)))

    found = pp.fit(summed(visitors))
    assert found.visitors == 4000 and "Row 4000 was left out: a total" in found.warnings[-1]
    log = pd.DataFrame({"floor": [1, 2, 3, 6] * 10, "paid": [1, 2, 3, 6] * 10})
    found = pp.fit(summed(log), reserve="floor", revenue="paid", auction="second-price")
    assert found.visitors == 40 and "left out" in found.warnings[-1]
    with pytest.warns(UserWarning, match="left out"):
        assert len(samples.read_valuations(summed(log), "paid")) == 40
    with pytest.warns(UserWarning, match="left out"):
        pp.compare(summed(visitors), ["beta"])


@pytest.mark.parametrize("name", ["days.csv", "days.xlsx", "days.parquet"])
def test_an_export_with_revisions_fits_as_the_test_counts_it(tmp_path, name):
    test = pp.Experiment.create(tmp_path / "test.db", [19, 29], auto_refresh=False, timezone="America/Lima")
    for day, sales, as_of in [(1, 50, "16T22:00"), (1, 0, "02"), (2, 7, "03T09:00"), (2, 8, "03"), (2, 9, "03")]:
        test.record(f"2026-03-0{day}", [1000, 1000], [sales, 1], as_of=f"2026-03-{as_of}")
    test.export(tmp_path / name)
    found = pp.fit(tmp_path / name, sales="sales", visitors="visitors", block="day")
    assert (found.visitors, found.sales) == (4000, 61) == tuple(test.counts()[["visitors", "sales"]].sum())
    assert any("revised" in each for each in found.warnings)


def test_an_export_has_no_totals_but_those_added_to_it(tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", [10, 20, 30], auto_refresh=False)
    test.record("2026-03-01", [100, 100, 200], [10, 5, 15])
    assert len(read_table(test.records(), COLUMNS).rows) == 3
    test.export(tmp_path / "days.csv")
    with open(tmp_path / "days.csv", "a") as file:
        file.write(",,60,400,30,1,\n")
    assert read_numbers(read_table(tmp_path / "days.csv", COLUMNS), "price").tolist() == [10, 20, 30]


def test_rows_that_only_share_a_day_are_no_revisions():
    table = pd.DataFrame({"day": "2026-03-01", "price": 19, "visitors": [10, 20, 40], "sales": 1})
    table = table.assign(shop=["a", "a", "b"], as_of=["2026-03-02", "2026-03-02", "2026-03-03"])
    assert len(read_table(table, COLUMNS).rows) == 3
    with pytest.raises(ValueError, match="another 'shop'"):
        read_table(table.assign(shop=[101, 101, 102]), COLUMNS)


@pytest.mark.parametrize("arms", [[19, 24, 34, 39], [2, 5, 10, 12]], ids=["their mean", "their sum"])
@pytest.mark.parametrize("place", range(5))
def test_a_control_with_half_of_each_day_s_traffic_stays_on_the_days_that_it_adds_up(place, arms):
    prices = np.tile(np.insert(arms, place, 29), 300)
    table = pd.DataFrame({"day": np.arange(1500) // 5, "price": prices, "visitors": np.where(prices == 29, 2000, 500)})
    table["sales"] = np.random.default_rng(place).binomial(table["visitors"], 0.02)
    assert len(read_table(table, COLUMNS).rows) == 1500
