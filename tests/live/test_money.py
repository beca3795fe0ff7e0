import numpy as np
import pandas as pd
import pytest
from shop import create, day, evenings

import priceprobe as pp
from priceprobe.live import replay

PRICES = [19, 29, 39]


def test_earned_compares_within_each_day(tmp_path):
    test = create(tmp_path, PRICES, cost=9, limits=pp.Limits(control=29))
    assert test.report().earned.gain == 0
    test.record(day(0), [100, 100, 100], [20, 10, 2], shares=[1, 1, 1])
    test.record(day(1), [800, 200, 0], [80, 8, 0], shares=[4, 1, 0])
    report = test.report()
    assert report.daily["earned"].tolist() == pytest.approx([200 + 60 - 400, -140 + 800 - 640])
    assert (
        report.earned.low < -500
        and report.earned.high > 500
        and report.to_dict()["earned"]["gain"] == pytest.approx(20)
    )
    assert "serving 29 to everyone, the test has so far earned 20.0" in report.recommendation()


def test_earned_follows_the_logged_probabilities_when_shares_and_demand_change_within_a_day(tmp_path):
    test, rng, truth = create(tmp_path, [10, 20], limits=pp.Limits(10, 0.8)), np.random.default_rng(0), 0
    for part, (share, lift) in enumerate([(0.8, 1), (0.1, 4)]):
        if part:
            test.set_limits(control=20, control_share=0.9)
        ids = np.arange(20_000) + 20_000 * part
        dear = np.array([each.price for each in test.ask_many(ids, day(0))]) == 20
        test.tell_many(ids[rng.random(20_000) < lift * np.where(dear, 0.1, 0.2)], True, at=day(0))
        assert dear.mean() == pytest.approx(1 - share, abs=0.01)
    test.set_limits(control=10)
    earned = test.report().earned
    # Both prices earn the same. The day's plain averages would credit 20 with over 90,000.
    assert earned.low < truth < earned.high < 15_000


def test_earned_in_an_auction_counts_the_unsold_items(tmp_path):
    options = {"auction": "second-price", "unsold": 2.0, "limits": pp.Limits(control=1), "auto_refresh": False}
    test = pp.Experiment.create(tmp_path / "test.db", reserves=[1, 9], **options)
    high = np.array([each.price for each in test.ask_many(range(300))]) == 9
    test.tell_many(range(300), revenue=np.where(high, 0, 5))
    assert test.report().earned.gain == pytest.approx(-3 * high.sum())


def test_the_budget_counts_what_was_lost_at_the_time(tmp_path):
    def known(today, visitors):  # 39 loses 1 a visitor for five days, and then gains 0.2
        return visitors, {0: visitors * ([0.1, 1.9 / 39] if today < 5 else [0.1, 3.1 / 39])}

    test = create(tmp_path, [29, 39], policy="uniform", limits=pp.Limits(control=29))
    for _ in evenings(test, 20, 20_000, known):
        pass
    assert test.report().earned.gain == pytest.approx(-50_000 + 30_000, rel=0.02)
    test.set_limits(loss_budget=25_000)
    assert test.allocation()[29] == 0.5
    test.set_limits(loss_budget=15_000)
    assert test.allocation()[29] == 1


def test_the_budget_does_not_wait_for_a_refit(where, monkeypatch):
    monkeypatch.setattr(replay.Replay, "decide", None)
    test = pp.Experiment.create(where, [10, 20], seed=0, limits=pp.Limits(10, loss_budget=2000), auto_refresh=False)
    lost = 0
    for ids in np.arange(3000).reshape(-1, 50):
        dear = np.array([each.price for each in test.ask_many(ids)]) == 20
        test.tell_many(ids[~dear & (ids % 2 == 0)], True)
        lost += 5 * dear.sum()
    assert 1600 < lost < 2500


def test_a_broken_day_is_charged_and_a_corrected_loss_opens_the_budget_again(tmp_path):
    test = create(tmp_path, [10, 20], policy="uniform", limits=pp.Limits(10, loss_budget=1500))
    test.record(day(0), [1000, 1000], [200, 50], as_of=day(0))
    assert test.allocation()[10] == 0.5
    test.record(day(1), [1000, 1000], [0, 0], as_of=day(1))
    assert test.allocation()[10] == 1
    test.record(day(0), [1000, 1000], [200, 75], as_of=day(0))
    assert test.allocation()[10] == 1
    test.record(day(0), [1000, 1000], [200, 100], as_of=day(0))
    assert test.allocation()[10] == 0.5


def test_sales_that_are_told_long_after_their_visits_spend_the_budget_at_once(tmp_path):
    test = create(tmp_path, [10, 20], limits=pp.Limits(10, loss_budget=500))
    cheap = np.flatnonzero([each.price == 10 for each in test.ask_many(range(20_000))])
    test.tell_many(cheap[:150], True)
    assert test.ask("next").probability == 1


def test_a_pause_is_not_judged_by_the_promotion_that_follows_it(tmp_path):
    test = create(tmp_path, [10, 20], limits=pp.Limits(control=10))
    for number, (visitors, lift) in enumerate([([1000, 1000], 1), ([0, 5000], 1), ([0, 5000], 2), ([1000, 1000], 3)]):
        test.record(day(number), visitors, np.multiply(visitors, [0.1, 0.08]) * lift, day(number), shares=visitors)
    np.testing.assert_allclose(test.report().daily["earned"], 0.6 * np.cumsum([1000, 5000, 10_000, 3000]))


@pytest.mark.parametrize("paused", [29, 39])
def test_asked_days_at_one_price_earn_what_they_truly_do(tmp_path, paused):
    """Buyers come in a fixed rhythm. Days at the control earn nothing, and must not blur what it is known to bring."""
    test = create(tmp_path, [19, 29, 39], cost=8, limits=pp.Limits(control=29), matures=0)
    every, truth = {19: 10, 29: 12, 39: 30}, []
    for number, price in enumerate([None, None, 29, 29, paused]):
        test.pause(price) if price else test.resume()
        ids = [f"{number}-{each}" for each in range(7200)]
        offers = pd.Series([each.price for each in test.ask_many(ids, at=day(number))], ids)
        test.tell_many(offers.index[offers.groupby(offers).cumcount() % offers.map(every) == 0], True, at=day(number))
        truth.append(((offers - 8) / offers.map(every) - 21 / 12).sum())
    daily = test.report().daily
    assert daily["earned"].tolist() == pytest.approx(np.cumsum(truth), rel=0.02)
    assert (daily["high"] - daily["low"])[3] == pytest.approx((daily["high"] - daily["low"])[1])
