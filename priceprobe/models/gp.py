"""The exact GP on purchase rates of Weaver, Kumar and Jain (sections EC.1, EC.2 and EC.6)."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gpytorch
import numpy as np
import pandas as pd
import torch
from botorch.posteriors import GPyTorchPosterior, Posterior
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel, ScaleKernel
from torch import Tensor

from priceprobe.core.checks import as_number, as_positive, unknown
from priceprobe.core.errors import InputError
from priceprobe.models.base import Belief, PriceModel
from priceprobe.models.inference.covariance import covariance_root
from priceprobe.models.inference.hypergrid import HyperGrid, Weights
from priceprobe.models.inference.kernels import as_kernel, covariance, with_lengthscale
from priceprobe.seeding import derive, seeded

#: The authors' bounds, on prices scaled to [0, 1].
LENGTHSCALES, SIGNAL_SDS = np.geomspace(0.1, 0.4, 9), np.geomspace(0.15, 1.5, 13)
_START = 0.2, 0.7


@dataclass
class Gaussian:
    """A `Belief` of the form ``mean + root @ ε``, with ``root`` of shape ``(runs, prices, rank)``."""

    mean: Tensor
    root: Tensor

    @property
    def variance(self) -> Tensor:
        return self.root.square().sum(-1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        runs, _, rank = self.root.shape
        noise = self.root.new_empty(runs, rank, torch.Size(sample_shape).numel()).normal_()
        return self.mean + (self.root @ noise).permute(2, 0, 1).reshape(*sample_shape, *self.mean.shape)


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
        kernel: ``"rbf"``, ``"matern52"``, ``"matern32"``, ``"matern12"`` or a GPyTorch kernel. A lengthscale or
            output scale already set on it stays fixed, as do all parameters of a kernel with several lengthscales.
        lengthscale: Fixed if given, otherwise chosen from [0.1, 0.4] by marginal likelihood after each update.
        signal_sd: Likewise, from [0.15, 1.5].
        mean: The prior mean: a number, a GPyTorch mean, or a function from ``(n, 1)`` scaled prices to ``(n,)``.
        noise: The variance of one visitor's outcome. ``"worst-case"`` is 0.25. ``"heteroscedastic"`` draws a
            curve D from that GP and refits with D(1 − D). A function gets ``(visitors, sales)``.
        anchor: Imaginary visitors who all bought at price 0. Use 0 unless nearly everyone would take a free item.
    """

    def __init__(
        self,
        prices: Any,
        kernel: str | Kernel = "rbf",
        lengthscale: float | None = None,
        signal_sd: float | None = None,
        mean: float | Callable[[Tensor], Tensor] = 0.0,
        noise: str | Callable[[Tensor, Tensor], Tensor] = "worst-case",
        anchor: float = 10,
    ) -> None:
        super().__init__(prices)
        if not callable(noise) and noise not in ("worst-case", "heteroscedastic"):
            raise unknown("noise rule", noise, ["worst-case", "heteroscedastic"])
        self.noise, self.anchor = noise, as_number(anchor, "anchor", low=0)
        self.mean = copy.deepcopy(mean) if callable(mean) else as_number(mean, "mean")
        if isinstance(self.mean, torch.nn.Module):
            self.mean.double().requires_grad_(False)
        self.kernel = as_kernel(kernel).requires_grad_(False)
        # GPyTorch starts every raw parameter at 0, so any other value is one that the user chose.
        if isinstance(self.kernel, ScaleKernel):
            if signal_sd is None and self.kernel.raw_outputscale.any():
                signal_sd = float(self.kernel.outputscale.sqrt())
            self.kernel = self.kernel.base_kernel
        parts = with_lengthscale(self.kernel)
        if lengthscale is not None and len(parts) != 1:
            raise InputError(f"This kernel has {len(parts)} lengthscales; set them on it and drop lengthscale=.")
        if lengthscale is not None:
            self.lengthscales = [as_positive(lengthscale, "lengthscale")]
        elif len(parts) != 1:
            self.lengthscales = [float("nan")]
        else:
            chosen = parts[0].raw_lengthscale.any()
            self.lengthscales = [float(parts[0].lengthscale)] if chosen else LENGTHSCALES.tolist()
        self.signal_sds = SIGNAL_SDS.tolist() if signal_sd is None else [as_positive(signal_sd, "signal_sd")]

    def belief(self) -> Belief:
        return self._values(self._weights())

    def curves(self, n: int, prices: Tensor) -> Tensor:
        mean, matrix = self.moments(prices)
        return Gaussian(mean, covariance_root(matrix)).sample((n,))

    def moments(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        """Unconstrained posterior mean ``(..., runs, q)`` and covariance ``(..., runs, q, q)`` (EC.5, EC.6).

        ``prices`` is ``(q,)``, or ``(..., runs or 1, q)``.
        """
        cell, (precision, residual) = self._weights().cell, self.sites()
        x = torch.atleast_2d(self.scaled(prices))
        points = torch.cat([self.inputs().expand(*x.shape[:-1], -1), x], -1)
        prior = (
            sum(
                (cell[:, 0] == index)[:, None, None] * covariance(self.kernel_at(index), points, points)
                for index in cell[:, 0].unique().tolist()
            )
            * self._grid().signal_sds[cell[:, 1], None, None].square()
        )
        n, root = precision.shape[-1], precision.sqrt()[..., None]
        factor = torch.linalg.cholesky(root * prior[..., :n, :n] * root.mT + torch.eye(n).to(prior))
        gain = torch.linalg.solve_triangular(factor, root * prior[..., :n, n:], upper=False)
        pull = torch.linalg.solve_triangular(factor, root * residual[..., None], upper=False)
        return self._prior_mean(x) + (gain.mT @ pull)[..., 0], prior[..., n:, n:] - gain.mT @ gain

    def sites(self) -> tuple[Tensor, Tensor]:
        """``(runs, 1 + prices)`` precision of the rate at each of `inputs`, and the rate less its prior mean."""
        self._weights()
        return self.cache["data"]

    def hyperparameters(self) -> pd.DataFrame:
        """The lengthscale and signal sd in use, a row per run."""
        length, sd = self._weights().cell.T.cpu().numpy()
        return pd.DataFrame(
            {"lengthscale": np.take(self.lengthscales, length), "signal_sd": np.take(self.signal_sds, sd)}
        )

    def on_bounds(self) -> dict[str, float]:
        """The first run's hyperparameters that were searched for and ended at either end of their range."""
        found = zip(self.hyperparameters().iloc[0].items(), self._axes, strict=True)
        return {name: value for (name, value), axis in found if len(axis) > 1 and value in (axis[0], axis[-1])}

    def exact_gp(self, run: int = 0) -> FixedNoiseGP:
        """The unconstrained GP of one run as a GPyTorch ``ExactGP`` on scaled prices, in evaluation mode."""
        length, sd = self._weights().cell[run].tolist()
        precision, residual = (each[run] for each in self.sites())
        kernel = ScaleKernel(self.kernel_at(length)).to(self.prices)
        kernel.outputscale = self.prices.new_tensor(self.signal_sds[sd] ** 2)
        seen = precision > 0
        x = self.inputs()[seen]
        rates = residual[seen] + self._prior_mean(x)
        model = FixedNoiseGP(x[:, None], rates, 1 / precision[seen], lambda x: self._prior_mean(x[..., 0]), kernel)
        return model.eval()

    def _posterior(self, prices: Tensor) -> Posterior:
        mean, matrix = self.moments(prices if self._batched else prices[..., None, :])
        if not self._batched:
            mean, matrix = mean[..., 0, :], matrix[..., 0, :, :]
        # BoTorch factors the covariance by Cholesky, and a smooth GP on a fine grid is singular to rounding.
        return GPyTorchPosterior(MultivariateNormal(mean, matrix + 1e-12 * torch.eye(mean.shape[-1]).to(mean)))

    def inputs(self) -> Tensor:
        """Price 0, for the anchor, and then the scaled prices."""
        return torch.cat([self.prices.new_zeros(1), self.x])

    def _prior_mean(self, x: Tensor) -> Tensor:
        return self.mean(x[..., None]).reshape(x.shape) if callable(self.mean) else torch.full_like(x, self.mean)

    def _prior_covariance(self, kernel: Kernel) -> Tensor:
        return covariance(kernel, self.inputs(), self.inputs())

    def kernel_at(self, index: int) -> Kernel:
        """The kernel with the ``index``-th lengthscale, and no output scale."""
        kernel = copy.deepcopy(self.kernel)
        if not np.isnan(self.lengthscales[index]):
            with_lengthscale(kernel)[0].lengthscale = self.prices.new_tensor(self.lengthscales[index])
        return kernel

    def _grid(self) -> HyperGrid:
        if "grid" not in self.static:
            with torch.no_grad():
                priors = [self._prior_covariance(self.kernel_at(i)) for i in range(len(self.lengthscales))]
            self.static["grid"] = HyperGrid(priors, len(self.prices) + 1, self.prices.new_tensor(self.signal_sds))
        return self.static["grid"]

    def _values(self, weights: Weights) -> Gaussian:
        """Unconstrained demand at the listed prices."""
        grid = self._grid()
        features = grid.features[weights.cell[:, 0], 1:] * grid.signal_sds[weights.cell[:, 1], None, None]
        mean = self._prior_mean(self.x) + (features @ weights.mean)[..., 0]
        return Gaussian(mean, features @ weights.root)

    def _weights(self) -> Weights:
        if "weights" not in self.cache:
            variance = self.noise(self.visitors, self.sales) if callable(self.noise) else 0.25
            weights = self._fit(torch.as_tensor(variance).to(self.visitors).expand_as(self.visitors), "first")
            if self.noise == "heteroscedastic":
                # Seeded by the data, so that the posterior is the same whenever it is asked for.
                with seeded(derive(self.visitors.sum(0).tolist(), self.sales.sum(0).tolist()), self.prices.device):
                    drawn = self._values(weights).sample().clamp(0.01, 0.99)
                weights = self._fit(drawn * (1 - drawn), "second")
            self.cache["weights"] = weights
        return self.cache["weights"]

    def _fit(self, variance: Tensor, stage: str) -> Weights:
        tested = self.visitors > 0
        if callable(self.noise) and not (variance[tested] > 0).all():
            raise InputError(f"The noise rule gave the variance {variance[tested].min():g}; it must be above 0.")
        anchor = self.visitors.new_ones(self.runs, 1)
        precision = torch.cat([anchor * self.anchor / 0.25, torch.where(tested, self.visitors / variance, 0)], -1)
        rates = torch.cat([anchor, torch.where(tested, self.sales / self.visitors, 0)], -1)
        residual = rates - self._prior_mean(self.inputs())
        self.cache["data"] = precision, residual
        # The last optimum is a safe start only while the data has not changed much.
        seen = float(self.visitors.sum())
        start, seen_then = self.warm.get(stage, (None, 0.0))
        if not seen and not self.anchor:
            cell = [np.abs(np.log(np.divide(*pair))).argmin() for pair in zip(self._axes, _START, strict=True)]
            start = torch.tensor(cell, device=anchor.device).expand(self.runs, 2)
        elif seen > 1.5 * seen_then:
            start = None
        weights = self._grid().fit(precision, residual, start)
        self.warm[stage] = weights.cell, seen
        return weights

    @property
    def _axes(self) -> tuple[list[float], list[float]]:
        return self.lengthscales, self.signal_sds
