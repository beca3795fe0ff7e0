"""Hyperparameters from data, by marginal likelihood or in full Bayes.

A model puts itself as a GP with known noise: on purchase rates, or for `LogitGP` on the Gaussian sites that stand for
its binomial likelihood. The constraint that demand falls is left out here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gpytorch
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.core.checks import unknown
from priceprobe.core.errors import InputError, LimitError, NumericalError
from priceprobe.models.inference.gaussian import log_marginal
from priceprobe.models.inference.hyperparameters import Hyperparameters, maximise
from priceprobe.models.inference.nuts import NUTS, Chains, element_names

Values = dict[str, Any]
#: ``None`` is the marginal likelihood.
Method = NUTS | None

#: The ranges of the built-in hyperparameters. Positive ones are searched on a log scale.
_BOUNDS = {
    "sd": (0.02, 5.0),
    "lengthscale": (0.05, 2.0),
    "signal_sd": (0.01, 3.0),
    "level": (-12.0, 8.0),
    "slope": (-5.0, 15.0),
    "level_sd": (0.05, 5.0),
    "slope_sd": (0.05, 5.0),
}
_PRIOR_SD = 1.5  # of each one's raw value, whose sigmoid spans the range
_NEAR_BOUND = 2.5  # raw; the last 8% of the range, which the prior keeps an estimate from quite crossing
#: Starts of the search, and draws that the curve is averaged over after NUTS.
_STARTS, _MEMBERS = 8, 8
_MOST_PRICES = 300


def as_method(train: str | NUTS) -> Method:
    if isinstance(train, NUTS):
        return train
    if train not in ("marginal", "nuts"):
        raise unknown("way to train", train, ["marginal", "nuts", "pp.NUTS(...)"])
    return NUTS() if train == "nuts" else None


def bound_warning(name: object, value: float) -> str:
    return (
        f"The hyperparameter {name} ({value:.3g}) sits on its bound, so the data pushes it further than the model "
        "allows. Compare with another model."
    )


@dataclass(frozen=True)
class Training:
    """What was learned.

    Attributes:
        table: A row per hyperparameter: its ``value`` and ``on_bound``; for NUTS also ``sd``, ``r_hat`` and ``ess``.
        chains: The draws of NUTS.
        options: Arguments for ``model.like`` that carry the result over to new data.
        members: Arguments whose models, weighted equally, give the posterior on the training data.
    """

    table: pd.DataFrame
    chains: Chains | None
    options: Values
    members: list[Values]
    #: The one member with the data in it, if training had to fit that already.
    fitted: Any = None

    @property
    def method(self) -> str:
        return "marginal" if self.chains is None else "nuts"

    @property
    def divergences(self) -> int:
        """NUTS transitions that diverged."""
        return self.chains.divergences if self.chains else 0

    def warnings(self) -> list[str]:
        found = [bound_warning(name, value) for name, value in self.table["value"][self.table["on_bound"]].items()]
        return found + (self.chains.concerns() if self.chains else [])


class _Range(gpytorch.constraints.Interval):
    """Evenly spread over its range, on a log scale if that is positive."""

    def transform(self, tensor: Tensor) -> Tensor:
        low, high, share = self.lower_bound, self.upper_bound, tensor.sigmoid()
        return low * (high / low) ** share if low > 0 else low + (high - low) * share

    @property
    def outskirts(self) -> Tensor:
        return self.transform(self.lower_bound.new_tensor([-_NEAR_BOUND, _NEAR_BOUND]))


class TrainablePrior(gpytorch.Module):
    """A GP prior with the ``named`` built-in hyperparameters, and those of any modules that a subclass adds."""

    def __init__(self, named: list[str]) -> None:
        super().__init__()
        self.named = named
        for name in named:
            self.register_parameter(f"raw_{name}", torch.nn.Parameter(torch.zeros((), dtype=torch.float64)))
            self.register_constraint(f"raw_{name}", _Range(*_BOUNDS[name]).double())
            self.register_prior(f"{name}_prior", gpytorch.priors.NormalPrior(0.0, _PRIOR_SD), f"raw_{name}")

    def bounded(self) -> dict[str, Tensor]:
        """The values of the named hyperparameters."""
        return {
            name: getattr(self, f"raw_{name}_constraint").transform(getattr(self, f"raw_{name}")) for name in self.named
        }

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Mean ``(..., n)`` and covariance ``(..., n, n)`` at ``(..., n, d)`` features."""
        raise NotImplementedError


@dataclass(frozen=True)
class Marginal:
    """A training problem.

    Attributes:
        data: For each batch, features ``(runs, n, d)``, and the observations' precisions and values, ``(runs, n)``.
        options: Turns values by name into arguments for ``model.like``.
        mixes: Whether ``options`` can make one model of several draws. If not, it is given one.
    """

    prior: TrainablePrior
    data: list[tuple[Tensor, Tensor, Tensor]]
    options: Callable[[list[Values]], Values]
    mixes: bool = False


def train(problem: Marginal, method: Method) -> Training:
    """One set of hyperparameters for all the data."""
    longest = max(each[0].shape[1] for each in problem.data)
    # The paper's GPs have one more point, for their anchor.
    if longest > _MOST_PRICES + 1:
        raise LimitError(f"Training takes at most {_MOST_PRICES} distinct prices; round them first.")
    x, precision, y = (_padded(each, longest) for each in zip(*problem.data, strict=True))
    space = Hyperparameters(problem.prior.to(x.device), x)
    if not space.free:
        raise InputError("Every hyperparameter of this model is fixed, so there is nothing to train; drop train=.")

    def log_posterior(mean: Tensor, covariance: Tensor, log_prior: Tensor) -> Tensor:
        return log_marginal(covariance, precision, y - mean).sum(-1) + log_prior

    best = _maximise(lambda raw, _: log_posterior(*space.at_each(raw, x)), space.start)
    if method is None:
        raw, chains = best[None], None
        found = space.labelled(best)
        rows = [row for name, value in found.items() for row in element_names(name, value.shape)]
        table = pd.DataFrame({"value": torch.cat([each.flatten() for each in found.values()]).tolist()}, rows)
    else:
        sampled = method.run(
            (),
            lambda: {"raw": best + torch.randn_like(best) / 2},
            potential_fn=lambda at: -log_posterior(*space.at(at["raw"], x)) - space.log_jacobian(at["raw"]),
        )
        raw, chains = (
            sampled.draws["raw"].flatten(0, 1),
            Chains(space.labelled(sampled.draws["raw"]), sampled.diverging),
        )
        table = chains.table()
    middle = raw.median(0).values
    table.insert(1, "on_bound", space.on_bound(middle).tolist())

    def plain(point: Tensor) -> Values:
        return {name: value.tolist() for name, value in space.values(point).items()}

    drawn = [plain(each) for each in raw[:: math.ceil(len(raw) / _MEMBERS)]]
    whole = problem.options(drawn if problem.mixes else [plain(middle)])
    return Training(table, chains, whole, [problem.options([each]) for each in drawn])


def _padded(parts: tuple[Tensor, ...], width: int) -> Tensor:
    return torch.cat([pad(each, (0, 0) * (each.ndim - 2) + (0, width - each.shape[1])) for each in parts])


def _maximise(objective: Callable[[Tensor, Tensor], Tensor], start: Tensor) -> Tensor:
    starts = start + _PRIOR_SD * torch.randn_like(start.expand(_STARTS, -1))
    starts[0] = start
    points, values = maximise(objective, starts)
    if not values.isfinite().any():
        raise NumericalError("The marginal likelihood is not finite at any start; check the kernel and the mean.")
    return points[values.argmax()]
