import numpy as np
import pandas as pd
import pytest

import priceprobe as pp
from priceprobe import papers
from priceprobe.papers import reserves, theory
from priceprobe.papers.context import Context, read_samples


def table(name, folder, data=()):
    _, paths = papers.run(name, Context(*read_samples(data), folder, quick=True, fixed_runs=2, workers=1))
    assert paths[1].stat().st_size > 10_000
    return pd.read_csv(paths[0])


def test_the_hats_sum_to_one_and_their_integrals_to_the_price(tmp_path):
    found = table("basis", tmp_path)
    np.testing.assert_allclose(found.filter(like="hat").sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(found.filter(like="integral").sum(axis=1), found["price"], atol=1e-5)


def test_the_prior_of_figure_ec1(tmp_path):
    found = table("draws", tmp_path).set_index("price")
    np.testing.assert_allclose(found[["prior_mean", "prior_sd"]], [[0.5, 0.08**0.5]] * 101, atol=1e-5)
    assert found["posterior_mean"][0.7] == pytest.approx(0.3, abs=0.02)


def test_the_theorems_bound_is_as_published_and_regret_grows_more_slowly_than_the_customers(tmp_path):
    # The bound is above the most that any policy could lose here, so staying under it would show nothing.
    assert theory.regret_bound(np.array([10, 100]), np.array([2, 3]), np.array([0.1, 0.01]), 10) == pytest.approx(
        [13.884 + 1 + 1, 71.523 + 1.9 + 1], abs=0.01
    )
    found = table("decay", tmp_path).set_index(["market", "customers"])
    lost = found["regret"].groupby("customers").sum()
    assert (lost[150] - lost[70]) / 80 < 0.6 * lost[20] / 20 and found["p_monotone"].between(0, 1).all()


def test_a_study_says_whose_data_it_ran_on(tmp_path):
    (tmp_path / "=mine.csv").write_text("wtp\n1\n2\n4\n")
    assert set(table("field", tmp_path, [tmp_path / "=mine.csv"])["data"]) == {"from =mine.csv"}
    assert read_samples([tmp_path / "=mine.csv"])[1].source == "synthetic stand-in"


def test_data_is_found_by_its_columns(tmp_path):
    file = tmp_path / "both.csv"
    file.write_text("Value;High;Low\n1,5;4;3\n2;6;1\n")
    valuations, bids = read_samples([file], "value", "high", "low")
    assert valuations.values.tolist() == [1.5, 2] and bids.values.tolist() == [[4, 3], [6, 1]]
    with pytest.raises(ValueError, match="needs a column wtp"):
        read_samples([file])
    with pytest.raises(ValueError, match="one file of each"):
        read_samples([file, file], "value")


@pytest.mark.parametrize("start", [0, 70])
def test_scoring_part_of_a_run_is_a_warm_start(start):
    market = pp.envs.SecondPriceAuction(np.linspace(0, 1, 5), read_samples([])[1].values / 50)
    whole = pp.simulate(market, "ts", 150, runs=3, horizons=[70, start + 33])
    warm = pp.simulate(market, "ts", 33, runs=3, warm_start=start)
    found = reserves.rate_between(whole, "ts", start, start + 33)
    np.testing.assert_allclose(found, warm.metric("ts", "revenue_rate")[:, -1])


def test_the_drift_tables_have_the_papers_form(tmp_path):
    found = table("drifting", tmp_path).set_index(["market", "policy", "statistic"])
    assert [name.split()[0] for name in found.columns[:12]] == ["ACR"] * 6 + ["RR"] * 6
    # With no reserve, bids a third as large pay a third as much, at the same rate.
    large, small = (found.loc[f"Set {name}", "rpzb", "mean"].iloc[:12].to_numpy(float) for name in ("A1", "B1"))
    np.testing.assert_allclose(large / small, [3] * 6 + [1] * 6, rtol=1e-3)
