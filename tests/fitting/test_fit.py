import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special

import priceprobe as pp
from priceprobe import models, policies


def counts(prices, visitors, sales, **options):
    frame = pd.DataFrame({"price": prices, "n": visitors, "bought": sales})
    return pp.fit(frame, visitors="n", **options)


@pytest.mark.parametrize("model", [None, "monotone-gp", "gp", "beta", models.LogitGP([1], drift=False)])
def test_every_model_finds_the_curve(visitors, model):
    fit = pp.fit(visitors, cost=0.0, model=model)
    assert list(fit.curve) == ["price", "demand", "low", "high", "profit", "p_best"]
    np.testing.assert_allclose(fit.curve["demand"], [0.5, 0.4, 0.3, 0.2, 0.1], atol=0.04)
    assert (fit.best_price, fit.visitors) == (30, 4000)
    assert fit.curve["p_best"].sum() == pytest.approx(1)


def test_rows_and_counts_in_any_order_agree_and_leave_the_generator_alone(visitors):
    summed = visitors.groupby("price")["bought"].agg(["size", "sum"]).iloc[::-1]
    state = torch.get_rng_state()
    pd.testing.assert_frame_equal(pp.fit(visitors).curve, pp.fit(summed, sales="sum", visitors="size").curve)
    assert torch.equal(state, torch.get_rng_state())


def test_costs_margins_predictions_and_gains(visitors):
    assert pp.fit(visitors, cost=20).best_price == 40
    assert pp.fit(visitors, margin={50: 1, 40: 1, 30: 1, 20: 1, 10: 1}).best_price == 10
    assert counts([3, 2, 1], 100, 50, margin=[9, 1, 1]).best_price == 3
    fit = pp.fit(visitors)
    assert fit.predict([25])["demand"][0] == pytest.approx(0.35, abs=0.03)
    gain = fit.versus(10)
    assert 0 < gain.low < 4 < gain.high
    with pytest.raises(ValueError, match="outside the tested range"):
        fit.predict([60])


@pytest.mark.parametrize("model", ["logit-gp", "monotone-gp"])
@pytest.mark.parametrize(
    ("prices", "visitors", "sales", "best", "words"),
    [
        ([1, 2, 3], 500, [50, 100, 200], 3, "clearly rise"),
        ([1, 2, 3], 500, 500, 3, "edge"),
        ([1, 2, 3], 500, 0, 1, "Nothing sold"),
        ([5], 10**7, 3 * 10**5, 5, "Only one price"),
        ([5, 10**5], 200, [50, 0], 5, "edge"),
    ],
)
def test_awkward_data_gives_a_sane_curve_and_a_warning(model, prices, visitors, sales, best, words):
    fit = counts(prices, visitors, sales, model=model)
    assert model == "logit-gp" or fit.curve["demand"].is_monotonic_decreasing
    assert fit.curve[["low", "high"]].stack().between(0, 1).all()
    assert fit.best_price == best
    assert words in " ".join(fit.warnings) and words in repr(fit)


def test_blocks_undo_a_promotion_that_pooling_credits_to_the_wrong_price():
    rows = [
        (day, price, round(20_000 * share), round(20_000 * share * rate * (1.6 if day >= 14 else 1)))
        for day in range(21)
        for price, rate, share in [(20, 0.03, 0.8 if day >= 14 else 0.5), (30, 0.022, 0.2 if day >= 14 else 0.5)]
    ]
    frame = pd.DataFrame(rows, columns=["day", "price", "n", "bought"])
    pooled, blocked = pp.fit(frame, visitors="n", ignore="day"), pp.fit(frame, visitors="n", block="day")
    assert (pooled.best_price, blocked.best_price) == (20, 30)


def test_columns_that_follow_from_the_outcome_or_the_price_are_no_confounders(visitors):
    noise = np.random.default_rng(1).integers(3, size=len(visitors))
    assert (
        pp.fit(
            visitors.assign(
                paid=visitors.prod(axis=1), arm=visitors["price"].map(str), other=noise, tags=[[each] for each in noise]
            )
        ).warnings
        == []
    )


def test_real_data(shared):
    nets = pp.fit(shared / "data" / "bednets.csv")
    assert nets.visitors == 1078 and nets.curve["demand"].is_monotonic_decreasing and 70 <= nets.best_price <= 150
    with pytest.raises(pp.ConfoundingError, match="by='risk'"):
        pp.fit(shared / "data" / "loan_offers.csv", "rate", "applied")


