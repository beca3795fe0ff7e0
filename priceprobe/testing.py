"""Conformance checks to run on your own model or policy. Each raises ``AssertionError`` with the rule broken."""

import copy
from typing import Any

import numpy as np
import torch

from priceprobe.core.mechanisms import mechanism_of
from priceprobe.core.values import Values
from priceprobe.envs import Market, PostedPrice, SecondPriceAuction
from priceprobe.models import AuctionModel, PriceModel, ValueModel
from priceprobe.models.registry import ModelSource, Valued, new_model
from priceprobe.policies import BasePolicy, Policy
from priceprobe.simulation.driver import simulate

_PRICES, _DEMAND = np.array([30.0, 10.0, 40.0, 20.0]), np.array([0.3, 0.7, 0.1, 0.55])


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _fed(model: PriceModel, visitors: int, demand: Any = _DEMAND) -> Any:
    """The model after ``visitors`` per price, and what its samples should then be near."""
    if isinstance(model, ValueModel):
        worth = demand * _PRICES
        run, price = np.indices(np.atleast_2d(worth).shape)
        values = Values.of(price, worth * np.linspace(0.5, 1.5, visitors)[:, None, None], run=run)
        model = model.spread(len(worth)) if worth.ndim > 1 else model
        model.observe(model.outcomes_of(values))
        return model, worth
    if not isinstance(model, AuctionModel):
        return model.update(np.full_like(demand, visitors), visitors * demand), demand
    reserves = np.repeat(_PRICES, visitors) + 0 * demand[..., :1]
    sold = np.tile(np.arange(visitors), len(_PRICES)) < np.repeat(visitors * demand, visitors, axis=-1)
    return model.update_rounds(reserves, reserves * sold), demand * _PRICES


def _market(kind: str, unit: float = 1, prices: Any = _PRICES, **options: Any) -> Market:
    if mechanism_of(kind).sees_revenue:
        return SecondPriceAuction(prices * unit, np.array([[35, 12], [20, 20], [0, 0], [55, 45], [25, 0]]) * unit)
    return PostedPrice(prices * unit, demand=_DEMAND[: len(prices)], **options)


def check_model(make: ModelSource) -> None:
    """Check a model of demand, values or an auction. ``make`` takes a list of prices, so a class or a name will do."""
    model = new_model(make, _PRICES)
    prior = model.sample(50, seed=0)
    _require(prior.shape == (50, 4) and prior.dtype == torch.float64, "sample(n) must be float64 of shape (n, prices).")
    _require(prior.isfinite().all(), "A model with no data must give finite draws.")

    model, truth = _fed(model, 5000)
    unit, state = np.max(truth), torch.get_rng_state()
    draws = model.sample(200, seed=1)
    _require(torch.equal(state, torch.get_rng_state()), "sample(seed=) must leave torch's generator as it was.")
    _require(torch.equal(draws, model.sample(200, seed=1)), "The same seed must give the same draws.")
    _require(
        np.allclose(draws.mean(0), truth, atol=0.08 * unit),
        "After 5,000 visitors per price, draws must be near the observed rates, in the order the prices were given.",
    )
    _require(0 < draws.std(0).mean() < prior.std(0).mean(), "Data must narrow the posterior, but not to a point.")
    posterior = model.posterior(model.prices[:, None]).mean
    _require(np.allclose(posterior.detach()[:, 0], truth, atol=0.08 * unit), "posterior(X) must agree with sample().")

    twin = copy.deepcopy(model)
    _fed(twin, 5000, _DEMAND / 5)
    _require(
        twin.sample(200, seed=1).mean() < 0.9 * draws.mean(), "New data must reach the posterior: is a cache stale?"
    )
    _require(torch.equal(draws, model.sample(200, seed=1)), "A copy must share no state with its original.")

    batch, truth = _fed(new_model(make, _PRICES), 5000, np.stack([_DEMAND, _DEMAND / 2]))
    belief = batch.belief()
    shapes = belief.mean.shape, belief.variance.shape, belief.sample((3,)).shape
    _require(shapes == ((2, 4), (2, 4), (3, 2, 4)), "belief() must have the shape (runs, prices).")
    _require(np.allclose(batch.sample(200, seed=0).mean(0), truth, atol=0.08 * unit), "Runs must learn separately.")
    if isinstance(model, ValueModel):
        market, make = _market("posted", value=_PRICES), Valued(value=make)
    else:
        market = _market(model.mechanism.kind)
    study = simulate(market, Policy(make), 60, 20, runs=2, progress=False)
    _require(study.plays("Policy").sum() == 120, "The model must run in a policy.")


def check_policy(policy: BasePolicy | str, kind: str = "posted") -> None:
    """Check a policy in a ``"posted"`` or an ``"auction"`` market. Its model must take any list of prices."""

    def market(unit: float, prices: Any = _PRICES) -> Market:
        return _market(kind, unit, prices, delay=[0.6, 0.4])

    def plays(market: Market, seed: int = 0) -> Any:
        return simulate(market, {"it": policy}, 67, 5, runs=3, seed=seed, progress=False).plays("it")

    state, before = torch.get_rng_state(), set(getattr(policy, "__dict__", ()))
    first = plays(market(1))
    _require((first.sum(1) == 67).all(), "Every customer must get a price, also in a last, shorter batch.")
    _require(torch.equal(state, torch.get_rng_state()), "A study must leave torch's generator as it was.")
    _require(set(getattr(policy, "__dict__", ())) == before, "A study must leave the policy object as it was.")
    _require(
        (first == plays(market(1))).all(), "The same seed must give the same choices; draw from torch's generator."
    )
    _require((first == plays(market(0.01))).all(), "Cents and dollars must give the same choices; see Setting.scaled.")
    _require((plays(market(1, _PRICES[:1])) == 67).all(), "A policy must work with a single price.")
