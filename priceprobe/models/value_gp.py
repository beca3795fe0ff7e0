"""The default model of a sale's value."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import RBFKernel
from torch import Tensor

from priceprobe.core.checks import as_count
from priceprobe.models.caching import until_data_changes, until_prior_changes
from priceprobe.models.inference.covariance import covariance_root
from priceprobe.models.prior import price_features
from priceprobe.models.value import ValueModel


@dataclass(frozen=True)
class _Shape:
    """How the log of the mean value departs from a guess: smoothly by ``sd``, and by a ``quirk`` at each price.

    The ``lengthscale`` is a share of the list of prices.
    """

    sd: float
    lengthscale: float
    quirk: float
    weight: float


_SHAPES = (
    _Shape(0.03, 0.8, 0.005, 0.17),
    _Shape(0.3, 0.5, 0.005, 0.23),
    _Shape(0.8, 0.38, 0.005, 0.57),
    _Shape(0.5, 0.15, 0.02, 0.025),
    _Shape(0.8, 0.2, 0.3, 0.005),
)
#: The weights of three guesses: a multiple of the margin, the same at every price, and halfway between. The last two
#: need strong evidence, as a policy that believes that a higher price brings no more never tries one.
_GUESSES = (1.0, 0.0001, 0.002)
#: The sd of the log of that multiple, and the odds that instead a sale is worth just its margin.
_LEVEL_SD, _MARGIN_ODDS = 1.0, 0.1
_LISTS_KEPT = 16


@lru_cache(maxsize=_LISTS_KEPT)
def _basis(ascending: tuple[float, ...], knots: int) -> Tensor:
    """`ValueGP._features`, which many products with one list of prices share."""
    with torch.inference_mode(False), torch.no_grad():
        place = price_features(torch.tensor(ascending, dtype=torch.float64))[:, 0]
        at = place.quantile(torch.linspace(0, 1, min(knots, len(place))).to(place))
        kernel, found = RBFKernel().double(), []
        for shape in _SHAPES:
            kernel.lengthscale = place.new_tensor(shape.lengthscale)
            cross, own = (kernel(each, at).to_dense() for each in (place, at))
            found.append(shape.sd * cross @ torch.linalg.pinv(covariance_root(own), rtol=1e-7).mT)
        return torch.stack(found)


class ValueGP(ValueModel):
    """A mixture of GPs on the logarithm of the mean value, weighted by their evidence.

    Before any sale it expects the margin. Near and below zero, the logarithm gives way to a straight line.

    Args:
        prices: In any currency and order.
        knots: How many prices the GPs are resolved at.
    """

    def __init__(self, prices: Any, knots: int = 12) -> None:
        super().__init__(prices)
        self.knots = as_count(knots, "knots", low=2)

    @until_prior_changes
    def _features(self) -> Tensor:
        """``(shapes, prices, knots)``, whose product with itself is each shape's smooth covariance."""
        order = self.x.argsort()
        return _basis(tuple(self.x[order].tolist()), self.knots).to(self.x)[:, order.argsort()]

    def _guesses(self, sales: Tensor, mean: Tensor) -> Tensor:
        """``(runs, 4, prices)`` the three guesses, scaled to the sales so far, and the margin itself."""
        sold, margin = sales.sum(1, keepdim=True), self.margin.expand_as(mean)
        size, expected = ((sales * each.abs()).sum(1, keepdim=True) for each in (mean, margin))
        multiple = margin * torch.where(expected > 0, size / expected, 1)
        flat = torch.where(sold > 0, (sales * mean).sum(1, keepdim=True) / sold, margin)
        return torch.stack([multiple, flat, (multiple + flat) / 2, margin], 1)

    @until_data_changes
    def belief(self) -> "_Mixture":
        evidence = self.evidence()
        parts = evidence.sales, evidence.mean, evidence.dispersion, evidence.near_zero, evidence.error
        sales, mean, dispersion, near_zero, error = map(self.prices.new_tensor, parts)
        size = mean.hypot(near_zero)
        # The mean of a few long-tailed values is close to lognormal, and so usually falls short of its expectation.
        noise = (dispersion / sales.clamp(min=1e-12)).log1p()
        seen = (mean / near_zero).asinh() + (sales > 0) * noise / 2 * mean / size

        pairs = [(guess, shape) for guess in range(len(_GUESSES)) for shape in range(len(_SHAPES))]
        guess, shape = (list(each) for each in zip(*pairs, (len(_GUESSES), 0), strict=True))
        weights = [_GUESSES[g] * _SHAPES[s].weight for g, s in pairs] + [_MARGIN_ODDS]
        guessed = self._guesses(sales, mean)[:, guess] / near_zero[:, None]
        level = guessed * (guessed.square() + 1).rsqrt() * _LEVEL_SD * (sales > 0).any(1)[:, None, None]
        level[:, -1] = 0
        smooth = self._features()[shape].expand(self.runs, -1, -1, -1)
        curve = torch.cat([smooth, level[..., None]], -1)
        quirk = mean.new_tensor([_SHAPES[each].quirk for each in shape])[:, None].square()
        # Less half the variance, so that before any sale the mean is the margin.
        prior = (guessed * (-(smooth.square().sum(-1) + quirk) / 2).exp()).asinh()

        design = torch.cat([curve, (error / size[..., None])[:, None].expand(-1, len(shape), -1, -1)], -1)
        precision = (sales > 0)[:, None] / (noise[:, None] + quirk)
        surprise = seen[:, None] - prior
        inner = design.mT @ (precision[..., None] * design) + torch.eye(design.shape[-1]).to(mean)
        factor = torch.linalg.cholesky(inner)
        root = torch.linalg.solve_triangular(factor, torch.eye(design.shape[-1]).to(mean), upper=False).mT
        score = root.mT @ (design.mT @ (precision * surprise)[..., None])
        fit = score.square().sum((-1, -2)) - (precision * surprise.square()).sum(-1)
        volume = precision.where(precision > 0, 1).log().sum(-1) - 2 * factor.diagonal(0, -2, -1).log().sum(-1)

        # Each price's quirk takes up its share of what the curve leaves unexplained.
        taken = precision * quirk
        loading = (torch.nn.functional.pad(curve, (0, error.shape[-1])) - taken[..., None] * design) @ root
        center = prior + taken * surprise + (loading @ score)[..., 0]
        log_weights = (fit + volume) / 2 + mean.new_tensor(np.log(weights))
        return _Mixture(log_weights.softmax(-1), center, loading, (quirk * (1 - taken)).sqrt(), near_zero)


