"""Hyperparameters from data, by marginal likelihood (BoTorch) or in full Bayes (Pyro's NUTS).

Each model is put as a GPyTorch GP with fixed noise: purchase rates for the paper's GPs, and for `LogitGP` the
Gaussian sites that stand for its binomial likelihood. The constraint that demand falls is left out here.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gpytorch
import pandas as pd
import torch
from botorch.exceptions import OptimizationWarning
from botorch.models.gpytorch import GPyTorchModel
from botorch.optim.core import OptimizationStatus
from botorch.optim.fit import fit_gpytorch_mll_scipy
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from pyro.infer import MCMC, NUTS
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.core.checks import unknown
from priceprobe.core.errors import InputError, LimitError, NumericalError
from priceprobe.models.base import PriceModel
from priceprobe.models.gp import DemandGP, FixedNoiseGP
from priceprobe.models.inference.kernels import covariance
from priceprobe.models.logit import LogitGP
from priceprobe.models.prior import log_odds_prior, unit_kernel

Values = dict[str, Any]

#: Positive hyperparameters are searched on a log scale between these.
_BOUNDS = {
    "sd": (0.02, 5.0),
    "lengthscale": (0.05, 2.0),
    "signal_sd": (0.01, 3.0),
    "level": (-12.0, 8.0),
    "slope": (-5.0, 15.0),
    "level_sd": (0.05, 5.0),
    "slope_sd": (0.05, 5.0),
}
_PRIOR_SD = 1.5  # of each raw parameter, whose sigmoid spans the bounds
_NEAR_BOUND = 2.5  # raw; the last 8% of the range, which the prior keeps an estimate from quite crossing
_RESTARTS, _CHAINS, _DRAWS, _MEMBERS = 4, 2, 200, 8
_MOST_PRICES = 300


def bound_warning(name: object, value: float) -> str:
    return (
        f"The hyperparameter {name} ({value:.3g}) sits on its bound, so the data pushes it further than the model "
        "allows. Compare with another model."
    )


@dataclass
class Training:
    """What was learned.

    Attributes:
        table: A row per hyperparameter: its ``value`` and ``on_bound``; for NUTS also ``sd``, ``r_hat`` and ``ess``.
        divergences: NUTS transitions that diverged.
        options: Arguments for ``model.like`` that carry the result over to new data.
        members: Arguments whose models, weighted equally, give the posterior on the training data.
    """

    method: str
    table: pd.DataFrame
    divergences: int
    options: Values
    members: list[Values]

    def warnings(self) -> list[str]:
        found = [bound_warning(name, value) for name, value in self.table["value"][self.table["on_bound"]].items()]
        if self.method == "nuts" and (self.divergences or self.table["r_hat"].max() > 1.05):
            found.append(
                f"NUTS may not have converged: R-hat up to {self.table['r_hat'].max():.2f}, "
                f"{self.divergences} divergences. Compare with train='marginal'."
            )
        return found


class _Trainable(FixedNoiseGP, GPyTorchModel):
    """Groups of data, padded to one length, that share the named hyperparameters."""

    raw: torch.nn.Parameter
    train_inputs: Any
    likelihood: Any

    def __init__(self, data: list[Tensor], names: list[str], prior: Callable[[Tensor, Values], MultivariateNormal]):
        x, precision, y = data
        super().__init__(x, y, 1 / precision.clamp(min=1e-6), None, None)  # type: ignore[arg-type]
        self.names, self.prior = names, prior
        self.register_parameter("raw", torch.nn.Parameter(y.new_zeros(1, len(names))))
        # GPyTorch adds the prior once per group, so it is widened to count once in all.
        gpytorch.Module.register_prior(
            self, "raw_prior", gpytorch.priors.NormalPrior(0.0, _PRIOR_SD * math.sqrt(len(y))), "raw"
        )

    def values(self, raw: Tensor) -> Values:
        found = {}
        for name, share in zip(self.names, raw.sigmoid().unbind(-1), strict=True):
            low, high = _BOUNDS[name]
            found[name] = low * (high / low) ** share if low > 0 else low + (high - low) * share
        return found

    def forward(self, x: Tensor) -> MultivariateNormal:
        return self.prior(x, self.values(self.raw[0]))

    def energy(self, raw: Tensor) -> Tensor:
        """Minus the log posterior, up to a constant."""
        prior = self.prior(self.train_inputs[0], self.values(raw))
        factor = torch.linalg.cholesky(prior.covariance_matrix + self.likelihood.noise.diag_embed())
        marginal = torch.distributions.MultivariateNormal(prior.mean, scale_tril=factor, validate_args=False)
        return (raw / _PRIOR_SD).square().sum() / 2 - marginal.log_prob(self.train_targets).sum()


def train(models: Sequence[PriceModel], method: str = "marginal") -> Training:
    """Hyperparameters shared by every run of ``models``, which hold data and differ at most in their prices."""
    if method not in ("marginal", "nuts"):
        raise unknown("way to train", method, ["marginal", "nuts"])
    first, longest = models[0], max(len(model.prices) for model in models)
    if not isinstance(first, LogitGP | DemandGP):
        raise InputError(f"A {type(first).__name__} has no GP hyperparameters to train; drop train=.")
    if longest > _MOST_PRICES:
        raise LimitError(f"Training takes at most {_MOST_PRICES} distinct prices, not {longest}; round them first.")
    gp, options = (_logit_problem if isinstance(first, LogitGP) else _rate_problem)(models)
    with torch.enable_grad():
        raw, divergences = _sample(gp) if method == "nuts" else (_maximise(gp)[None, None], 0)
    flat = raw.flatten(0, 1)
    middle = flat.median(0).values

    def plain(point: Tensor) -> Values:
        return {name: float(value) for name, value in gp.values(point).items()}

    table = pd.DataFrame({"value": plain(middle)}).assign(on_bound=(middle.abs() > _NEAR_BOUND).numpy())
    drawn = [plain(each) for each in flat[:: max(1, len(flat) // _MEMBERS)]]
    if method == "nuts":
        table["sd"] = [float(each.std()) for each in gp.values(flat).values()]
        table["r_hat"], table["ess"] = split_gelman_rubin(raw).numpy(), effective_sample_size(raw).numpy()
    whole = options(drawn if isinstance(first, LogitGP) else [plain(middle)])
    return Training(method, table, divergences, whole, [options([each]) for each in drawn])


def _padded(parts: list[Tensor]) -> Tensor:
    width = max(each.shape[1] for each in parts)
    return torch.cat([pad(each, (0, 0) * (each.ndim - 2) + (0, width - each.shape[1])) for each in parts])


def _logit_problem(models: Sequence[Any]) -> tuple[_Trainable, Callable[[list[Values]], Values]]:
    parts = [(model.features.expand(model.runs, -1, -1), *model.sites()) for model in models]
    data = [_padded(list(each)) for each in zip(*parts, strict=True)]
    prior = models[0].prior
    base, kernel = replace(prior[0], strict=False), unit_kernel(prior[0].kernel)
    # One product cannot show how level and slope vary between products.
    names = ["sd", "lengthscale", *(["level", "level_sd", "slope", "slope_sd"] if len(data[0]) >= 3 else [])]
    total = sum(each.weight for each in prior)

    def options(drawn: list[Values]) -> Values:
        # The untrained components keep a tenth of the weight, for a product unlike the rest.
        learned = [replace(base, **each, weight=0.9 / len(drawn)) for each in drawn]
        return {"prior": (*learned, *(replace(each, weight=0.1 * each.weight / total) for each in prior))}

    return _Trainable(data, names, lambda x, values: log_odds_prior(x, kernel, vars(base) | values)), options


def _rate_problem(models: Sequence[Any]) -> tuple[_Trainable, Callable[[list[Values]], Values]]:
    parts = [(model.inputs().expand(model.runs, -1)[..., None], *model.sites()) for model in models]
    first = models[0]
    fixed = {"lengthscale": first.lengthscales, "signal_sd": first.signal_sds}
    names = [name for name, choices in fixed.items() if len(choices) > 1]
    if not names:
        raise InputError("Both lengthscale and signal_sd are fixed, so there is nothing to train; drop train=.")
    kernel = unit_kernel(first.kernel) if "lengthscale" in names else first.kernel_at(0)

    def prior(x: Tensor, values: Values) -> MultivariateNormal:
        x = x[..., 0] / values.get("lengthscale", 1)
        matrix = values.get("signal_sd", first.signal_sds[0]) ** 2 * covariance(kernel, x, x)
        return MultivariateNormal(torch.zeros_like(x), DenseLinearOperator(matrix))

    return _Trainable([_padded(list(each)) for each in zip(*parts, strict=True)], names, prior), lambda v: v[0]


def _maximise(gp: _Trainable) -> Tensor:
    likelihood, found = gpytorch.mlls.ExactMarginalLogLikelihood(gp.likelihood, gp).train(), []
    for restart in range(_RESTARTS):
        gp.raw.data = _PRIOR_SD * torch.randn_like(gp.raw) * (restart > 0)
        # A start that stalls is judged by its status below, and the others stand in for it.
        with warnings.catch_warnings(action="ignore", category=OptimizationWarning):
            result = fit_gpytorch_mll_scipy(likelihood)
        if result.status is OptimizationStatus.SUCCESS:
            found.append((result.fval, gp.raw[0].detach().clone()))
    if not found:
        raise NumericalError(f"No start of {_RESTARTS} reached an optimum ({result.message}); try train='nuts'.")
    return min(found, key=lambda each: each[0])[1]


def _sample(gp: _Trainable) -> tuple[Tensor, int]:
    """``(chains, draws, parameters)`` raw draws, and the number of divergences."""
    chains, divergences = [], 0
    for _ in range(_CHAINS):
        kernel = NUTS(potential_fn=lambda values: gp.energy(values["raw"]), max_tree_depth=6)
        start = {"raw": torch.randn_like(gp.raw[0])}
        chain = MCMC(kernel, _DRAWS, warmup_steps=150, initial_params=start, disable_progbar=True)
        chain.run()
        chains.append(chain.get_samples()["raw"])
        divergences += len(chain.diagnostics()["divergences"]["chain 0"])
    return torch.stack(chains).detach(), divergences
