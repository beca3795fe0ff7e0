"""A mixture of Gaussians through a cloud of points, which follows several modes and curved ridges."""

from dataclasses import dataclass

import torch
from torch import Tensor

#: Points that a cluster needs for each dimension.
_POINTS_PER_DIMENSION = 10
_EM_STEPS = 6
#: Each covariance is pulled towards its own diagonal, and that of all the points, by these shares.
_TO_DIAGONAL, _TO_WHOLE = 1e-7, 1e-9


@dataclass(frozen=True)
class Clusters:
    """For each row of a batch: ``log_weight`` ``(rows, k)``, ``mean`` ``(rows, k, d)``, and Cholesky factors."""

    log_weight: Tensor
    mean: Tensor
    factor: Tensor
    inverse: Tensor

    @classmethod
    def through(cls, points: Tensor, most: int) -> "Clusters":
        """Up to ``most``, by expectation maximisation on ``(rows, n, d)`` from clusters around random points."""
        _, n, d = points.shape
        count = min(max(n // (_POINTS_PER_DIMENSION * d), 1), most)
        whole = cls._weighted(points, torch.ones_like(points[..., :1]))
        if count == 1:
            return whole
        whitened = whole.standardised(points)[:, :, 0]
        nearest = torch.cdist(whitened, whitened[:, torch.randperm(n, device=points.device)[:count]]).argmin(-1)
        fit = cls._weighted(points, torch.nn.functional.one_hot(nearest, count).to(points))
        for _ in range(_EM_STEPS):
            fit = cls._weighted(points, fit.log_densities(fit.standardised(points)).softmax(-1))
        return fit

    @classmethod
    def _weighted(cls, points: Tensor, shares: Tensor) -> "Clusters":
        """From each point's ``(rows, n, k)`` shares. A cluster left with too few points takes in all the others."""
        d = points.shape[-1]
        shares = shares + (d + 2 - shares.sum(1, keepdim=True)).clamp(min=0) / points.shape[1]
        size = shares.sum(1)
        mean = shares.mT @ points / size[..., None]
        centred = points[:, None] - mean[:, :, None]
        covariance = (centred * shares.mT[..., None]).mT @ centred / size[..., None, None]
        floor = _TO_DIAGONAL * covariance.diagonal(dim1=-2, dim2=-1) + _TO_WHOLE * points.var(1, keepdim=True) + 1e-30
        factor = torch.linalg.cholesky(covariance + floor.diag_embed())
        inverse = torch.linalg.solve_triangular(factor, torch.eye(d).to(factor), upper=False)
        return cls(size.log(), mean, factor, inverse)

    def __getitem__(self, rows: Tensor) -> "Clusters":
        return Clusters(self.log_weight[rows], self.mean[rows], self.factor[rows], self.inverse[rows])

    def standardised(self, points: Tensor) -> Tensor:
        """``(rows, n, k, d)`` each point in each cluster's own units."""
        shift = (self.inverse @ self.mean[..., None]).flatten(1)[:, None]
        return torch.baddbmm(-shift, points, self.inverse.flatten(1, 2).mT).unflatten(-1, self.mean.shape[1:])

    def log_densities(self, standardised: Tensor) -> Tensor:
        """``(rows, n, k)`` of each cluster with its weight, up to a constant."""
        height = self.log_weight - self.factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return height[:, None] - torch.linalg.vector_norm(standardised, dim=-1).square() / 2

    def redrawn(self, points: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
        """A move that leaves this mixture as it is, and the log ratio of its density before the move to after.

        Each point picks a cluster by how well that explains it, and takes ``share`` of a new draw from it.
        """
        standardised = self.standardised(points)
        before = self.log_densities(standardised)
        bounds = before.softmax(-1).cumsum(-1)
        chosen = (bounds < torch.rand_like(bounds[..., :1]) * bounds[..., -1:]).sum(-1)
        rows, each = (torch.arange(size, device=points.device) for size in chosen.shape)
        old = standardised[rows[:, None], each, chosen]
        new = (1 - share.square()).sqrt() * old + share * torch.randn_like(old)
        moved = self.mean[rows[:, None], chosen] + (self.factor[rows[:, None], chosen] @ new[..., None])[..., 0]
        return moved, before.logsumexp(-1) - self.log_densities(self.standardised(moved)).logsumexp(-1)
