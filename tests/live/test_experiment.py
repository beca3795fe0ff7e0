import numpy as np
import pandas as pd
import pytest
from scipy import stats

import priceprobe as pp

PRICES, DEMAND = [29, 19, 39], np.array([0.2, 0.22, 0.05])


def create(where, **options):
    return pp.Experiment.create(where, PRICES, cost=8, seed=0, auto_refresh=False, **options)


def ids(count, prefix="v"):
    return [f"{prefix}{index}" for index in range(count)]


def run_days(test, days, size=3000):
    for day in pd.date_range("2026-03-01", periods=days):
        visitors = (test.allocation() * size).round()
        test.record(day, visitors, (visitors * DEMAND).round(), as_of=day)
        test.refresh()


def test_an_id_keeps_its_offer_and_shares_match_the_probabilities(where):
    test = create(where, limits=pp.Limits(control=39, control_share=0.6))
    offers = test.ask_many(ids(3000))
    assert dict(offers) == pytest.approx({29: 0.2, 19: 0.2, 39: 0.6})
    assert stats.chisquare(test.counts()["visitors"], [600, 600, 1800]).pvalue > 0.001
    test.pause()
    assert pp.Experiment.open(where).ask_many(ids(3000)) == offers
    assert test.ask("new") == (39, 1) and test.counts()["visitors"].sum() == 3001


def test_reports_may_repeat_come_out_of_order_and_be_corrected(where):
    test = create(where)
    test.ask_many(["twice", "refund", "silent", "'; DROP TABLE x; --"], at="2026-03-01T10:00")
    test.tell_many(["twice", "twice"], True, at="2026-03-02")
    test.tell("refund", False, at="2026-03-09")
    test.tell("refund", True, at="2026-03-03")
    history = test.history().set_index("id")
    assert history["bought"].to_dict() == {
        "twice": True,
        "refund": False,
        "silent": False,
        "'; DROP TABLE x; --": False,
    }
    assert history["told_at"]["refund"] == pd.Timestamp("2026-03-09", tz="UTC")
    assert test.counts()[["visitors", "sales"]].sum().tolist() == [4, 1]


def test_a_day_is_revised_and_its_revisions_teach_the_lag(where):
    test, days = create(where), pd.date_range("2026-03-01", periods=6)
    for today, as_of in enumerate(days):
        for day in range(max(0, today - 2), today + 1):
            sales = pd.Series(10_000 * DEMAND * [0.25, 0.5, 1][today - day], PRICES).round().sort_index()
            test.record(days[day], [10_000] * 3, sales, as_of)
    assert test.counts().iloc[0].tolist() == [29, 60_000, 9500]
    assert len(test.records()) == 15 * 3
    np.testing.assert_allclose(test.report().curve["profit"], DEMAND * [21, 11, 31], rtol=0.02)


def test_sales_only_reports_teach_the_lag_too(tmp_path):
    test, rng = create(tmp_path / "test.db"), np.random.default_rng(0)
    for day in range(1, 7):
        visitors = np.array(ids(2000, f"{day}-"))
        test.ask_many(visitors, at=f"2026-03-0{day}")
        for lag, share in enumerate(np.array_split(visitors[rng.random(2000) < 0.3], 4)):
            if day + lag <= 6:
                test.tell_many(share, True, at=f"2026-03-0{day + lag}")
    assert test.counts()["sales"].sum() < 0.24 * 12_000
    assert test.report().fit.curve["demand"].mean() == pytest.approx(0.3, abs=0.015)


def test_reopening_after_every_call_changes_no_offer(tmp_path):
    def offers(name, reopen):
        unbroken, found = create(tmp_path / name), []

        def test():
            return pp.Experiment.open(tmp_path / name) if reopen else unbroken

        for index, id in enumerate(ids(90)):
            found.append(test().ask(id, at="2026-03-01"))
            test().tell(id, found[-1].price < 30, at="2026-03-01")
            if index % 30 == 29:
                test().refresh()
        return found

    unbroken = offers("a.db", False)
    assert unbroken == offers("b.db", True)
    assert unbroken[-1].probability != unbroken[0].probability


def test_it_finds_the_best_price_and_says_when_to_stop(where, tmp_path):
    test = create(where, limits=pp.Limits(control=19), matures=0)
    assert not test.report().stop and "Keep going" in repr(test.report())
    run_days(test, 3)
    report = test.report()
    assert (report.stop, report.best_price, report.warnings) == (True, 29, [])
    assert report.gain.low < 4.2 - 2.42 < report.gain.high and report.expected_loss < 0.01
    assert test.allocation().tolist() == pytest.approx([0.9, 0.1, 0], abs=0.02)
    report.html(tmp_path / "page.html")
    assert "Stop and use price 29" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("policy", ["auto", "gp-ts-m", "ts", "ucb"])
def test_prices_are_added_and_retired_without_losing_data(tmp_path, policy):
    test = create(tmp_path / "test.db", policy=policy)
    test.record("2026-03-01", [1000] * 3, 1000 * DEMAND)
    test.add_price(25)
    test.retire_price(29)
    assert test.allocation()[29] == 0 and test.allocation()[25] > 0.2
    test.refresh()
    assert test.allocation()[29] == 0 and test.allocation().idxmax() == 25
    assert test.counts()["sales"].tolist() == [200, 220, 50, 0]
    assert test.report().best_price == 25


