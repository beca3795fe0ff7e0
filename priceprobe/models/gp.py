"""The exact GP on purchase rates of Weaver, Kumar and Jain (sections EC.1, EC.2 and EC.6)."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import gpytorch
import numpy as np
import pandas as pd
import torch
from botorch.posteriors import Posterior
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel, ScaleKernel
from torch import Tensor

from priceprobe.core.checks import as_number, as_positive, unknown
from priceprobe.core.errors import InputError
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import Belief
from priceprobe.models.caching import WarmStart, until_data_changes, until_prior_changes
from priceprobe.models.inference.covariance import covariance_root
from priceprobe.models.inference.gaussian import Gaussian, conditioned
from priceprobe.models.inference.hypergrid import HyperGrid, Weights
from priceprobe.models.inference.hyperparameters import assign
from priceprobe.models.inference.kernels import (
    as_kernel,
    candidates,
    covariance,
    is_chosen,
    is_named,
    with_lengthscale,
)
from priceprobe.models.protocol import gaussian_posterior
from priceprobe.models.rate_prior import RatePrior, mean_at
from priceprobe.models.training import Marginal, Method, Training, bound_warning, train
from priceprobe.seeding import derive, seeded

#: The authors' lengthscale and signal sd before any data.
_START = 0.2, 0.7
#: The last optimum is a safe start for the next search until the data has grown by this factor.
_STALE = 1.5


@dataclass(frozen=True)
class _Fitted:
    """The posterior, and the ``(runs, 1 + prices)`` data behind it."""

    weights: Weights
    precision: Tensor
    residual: Tensor


class FixedNoiseGP(gpytorch.models.ExactGP):
    """One run of a demand GP, as plain GPyTorch."""

    def __init__(self, x: Tensor, y: Tensor, noise: Tensor, mean: Callable[[Tensor], Tensor], kernel: Kernel):
        # GPyTorch's own floor of 1e-6 is reached at 250,000 visitors.
        with gpytorch.settings.min_fixed_noise(double_value=1e-14):
            likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise)
        super().__init__(x, y, likelihood)
        self.mean_module, self.covar_module = mean, kernel

    def forward(self, x: Tensor) -> MultivariateNormal:
        return MultivariateNormal(self.mean_module(x), self.covar_module(x))


class DemandGP(PriceModel):
    """A GP through the purchase rate at each tested price. Its curves may rise, and leave [0, 1].

    Args:
        prices: In any currency and order. The kernel and the mean see them divided by the largest.
        kernel: ``"rbf"``, ``"matern52"``, ``"matern32"``, ``"matern12"``, a GPyTorch kernel or a registered name.
            Its priors and constraints say where its lengthscale and output scale are looked for. Values already set
            on it, and all its other parameters, stay fixed unless `fit` trains them.
        lengthscale: Fixed if given, otherwise chosen from [0.1, 0.4] by marginal likelihood after each update.
        signal_sd: Likewise, from [0.15, 1.5].
        mean: The prior mean: a number, a GPyTorch mean, or a function from ``(n, 1)`` scaled prices to ``(n,)``.
        noise: The variance of one visitor's outcome. ``"worst-case"`` is 0.25. ``"heteroscedastic"`` draws a
            curve D from that GP and refits with D(1 − D). A function gets ``(visitors, sales)``.
        anchor: Imaginary visitors who all bought at price 0. Use 0 unless nearly everyone would take a free item.
        trained: Values for the parameters of the kernel and the mean by name, as training leaves them.
    """

    #: The lengthscales and signal sds to choose from. These are within the authors' bounds.
    search = np.geomspace(0.1, 0.4, 9).tolist(), np.geomspace(0.15, 1.5, 13).tolist()
    #: The visitors at the last fit, and the cells of the grid that each of its stages chose.
    _optimum: WarmStart[tuple[float, list[Tensor]]] = WarmStart()

    def __init__(
        self,
        prices: Any,
        kernel: str | Kernel = "rbf",
        lengthscale: float | None = None,
        signal_sd: float | None = None,
        mean: float | Callable[[Tensor], Tensor] = 0.0,
        noise: str | Callable[[Tensor, Tensor], Tensor] = "worst-case",
        anchor: float = 10,
        trained: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(prices)
        if not callable(noise) and noise not in ("worst-case", "heteroscedastic"):
            raise unknown("noise rule", noise, ["worst-case", "heteroscedastic"])
        self.noise, self.anchor = noise, as_number(anchor, "anchor", low=0)
        self.mean = copy.deepcopy(mean) if callable(mean) else as_number(mean, "mean")
        self.kernel = as_kernel(kernel)
        assign(self.double(), trained or {})
        self._trainable = partial(
            RatePrior, *copy.deepcopy((self.kernel, self.mean)), is_named(kernel), lengthscale, signal_sd
        )
        self.lengthscales, self.signal_sds = self._lengthscales(lengthscale), self._signal_sds(signal_sd)
        if isinstance(self.kernel, ScaleKernel):
            self.kernel = self.kernel.base_kernel
        self.requires_grad_(False)

    def _lengthscales(self, given: float | None) -> list[float]:
        parts = with_lengthscale(self.kernel)
        if given is not None and len(parts) != 1:
            raise InputError(f"This kernel has {len(parts)} lengthscales; set them on it and drop lengthscale=.")
        if given is not None:
            return [as_positive(given, "lengthscale")]
        if len(parts) != 1:
            return [float("nan")]
        if is_chosen(parts[0].raw_lengthscale) or not parts[0].raw_lengthscale.requires_grad:
            return [float(parts[0].lengthscale.detach())]
        return candidates(parts[0], "lengthscale", self.search[0])

    def _signal_sds(self, given: float | None) -> list[float]:
        if given is not None:
            return [as_positive(given, "signal_sd")]
        if not isinstance(self.kernel, ScaleKernel):
            return self.search[1]
        if is_chosen(self.kernel.raw_outputscale) or not self.kernel.raw_outputscale.requires_grad:
            return [float(self.kernel.outputscale.detach().sqrt())]
        return np.sqrt(candidates(self.kernel, "outputscale", np.square(self.search[1]).tolist())).tolist()

    def belief(self) -> Belief:
        return self._values(self._fitted().weights)

    def curves(self, n: int, prices: Tensor) -> Tensor:
        if type(self).moments is DemandGP.moments and torch.equal(prices, self.prices) and not prices.requires_grad:
            return self._values(self._fitted().weights).sample((n,))
        mean, matrix = self.moments(prices)
        return Gaussian(mean, covariance_root(matrix)).sample((n,))

    def moments(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        """Unconstrained posterior mean ``(..., runs, q)`` and covariance ``(..., runs, q, q)`` (EC.5, EC.6).

        ``prices`` is ``(q,)``, or ``(..., runs or 1, q)``.
        """
        x = torch.atleast_2d(self.scaled(prices))
        prior = self._prior_at(torch.cat([self.inputs().expand(*x.shape[:-1], -1), x], -1))
        shift, matrix = conditioned(prior, *self.sites())
        return self._prior_mean(x) + shift, matrix

    def _prior_at(self, x: Tensor) -> Tensor:
        """``(..., runs, q, q)`` prior covariance at scaled prices, with each run's own hyperparameters."""
        (length, sd), points = self._fitted().weights.cell.T, self._position(x)
        parts = (
            (length == index)[:, None, None] * covariance(self.kernel_at(index), points, points)
            for index in length.unique().tolist()
        )
        return sum(parts) * self._grid().signal_sds[sd, None, None].square()

    def sites(self) -> tuple[Tensor, Tensor]:
        """``(runs, 1 + prices)`` precision of the rate at each of `inputs`, and the rate less its prior mean."""
        return self._fitted().precision, self._fitted().residual

    def hyperparameters(self) -> pd.DataFrame:
        """The lengthscale and signal sd in use, a row per run."""
        length, sd = self._fitted().weights.cell.T.cpu().numpy()
        return pd.DataFrame(
            {"lengthscale": np.take(self.lengthscales, length), "signal_sd": np.take(self.signal_sds, sd)}
        )

    def concerns(self, run: int = 0) -> list[str]:
        found = zip(self.hyperparameters().iloc[run].items(), self._axes, strict=True)
        return [bound_warning(*pair) for pair, axis in found if len(axis) > 1 and pair[1] in (axis[0], axis[-1])]

    def learn(self, batches: Sequence[PriceModel], method: Method) -> Training:
        data = [each._training_data() for each in cast(Sequence[DemandGP], batches)]
        prior = self._trainable()
        return train(Marginal(prior, data, lambda drawn: prior.options(drawn[0])), method)

    def _training_data(self) -> tuple[Tensor, Tensor, Tensor]:
        precision, residual, x = *self.sites(), self.inputs()
        features = torch.stack([x, self._position(x)], -1).expand(self.runs, -1, -1)
        return features, precision, residual + self._prior_mean(x)

    def exact_gp(self, run: int = 0) -> FixedNoiseGP:
        """The unconstrained GP of one run as a GPyTorch ``ExactGP`` on scaled prices, in evaluation mode."""
        length, sd = self._fitted().weights.cell[run].tolist()
        precision, residual = (each[run] for each in self.sites())
        kernel = ScaleKernel(self.kernel_at(length)).to(self.prices)
        kernel.outputscale = self.prices.new_tensor(self.signal_sds[sd] ** 2)
        seen = precision > 0
        x = self.inputs()[seen]
        rates = residual[seen] + self._prior_mean(x)
        model = FixedNoiseGP(x[:, None], rates, 1 / precision[seen], lambda x: self._prior_mean(x[..., 0]), kernel)
        return model.eval()

    def gaussian_at(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        mean, matrix = self.moments(prices if self._batched else prices[..., None, :])
        return (mean, matrix) if self._batched else (mean[..., 0, :], matrix[..., 0, :, :])

    def _plain_posterior(self, prices: Tensor) -> Posterior:
        return gaussian_posterior(*self.gaussian_at(prices))

    def inputs(self) -> Tensor:
        """Price 0, for the anchor, and then the scaled prices."""
        return torch.cat([self.prices.new_zeros(1), self.x])

    def _prior_mean(self, x: Tensor) -> Tensor:
        return mean_at(self.mean, x)

    def _position(self, x: Tensor) -> Tensor:
        """Where the kernel sees scaled prices."""
        return x

    def _prior_covariance(self, kernel: Kernel) -> Tensor:
        return covariance(kernel, self.inputs(), self.inputs())

    def kernel_at(self, index: int) -> Kernel:
        """The kernel with the ``index``-th lengthscale, and no output scale."""
        kernel = copy.deepcopy(self.kernel)
        if not np.isnan(self.lengthscales[index]):
            with_lengthscale(kernel)[0].lengthscale = self.prices.new_tensor(self.lengthscales[index])
        return kernel

    @until_prior_changes
    def _grid(self) -> HyperGrid:
        with torch.no_grad():
            priors = [self._prior_covariance(self.kernel_at(i)) for i in range(len(self.lengthscales))]
        return HyperGrid(priors, len(self.prices) + 1, self.prices.new_tensor(self.signal_sds))

    def _values(self, weights: Weights) -> Gaussian:
        """Unconstrained demand at the listed prices."""
        grid = self._grid()
        features = grid.features[weights.cell[:, 0], 1:] * grid.signal_sds[weights.cell[:, 1], None, None]
        mean = self._prior_mean(self.x) + (features @ weights.mean)[..., 0]
        return Gaussian(mean, features @ weights.root)

    @until_data_changes
    def _fitted(self) -> _Fitted:
        seen, (seen_then, cells) = float(self.visitors.sum()), self._optimum or (0.0, [])
        starts: list[Tensor | None] = [*cells] if cells and seen <= _STALE * seen_then else [None, None]
        if not seen:
            cell = [np.abs(np.log(np.divide(*pair))).argmin() for pair in zip(self._axes, _START, strict=True)]
            starts = [torch.tensor(cell, device=self.prices.device).expand(self.runs, 2)] * 2
        variance = self.noise(self.visitors, self.sales) if callable(self.noise) else 0.25
        stages = [self._fit(torch.as_tensor(variance).to(self.visitors).expand_as(self.visitors), starts[0])]
        if self.noise == "heteroscedastic":
            # Seeded by the data, so that the posterior is the same whenever it is asked for.
            with seeded(derive(self.visitors.sum(0).tolist(), self.sales.sum(0).tolist()), self.prices.device):
                drawn = self._values(stages[0].weights).sample().clamp(0.01, 0.99)
            stages.append(self._fit(drawn * (1 - drawn), starts[1]))
        self._optimum = seen, [each.weights.cell for each in stages]
        return stages[-1]

    def _fit(self, variance: Tensor, start: Tensor | None) -> _Fitted:
        tested = self.visitors > 0
        if callable(self.noise) and not (variance[tested] > 0).all():
            raise InputError(f"The noise rule gave the variance {variance[tested].min():g}; it must be above 0.")
        anchor = self.visitors.new_ones(self.runs, 1)
        precision = torch.cat([anchor * self.anchor / 0.25, torch.where(tested, self.visitors / variance, 0)], -1)
        rates = torch.cat([anchor, torch.where(tested, self.sales / self.visitors, 0)], -1)
        residual = rates - self._prior_mean(self.inputs())
        return _Fitted(self._grid().fit(precision, residual, start), precision, residual)

    @property
    def _axes(self) -> tuple[list[float], list[float]]:
        return self.lengthscales, self.signal_sds
