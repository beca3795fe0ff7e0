from datetime import datetime

import numpy as np
import pytest
from shop import create, day, evenings, run

import priceprobe as pp

PRICES, DEMAND = [19, 29, 39], np.array([0.05, 0.042, 0.026])


def trials(lasting):
    return lambda _, visitors: (visitors, {0: visitors * DEMAND * [0.4, 0.22, 0.15], lasting: visitors * DEMAND})


def test_no_stop_rests_on_visitors_who_are_younger_than_the_window(tmp_path):
    test = create(tmp_path, PRICES)
    reports = [test.report() for _ in evenings(test, 16, 60_000, trials(14))]
    assert [each.stop for each in reports] == [False] * 14 + [True] * 2
    assert (reports[13].best_price, reports[13].confidence, reports[14].best_price) == (19, 0, 29)
    assert "final after 14 days; 840,0" in reports[13].recommendation() and reports[13].matures == 14
    assert reports[3].days_left.median == 11
    # The prices that only young data rules out keep their visitors.
    assert reports[13].shares.iloc[-1, 1:].sum() == pytest.approx(0.3, abs=0.01)


def test_outcomes_that_change_later_lengthen_the_window_and_a_correction_does_not(tmp_path):
    test = create(tmp_path, PRICES, matures=2, policy="uniform")
    run(test, 6, 3000, trials(5))
    assert test.report().matures == 5 and "as late as day 5" in " ".join(test.report().warnings)
    run(test, 6, 3000, trials(5), start=6)
    test.record(day(0), [1000] * 3, [60, 50, 30], as_of=day(9))
    assert test.report().matures == 5


def test_a_timed_visit_matures_only_once_its_last_day_is_over(tmp_path):
    test = create(tmp_path, [19], matures=1)
    test.ask("a", at="2026-03-01T23:00")
    test.ask("b", at="2026-03-02T03:00")
    assert test.report().daily["state"].tolist() == ["young", "young"]
    test.ask("c", at="2026-03-03T00:01")
    assert test.report().daily["state"].tolist() == ["matured", "young", "young"]


def test_backdated_visits_that_are_told_with_no_time_show_no_lag(tmp_path):
    test = create(tmp_path, [19])
    for number in range(4):
        ids = [f"{number}-{each}" for each in range(100)]
        test.ask_many(ids, at=day(number))
        test.tell_many(ids[:30], True)
    assert test.report().matures == 14 and set(test.report().daily["state"]) == {"matured"}


@pytest.mark.parametrize(
    "shown", [[[0.9, 0.2], [1, 0.5], [1, 0.8], [1, 1]], [[1.05, 1.6], [1.05, 1.6], [1.05, 1.6], [1, 1]]]
)
@pytest.mark.parametrize("model", ["logit-gp", "beta"])
def test_late_sales_and_returns_are_allowed_for_at_each_price_by_any_model(tmp_path, shown, model):
    test, demand = (
        create(tmp_path, [40, 20], policy="uniform", model=model, limits=pp.Limits(20)),
        np.array([0.025, 0.05]),
    )
    run(test, 6, 400_000, lambda _, n: (n, {age: n * demand * row[::-1] for age, row in enumerate(shown)}))
    report = test.report()
    np.testing.assert_allclose(report.curve["profit"], 1, rtol=0.01)
    assert abs(report.earned.gain) < 0.01 * 1.2e6


@pytest.mark.parametrize("hour", [3, 14])
def test_a_report_during_the_day_is_unbiased(tmp_path, hour):
    test, rng, start = create(tmp_path, [3]), np.random.default_rng(hour), datetime.fromisoformat("2026-03-01T00Z")
    now = 3 * 24 + hour
    asked = np.sort(rng.uniform(0, now, 40_000))
    sold, ids = asked + rng.exponential(10, len(asked)).clip(max=40), np.arange(len(asked))
    bought = rng.random(len(asked)) < 0.3
    test.ask_many(ids, at=(start.timestamp() + 3600 * asked).tolist())
    told = bought & (sold < now)
    test.tell_many(ids[told], True, at=(start.timestamp() + 3600 * sold[told]).tolist())
    assert 3 * told.mean() < 0.82
    assert test.report().curve["profit"][0] == pytest.approx(0.9, rel=0.025)


def test_the_rule_is_the_users_to_set_and_is_kept(tmp_path):
    test = create(tmp_path, [20, 30], matures=0, stopping=pp.Stopping(least_sales=5000))
    test.record(day(0), [20_000] * 2, [1000, 690])
    assert "needs at least 5,000" in test.report().recommendation()
    for changes, stop in [({"least_sales": 10}, False), ({"tolerance": 0.07}, True), ({"confidence": 0.995}, False)]:
        test.set_stopping(**changes)
        assert pp.Experiment.open(tmp_path / "test.db").report().stop == stop
    for changes, message in [
        ({"confidence": 95}, "0.9 for 90%"),
        ({"tolerance": -1}, "0.02 for 2%"),
        ({"matures": 1.5}, "whole number"),
        ({"matures": 9000}, "limit of 365"),
        ({"window": 3}, "window"),
    ]:
        with pytest.raises(pp.InputError, match=message):
            test.set_stopping(**changes)


