import json

import numpy as np
import pytest
import torch

import priceprobe as pp
from priceprobe import envs, policies
from priceprobe.outcomes import Outcomes

RETURNS = {"demand": [0.05, 0.04, 0.034], "cost": 20, "returns": [0.08, 0.15, 0.4], "returned_after": 4}


def test_a_market_reports_late_sales_and_returns_by_price():
    told = {}

    class Listening(policies.Uniform):
        def observe(self, outcomes):
            if outcomes.block == 0:
                told[outcomes.age] = (outcomes.sales.sum(0) / outcomes.visitors.sum(0)).numpy()

    market = envs.PostedPrice(
        [1, 2], demand=[0.5, 0.4], delay=[[1, 0], [0.25, 0.75]], returns=[0, 0.5], returned_after=2
    )
    study = pp.simulate(market, Listening(), 4000, 1000, runs=100, workers=1)
    np.testing.assert_allclose(list(told.values()), [[0.5, 0.1], [0.5, 0.4], [0.5, 0.35], [0.5, 0.2]], atol=0.01)
    assert study.summary()["pct_best_arm"].item() == pytest.approx(90, abs=0.2)


def test_a_rehearsal_waits_for_its_outcomes_as_a_live_test_does():
    market, limits = envs.PostedPrice([40, 50, 60], **RETURNS), pp.Limits(control=40)
    options = {"batch_size": 30_000, "runs": 8, "limits": limits, "stop": True}
    patient, hasty = (pp.simulate(market, "auto", 360_000, matures=each, **options) for each in (None, 0))
    ends = patient.raw("auto")
    assert patient.decisions()["right"].item() == 1 and np.nanmin(ends["stopped"]) >= 150_000
    assert hasty.decisions()["right"].item() < 0.5
    assert (ends["earned_low"] < ends["earned"]).all() and np.nanmean(ends["gain"]) == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("model", ["logit-gp", "beta"])
def test_a_rehearsal_and_a_live_test_stop_on_the_same_day(tmp_path, model):
    rule, prices = pp.Stopping(tolerance=0.01, confidence=0.9, least_sales=50), np.array([30.0, 20, 25])
    visitors, shown = np.full(3, 4000), np.array([[0.3, 0.9, 0.4], [0.5, 1, 0.6], [1, 1, 1]])
    sales = (shown * visitors * [0.9, 0.9, 1.1] / prices).round()
    test = pp.Experiment.create(
        tmp_path / "t.db", prices, policy="uniform", model=model, matures=2, stopping=rule, seed=0
    )
    guarded, stops = policies.Guarded(policies.Uniform(), stop=rule, model=model, matures=2), []
    guarded.start(policies.Setting("posted", *[torch.tensor(prices)] * 2))
    for today in range(1, 8):
        for day in range(max(today - 2, 1), today + 1):
            test.record(f"2026-03-0{day}", visitors, sales[today - day], as_of=f"2026-03-0{today}")
            guarded.observe(Outcomes(*torch.tensor(np.array([[visitors], [sales[today - day]]])), day, today - day))
        guarded.shares(12_000 * today, 12_000)
        stops.append((test.report().stop, guarded.extras()["choice"][0] == 2))
    live, rehearsed = np.argmax(stops, 0)
    assert live == rehearsed > 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"returns": 8}, "0.05 for 5%"),
        ({"returns": [0.1, 0.1]}, "one per price"),
        ({"delay": [[1, 0], [0, 1]]}, "one per price"),
        ({"delay": [[1, 0], [0, 1], [0.5, 0.2]]}, "sum to 0.7"),
        ({"returned_after": 500}, "under 200"),
    ],
)
def test_a_market_that_cannot_be_is_refused(options, message):
    with pytest.raises(pp.InputError, match=message):
        envs.PostedPrice([40, 50, 60], **RETURNS | options)


def test_a_plan_is_quicker_with_more_traffic_and_never_quicker_than_the_window():
    slow, quick = (
        pp.plan([19, 29, 39], 0.04, daily, cost=8, limits=pp.Limits(control=29), matures=3, days=12, runs=20)
        for daily in (100, 10**7)
    )
    assert slow.to_dict()["days"]["median"] is None and "would be quicker" in repr(slow)
    assert 4 <= quick.days.median <= 5 and quick.to_dict()["right"] == 1 and "Half did within" in repr(quick)
    assert (quick.runs["cost"] > 0).all() and (quick.runs["daily_gain"] > -0.02 * 10**7).all()
    json.dumps([slow.to_dict(), quick.to_dict()], allow_nan=False)
    for given, message in [((4, 100), "0.03 for 3%"), ((0.04, 0), "visitors"), ((0.04, 100, 50), "above cost=50")]:
        with pytest.raises(pp.InputError, match=message):
            pp.plan([19, 29], *given)


def test_a_first_day_is_split_evenly_as_in_a_live_test():
    plays = pp.simulate(envs.PostedPrice([40, 50, 60], **RETURNS), "auto", 3000, 3000, runs=10).plays("auto")
    np.testing.assert_allclose(plays.mean(0), 1000, rtol=0.05)
