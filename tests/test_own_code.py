"""Users' own classes, through every driver."""

import json
import subprocess
import sys
import textwrap

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch

import priceprobe as pp
from priceprobe import envs, models, policies
from priceprobe.core import specs
from priceprobe.simulation import workers

PRICES = [10.0, 20.0, 30.0, 40.0, 50.0]
# It believes that nobody pays over 25, whatever it sees. So its answers can be told from the default model's.
SOURCE = """
import torch, priceprobe as pp

class Sceptic(pp.models.PriceModel):
    def __init__(self, prices, limit=25):
        super().__init__(prices)
        self.limit = limit

    def belief(self):
        refusals = self.visitors - self.sales + 1e6 * (self.prices > self.limit)
        return torch.distributions.Beta(self.sales + 1, refusals + 1)
"""


@pytest.fixture(autouse=True)
def _empty_register(monkeypatch):
    monkeypatch.setattr(specs, "_registered", {})
    monkeypatch.setattr(specs, "_inherited", {})


@pytest.fixture
def sceptic():
    """The class, defined as a notebook defines one: in no module that could be imported."""
    names = {"__name__": "__main__"}
    exec(SOURCE, names)
    return names["Sceptic"]


def elsewhere(code, *arguments):
    command = [sys.executable, "-c", SOURCE + textwrap.dedent(code), *map(str, arguments)]
    return json.loads(subprocess.check_output(command, text=True))


def test_a_users_class_goes_from_fit_to_a_live_test_in_another_process(sceptic, visitors, tmp_path):
    pp.register("Mine", sceptic)
    fit = pp.fit(visitors, model="mine")
    assert (fit.best_price, pp.fit(visitors).best_price) == (20, 30)
    assert list(pp.compare(visitors, ["mine", "logit-gp"]).index) == ["logit-gp", "mine"]

    fit.save(tmp_path / "mine.json")
    loaded = models.load(tmp_path / "mine.json")
    assert type(loaded) is sceptic and torch.equal(loaded.sample(9, seed=0), fit.model.sample(9, seed=0))
    study = pp.simulate(
        fit.market(), {"new": policies.Auto("mine"), "informed": policies.Auto(loaded)}, 400, 20, runs=3
    )
    assert study.plays("new").sum(0).argmax() == study.plays("informed").sum(0).argmax() == 1

    test = pp.Experiment.create(tmp_path / "test.db", PRICES[::-1], model="mine", auto_refresh=False)
    test.record("2026-03-01", [1000] * 5, [100, 200, 300, 400, 500], shares=[1] * 5)
    test.set_auto_refresh(True)
    before, share, best, failures = elsewhere(
        """
        import json, sys, time
        from priceprobe.live import background, replay
        test = pp.Experiment.open(sys.argv[1])
        try:
            test.report()
        except pp.NotRegistered as error:
            before = str(error)
        pp.register("mine", Sceptic)
        # Only a refit in the background can succeed here.
        background.SOONEST, replay.Replay.decide, deadline = 0, None, time.time() + 100
        test.ask("first")
        while test.allocations()["allocation"].nunique() < 3 and time.time() < deadline:
            time.sleep(0.1)
        report = test.report()
        failures = [each for each in report.warnings if "refit" in each]
        print(json.dumps([before, test.allocation()[20], report.best_price, failures]))
        """,
        tmp_path / "test.db",
    )
    assert "pp.register('mine'" in before and share > 0.9 and (best, failures) == (20, [])


def test_a_registered_policy_runs_live_and_its_model_makes_the_report(sceptic, tmp_path):
    pp.register(
        "mine", lambda limit=25: policies.Policy(lambda prices: sceptic(prices, limit), policies.Thompson(True))
    )
    test = pp.Experiment.create(tmp_path / "test.db", PRICES, policy="mine", options={"limit": 15})
    test.record("2026-03-01", [1000] * 5, [500, 400, 300, 200, 100], shares=[1] * 5)
    assert test.allocation().idxmax() == test.report().best_price == 10
    with pytest.raises(pp.InputError, match="would replace"):
        pp.Experiment.create(tmp_path / "other.db", PRICES, policy="mine", model="beta")


