import random

import pytest

from priceprobe import models, policies
from priceprobe.testing import check_model, check_policy


def sampled(prices):
    return models.PyroModel(prices, models.BetaBernoulli(prices).program)


@pytest.mark.parametrize(
    "make",
    [
        models.LogitGP,
        models.MonotoneGP,
        models.DemandGP,
        models.BetaBernoulli,
        models.NormalRevenue,
        models.CensoredBids,
        models.BoTorchModel,
        sampled,
        models.PiecewiseGP,
        models.ValueGP,
        models.MeanValue,
    ],
)
def test_built_in_models_conform(make):
    check_model(make)


@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in ("posted", "auction") for name in policies.names(k)])
def test_named_policies_conform(kind, name):
    check_policy(name, kind)


@pytest.mark.parametrize("policy", [policies.Reset("gp-ts", 20), policies.Guarded(policies.Auto(), stop=True)])
def test_wrappers_conform(policy):
    check_policy(policy)


def test_a_stale_cache_is_caught():
    class Stale(models.BetaBernoulli):
        def belief(self):
            if self.visitors.any():
                self.kept = getattr(self, "kept", super().belief())
            return getattr(self, "kept", super().belief())

    with pytest.raises(AssertionError, match="stale"):
        check_model(Stale)


def test_unseeded_choices_are_caught():
    class Unseeded(policies.Uniform):
        def shares(self, seen, batch):
            return (self.setting.zeros() + self.setting.prices * random.gauss(0, 1)).softmax(-1)

    with pytest.raises(AssertionError, match="same choices"):
        check_policy(Unseeded())
