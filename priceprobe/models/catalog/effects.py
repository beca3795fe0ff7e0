"""The exact Gaussian posterior of effects that add up: one for the catalog, and one for each value of each feature.

The feature with most values is eliminated value by value, which leaves a small dense system. So the cost is linear in
the groups. Every effect is ``root @ z``, for its layer's ``root`` and a standard normal ``z``.
"""

from functools import cached_property

import torch
from torch import Tensor


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector[..., None])[..., 0]


def inverse_root(precision: Tensor) -> Tensor:
    """``root`` such that ``root @ root.mT`` is the inverse of the identity plus ``precision``."""
    eye = torch.eye(precision.shape[-1], dtype=precision.dtype)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(eye + precision), eye, upper=False).mT


def _summed(values: Tensor, codes: Tensor, size: int) -> Tensor:
    return values.new_zeros(len(values), size, *values.shape[2:]).index_add_(1, codes, values)


class Effects:
    """Given each group's Gaussian message about the sum of its effects.

    Args:
        codes: For each of two or more layers, ``(groups,)`` each group's value. The last layer is the widest.
        roots: ``(layers, runs, terms, terms)``.
        precision: ``(runs, groups, terms, terms)`` of the messages, and ``shift`` is that times their means.
    """

    def __init__(self, codes: list[Tensor], roots: Tensor, precision: Tensor, shift: Tensor) -> None:
        sizes, (runs, _, terms) = [int(each.max()) + 1 for each in codes], shift.shape
        self._wide, self._sizes, narrow = codes[-1], sizes[:-1], sum(sizes[:-1])
        self._narrow = [each + sum(sizes[:layer]) for layer, each in enumerate(codes[:-1])]
        self._wide_root = roots[-1, :, None]
        self._narrow_roots = roots[:-1].repeat_interleave(torch.tensor(self._sizes), 0).transpose(0, 1)

        def joint(rows: list[Tensor], left: Tensor, size: int) -> Tensor:
            """``(runs, size, terms, narrow × terms)`` precision between some effects and the narrow ones."""
            found = precision.new_zeros(runs, size * narrow, terms, terms)
            for row in rows:
                for column in self._narrow:
                    found.index_add_(1, row * narrow + column, precision)
            blocks = left.mT[:, :, None] @ found.unflatten(1, (size, narrow)) @ self._narrow_roots[:, None]
            return blocks.transpose(2, 3).flatten(3)

        self._own = inverse_root(self._wide_root.mT @ _summed(precision, self._wide, sizes[-1]) @ self._wide_root)
        cross = self._own.mT @ joint([self._wide], self._wide_root, sizes[-1])
        pull = times((self._wide_root @ self._own).mT, _summed(shift, self._wide, sizes[-1]))
        flat = cross.flatten(1, 2)
        self._root = inverse_root(joint(self._narrow, self._narrow_roots, narrow).flatten(1, 2) - flat.mT @ flat)
        left = times(
            self._narrow_roots.mT, torch.stack([_summed(shift, each, narrow) for each in self._narrow]).sum(0)
        ).flatten(1)
        self._center = times(self._root, times(self._root.mT, left - times(flat.mT, pull.flatten(1))))
        #: Given the narrow effects ``z``, the wide ones have the mean ``_start − _lean @ z``.
        self._start, self._lean = times(self._own, pull), self._own @ cross

    @cached_property
    def _covariances(self) -> tuple[Tensor, Tensor, Tensor]:
        """In blocks of terms: among the narrow effects, of each wide one with those, and of each wide one."""
        among, terms = self._root @ self._root.mT, self._own.shape[-1]
        between = -(self._lean.flatten(1, 2) @ among).view_as(self._lean)
        wide = self._own @ self._own.mT - between @ self._lean.mT
        among = among.unflatten(1, (-1, terms))
        return *(each.unflatten(-1, (-1, terms)).transpose(2, 3) for each in (among, between)), wide  # type: ignore[return-value]

    def _means(self) -> tuple[Tensor, Tensor]:
        narrow = self._center.unflatten(1, (-1, self._own.shape[-1]))
        return narrow, self._start - times(self._lean.flatten(1, 2), self._center).view_as(self._start)

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """For each layer, the ``(runs, values, terms)`` mean of its ``z``, and their covariances."""
        (narrow, wide), (among, _, own) = self._means(), self._covariances
        blocks = among.diagonal(0, 1, 2).movedim(-1, 1)
        return [*zip(narrow.split(self._sizes, 1), blocks.split(self._sizes, 1), strict=True), (wide, own)]

    def _sum(self, narrow: Tensor, wide: Tensor) -> Tensor:
        narrow, wide = times(self._narrow_roots, narrow), times(self._wide_root, wide)
        return wide[..., self._wide, :] + sum(narrow[..., each, :] for each in self._narrow)

    def sums(self) -> tuple[Tensor, Tensor]:
        """The ``(runs, groups, terms)`` mean of each group's sum of effects, and its covariance."""
        among, between, wide = self._covariances
        right = self._narrow_roots.mT[:, None]
        among, between = self._narrow_roots[:, :, None] @ among @ right, self._wide_root[:, None] @ between @ right
        covariance = (self._wide_root @ wide @ self._wide_root.mT)[:, self._wide]
        for row in self._narrow:
            cross = between[:, self._wide, row]
            covariance = covariance + cross + cross.mT + sum(among[:, row, column] for column in self._narrow)
        return self._sum(*self._means()), covariance

    def sample(self, n: int) -> "EffectDraws":
        narrow = self._center[..., None] + self._root @ self._root.new_empty(*self._center.shape, n).normal_()
        wide = self._start[..., None] - (self._lean.flatten(1, 2) @ narrow).view(*self._start.shape, n)
        wide += self._own @ torch.randn_like(wide)
        narrow = self._narrow_roots @ narrow.unflatten(1, (-1, self._own.shape[-1]))
        return EffectDraws([(narrow, each) for each in self._narrow] + [(self._wide_root @ wide, self._wide)])


class EffectDraws:
    """Joint draws of all the effects, which are added up for some groups at a time."""

    def __init__(self, layers: list[tuple[Tensor, Tensor]]) -> None:
        self._layers = layers

    def of(self, members: Tensor) -> Tensor:
        """``(runs, members, terms, draws)``"""
        return torch.stack([draws[:, codes[members]] for draws, codes in self._layers]).sum(0)
