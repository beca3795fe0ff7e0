import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gpytorch.kernels import RQKernel

from priceprobe import models

HERE = Path(__file__).parent
PRICES = [30, 10, 20]


def feed(model, days):
    for day in days:
        if isinstance(model, models.CensoredBids):
            model.update_rounds(PRICES * 5, [0, 12 + day, 20] * 5)
        else:
            model.update([50, 40, 60], [day % 4, 20, 9], block=day, age=0)
            model.update([50, 40, 60], [day % 3 + 4, 25, 12], block=max(day - 1, 0), age=1)
    return model


@pytest.mark.parametrize(
    "model",
    [
        models.LogitGP(PRICES, [models.Component(sd=0.4)], memory=2),
        models.MonotoneGP(PRICES, "matern52", knots=np.array([0, 15, 30]), noise="heteroscedastic"),
        models.DemandGP(PRICES, anchor=3),
        models.BetaBernoulli(PRICES, 2, 5),
        models.CensoredBids(PRICES, unsold=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_loaded_model_is_the_same_and_continues_identically(model, tmp_path):
    feed(model, range(20)).sample(3)
    model.save(tmp_path / "model.json")
    restored = feed(model.like(), [5])
    restored.sample(3)
    restored.load_state_dict(model.state_dict())
    twins = models.load(tmp_path / "model.json"), restored
    for days in ([], range(20, 30)):
        expected = feed(model, days).sample(20, seed=1)
        for twin in twins:
            assert torch.equal(feed(twin, days).sample(20, seed=1), expected)


def test_hyperparameters_load_without_counts_on_other_prices(tmp_path):
    path = tmp_path / "model.json"
    feed(models.DemandGP(PRICES, lengthscale=0.33), [0]).save(path)
    model = models.load(path, [1, 2], counts=False)
    assert (model.lengthscales, model.visitors.sum()) == ([0.33], 0)
    with pytest.raises(ValueError, match="counts=False"):
        models.load(path, [1, 2])


def test_what_cannot_be_saved_or_read_is_refused(tmp_path):
    path = tmp_path / "model.json"
    models.BetaBernoulli(PRICES).save(path)
    with pytest.raises(ValueError, match="RQKernel"):
        models.DemandGP(PRICES, RQKernel()).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"priceprobe_model": 3}))
    with pytest.raises(ValueError, match="upgrade"):
        models.load(path)
    path.write_text("[1]")
    with pytest.raises(ValueError, match="not a model"):
        models.load(path)


@pytest.mark.parametrize(("name", "expected"), json.loads((HERE / "format-1.json").read_text()).items())
def test_a_model_saved_by_the_first_release_opens_whole(name, expected):
    """The fixtures are synthetic, and must never be rewritten."""
    model = models.load(HERE / "format-1" / f"{name}.json")
    assert type(model).__name__ == name and model.prices.tolist() == PRICES
    assert (model.visitors.tolist(), model.sales.tolist()) == (expected["visitors"], expected["sales"])
    saved, held = json.loads((HERE / "format-1" / f"{name}.json").read_text())["data"], model.get_extra_state()
    if "lag" in saved:
        np.testing.assert_allclose(np.sum(held["lag"]["known"], -1).swapaxes(1, 2), saved["lag"][:2])
        assert model.lag.longest == saved["lag"][2]
    for ours, theirs in zip(held.get("history", []), saved.get("history", []), strict=True):
        assert ours | {"counts": ours["counts"][: len(theirs["counts"])]} == theirs
    # The default priors have changed since, which moves an estimate only where the data says little.
    draws = model.sample(4000, seed=0).numpy()
    assert (np.abs(draws.mean(0) - expected["mean"]) <= np.maximum(0.03 * draws.mean(0), 1.5 * draws.std(0))).all()
    assert feed(model, [9]).visitors.sum() > np.sum(expected["visitors"])


@pytest.mark.parametrize("name", ["LogitGP", "CensoredBids"])
def test_a_state_dict_of_the_first_release_gives_the_model_that_it_saved(name):
    saved = models.load(HERE / "format-1" / f"{name}.json")
    model = saved.like()
    model.load_state_dict(torch.load(HERE / "format-1" / f"{name}.pt"))
    assert torch.equal(model.sample(20, seed=0), saved.sample(20, seed=0))


def test_a_model_class_shows_its_own_arguments():
    assert list(inspect.signature(models.BetaBernoulli).parameters) == ["prices", "a", "b"]
