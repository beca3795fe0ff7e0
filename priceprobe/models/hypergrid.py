"""The GP's hot loop: cached prior factors on a grid of hyperparameters, and the search of that grid."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.models.covariance import principal_root

_MOVES = torch.tensor([[0, 0], [0, 1], [0, -1], [1, 0], [-1, 0]])


@dataclass
class Weights:
    """The posterior ``mean + root @ ε`` of the standard-normal weights on the prior's features."""

    cell: Tensor  # (runs, 2): position in the grid of lengthscales × signal sds
    mean: Tensor  # (runs, rank, 1)
    root: Tensor  # (runs, rank, rank)


class HyperGrid:
    """A GP prior in feature form for each lengthscale, so that an update costs O(prices · rank²).

    Args:
        priors: One covariance per lengthscale, over ``observed`` function values and then any extra variables.
        signal_sds: ``(sds,)`` multipliers of the prior's sd.
    """

    def __init__(self, priors: list[Tensor], observed: int, signal_sds: Tensor) -> None:
        self.signal_sds = signal_sds
        features, linked, free = [], [], []
        for prior in priors:
            root = principal_root(prior, 1e-15)
            # Rotate the root so that data touches as few of its columns as possible.
            _, sds, rotation = torch.linalg.svd(root[:observed])
            rank = int((sds > 1e-7 * sds[0]).sum())
            root = root @ rotation.T
            features.append(root[:observed, :rank])
            linked.append(root[observed:, :rank])
            free.append(root[observed:, rank:])
        #: Values are ``features @ w``; the extra variables are ``linked @ w + free @ ε``.
        self.features, self.linked, self.free = _stack(features), _stack(linked), _stack(free)
        self._shape = torch.tensor([len(priors), len(signal_sds)], device=signal_sds.device)
        self._eye = torch.eye(self.features.shape[-1], dtype=signal_sds.dtype, device=signal_sds.device)

    def fit(self, precision: Tensor, residual: Tensor, start: Tensor | None) -> Weights:
        """The posterior at the cell of highest marginal likelihood, for ``(runs, observed)`` data.

        It climbs from the cells in ``start``, or without them from the best cell of the whole grid.
        """
        lengthscales, sds = self._shape.tolist()
        if start is None:
            every = torch.cartesian_prod(torch.arange(lengthscales), torch.arange(sds)).to(self._shape)
            scores = [self._solve(cell.expand(len(precision), 2), precision, residual)[0] for cell in every]
            cell = every[torch.stack(scores).argmax(0)]
        else:
            cell = self._climb(start.clone(), precision, residual)
        _, factor, pull = self._solve(cell, precision, residual)
        root = torch.linalg.solve_triangular(factor, self._eye, upper=False).mT
        return Weights(cell, root @ pull, root)

    def _climb(self, cell: Tensor, precision: Tensor, residual: Tensor) -> Tensor:
        moves = _MOVES.to(cell)
        moves = moves[(moves.abs() < self._shape).all(-1)]
        runs = torch.arange(len(cell), device=cell.device)
        while len(runs) and len(moves) > 1:
            tried = torch.minimum((cell[runs] + moves[:, None]).clamp(min=0), self._shape - 1)
            scores = self._solve(tried, precision[runs], residual[runs])[0]
            top, best = scores.max(0)
            better = (top > scores[0] + 1e-9).nonzero()[:, 0]
            runs = runs[better]
            cell[runs] = tried[best[better], better]
        return cell

    def _solve(self, cell: Tensor, precision: Tensor, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log marginal likelihood up to a constant, the weights' precision factor L, and L⁻¹ΦᵀWy."""
        root = precision.sqrt()
        design = self.features[cell[..., 0]] * (self.signal_sds[cell[..., 1], None] * root)[..., None]
        factor = torch.linalg.cholesky(design.mT @ design + self._eye)
        pull = torch.linalg.solve_triangular(factor, ((root * residual)[:, None] @ design).mT, upper=False)
        score = pull.square().sum((-2, -1)) / 2 - factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)
        return score, factor, pull


def _stack(matrices: list[Tensor]) -> Tensor:
    width = max(each.shape[-1] for each in matrices)
    return torch.stack([pad(each, (0, width - each.shape[-1])) for each in matrices])
