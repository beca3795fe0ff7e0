"""What a sale is worth in each group of a catalog, shared through the same hierarchy as demand.

A mean value is ``unit × sinh(base + curve)``. The base alone gives a multiple of the margin, and far from zero the
curve is the logarithm of a further multiple. The likelihood is Wedderburn's quasi-likelihood for a variance that grows
with the square of the mean, so that the mean of a few long-tailed values misleads in neither direction.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from priceprobe.analysis.values.evidence import DISPERSION, near_zero_of
from priceprobe.analysis.values.huge import huge
from priceprobe.core.checks import Array
from priceprobe.core.groups import Groups
from priceprobe.core.values import Values
from priceprobe.models.catalog.hierarchy import FULL_FIT, LOOSE, ROUGH_FIT, Hierarchy
from priceprobe.models.catalog.sharing import Sharing
from priceprobe.models.inference.tilts import Moments, moments_around

VALUE_SHARING = Sharing(0.0, 0.0, (1.0, 0.7), (0.3, 0.3), (0.1, 0.15), (0.8, 0.8), quirk=0.02)
#: Even values that never vary are allowed this dispersion.
_LEAST_DISPERSION = 1e-3
_SCORING_STEPS = 8


@dataclass(frozen=True)
class PooledValues:
    """A `CatalogBelief` about the mean value of a sale. Tensors broadcast to ``(runs, groups, prices)``.

    Attributes:
        dispersion: One sale's variance is this times ``mean² + unit²``.
        left_out: The huge orders.
    """

    hierarchy: Hierarchy
    unit: Tensor
    base: Tensor
    dispersion: Tensor
    left_out: Values

    def draws(self, n: int) -> Iterator[Tensor]:
        hierarchy = self.hierarchy
        shared = hierarchy.effects.sample(n)
        for batch in hierarchy.groups.batches:
            chance = hierarchy.chances[LOOSE][:, batch.members, None]
            curves = hierarchy.curves(shared, batch, torch.rand_like(chance.expand(-1, -1, n)) < chance)[0]
            yield self.unit[:, batch.members] * (batch.of(self.base) + curves.movedim(-1, 0)).sinh()

    def sale_variance(self) -> Tensor:
        curve = (self.hierarchy.chances[:2, ..., None] * self.hierarchy.mean).sum(0)
        return self.dispersion * (self.unit * (self.base + curve).cosh()).square()


def fit_values(groups: Groups, values: Values, runs: int, earlier: PooledValues | None = None) -> PooledValues:
    """``values`` has a run for each run and group, with the groups varying fastest."""
    (run, group), price = np.divmod(values.keys[0], len(groups)), values.keys[2]
    size = groups.usual_margin[:, None]
    margin, own = groups.margin / size, values.mapped(1 / size[group, 0])
    by_band = Values(np.stack([run, values.keys[1], groups.bands[group, price]]), own.sums)
    outsized = huge(own, runs * len(groups), np.ones(margin.shape[1]))[0]
    outsized |= huge(by_band, runs, np.ones(len(groups.band_prices)))[0]
    sums = own.where(~outsized).by_price(runs * len(groups), margin.shape[1]).reshape(4, runs, *margin.shape)
    sales, total = sums[:2]
    near_zero = near_zero_of(by_band.where(~outsized), runs, np.ones(1))[..., None]
    made, due = (each.sum((1, 2), keepdims=True) + 1 for each in (np.abs(total), sales * np.abs(margin)))
    dispersion = _dispersion(sums, near_zero)
    base, mean, weight = (
        torch.from_numpy(each)
        for each in (
            np.arcsinh(made / due * margin / near_zero),
            total / sales.clip(min=1e-300) / near_zero,
            sales / dispersion,
        )
    )
    start = earlier.hierarchy if earlier else Hierarchy.before_data(groups, VALUE_SHARING, runs)
    hierarchy = start.fitted(weight > 0, partial(_quasi, base, mean, weight), None, ROUGH_FIT if earlier else FULL_FIT)
    return PooledValues(
        hierarchy, torch.from_numpy(near_zero * size), base, torch.from_numpy(dispersion), values.where(outsized)
    )


def _dispersion(sums: Array, near_zero: Array) -> Array:
    """``(runs, groups, 1)``. A group's own leans on that of the catalog, as one price's does on one product's."""
    sales, total, squares, reports = sums
    mean = total / sales.clip(min=1e-300)
    scatter = ((squares - total * mean).clip(min=0) / (mean**2 + near_zero**2)).sum(-1, keepdims=True)
    freedom = (reports - 1).clip(min=0).sum(-1, keepdims=True)
    overall = (scatter.sum(1) + DISPERSION.reports * DISPERSION.prior) / (freedom.sum(1) + DISPERSION.reports)
    leaning = DISPERSION.pooling * (1 + overall[:, None]) ** 2
    return ((scatter + leaning * overall[:, None]) / (freedom + leaning)).clip(min=_LEAST_DISPERSION)


def _quasi(
    base: Tensor, seen: Tensor, weight: Tensor, at: tuple[Tensor, ...], mean: Tensor, variance: Tensor, start: Tensor
) -> Moments:
    base, seen, weight = base[at], seen[at], weight[at]
    mode = mean.lerp(seen.asinh() - base, weight / (weight + 1 / variance))
    for _ in range(_SCORING_STEPS):
        cosh, sinh = (base + mode).cosh(), (base + mode).sinh()
        curvature = 1 / variance + weight * ((1 + seen * sinh) / cosh.square()).clamp(min=0.5)
        mode = mode + ((weight * (seen - sinh) / cosh - (mode - mean) / variance) / curvature).clamp(-1, 1)

    def log_likelihood(curve: Tensor) -> Tensor:
        return weight * (seen * (base + curve).sinh().atan() - (base + curve).cosh().log())

    return moments_around(mode, curvature, log_likelihood, mean, variance)