def test_a_spent_budget_sends_everyone_to_the_control_until_it_is_raised(tmp_path):
    test = create(tmp_path / "test.db", policy="uniform", limits=pp.Limits(control=29, loss_budget=6000))
    run_days(test, 1)
    assert test.allocation()[29] == pytest.approx(1 / 3)
    run_days(test, 2)
    assert test.allocation().tolist() == [1, 0, 0] and "budget" in test.report().warnings[0]
    test.set_limits(loss_budget=1e6)
    test.pause(19)
    test.refresh()
    assert test.allocation()[19] == 1
    test.resume()
    assert test.allocation()[29] == pytest.approx(1 / 3)


def test_a_test_starts_from_an_earlier_fit_on_other_prices(tmp_path, visitors):
    test = pp.Experiment.create(tmp_path / "test.db", [12, 31, 49], seed=0, prior=pp.fit(visitors))
    assert test.allocation()[31] > 0.95 and test.counts()["visitors"].sum() == 0


@pytest.mark.parametrize("policy", ["auto", "bmab-spar"])
def test_reserves(where, policy):
    test = pp.Experiment.create(
        where, seed=0, reserves=[9, 1, 5], auction="second-price", policy=policy, auto_refresh=False
    )
    for batch in range(4):
        names = ids(100, f"{batch}-")
        test.tell_many(names, revenue=[max(offer.price, 2) * (offer.price <= 6) for offer in test.ask_many(names)])
        test.refresh()
    assert test.allocation()[5] > 0.95 and test.report().best_price == 5
    with pytest.raises(ValueError, match="between 0 and its reserve"):
        test.tell("0-0", revenue=0.5)


def test_bad_calls_are_refused_whole(where):
    test = create(where)
    test.ask("a", at="2026-03-05")
    for call, message in [
        (lambda: test.tell_many(["a", "b"], True), "Unknown id 'b'"),
        (lambda: test.tell("a", "no"), "True or False"),
        (lambda: test.tell("a", revenue=3), "bought="),
        (lambda: test.ask_many(["c", None]), "must be text"),
        (lambda: test.record("2026-03-01", {20: 5}, {20: 1}), "price 20 is not on the list"),
        (lambda: test.record("2026-03-01", [5, 5, 5], [1, 6, 1]), "exceed visitors"),
        (lambda: test.record("2026-03-01", [5, 5], [1, 1]), "each of"),
        (lambda: test.record("01/03/2026", [5] * 3, [1] * 3), "2026-03-01"),
        (lambda: test.record("2026-03-01", [5] * 3, [1] * 3, shares=[0, 0, 0]), "a weight for each"),
        (lambda: test.ask("\ud800"), "must be text"),
        (lambda: test.ask_many(b"abc"), "must be a list"),
        (lambda: test.add_price(19), "duplicate"),
        (lambda: test.set_limits(floor=0.5), "No shares"),
        (lambda: create(where), "already exists"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert test.counts()[["visitors", "sales"]].sum().tolist() == [1, 0]
    assert test.allocation().tolist() == pytest.approx([1 / 3] * 3)


def test_a_corrected_day_is_not_taken_for_late_sales(tmp_path):
    test, days = create(tmp_path / "test.db"), pd.date_range("2026-03-01", periods=6)
    for day in range(5):
        test.record(days[day], [4000] * 3, 4000 * DEMAND * (day > 0), as_of=days[day + 1])
    test.record(days[0], [4000] * 3, 4000 * DEMAND, as_of=days[5])
    np.testing.assert_allclose(test.report().curve["profit"], DEMAND * [21, 11, 31], rtol=0.02)


def test_the_lag_is_learned_through_a_recount_of_visitors(tmp_path):
    test, days = create(tmp_path / "test.db"), pd.date_range("2026-03-01", periods=5)
    for day in range(4):
        test.record(days[day], [4000] * 3, 1000 * DEMAND, as_of=days[day + 1])
        if day:
            test.record(days[day - 1], [4001, 4000, 4000], 4000 * DEMAND, as_of=days[day + 1])
    np.testing.assert_allclose(test.report().curve["profit"], DEMAND * [21, 11, 31], rtol=0.02)


def test_outcomes_and_margins_keyed_by_label_are_matched_by_label(tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", [1, 2], seed=0, margin=pd.Series({2: 0.0, 1: 5.0}))
    test.ask_many(["a", "b", 0, 1], at="2026-03-01")
    test.tell_many(["a", "b"], pd.Series({"b": True, "a": False}))
    test.tell_many([0, 1], {0: True, 1: False})
    assert test.history().query("bought")["id"].tolist() == ["0", "b"]
    assert test.report().curve["profit"].gt(0).tolist() == [True, False]


def test_a_price_brought_back_gets_traffic_and_no_page_overwrites_the_test(tmp_path):
    test = create(tmp_path / "test.db")
    test.retire_price(29)
    run_days(test, 1)
    test.add_price(29)
    assert test.allocation()[29] == pytest.approx(0.25)
    with pytest.raises(ValueError, match="overwritten"):
        test.report().html(tmp_path / "test.db")


def test_an_auction_test_starts_from_a_fit_on_more_reserves(tmp_path):
    log = pd.DataFrame({"floor": [1, 5, 9] * 100, "paid": [2, 5, 0] * 100})
    prior = pp.fit(log, reserve="floor", revenue="paid", auction="second-price")
    test = pp.Experiment.create(tmp_path / "test.db", reserves=[9, 5], auction="second-price", prior=prior)
    assert test.report().curve["profit"].tolist() == pytest.approx([0, 5], abs=0.3)
