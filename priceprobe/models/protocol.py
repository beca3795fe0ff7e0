"""BoTorch's protocol for a model: posteriors with noise and transforms, and fantasies."""

from abc import abstractmethod
from typing import Any

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior, Posterior
from botorch.sampling import MCSampler
from gpytorch.distributions import MultivariateNormal
from linear_operator.operators import DenseLinearOperator
from torch import Tensor

from priceprobe.core.errors import InputError
from priceprobe.models.inference.gaussian import conditioned

#: BoTorch factors a covariance by Cholesky, and that of a smooth curve on a fine grid is singular to rounding.
_JITTER = 1e-12


def gaussian_posterior(mean: Tensor, covariance: Tensor) -> GPyTorchPosterior:
    covariance = covariance + _JITTER * torch.eye(mean.shape[-1]).to(mean)
    return GPyTorchPosterior(MultivariateNormal(mean, DenseLinearOperator(covariance.expand(*mean.shape, -1))))


class BoTorchProtocol(Model):
    """Noise, transforms and fantasies act on the Gaussian with the posterior's own mean and covariance."""

    @abstractmethod
    def gaussian_at(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        """Posterior mean ``(..., q)`` and covariance ``(..., q, q)`` at ``(..., q)`` prices."""

    def _noise_at(self, prices: Tensor, mean: Tensor) -> Tensor:
        """The variance of one observation, which is whether one visitor buys."""
        return (mean * (1 - mean)).clamp(min=_JITTER)

    def _plain_posterior(self, prices: Tensor) -> Posterior:
        return gaussian_posterior(*self.gaussian_at(prices))

    @property
    def num_outputs(self) -> int:
        return 1

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """BoTorch's protocol. ``X`` is ``(..., q, 1)`` prices in the user's currency.

        ``observation_noise`` is ``True`` for that of one visitor, or a ``(..., q, 1)`` tensor of variances.
        """
        if X.ndim < 2 or X.shape[-1] != 1:
            raise InputError(f"X has shape {tuple(X.shape)}; give prices as (..., q, 1).")
        if output_indices not in (None, [0]):
            raise InputError(f"This posterior has one output, not {output_indices}; drop output_indices.")
        prices = X[..., 0].double()
        if observation_noise is False and posterior_transform is None:
            return self._plain_posterior(prices)
        mean, covariance = self.gaussian_at(prices)
        if observation_noise is not False:
            noise = self._noise_at(prices, mean) if observation_noise is True else observation_noise[..., 0]
            covariance = covariance + noise.expand_as(mean).diag_embed()
        posterior = gaussian_posterior(mean, covariance)
        return posterior if posterior_transform is None else posterior_transform(posterior=posterior, X=X)

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **_: Any
    ) -> "BoTorchProtocol":
        """A Gaussian model that has also seen ``(..., n, 1)`` values ``Y``, with the variances ``noise``."""
        prices = X[..., 0].double()
        variance = self._noise_at(prices, self.gaussian_at(prices)[0]) if noise is None else noise[..., 0]
        return _Conditioned(self, prices, Y[..., 0], variance)

    def fantasize(
        self, X: Tensor, sampler: MCSampler, observation_noise: Tensor | None = None, **_: Any
    ) -> "BoTorchProtocol":
        """A batch of models, each of which has seen one draw of what might be observed at ``X``."""
        drawn = sampler(self.posterior(X, observation_noise=True if observation_noise is None else observation_noise))
        return self.condition_on_observations(X, drawn, observation_noise)


class _Conditioned(BoTorchProtocol):
    def __init__(self, base: BoTorchProtocol, prices: Tensor, values: Tensor, variance: Tensor) -> None:
        super().__init__()
        self.base, self.seen_at, self.values, self.precision = base, prices, values, 1 / variance

    @property
    def batch_shape(self) -> torch.Size:
        return torch.broadcast_shapes(self.values.shape[:-1], self.base.batch_shape)

    def gaussian_at(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        n, batch = self.seen_at.shape[-1], torch.broadcast_shapes(self.seen_at.shape[:-1], prices.shape[:-1])
        both = torch.cat([self.seen_at.expand(*batch, -1), prices.expand(*batch, -1)], -1)
        mean, prior = self.base.gaussian_at(both)
        precision = self.precision.expand(*self.precision.shape[:-1], n)
        shift, covariance = conditioned(prior, precision, self.values - mean[..., :n])
        return mean[..., n:] + shift, covariance

    def _noise_at(self, prices: Tensor, mean: Tensor) -> Tensor:
        return self.base._noise_at(prices, mean)
