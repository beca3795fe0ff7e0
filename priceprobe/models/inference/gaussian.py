"""Gaussians seen through noisy observations, in the form that allows a precision of 0."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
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


def _whitened(covariance: Tensor, root: Tensor) -> Tensor:
    return root * covariance * root.mT + torch.eye(root.shape[-2]).to(covariance)


def conditioned(prior: Tensor, precision: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """The shift in mean ``(..., q)`` and the covariance ``(..., q, q)`` at ``q`` points, after ``n`` observations.

    Args:
        prior: ``(..., n + q, n + q)`` covariance, with the observed points first.
        precision: ``(..., n)`` of each observation.
        residual: ``(..., n)`` each observation less its prior mean.
    """
    n, root = precision.shape[-1], precision.sqrt()[..., None]
    factor = torch.linalg.cholesky(_whitened(prior[..., :n, :n], root))
    gain = torch.linalg.solve_triangular(factor, root * prior[..., :n, n:], upper=False)
    pull = torch.linalg.solve_triangular(factor, root * residual[..., None], upper=False)
    return (gain.mT @ pull)[..., 0], prior[..., n:, n:] - gain.mT @ gain


def seen_through(design: Tensor, root: Tensor, precision: Tensor, residual: Tensor) -> Gaussian:
    """The posterior of ``f = root @ ε``, after ``(runs, n)`` observations of ``design @ f``. It costs n, and not n³."""
    weighted = precision.sqrt()[..., None] * design @ root
    eye = torch.eye(root.shape[-1]).to(root)
    factor = torch.linalg.cholesky(weighted.mT @ weighted + eye)
    inverse = torch.linalg.solve_triangular(factor, eye, upper=False)
    pull = inverse @ (weighted.mT @ (precision.sqrt() * residual)[..., None])
    return Gaussian((root @ inverse.mT @ pull)[..., 0], root @ inverse.mT)


def log_marginal(prior: Tensor, precision: Tensor, residual: Tensor) -> Tensor:
    """``(...,)`` log marginal likelihood up to a constant, or −∞ where the covariance is not valid."""
    root = precision.sqrt()[..., None]
    factor, failed = torch.linalg.cholesky_ex(_whitened(prior, root))
    pull = torch.linalg.solve_triangular(factor, root * residual[..., None], upper=False)
    found = -pull.square().sum((-2, -1)) / 2 - factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    return torch.where((failed == 0) & found.isfinite(), found, -torch.inf)


def sample_moments(draws: Tensor) -> tuple[Tensor, Tensor]:
    """Mean ``(..., q)`` and covariance ``(..., q, q)`` of ``(..., draws, q)``."""
    mean = draws.mean(-2, keepdim=True)
    return mean[..., 0, :], (draws - mean).mT @ (draws - mean) / (draws.shape[-2] - 1)