def test_workers_get_what_is_registered(sceptic):
    pp.register("mine", sceptic)
    packed, market = specs.pack(), envs.PostedPrice(PRICES, demand=[0.5, 0.4, 0.3, 0.2, 0.1])
    study = pp.simulate(market, policies.Auto("mine"), 200, 20, runs=2)
    specs._registered.clear()
    _, result = workers._numbered(0, study._jobs["Auto", 0], packed)
    assert np.array_equal(result["plays"], study.plays("Auto"))


class Cauchy(gpytorch.kernels.Kernel):
    has_lengthscale = True

    def __init__(self, power=1):
        super().__init__()
        self.power = power

    def forward(self, x1, x2, **options):
        distance = self.covar_dist(x1 / self.lengthscale, x2 / self.lengthscale, square_dist=True, **options)
        return (1 + distance) ** -self.power


@pytest.mark.parametrize("kernel", ["cauchy", Cauchy()])
def test_a_trained_kernel_is_saved_by_name_or_by_class(kernel, visitors, tmp_path):
    pp.register("cauchy", Cauchy)
    fit = pp.fit(visitors, model=models.MonotoneGP(PRICES, kernel, anchor=0), train="marginal")
    fit.save(tmp_path / "model.json")
    loaded = models.load(tmp_path / "model.json")
    assert loaded.lengthscales == pytest.approx([fit.training.table["value"]["lengthscale"]])
    torch.testing.assert_close(loaded.sample(5, seed=0), fit.model.sample(5, seed=0))
    with pytest.raises(pp.NotRegistered, match="Cauchy"):
        models.DemandGP(PRICES, Cauchy(power=2)).save(tmp_path / "other.json")


def test_state_that_would_be_lost_is_saved_or_refused(tmp_path):
    class Forgetful(models.PriceModel):
        def __init__(self, prices, buffer=True):
            super().__init__(prices)
            (self.register_buffer if buffer else self.__setattr__)("last", torch.zeros_like(self.sales))

        def absorb(self, increment):
            super().absorb(increment)
            self.last = increment.sales

        def belief(self):
            return torch.distributions.Beta(self.last + 1, 10.0)

    with pytest.raises(pp.NotRegistered, match="Forgetful"):
        Forgetful([1]).save(tmp_path / "model.json")
    pp.register("forgetful", Forgetful)
    Forgetful([1]).update([9], [2]).update([9], [5]).save(tmp_path / "model.json")
    assert models.load(tmp_path / "model.json").last.item() == 5
    with pytest.raises(pp.ModelError, match="would not be the same"):
        Forgetful([1], buffer=False).update([9], [2]).save(tmp_path / "model.json")


class Line(models.PriceModel):
    """It is sure that demand falls from 1 to 0 over the scaled prices, less any ``cuts`` by price."""

    def __init__(self, prices, cuts=None, weights=None):
        super().__init__(prices)
        self.cuts, self.weights = cuts or {}, weights
        self.register_buffer("lift", torch.zeros((), dtype=torch.float64))

    def belief(self):
        cut = self.x.new_tensor([self.cuts.get(each, 0) for each in self.prices.tolist()])
        mean = (1 - self.x - cut + self.lift).clamp(min=0) * (1 if self.weights is None else self.weights.square())
        return torch.distributions.Normal(mean + 0 * self.sales, 1e-6)


def test_options_come_back_as_they_were_and_a_name_given_to_other_code_is_noticed(visitors, tmp_path):
    pp.register("line", Line)
    Line([10, 40], {10: 0.25}, torch.tensor([2.0, 1.0])).save(tmp_path / "model.json")
    assert models.load(tmp_path / "model.json").belief().mean.tolist() == [[2, 0]]
    pp.register("mine", lambda prices: models.BetaBernoulli(prices, b=2))
    fit = pp.fit(visitors, model="mine")
    pp.register("mine", lambda prices: models.BetaBernoulli(prices, b=2))
    fit.save(tmp_path / "model.json")
    pp.register("mine", lambda prices: models.BetaBernoulli(prices, b=500))
    with pytest.raises(pp.ModelError, match="registered again"):
        fit.save(tmp_path / "model.json")


@pytest.mark.parametrize(
    "choice", [{"model": "line"}, {"policy": "on-line"}, {"prior": Line([10, 20, 40]).update([4, 0, 0], [3, 0, 0])}]
)
def test_a_new_top_price_does_not_change_what_a_model_says_of_the_others(choice, tmp_path):
    pp.register("line", Line)
    pp.register("on-line", policies.Policy(Line))
    test = pp.Experiment.create(tmp_path / "test.db", [10, 20, 40], auto_refresh=False, **choice)
    test.add_price(4000)
    report = test.report()
    assert report.curve["profit"].tolist() == pytest.approx([7.5, 10, 0, 0], abs=0.01)
    report.fit.save(tmp_path / "model.json")
    assert models.load(tmp_path / "model.json").like().x.tolist() == [0.25, 0.5, 1, 100]


