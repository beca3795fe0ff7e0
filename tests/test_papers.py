import numpy as np
import pandas as pd
import pytest

from priceprobe import papers


def table(name, folder, data=()):
    ((_, _, paths),) = papers.run(name, folder, True, 2, list(data), 1)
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


def test_regret_stays_under_the_theorems_bound(tmp_path):
    found = table("decay", tmp_path)
    assert (found["regret"] < found["bound"]).all() and found["p_monotone"].between(0, 1).all()


def test_a_study_says_whose_data_it_ran_on(tmp_path):
    (tmp_path / "mine.csv").write_text("wtp\n1\n2\n4\n")
    assert set(table("field", tmp_path, [tmp_path / "mine.csv"])["data"]) == {"mine.csv"}
    assert papers.Context.reading([], tmp_path, True, None, 1).bids.source == "synthetic stand-in"
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="needs a column wtp"):
        table("field", tmp_path, [tmp_path / "other.csv"])
