"""Each outcome goes to the right visitor, the right offer and the right day."""

import csv
import pickle
import time
import uuid
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

import priceprobe as pp
from priceprobe.core import revisions

PRICES = [19, 29, 39]


@pytest.fixture
def test(tmp_path):
    return pp.Experiment.create(tmp_path / "test.db", PRICES, cost=8, seed=0, auto_refresh=False, timezone="Asia/Tokyo")


def buyers(test):
    return sorted(test.history().query("bought")["id"])


TABLE = pd.DataFrame({"id": [2, 0, 1], "bought": [False, False, True]})
UUIDS = [uuid.UUID(int=each) for each in range(2)]


@pytest.mark.parametrize(
    ("ids", "bought", "expected"),
    [
        ([503, 101, 907], pd.Series({101: True, 503: False, 907: False}), "101"),
        (["503", "101"], pd.Series({101: True, 503: False, 907: True}), "101"),
        ([503, 101], pd.Series({101.0: True, 503.0: False}), "101"),
        ([2, 0, 1], TABLE.groupby("id")["bought"].any(), "1"),
        (TABLE["id"], TABLE["bought"], "1"),
        (TABLE["id"][1:], TABLE["bought"][1:], "1"),
        (pd.Series(["a", "b", "c"]), TABLE["bought"][::-1], "c"),
        ([503, 101], pd.Series([False, True]), "101"),
        (["a", "b"], TABLE["bought"][1:], "b"),
        (UUIDS, {UUIDS[1]: True, str(UUIDS[0]): False}, str(UUIDS[1])),
    ],
)
def test_outcomes_are_matched_to_ids(test, ids, bought, expected):
    test.ask_many(ids)
    test.tell_many(ids, bought)
    assert buyers(test) == [expected]


@pytest.mark.parametrize(
    ("ids", "bought", "message"),
    [
        ([2, 0, 1], TABLE["bought"], "could be ids or row numbers"),
        ([503, 101], pd.Series({101: True, 504: False}), "nothing for the id '503'"),
        ({"a", "b"}, [True, False], "no order"),
        ({"a": True, "b": False}, True, "would be ignored"),
        ([503], pd.Series([True, False], [503, 503]), "both True and False"),
    ],
)
def test_outcomes_that_could_be_anyone_s_are_refused(test, ids, bought, message):
    test.ask_many(ids)
    with pytest.raises(ValueError, match=message):
        test.tell_many(ids, bought)


def test_times_are_matched_to_ids_too(test):
    test.ask_many([503, 101], at=pd.Series({101: "2026-03-01", 503: "2026-03-02"}))
    test.ask_many([7], at=np.array(["2026-03-03"], "datetime64[ns]"))
    assert test.history()["id"].tolist() == ["101", "503", "7"]


def test_a_uuid_is_the_same_visitor_as_its_text(test):
    assert test.ask(UUIDS[1]) == test.ask(str(UUIDS[1])) and len(test.history()) == 1


@pytest.mark.parametrize(
    "at", [time.time() + 2 * 86_400, "2999-01-01", 20260301, 0, "1999-12-31", time.time() * 1000], ids=range(6)
)
def test_an_impossible_time_is_refused_by_every_call(test, at):
    test.ask("a")
    for call in (
        lambda: test.ask("b", at=at),
        lambda: test.tell("a", True, at=at),
        lambda: test.record(at, [1] * 3, [0] * 3),
        lambda: test.record("2026-03-01", [1] * 3, [0] * 3, as_of=at),
    ):
        with pytest.raises(ValueError, match="date"):
            call()
    assert test.counts()[["visitors", "sales"]].sum().tolist() == [1, 0]


