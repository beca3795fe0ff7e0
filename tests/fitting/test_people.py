import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import priceprobe as pp

PRICES, LAW = np.arange(10, 58, 4), stats.logistic(32, 9)


def survey(people, seed=0):
    rows = pd.DataFrame({"who": np.repeat(range(people), len(PRICES)), "price": np.tile(PRICES, people)})
    return rows.assign(bought=LAW.rvs(people, random_state=seed)[rows["who"]] >= rows["price"])


@pytest.mark.parametrize("asked", [12, 4])
def test_bands_cover_as_stated(asked):
    rows = survey(100 * 60).sample(frac=1, random_state=0).groupby("who").head(asked)
    curve = pp.fit(rows.assign(survey=rows["who"] // 60), by="survey", person="who", pool=False).curve
    truth = LAW.sf(curve["price"])
    assert 0.86 < ((curve["low"] <= truth) & (truth <= curve["high"])).mean() < 0.95


@pytest.mark.parametrize("options", [{}, {"model": "beta"}, {"model": "monotone-gp"}, {"block": "wave"}])
def test_gains_and_the_model_have_the_errors_of_whole_people(options):
    rows = survey(1000)
    found = pp.fit(rows.assign(wave=rows["who"] % 2), person="who", **options)
    answers = rows.pivot(index="who", columns="price", values="bought")
    gain = found.versus(42)
    error = stats.sem(found.best_price * answers[found.best_price] - 42 * answers[42])
    assert (gain.high - gain.low) / 3.29 == pytest.approx(error, rel=0.25)
    for draws in (found.draws, found.model.sample(2000, seed=0).numpy()):
        assert draws.mean(1).std() == pytest.approx(stats.sem(answers.mean(axis=1)), rel=0.15)
    np.testing.assert_allclose(found.predict(PRICES[3:6]), found.curve.iloc[3:6, :5], rtol=0.02)
    assert (found.visitors, found.contradictions) == (12_000, [])


def test_people_who_answer_once_are_visitors(visitors):
    once = pp.fit(visitors.assign(who=visitors.index), person="who")
    np.testing.assert_allclose(once.curve, pp.fit(visitors).curve, atol=1e-3)


@pytest.mark.parametrize("way", ["up", "down", "either"])
@settings(max_examples=2)
@given(seed=st.integers(0, 100))
def test_a_ladder_gives_the_curve_of_asking_every_price(seed, way):
    rows = survey(50, seed)
    place, first_no = rows.index % 12, rows.groupby("who")["bought"].transform("sum")
    start = {"up": 0, "down": 11, "either": rows["who"] % 12}[way]
    ladder = rows[(place >= np.minimum(start, first_no - 1)) & (place <= np.maximum(start, first_no))]
    found, whole = (pp.fit(each, person="who") for each in (ladder, rows[rows["price"].isin(ladder["price"])]))
    np.testing.assert_allclose(found.curve, whole.curve, atol=1e-3)
    assert "filled in" in found.warnings[-1]


def test_a_ladder_that_leaves_gaps_is_refused():
    rows = survey(200)
    first = rows.groupby("who").sample(random_state=0).query("10 < price < 54")
    second = rows.loc[first.index + np.where(first["bought"], 1, -1)]
    with pytest.raises(pp.RepeatedAnswers, match="first answer"):
        pp.fit(pd.concat([first, second]), person="who")


def test_people_must_be_named_or_ignored_and_blocks_are_not_people(visitors):
    rows = survey(30).assign(email=lambda rows: rows["who"].map("{}@example.com".format))
    for table in (rows.drop(columns="email"), rows.drop(columns="who").sample(frac=0.3, random_state=0)):
        for call in (pp.fit, pp.compare):
            with pytest.raises(pp.RepeatedAnswers, match="person='(who|email)'.*ignore="):
                call(table)
    assert pp.fit(rows, ignore="who").visitors == 360
    blocks = {
        "store": visitors.index // 5,
        "customer": visitors.index % 12,
        "nth": visitors.groupby("price").cumcount(),
    }
    assert pp.fit(visitors.assign(**blocks)).warnings == []


def test_compare_holds_out_whole_people():
    rows = survey(100)
    once, copied = (pp.compare(each, ["beta"], person="who").iloc[0] for each in (rows, pd.concat([rows] * 9)))
    rate = rows.groupby("price")["bought"].transform("mean")
    scores = np.log(np.where(rows["bought"], rate, 1 - rate)).reshape(100, -1).mean(1)
    assert once["log_score_se"] == pytest.approx(stats.sem(scores), rel=0.15)
    # Copies of a person's answers in other folds would raise the score to that of the data on itself.
    assert copied["log_score"] == pytest.approx(once["log_score"], abs=0.003) and once["log_score"] < scores.mean()