def test_an_auction_is_final_at_once(tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", reserves=[1, 5], auction="second-price", auto_refresh=False)
    test.tell_many(range(600), revenue=[offer.price for offer in test.ask_many(range(600))])
    assert test.report().stop and "final at once" in test.report().recommendation()


def test_the_first_trials_to_convert_are_no_sign_of_an_outage(tmp_path):
    test, ids = create(tmp_path, PRICES, matures=4, limits=pp.Limits(19)), np.arange(10_000).reshape(5, -1)
    for number, visitors in enumerate(ids):
        test.ask_many(visitors, at=f"{day(number)}T09:00")
    test.tell_many(ids[0, :200], True, at=f"{day(4)}T09:00")
    report = test.report()
    assert not report.set_aside and report.fit.curve["demand"].mean() == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize("age", [9, 20])
def test_a_real_lag_does_not_vouch_for_a_correction(tmp_path, age):
    def known(today, visitors):
        sales = visitors * DEMAND * (1 if today else 0.4)
        return visitors, {0: sales / 2, 1: sales}

    test = create(tmp_path, PRICES, policy="uniform")
    run(test, age + 1, 30_000, known)
    test.record(day(0), [10_000] * 3, 10_000 * DEMAND, as_of=day(age))
    np.testing.assert_allclose(test.report().curve["profit"], DEMAND * PRICES, rtol=0.01)


def test_a_repaired_outage_shows_no_lag_and_the_user_can_overrule_what_does(tmp_path):
    test = create(tmp_path, PRICES, policy="uniform", matures=0)
    run(test, 8, 3000, lambda today, n: (n, {0: n * DEMAND * (not 3 <= today < 6)}))
    for number in (3, 4, 5):
        test.record(day(number), [1000] * 3, 1000 * DEMAND, as_of=day(8))
    assert test.report().matures == 0
    for number in (0, 1, 2):
        test.record(day(number), [1000] * 3, 1000 * DEMAND + 5, as_of=day(8))
    assert test.report().matures > 5
    test.set_stopping(matures=0)
    assert test.report().matures == 0


def test_a_price_is_not_blamed_for_the_hours_in_which_it_was_served(tmp_path):
    test, demand, start = create(tmp_path, [20, 30], policy="uniform", matures=0), {20: 0.2, 30: 0.11}, 0
    for hour, control, level in [("03", 20, 0.25), ("15", 30, 1)]:
        test.set_limits(control=control, control_share=0.85)
        offers = test.ask_many(range(start, start + 12_000), at=f"2026-03-01T{hour}:00")
        for price, rate in demand.items():
            ids = start + np.flatnonzero([each.price == price for each in offers])
            test.tell_many(ids[: round(len(ids) * rate * level)], True, at=f"2026-03-01T{hour}:00")
        start += 12_000
    report = test.report()
    plain = report.curve["sales"] / report.curve["visitors"] * [20, 30]
    assert plain[1] > 1.5 * plain[0] and report.best_price == 20
    np.testing.assert_allclose(report.curve["profit"], np.array([4, 3.3]) * 0.625, rtol=0.04)


@pytest.mark.parametrize("now", ["T01:00", "T18:00", "T23:50"])
def test_sales_that_are_sent_each_night_with_their_own_times_are_no_outage(tmp_path, now):
    test, ids = create(tmp_path, [20], matures=0), np.arange(8000).reshape(4, -1)
    for number in range(3):
        test.ask_many(ids[number], at=f"{day(number)}T12:00")
        if number < 2 or now != "T01:00":
            test.tell_many(ids[number, :200], True, at=f"{day(number)}T12:30")
    test.ask_many(ids[3], at=f"{day(3)}{now}")
    report = test.report()
    assert report.stop and report.curve["profit"][0] == pytest.approx(2, rel=0.02)


def test_days_that_are_corrected_together_show_no_lag(tmp_path):
    test = create(tmp_path, PRICES, policy="uniform")
    run(test, 10, 30_000, lambda today, n: (n, {0: n * DEMAND * (1 if today > 1 else 0.8)}))
    for number in (0, 1):
        test.record(day(number), [10_000] * 3, 10_000 * DEMAND, as_of=day(9))
    np.testing.assert_allclose(test.report().curve["profit"], DEMAND * PRICES, rtol=0.01)


def test_young_visitors_alone_cannot_bring_a_stop(tmp_path):
    test = create(tmp_path, [20, 30], matures=3, policy="uniform")
    test.record(day(0), [2000, 2000], [100, 68], as_of=day(0))
    test.record(day(3), [10**5, 10**5], [5000, 3900], as_of=day(3))
    report = test.report()
    assert report.fit.summary.confidence > 0.99 and not report.stop and report.confidence < 0.8


@pytest.mark.parametrize(("horizon", "explores"), [(None, True), (210_000, False)])
def test_the_last_challenger_gets_traffic_unless_a_horizon_is_near(tmp_path, horizon, explores):
    test = create(tmp_path, [20, 30], matures=0, horizon=horizon)
    test.record(day(0), [190_000, 15_000], [9500, 490], as_of=day(0), shares=[190, 15])
    test.refresh()
    assert not test.report().stop and (test.allocation()[30] > 0.45) == explores