@pytest.mark.parametrize(
    ("calls", "bought"),
    [
        ([(True, "2026-03-01T14:31"), (False, "2026-03-01")], False),
        ([(True, "2026-03-01T14:31"), (False, date(2026, 3, 1)), (True, "2026-03-01T14:31")], False),
        ([(True, "2026-03-01"), (False, "2026-03-01T10:00")], False),
        ([(False, "2026-03-01"), (True, "2026-03-01"), (False, pd.Timestamp("2026-03-01"))], False),
        ([(True, "2026-03-02T00:30"), (False, "2026-03-01")], True),
        ([(True, "2026-03-01T14:31"), (False, "2026-03-01T10:00")], True),
        ([(True, pd.Timestamp.now("UTC") + pd.Timedelta(hours=9)), (False, None)], False),
    ],
)
def test_which_report_and_which_record_stands(test, calls, bought):
    test.ask("a", at="2026-03-01T09:00")
    for value, at in calls:
        test.tell("a", value, at=at)
        test.record("2026-02-01", [9, 0, 0], [5 * value, 0, 0], as_of=at)
    assert test.counts()["sales"].sum() == 6 * bought and buyers(test) == ["a"] * bought


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=12))
def test_the_standing_statement_is_the_one_that_a_plain_reading_finds(calls):
    subject, day, hour = np.array(calls).T
    standing = {}
    for index, (who, when, time_of_day) in enumerate(calls):
        held = standing.get(who, (-1, 0, 0))
        rank = (when, time_of_day) if time_of_day or held[0] != when else (when, int(held[1]) + 0.5)
        if rank >= held[:2]:
            standing[who] = (*rank, index)
    order = revisions.in_order(subject, 1e9 + 24 * day + hour, 1e9 + 24 * day)
    assert {subject[index]: index for index in order} == {who: each[2] for who, each in standing.items()}


def test_a_fast_clock_s_repeats_and_stragglers_undo_no_refund(test):
    ahead = time.time() + 5 * 3600
    test.ask_many(["repeat", "straggler", "again"])
    test.tell_many(["repeat", "straggler", "again"], [True, False, False], at=[ahead, ahead + 60, ahead - 60])
    test.tell("repeat", False)
    test.tell_many(["repeat", "straggler", "again"], True, at=ahead)
    assert buyers(test) == ["again"]


def test_a_repeat_from_a_slightly_fast_clock_undoes_no_refund(test):
    test.ask("v")
    sold = time.time() + 120
    for bought, at in ((True, sold), (False, sold + 1), (True, sold)):
        test.tell("v", bought, at=at)
    assert buyers(test) == []


