import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import priceprobe as pp
from priceprobe import envs, policies

MARKET = envs.PostedPrice([0.2, 0.5, 0.8], stats.beta(2, 2))


def same(one, other, policy):
    return all(np.array_equal(values, other.raw(policy)[name]) for name, values in one.raw(policy).items())


def test_results_depend_on_the_seed_but_not_on_company_or_checkpoints():
    alone = pp.simulate(MARKET, "uniform", 1003, 100, runs=5)
    assert same(alone, pp.simulate(MARKET, ["ts", "uniform"], 1003, 100, runs=5), "uniform")
    assert (alone.plays("uniform") == pp.simulate(MARKET, "uniform", 1003, 100, 5, horizons=[7]).plays("uniform")).all()
    assert not same(alone, pp.simulate(MARKET, "uniform", 1003, 100, runs=5, seed=1), "uniform")
    assert (alone.plays("uniform").sum(1) == 1003).all()


def test_policies_meet_the_same_customers():
    study = pp.simulate(MARKET, {"a": policies.Fixed(0.5), "b": policies.Fixed(0.5)}, 300, runs=4)
    assert np.array_equal(study.raw("a")["revenue"], study.raw("b")["revenue"])
    assert study.raw("a")["revenue"][:, -1].std() > 0


def test_late_sales_arrive_as_revisions():
    class Listener(policies.Uniform):
        def observe(self, outcomes):
            heard[outcomes.block, outcomes.age] = outcomes.sales.sum().item()

    heard = {}
    pp.simulate(envs.PostedPrice([1], demand=[1], delay=[0.5, 0.3, 0.2]), Listener(), 30_000, 10_000, runs=1)
    assert set(heard) == {(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (2, 0)}
    assert [heard[0, age] for age in range(3)] == pytest.approx([5000, 8000, 10_000], abs=200)


def test_tables_and_plots():
    market = envs.SecondPriceAuction([0, 3], [[4, 1]])
    study = pp.simulate(market, {"$zero$": "rpzb", "bfph": "bfph"}, 1000, 100, runs=3, horizons=[33])
    assert study.table().loc[("bfph", "mean")].to_dict() == {
        ("ACR", 33): 3,
        ("ACR", 1000): 3,
        ("RR", 33): 0.75,
        ("RR", 1000): 0.75,
    }
    assert len(study.over_time()) == 2 * 201
    lines = study.plot().lines
    assert [line.get_ydata()[-1] for line in lines] == [25, 75, 75]
    assert study.plot_plays().lines[1].get_ydata().tolist() == [0, 100]


def test_a_study_saves_and_loads(tmp_path):
    study = pp.simulate(MARKET, {"a/b": "uniform"}, 50, runs=3)
    study.save(tmp_path / "study")
    pd.testing.assert_frame_equal(pp.Study.load(tmp_path / "study").over_time(), study.over_time())
    (tmp_path / "other").write_text("no")
    with pytest.raises(ValueError, match="not a study"):
        pp.Study.load(tmp_path / "other")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in ("posted", "auction") for name in policies.names(k)])
def test_a_gpu_agrees_with_the_cpu(kind, name):
    auction = envs.SecondPriceAuction(MARKET.prices, envs.Bidders(stats.uniform(), 2))
    market = envs.PostedPrice(MARKET.prices, stats.beta(2, 2), delay=[0.7, 0.3]) if kind == "posted" else auction
    cpu, gpu = (pp.simulate(market, name, 300, 10, device=each).summary().iloc[0] for each in ("cpu", "cuda"))
    assert abs(cpu["pct_best_arm"] - gpu["pct_best_arm"]) <= 6 * cpu["pct_best_arm_se"] + 1e-6


def test_limits_and_the_stopping_rule():
    market = envs.PostedPrice([10, 20, 30], demand=[0.3, 0.25, 0.05])
    plays = pp.simulate(market, "ts", 5000, 100, runs=5, limits=pp.Limits(10, 0.2, floor=0.1)).plays("ts").mean(0)
    assert plays[0] > 950 and plays[2] > 450
    stopped = pp.simulate(market, "uniform", 5000, 100, runs=10, stop=True)
    assert stopped.decisions().loc["uniform", ["stopped", "right"]].tolist() == [1, 1]
    assert stopped.plays("uniform")[:, 1].min() > 4000
    capped = pp.simulate(market, "uniform", 5000, 100, runs=10, limits=pp.Limits(20, loss_budget=1000))
    assert (capped.plays("uniform") @ [2, 0, 3.5]).mean() == pytest.approx(1100, rel=0.25)


def test_bad_requests_are_refused():
    class Greedy(policies.Uniform):
        def shares(self, seen, batch):
            return self.setting.zeros() + 1

    for arguments, message in [
        ({"policies": Greedy()}, "sum to 1"),
        ({"policies": ["ts", "ts"]}, "repeat"),
        ({"policies": policies.Fixed(3)}, "3 is not on the list"),
        ({"horizon": 0}, "horizon"),
        ({"horizons": [10**6]}, "beyond"),
    ]:
        with pytest.raises(ValueError, match=message):
            pp.simulate(MARKET, **arguments)


def test_a_study_saved_by_the_first_release_opens_whole():
    """The fixture is synthetic, and must never be rewritten."""
    study = pp.Study.load(Path(__file__).with_name("format-1.npz"))
    expected = json.loads(Path(__file__).with_name("format-1.json").read_text())
    summary = pd.DataFrame(expected["summary"]).set_index("policy")
    pd.testing.assert_frame_equal(study.summary()[summary.columns], summary)
    assert {policy: study.plays(policy).tolist() for policy in study.policies} == expected["plays"]
    assert len(study.decisions()) == 2
