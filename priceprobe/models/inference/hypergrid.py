"""The GP's hot loop: cached prior factors on a grid of hyperparameters, and the search of that grid."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.compiled import on_tensors
from priceprobe.core.checks import Array, Positions
from priceprobe.core.errors import NumericalError
from priceprobe.models.inference.algebra import dot, factorise, fill_gram, fill_root, solve
from priceprobe.models.inference.covariance import principal_root

#: Directions of the prior with less than this share of the largest variance are rounding error.
_ROUNDING = 1e-15
#: No amount of data can tell of a direction whose sd at the observed points is under this share of the largest.
_UNSEEN = 3e-7
#: A gain in log marginal likelihood that is worth a move.
_GAIN = 1e-9


@dataclass(frozen=True)
class Weights:
    """The posterior ``mean + root @ ε`` of the standard-normal weights on the prior's features."""

    cell: Tensor  # (runs, 2): position in the grid of lengthscales × signal sds
    mean: Tensor  # (runs, rank, 1)
    root: Tensor  # (runs, rank, rank)


class HyperGrid:
    """A GP prior in feature form for each lengthscale, so that an update costs O(tested prices · rank²).

    Args:
        priors: One covariance per lengthscale, over ``observed`` function values and then any extra variables.
        signal_sds: ``(sds,)`` multipliers of the prior's sd.
    """

    def __init__(self, priors: list[Tensor], observed: int, signal_sds: Tensor) -> None:
        self.signal_sds = signal_sds
        features, linked, free = [], [], []
        for prior in priors:
            root = principal_root(prior, _ROUNDING)
            # Rotate the root so that data touches as few of its columns as possible.
            _, sds, rotation = torch.linalg.svd(root[:observed], full_matrices=observed < root.shape[1])
            rank = int((sds > _UNSEEN * sds[0]).sum())
            root = root @ rotation.T
            features.append(root[:observed, :rank])
            linked.append(root[observed:, :rank])
            free.append(root[observed:, rank:])
        #: Values are ``features @ w``; the extra variables are ``linked @ w + free @ ε``.
        self.features, self.linked, self.free = _stack(features), _stack(linked), _stack(free)
        self._ranks = np.array([each.shape[-1] for each in features])

    def fit(self, precision: Tensor, residual: Tensor, start: Tensor | None) -> Weights:
        """The posterior at the cell of highest marginal likelihood, for ``(runs, observed)`` data.

        It climbs from the cells in ``start``, or without them from the best cell of the whole grid.
        """
        cell = precision.new_zeros(len(precision), 2, dtype=torch.long) if start is None else start
        cell, mean, root = _fit(precision, residual, cell, start is None, self.features, self._ranks, self.signal_sds)
        if not math.isfinite(mean.sum()):
            raise NumericalError("The GP's posterior is NaN; check the kernel and the size of the counts.")
        return Weights(cell, mean[..., None], root)


def _stack(matrices: list[Tensor]) -> Tensor:
    width = max(each.shape[-1] for each in matrices)
    return torch.stack([pad(each, (0, width - each.shape[-1])) for each in matrices])


@on_tensors
def _fit(
    precision: Array, residual: Array, start: Positions, everywhere: bool, features: Array, ranks: Positions, sds: Array
) -> tuple[Positions, Array, Array]:
    """Each run's best cell, with its mean and root. It climbs from ``start``, after a look ``everywhere`` if asked."""
    lengths, points, width = features.shape
    cells, means, roots = start.copy(), np.empty((len(start), width)), np.empty((len(start), width, width))
    design, target = np.empty((width, points)), np.empty(points)
    grams, pulls = np.empty((lengths, width, width)), np.empty((lengths, width))
    factor, best_factor, solved = np.empty((width, width)), np.empty((width, width)), np.empty(width)
    prepared, tried = np.empty(lengths, np.bool_), np.empty((lengths, len(sds)), np.bool_)
    for run in range(len(cells)):
        prepared.fill(False)
        tried.fill(False)
        best, reach, moved = -math.inf, 0, True
        while moved:
            at_length, at_sd, moved = cells[run, 0], cells[run, 1], not reach
            for length in range(max(at_length - reach, 0), min(at_length + reach + 1, lengths)):
                rank, aside = ranks[length], reach - abs(length - at_length)
                if not prepared[length]:
                    tested = 0
                    for point in range(points):
                        if precision[run, point] > 0:
                            weight = math.sqrt(precision[run, point])
                            for feature in range(rank):
                                design[feature, tested] = weight * features[length, point, feature]
                            target[tested] = weight * residual[run, point]
                            tested += 1
                    fill_gram(grams[length], design, rank, tested)
                    for feature in range(rank):
                        pulls[length, feature] = dot(design[feature], target, tested)
                    prepared[length] = True
                for sd in range(max(at_sd - aside, 0), min(at_sd + aside + 1, len(sds))):
                    if tried[length, sd]:
                        continue
                    tried[length, sd] = True
                    log_determinant = factorise(factor, grams[length], sds[sd] ** 2, rank)
                    solve(solved, factor, pulls[length], sds[sd], rank)
                    score = dot(solved, solved, rank) / 2 - log_determinant
                    if not math.isfinite(score):
                        means.fill(math.nan)
                        return cells, means, roots
                    if score > best + _GAIN:
                        best, moved, factor, best_factor = score, True, best_factor, factor
                        cells[run, 0], cells[run, 1] = length, sd
            reach = lengths + len(sds) if everywhere else 1
        length, sd = cells[run, 0], cells[run, 1]
        solve(solved, best_factor, pulls[length], sds[sd], ranks[length])
        fill_root(roots[run], best_factor, ranks[length])
        for feature in range(width):
            means[run, feature] = dot(roots[run, feature], solved, ranks[length])
    return cells, means, roots