def test_a_day_given_as_midnight_in_another_zone_is_the_date_as_written(tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", [1], auto_refresh=False, timezone="America/Los_Angeles")
    for day in (pd.Timestamp("2026-03-02", tz="UTC"), "2026-03-02T00:00:00Z", "2026-03-03T01:00:00Z"):
        test.record(day, [1], [0])
    assert test.records()["day"].tolist() == ["2026-03-02"] * 3


def test_an_experiment_can_be_sent_to_another_process(test):
    assert pickle.loads(pickle.dumps(test)).ask("a") == test.ask("a") and len(test.history()) == 1


def test_a_record_stands_in_place_of_that_day_s_asks(test):
    test.ask("stray", at="2026-03-01T12:00")
    test.record("2026-03-01", [10] * 3, [1] * 3)
    test.ask_many(range(40), at="2026-03-01T23:59")
    test.tell_many(range(40), True, at="2026-03-02")
    test.ask_many(range(100, 105), at="2026-03-02T00:01")
    assert test.counts()[["visitors", "sales"]].sum().tolist() == [35, 3] and len(test.history()) == 46
    assert "2026-03-01 stands in place of the visitors from ask (41)" in test.report().warnings[-1]
    with pytest.raises(ValueError, match="count twice.*replace=True"):
        test.record("2026-03-02", [1, 1, 0], [0] * 3)
    test.record("2026-03-02", [1, 1, 0], [0] * 3, replace=True)
    assert test.counts()["visitors"].sum() == 32
    test.record("2026-03-01", [0] * 3, [0] * 3)
    assert test.counts()[["visitors", "sales"]].sum().tolist() == [43, 40]


def test_tests_assign_independently_unless_given_one_seed(tmp_path):
    def offers(name, **options):
        test = pp.Experiment.create(tmp_path / name, PRICES, auto_refresh=False, **options)
        return np.array(pp.Experiment.open(tmp_path / name).ask_many(range(3000)))[:, 0], test.seed

    (one, seed), (other, _) = offers("a.db"), offers("b.db")
    assert np.mean(one == other) == pytest.approx(1 / 3, abs=0.06)  # Seven standard errors.
    assert (offers("c.db", seed=seed)[0] == one).all()


def test_a_mistyped_price_is_withdrawn_from_everyone(where, tmp_path):
    test = pp.Experiment.create(where, [2.9, 19, 39], seed=0, auto_refresh=False)
    before = np.array(test.ask_many(range(900), at="2026-03-01T10:00"))[:, 0]
    early, late, refunded, reported_late = np.flatnonzero(before == 2.9)[:4]
    test.tell_many([early, refunded], True, at="2026-03-01T11:00")
    test.retire_price(2.9)
    assert test.ask(late).price == 2.9
    test.retire_price(2.9, everyone=True)
    after = np.array(test.ask_many(range(900), at="2026-03-02T10:00"))[:, 0]
    assert (after[before != 2.9] == before[before != 2.9]).all() and 2.9 not in after
    assert np.mean(after[before == 2.9] == 19) == pytest.approx(0.5, abs=0.1)
    test.pause(19)
    assert [each.price for each in pp.Experiment.open(where).ask_many(range(900))] == after.tolist()

    test.tell_many([early, late, refunded], [True, True, False], at="2026-03-02")
    test.tell(reported_late, True, at="2026-03-01T12:00")
    paid = test.history().query("bought").set_index("id")["price"].to_dict()
    assert paid == {str(early): 2.9, str(reported_late): 2.9, str(late): after[late]}
    counts, report = test.counts().set_index("price"), test.report()
    assert counts["visitors"].sum() == 900 and counts["sales"][[2.9, after[late]]].tolist() == [2, 1]
    assert report.curve["sales"].tolist() == [2, 0, 0] and any("moved" in each for each in report.warnings)
    test.export(tmp_path / "offers.csv")
    assert pp.fit(tmp_path / "offers.csv").table()["sales"].tolist() == ["2", "0", "0"]


def test_a_pause_for_everyone_costs_every_price_the_same_sales_and_ends_with_resume(test):
    own = test.ask_many(range(300), at="2026-03-01")
    test.pause(29, everyone=True)
    assert set(test.ask_many([*range(100), "new"]) + test.ask_many([*range(100), "new"])) == {(29, 1)}
    test.tell_many(range(100), True)
    assert test.history()["moved"].sum() == 100
    assert test.counts()["sales"].tolist() == [0, 100, 0] and test.report().curve["sales"].tolist() == [0, 0, 0]
    test.pause(39)
    assert test.ask(0) == test.ask(299) == (39, 1)
    test.resume()
    assert test.ask_many(range(300)) == own and test.ask("new") == (29, 1)


def test_resume_gives_back_an_offer_that_replaced_a_withdrawn_one(test):
    test.ask_many(range(60))
    test.retire_price(19, everyone=True)
    own = test.ask_many(range(60))
    test.pause(29, everyone=True)
    test.ask_many(range(60))
    test.resume()
    assert test.ask_many(range(60)) == own


def test_an_auction_s_revenue_is_checked_against_the_reserve_that_it_ran_with(tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", reserves=[500], auction="second-price", auto_refresh=False)
    test.ask("lot")
    test.add_price(5)
    test.retire_price(500, everyone=True)
    test.tell("lot", revenue=test.ask("lot").price + 1)
    assert test.history()[["price", "revenue"]].to_numpy().tolist() == [[500, 0], [5, 6]]


def test_each_offer_names_the_allocation_that_served_it(where):
    test = pp.Experiment.create(where, PRICES, seed=0, auto_refresh=False)
    for day, change in enumerate([lambda: test.set_limits(control=19, control_share=0.7), test.pause, test.resume]):
        test.ask_many(range(20 * day, 20 * day + 20))
        change()
    logged = test.history().merge(test.allocations())
    assert (
        len(logged) == 60
        and logged["allocation"].nunique() == 3
        and logged["probability"].equals(logged["share"].rename("probability"))
    )


def test_ids_stay_text_in_exports(test, tmp_path):
    names = ["007", "=1+1", "@x", "a\r=1+1", "b\n=1", "c;=1", "\t=1", "a\uffff", "a\ufffe", "\x01", "_x0041_", "#N/A"]
    test.ask_many(names, at=[1.8e9 - 1e8 + each for each in range(len(names))])
    for ending in ("csv", "xlsx", "parquet"):
        test.export(tmp_path / f"offers.{ending}")
    for separator in ",;":
        with open(tmp_path / "offers.csv", newline="", encoding="utf-8") as file:
            rows = list(csv.reader(file, delimiter=separator))[1:]
        assert len(rows) == len(names) and not any(cell.lstrip()[:1] in ("=", "@") for row in rows for cell in row)
    assert [
        each.removeprefix("'") for each in pd.read_csv(tmp_path / "offers.csv", dtype=str, na_filter=False)["id"]
    ] == names
    cells = openpyxl.load_workbook(tmp_path / "offers.xlsx").active["A"][1:]
    assert {cell.data_type for cell in cells} == {"s"}
    assert [unescape(cell.value) for cell in cells] == names
    assert pd.read_parquet(tmp_path / "offers.parquet")["id"].tolist() == names
