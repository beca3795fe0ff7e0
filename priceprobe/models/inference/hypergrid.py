"""The GP's hot loop: cached prior factors on a grid of hyperparameters, and the search of that grid."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.models.inference.covariance import principal_root

_MOVES = torch.tensor([[0, 0], [0, 1], [0, -1], [1, 0], [-1, 0]])


@dataclass(frozen=True)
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
            rank = int((sds > 3e-7 * sds[0]).sum())
            root = root @ rotation.T
            features.append(root[:observed, :rank])
            linked.append(root[observed:, :rank])
            free.append(root[observed:, rank:])
        #: Values are ``features @ w``; the extra variables are ``linked @ w + free @ ε``.
        self.features, self.linked, self.free = _stack(features), _stack(linked), _stack(free)
        # Long lengthscales have few features. Those of about the same width are scored together.
        widths = [min(8 * math.ceil(each.shape[-1] / 8), self.features.shape[-1]) for each in features]
        self._widths, self._width = sorted(set(widths)), torch.tensor(widths, device=signal_sds.device)
        self._shape = torch.tensor([len(priors), len(signal_sds)], device=signal_sds.device)
        moves = _MOVES.to(self._shape)
        self._moves = moves[(moves.abs() < self._shape).all(-1)][:, None]
        self._eye = torch.eye(self.features.shape[-1], dtype=signal_sds.dtype, device=signal_sds.device)

    def fit(self, precision: Tensor, residual: Tensor, start: Tensor | None) -> Weights:
        """The posterior at the cell of highest marginal likelihood, for ``(runs, observed)`` data.

        It climbs from the cells in ``start``, or without them from the best cell of the whole grid.
        """
        root = precision.sqrt()
        data = torch.stack([root, root * residual], 1)
        if start is None:
            every = torch.cartesian_prod(*(torch.arange(size) for size in self._shape.tolist())).to(self._shape)
            scores = [self._score(cells[:, None].expand(-1, len(data), 2), data) for cells in every.split(5)]
            cell = every[torch.cat(scores).argmax(0)]
        else:
            cell = self._climb(start, data)
        factor, pull = self._solve(cell, data, len(self._eye))
        root = torch.linalg.solve_triangular(factor, self._eye, upper=False).mT
        return Weights(cell, root @ pull, root)

    def _climb(self, cell: Tensor, data: Tensor) -> Tensor:
        tried = torch.minimum((cell + self._moves).clamp_(min=0), self._shape - 1)
        scores = self._score(tried, data)
        top, best = scores.max(0)
        better = (top > scores[0] + 1e-9).nonzero()[:, 0]
        if not len(better):
            return cell
        return cell.index_copy(0, better, self._climb(tried[best[better], better], data[better]))

    def _score(self, cells: Tensor, data: Tensor) -> Tensor:
        """Log marginal likelihood, up to a constant, of ``(candidates, runs, 2)`` cells."""

        def score(cells: Tensor, data: Tensor, width: int) -> Tensor:
            factor, pull = self._solve(cells, data, width)
            return pull.square().sum((-2, -1)) / 2 - factor.diagonal(dim1=-2, dim2=-1).log().sum(-1)

        if len(self._widths) == 1:
            return score(cells, data, self._widths[0])
        scores, widths = data.new_empty(cells.shape[:-1]), self._width[cells[..., 0]]
        for width in self._widths:
            where = (widths == width).nonzero(as_tuple=True)
            scores[where] = score(cells[where], data[where[1]], width)
        return scores

    def _solve(self, cell: Tensor, data: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """The Cholesky factor L of the weights' precision, and L⁻¹ΦᵀWy."""
        length, sd = cell.unbind(-1)
        design = self.features[..., :width][length]
        design *= (self.signal_sds.take(sd)[..., None] * data[:, 0])[..., None]
        factor = torch.linalg.cholesky((design.mT @ design).add_(self._eye[:width, :width]))
        return factor, torch.linalg.solve_triangular(factor, (data[:, 1:] @ design).mT, upper=False)


def _stack(matrices: list[Tensor]) -> Tensor:
    width = max(each.shape[-1] for each in matrices)
    return torch.stack([pad(each, (0, width - each.shape[-1])) for each in matrices])
