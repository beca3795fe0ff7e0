import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import priceprobe as pp
from priceprobe import models
from priceprobe.analysis import misfit

WIDE = np.array([5, 10, 20, 50, 100, 200.0])


def fit(prices, visitors, demand, **options):
    table = pd.DataFrame({"price": prices, "n": visitors, "bought": np.round(visitors * np.array(demand))})
    return pp.fit(table, visitors="n", **options)


def contradictions(found):
    return " ".join(each for each in found.warnings if "contradicts" in each)


def test_the_papers_even_knots_are_contradicted_where_they_miss_and_the_fields_are_not():
    demand = stats.lognorm.sf(WIDE, 0.8, scale=15)
    assert "100 (0.900% seen" in contradictions(fit(WIDE, 2000, demand, model=models.MonotoneGP(WIDE, anchor=0)))
    assert not contradictions(fit(WIDE, 2000, demand, model="monotone-gp"))


@given(st.lists(st.tuples(st.sampled_from([1.01, 1.3, 5]), st.sampled_from([1, 1, 0.9, 0.1])), min_size=1, max_size=25))
def test_the_monotone_gp_passes_through_any_ample_falling_data(steps):
    prices, demand = np.cumprod(steps, 0).T * [[1], [0.8]]
    found = fit(prices, 10**5, demand, model="monotone-gp")
    np.testing.assert_allclose(found.curve["demand"], demand, atol=0.007)
    assert (np.diff(found.draws) <= 1e-12).all()


def test_a_charm_price_is_named_by_a_model_that_cannot_follow_it():
    charm = [20, 25, 29.99, 35], 2000, [0.1, 0.02, 0.15, 0.01]
    assert "29.99 (15.0% seen" in contradictions(fit(*charm, model="monotone-gp"))
    assert not contradictions(fit(*charm))


def test_a_stretch_of_thin_prices_is_contradicted_as_one():
    sales = np.repeat([1.0, 3.0], 64)
    places = misfit.contradicted_rates(np.arange(128.0), np.full(128, 4.0), sales, np.full((1, 128), 0.25))
    assert places and all(" to " in each and int(each.split()[0]) >= 64 for each in places)


def test_the_true_curve_is_almost_never_contradicted():
    rng, rates = np.random.default_rng(0), np.geomspace(0.5, 1e-4, 12)
    visitors = rng.integers(0, 3000, (1000, 12))
    alarms = sum(bool(misfit.contradicted_rates(rates, n, rng.binomial(n, rates), rates[None])) for n in visitors)
    assert alarms <= 4


@pytest.mark.parametrize("live", [False, True])
def test_what_the_model_allows_for_is_no_contradiction(live, tmp_path):
    days = [([9000, 1000], 2.0)] * 3 + [([1000, 9000], 1.0)] * 4
    rows = [
        (day, price, n, round(n * rate * lift))
        for day, (shown, lift) in enumerate(days)
        for price, n, rate in zip([20, 30], shown, [0.03, 0.022], strict=True)
    ]
    table = pd.DataFrame(rows, columns=["day", "price", "n", "bought"])
    if live:
        test = pp.Experiment.create(tmp_path / "test.db", [20, 30], auto_refresh=False)
        for day, each in table.groupby("day"):
            test.record(f"2026-03-0{day + 1}", list(each["n"]), list(each["bought"]), shares=list(each["n"]))
    assert not contradictions(test.report() if live else pp.fit(table, visitors="n", block="day"))


class OneRate(models.CatalogModel):
    def posterior(self, groups, visitors, sales, earlier=None):
        return models.Drawn(groups, 0.3 + 0 * visitors[None])


def test_only_the_group_that_contradicts_a_pooled_model_is_named():
    rates = {"level": [0.3, 0.3, 0.3], "short": [0.3, 0.3], "dip": [0.3, 0.2, 0.3]}
    table = pd.concat(
        pd.DataFrame({"sku": sku, "price": WIDE[: len(rate)], "n": 10**4, "bought": np.round(10**4 * np.array(rate))})
        for sku, rate in rates.items()
    )
    fits = pp.fit(table, visitors="n", by="sku", model=OneRate)
    assert [sku for sku, fit in fits.items() if fit.contradictions] == ["dip"]
    assert "at 10 (20" in fits["dip"].contradictions[0]
