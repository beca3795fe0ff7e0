import numpy as np
import pandas as pd
import pytest
from shop import create, day, evenings, run

import priceprobe as pp
from priceprobe.live import replay

PRICES, DEMAND = [19, 29, 39], np.array([0.06, 0.043, 0.018])


def shop(broken=(), traffic=1, sales=0):
    def known(today, visitors):
        bad = today in broken
        return visitors * (traffic if bad else 1), {0: visitors * DEMAND * (sales if bad else 1)}

    return known


@pytest.mark.parametrize(("traffic", "sales", "reason"), [(1, 0, "vanished"), (20, 1, "multiplied")])
def test_broken_days_are_named_and_the_shares_hold(tmp_path, traffic, sales, reason):
    test = create(tmp_path, PRICES, cost=8, matures=0)
    seen = [
        (test.allocation().tolist(), test.report()) for _ in evenings(test, 7, 9000, shop({3, 4, 5}, traffic, sales))
    ]
    assert [report.stop for _, report in seen[2:]] == [True, False, False, False, True]
    assert seen[2][0] == seen[5][0] and "since 2026-03-04" in seen[5][1].warnings[-1]
    assert seen[5][1].to_dict()["days_left"] == {"median": None, "p90": None}
    report = seen[-1][1]
    assert list(report.set_aside) == [day(3), day(4), day(5)] and reason in report.warnings[0]
    assert report.curve["profit"][1] == pytest.approx(0.903, rel=0.02)
    report.html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<td>2026-03-05</td>" in page and page.count("<img") == 4


def test_after_a_week_everyone_gets_the_control_until_the_counts_recover(tmp_path):
    test = create(tmp_path, PRICES, cost=8, limits=pp.Limits(control=19))
    shares = [test.allocation()[19] for _ in evenings(test, 11, 9000, shop(range(2, 10)))]
    assert [each == 1 for each in shares] == [False] * 8 + [True] * 2 + [False]


def test_days_are_excluded_and_restored(tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", PRICES, seed=0, limits=pp.Limits(control=19))
    test.record(day(0), [1000] * 3, [60, 43, 18], as_of=day(0), shares=[1, 1, 1])
    test.record(day(1), [1000] * 3, [10, 10, 200], as_of=day(1), shares=[1, 1, 1])
    assert test.allocation().idxmax() == 39
    test.exclude("2026-03-02")
    assert test.allocation().idxmax() != 39 and test.report().curve["sales"].tolist() == [60, 43, 18]
    assert test.counts()["sales"].sum() == 341 and test.report().set_aside == {day(1): "you excluded them"}
    for number in (2, 3):
        test.record(day(number), [1000] * 3, [1, 0, 0], as_of=day(number), shares=[1, 1, 1])
    assert len(test.report().set_aside) == 3
    test.restore(pd.date_range(day(1), day(2)))
    assert not test.report().set_aside
    for days, message in [
        ("2025-03-02", "from 2026-03-01 to 2026-03-04"),
        (20260302, "must be a date"),
        ([], "no visitors"),
    ]:
        with pytest.raises(pp.InputError, match=message):
            test.exclude(days)


def test_an_excluded_day_leaves_the_check_on_traffic(tmp_path):
    test = create(tmp_path, PRICES, policy="uniform", matures=0)
    run(test, 2, 30_000, shop())
    test.record(day(2), [10_000, 5000, 10_000], [600, 215, 180], as_of=day(2))
    assert not test.report().stop
    test.exclude(day(2))
    assert test.report().stop


def test_an_outage_in_an_auction(tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", reserves=[1, 5], auction="second-price", auto_refresh=False)
    test.tell_many(range(200), revenue=[offer.price for offer in test.ask_many(range(200), day(0))], at=day(0))
    test.ask_many(range(200, 900), day(1))
    assert list(test.report().set_aside) == [day(1)]
    np.testing.assert_allclose(test.report().curve["profit"], [1, 5], rtol=0.05)


def test_no_refit_moves_the_shares_while_the_counts_are_broken(tmp_path, monkeypatch):
    test = create(tmp_path, PRICES, cost=8)
    run(test, 1, 9000, shop())
    before = test.allocation().tolist()
    monkeypatch.setattr(replay.Replay, "decide", lambda _: [0, 0, 1])
    run(test, 1, 9000, shop({1}), start=1)
    assert test.allocation().tolist() == before
