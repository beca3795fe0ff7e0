"""The fixtures are synthetic, were written by release 0.2.0, and must never be rewritten."""

import json
from pathlib import Path

import gpytorch
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

from priceprobe import models
from priceprobe.core import specs

HERE = Path(__file__).parent


def logistic(x, visitors, sales):
    demand = (pyro.sample("level", dist.Normal(0.0, 2.0)) - 3 * x).sigmoid()
    pyro.sample("sales", dist.Binomial(visitors, demand).to_event(1), obs=sales)
    return demand


class Smooth(gpytorch.models.ExactGP):
    def __init__(self, train_x, train_y, likelihood):
        super().__init__(train_x, train_y, likelihood)
        self.mean_module, self.covar_module = gpytorch.means.ConstantMean(), gpytorch.kernels.RBFKernel()

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean_module(x), self.covar_module(x))


class Shrunk(models.PriceModel):
    def __init__(self, prices):
        super().__init__(prices)
        self.strength = torch.nn.Parameter(torch.ones((), dtype=torch.float64), requires_grad=False)

    def belief(self):
        return torch.distributions.Beta(self.sales + self.strength, self.visitors - self.sales + self.strength)


#: What the fixtures name.
CODE = {"logistic": logistic, "smooth": Smooth, "shrunk": Shrunk, "rq": gpytorch.kernels.RQKernel}
CODE["factory"] = lambda prices, a: models.BetaBernoulli(prices, a)


def holds(found, stored):
    """Whether all that was stored is there, beside anything that a later release adds."""
    if isinstance(stored, dict):
        return all(holds(found[name], each) for name, each in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


@pytest.mark.parametrize("path", sorted((HERE / "format-2").glob("*.json")), ids=lambda path: path.stem)
def test_it_opens_whole(path, tmp_path, monkeypatch):
    monkeypatch.setattr(specs, "_registered", dict(CODE))
    expected = json.loads((HERE / "format-2.json").read_text())[path.stem]
    model = models.load(path)
    assert type(model).__name__ == expected["class"]

    model.save(tmp_path / "again.json")
    assert holds(json.loads((tmp_path / "again.json").read_text()), json.loads(path.read_text()))

    draws = model.sample(1000, seed=0).numpy()
    assert (np.abs(draws.mean(0) - expected["mean"]) <= 0.5 * np.array(expected["sd"])).all()
    np.testing.assert_allclose(draws.std(0), expected["sd"], rtol=0.3)