def test_a_price_that_the_model_cannot_take_is_refused_and_its_state_is_kept(tmp_path):
    pp.register("line", Line)
    lifted = Line([10, 40])
    lifted.lift += 0.25
    for name, model in {"state": lifted, "size": Line([10, 40], weights=torch.ones(2))}.items():
        test = pp.Experiment.create(tmp_path / name, [10, 40], model=model, auto_refresh=False)
        with pytest.raises(pp.ModelError, match="price"):
            test.add_price(25)
        assert test.report().curve["profit"].tolist() == pytest.approx(
            [10, 10] if model is lifted else [7.5, 0], abs=0.01
        )


def test_a_model_that_the_data_contradicts_stops_neither_a_test_nor_a_rehearsal(sceptic, tmp_path):
    pp.register("mine", sceptic)
    for name, sales, stop in [("right", [600, 0], True), ("wrong", [600, 500], False), ("harmless", [600, 99], True)]:
        test = pp.Experiment.create(tmp_path / name, [20, 30], model="mine", auto_refresh=False)
        test.record("2026-03-01", [1000, 1000], sales, shares=[1, 1])
        assert test.report().stop == stop != ("contradicts" in test.report().recommendation())
        guarded = policies.Guarded(policies.Uniform(), stop=True, model="mine")
        study = pp.simulate(envs.PostedPrice([20, 30], demand=np.divide(sales, 1000)), guarded, 4000, 2000, runs=2)
        assert study.decisions()["stopped"].iloc[0] == stop


def test_a_built_in_setting_cannot_be_changed_behind_the_models_back():
    with pytest.raises(AttributeError, match=r"like\(drift="):
        models.LogitGP([1, 2]).drift = False


@pytest.mark.parametrize(
    "part",
    [
        {"name": "trap"},
        {"name": "trap:run"},
        {"class": "trap.run"},
        {"class": "DemandGP", "options": {"kernel": {"$registered": "trap"}}},
    ],
)
def test_opening_a_file_imports_nothing_that_it_names(part, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("def run(*_): pass")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "model.json").write_text(
        json.dumps({"priceprobe_model": 2, "options": {}, "prices": [1], "scale": 1, "data": None} | part)
    )
    with pytest.raises(pp.InputError, match="trap"):
        models.load(tmp_path / "model.json")
    assert "trap" not in sys.modules


def test_a_plugin_needs_no_call_to_register_and_a_broken_one_is_named(visitors, tmp_path, monkeypatch):
    (tmp_path / "sceptic_plugin.py").write_text(SOURCE)
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info" / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    entries = "[priceprobe.plugins]\nbroken = no_such_module:model\ntheirs = sceptic_plugin:Sceptic\n"
    (tmp_path / "plugin-1.dist-info" / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(specs, "_load_plugins", specs._load_plugins.__wrapped__)
    assert pp.fit(visitors, model="theirs").best_price == 20
    with pytest.raises(pp.NotRegistered, match="'broken' failed to load"):
        pp.fit(visitors, model="broken")


@pytest.mark.parametrize(("name", "code"), [("Auto", print), ("rbf", print), ("", print), ("mine", 3)])
def test_a_bad_registration_is_refused(name, code):
    with pytest.raises(pp.InputError):
        pp.register(name, code)


def test_a_users_auction_model_makes_the_fit_and_the_report(tmp_path):
    class Falling(models.AuctionModel):
        def belief(self):
            return torch.distributions.Normal(1 - self.x + 0 * self.revenue, 0.01)

    pp.register("falling", Falling)
    log = pd.DataFrame({"floor": [1, 5] * 300, "paid": [2, 5] * 300})
    fit = pp.fit(log, reserve="floor", revenue="paid", auction="second-price", model="falling")
    assert fit.best_price == 1 and "contradicts the fitted revenue at 1" in fit.warnings[0]
    test = pp.Experiment.create(tmp_path / "test.db", reserves=[5, 1], auction="second-price", prior=fit)
    assert test.allocation().idxmax() == test.report().best_price == 1
