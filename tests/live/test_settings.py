"""Each setting of a live test has its effect, and a rehearsal decides as the live test does."""

import numpy as np
import pytest

import priceprobe as pp
from priceprobe import envs, models, policies


def recorded(path, visitors, sales, prices=(19, 29), **options):
    test = pp.Experiment.create(path, prices, seed=0, **options)
    test.record("2026-03-01", visitors, sales, shares=[1] * len(prices))
    return test


def test_a_near_horizon_ends_the_exploring(tmp_path):
    near, far = (
        recorded(tmp_path / f"{horizon}.db", [20_000, 300], [2000, 15], horizon=horizon).allocation()[29]
        for horizon in (21_000, 10**7)
    )
    assert near == 0 and far >= 0.1


@pytest.mark.parametrize(("zone", "left"), [("UTC", 11), ("Asia/Tokyo", 10)])
def test_the_time_zone_says_which_day_a_visit_belongs_to(tmp_path, zone, left):
    test = pp.Experiment.create(tmp_path / "test.db", [19], timezone=zone, auto_refresh=False)
    test.ask("late", at="2026-03-01T20:00:00+00:00")
    test.record("2026-03-02", [10], [1])
    assert test.counts()["visitors"].sum() == left and str(test.history()["asked_at"].dt.tz) == zone


@pytest.mark.parametrize("setting", [{"timezone": ""}, {"timezone": "Europe/"}, {"options": {"lookahead": np.inf}}])
def test_a_zone_or_an_option_that_cannot_be_stored_is_refused_with_its_mend(tmp_path, setting):
    with pytest.raises(pp.InputError, match="give a zone like 'Europe/Paris', and options as plain values"):
        pp.Experiment.create(tmp_path / "test.db", [19, 29], **setting)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("sales", "stop"), [(99, False), (100, True)])
def test_a_decision_needs_100_sales_in_the_test_itself_live_and_rehearsed(tmp_path, sales, stop):
    prior = models.LogitGP([19, 29]).update([5000, 5000], [4900, 0])
    report = recorded(tmp_path / "test.db", [sales, sales], [sales, 0], prior=prior).report()
    assert report.confidence > 0.99 and report.stop == stop
    market = envs.PostedPrice([19, 29], demand=[1, 0])
    guarded = policies.Guarded(policies.Fixed(19), stop=True, model=prior)
    assert pp.simulate(market, guarded, sales + 1, sales, runs=1).decisions()["stopped"].iloc[0] == stop


def test_a_prior_that_settles_the_matter_stops_a_rehearsal_as_soon_as_a_live_test(tmp_path):
    demand = np.array([0.3, 0.185])
    prior = models.LogitGP([19, 29]).update([10**6] * 2, 10**6 * demand)
    assert recorded(tmp_path / "test.db", [300, 300], [90, 55], prior=prior).report().stop
    assert not recorded(tmp_path / "bare.db", [300, 300], [90, 55]).report().stop
    study = pp.simulate(envs.PostedPrice([19, 29], demand=demand), policies.Auto(prior), 1200, 600, runs=8, stop=True)
    assert study.decisions().iloc[0][["stopped", "visitors", "right"]].tolist() == [1, 600, 1]


def test_a_priors_visitors_do_not_count_against_a_rehearsals_loss_budget():
    prior = models.LogitGP([19, 29]).update([10**5] * 2, [30_000, 1000])
    market, limits = envs.PostedPrice([19, 29], demand=[0.3, 0.01]), pp.Limits(19, loss_budget=1000)
    assert (
        pp.simulate(market, policies.Auto(prior), 300, 100, runs=2, limits=limits).decisions()["overspent"].sum() == 0
    )


def test_a_report_and_its_fit_agree_after_the_best_price_is_retired(tmp_path):
    test = recorded(tmp_path / "test.db", [3000] * 3, [600, 660, 150], prices=[29, 19, 39], cost=8, auto_refresh=False)
    test.retire_price(29)
    report = test.report()
    assert report.best_price == report.fit.best_price == 19 and "Best price: 19." in report.fit.recommendation()
    assert report.curve.sort_values("price")["p_best"].tolist() == report.fit.curve["p_best"].tolist() == [1, 0, 0]