@dataclass(frozen=True)
class _Mixture:
    """A value is ``unit × sinh(center + loading @ ε + own × η)`` in one of the ``(runs, components)``."""

    weights: Tensor
    center: Tensor
    loading: Tensor
    own: Tensor
    unit: Tensor

    @cached_property
    def _variances(self) -> Tensor:
        return self.loading.square().sum(-1) + self.own.square()

    @cached_property
    def mean(self) -> Tensor:
        return self.unit * (self.weights[:, None] @ (self.center.sinh() * (self._variances / 2).exp()))[:, 0]

    @cached_property
    def variance(self) -> Tensor:
        square = ((2 * self.center).cosh() * (2 * self._variances).exp() - 1) / 2
        return (self.unit.square() * (self.weights[:, None] @ square)[:, 0] - self.mean.square()).clamp(min=0)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        (runs, components, prices, rank), n = self.loading.shape, torch.Size(sample_shape).numel()
        chosen = torch.multinomial(self.weights, n, replacement=True)
        run, shared = torch.arange(runs, device=chosen.device)[:, None], self.center.new_empty(runs, n, rank).normal_()
        draws = self.center[run, chosen] + self.own[run, chosen] * self.center.new_empty(runs, n, prices).normal_()
        for component in chosen.flatten().bincount(minlength=components).nonzero()[:, 0].tolist():
            own = chosen == component
            rows = own.any(1).nonzero()[:, 0]
            draws.index_add_(0, rows, shared[rows] @ self.loading[rows, component].mT * own[rows, :, None])
        return (draws.sinh_() * self.unit[:, None]).transpose(0, 1).reshape(*sample_shape, runs, prices)