def products(count, seed=0):
    rng = np.random.default_rng(seed)
    prices = np.sort(rng.uniform(0.5, 1.5, (count, 5))) * rng.uniform(5, 500, (count, 1))
    demand = special.expit(rng.normal(-3, 0.2, (count, 1)) - 2 * (prices / prices[:, 2:3] - 1))
    frame = {
        "sku": np.repeat(np.arange(count), 5),
        "price": prices.flat,
        "n": 3000,
        "bought": rng.binomial(3000, demand).flat,
    }
    return pd.DataFrame(frame)


def test_groups_fitted_as_a_batch_equal_groups_fitted_alone():
    frame = products(4).iloc[:-1]
    fits = pp.fit(frame, visitors="n", by="sku", pool=False)
    for sku, rows in frame.groupby("sku"):
        alone = pp.fit(rows, visitors="n")
        np.testing.assert_allclose(fits[sku].curve.iloc[:, :4], alone.curve.iloc[:, :4], rtol=0.03)
    assert len(fits.curve) == 19 and list(fits.best_price.index) == [0, 1, 2, 3]


def test_shared_hyperparameters_are_recovered_and_carry_to_a_new_product(tmp_path):
    fits = pp.fit(products(40), visitors="n", by="sku", train="marginal")
    assert fits.training.table["value"][["level", "level_sd", "slope"]].tolist() == pytest.approx(
        [-3, 0.2, 2], abs=0.15
    )
    fits.save(tmp_path / "prior.json")
    prior = models.load(tmp_path / "prior.json", [10, 20, 30])
    assert prior.sample(2000, seed=0)[:, 1].median() == pytest.approx(special.expit(-3), rel=0.15)


def test_nuts_reports_its_diagnostics_and_agrees_with_the_optimum(visitors):
    model = models.DemandGP([1], signal_sd=0.5, anchor=0)
    best, sampled = (pp.fit(visitors, model=model, train=how).training for how in ("marginal", pp.NUTS(2, 80, 50)))
    row = sampled.table.loc["lengthscale"]
    assert row["r_hat"] < 1.1 and row["ess"] > 20 and sampled.divergences == 0
    assert abs(row["value"] - best.table["value"].iloc[0]) < row["sd"]


@pytest.mark.parametrize("train", [None, "marginal"])
def test_a_hyperparameter_on_its_bound_is_reported(train):
    fit = counts(np.arange(1, 21), 10**6, 500_000, model="gp", train=train)
    assert "lengthscale" in " ".join(each for each in fit.warnings if "bound" in each)


def test_a_fit_rehearses_as_a_market_and_serves_as_a_prior(visitors):
    fit = pp.fit(visitors)
    study = pp.simulate(fit.market(), {"new": "auto", "informed": policies.Auto(fit.model)}, 200, 20, runs=20)
    assert len(np.unique(study.raw("new")["best"][:, -1])) > 15
    assert study.summary()["pct_best_arm"].diff().iloc[1] > 3


def test_compare_scores_match_the_entropy_and_rank_a_wrong_model_last(visitors):
    table = pp.compare(visitors, {"wrong": models.BetaBernoulli([1], 5000, 1), "right": "logit-gp"})
    demand = 0.6 - visitors["price"] / 100
    entropy = (special.entr(demand) + special.entr(1 - demand)).mean()
    assert list(table.index) == ["right", "wrong"]
    assert abs(table["log_score"]["right"] + entropy) < 3 * table["log_score_se"]["right"]
    assert table["coverage"]["right"] > 0.7 > table["coverage"]["wrong"]


def test_the_page_is_self_contained_and_users_text_stays_text(visitors, tmp_path):
    pp.fit(visitors.assign(sku="<script>$x$"), by="sku").report(tmp_path / "page.html", "<b>&")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "&lt;script&gt;$x$" in page and "&lt;b&gt;&amp;" in page
    assert "at random" in page and "http" not in page.replace("http://www.w3.org/2000/svg", "")
    pp.fit(visitors).report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Best price: 30." in page and "at random" in page and "http" not in page.split("base64")[0]


def test_bad_requests_are_refused(visitors):
    with pytest.raises(ValueError, match=r"Row 1.*sales \(9\) exceed visitors \(5\)"):
        counts([1, 2], 5, [1, 9])
    with pytest.raises(ValueError, match="Did you mean 'monotone-gp'"):
        pp.fit(visitors, model="monotone")
    with pytest.raises(ValueError, match="pools all blocks"):
        pp.fit(visitors.assign(day=1), block="day", model="gp")
    with pytest.raises(ValueError, match="distinct prices"):
        counts(np.arange(3000), 1, 0)
