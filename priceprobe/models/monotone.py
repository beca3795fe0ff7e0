"""The monotone GP of Weaver, Kumar and Jain (section EC.3)."""

import numbers
from functools import cached_property
from typing import Any

import numpy as np
import torch
from botorch.posteriors import Posterior
from gpytorch.kernels import Kernel
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.core.checks import as_count, as_prices
from priceprobe.core.errors import LimitError
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import Belief
from priceprobe.models.caching import WarmStart, until_data_changes
from priceprobe.models.gp import DemandGP
from priceprobe.models.inference.basis import integrated_hats
from priceprobe.models.inference.gaussian import Gaussian
from priceprobe.models.inference.kernels import joint_covariance, require_differentiable
from priceprobe.models.inference.truncated import TruncatedGaussian

MAX_KNOTS = 201
HIGHEST_INTERCEPT = 2.0


class MonotoneGP(DemandGP):
    """A `DemandGP` whose curves fall: D(p) = D(0) + Σ D′(uⱼ)·∫hⱼ, with D′(uⱼ) ≤ 0 at every knot and D(0) ≤ 2.

    Args:
        prices: In any currency and order.
        kernel: As for `DemandGP`. It must be differentiable.
        knots: How many to space evenly from 0 to the largest price, or their locations in the prices' currency.
        options: ``lengthscale``, ``signal_sd``, ``mean``, ``noise``, ``anchor`` and ``trained``, as for `DemandGP`.
    """

    knots: Tensor
    joint_prior: Tensor
    upper: Tensor
    basis: Tensor
    #: Where the last draws ended, and the unconstrained mean that they were drawn around.
    _chains: WarmStart[tuple[Tensor, Tensor]] = WarmStart()

    def __init__(self, prices: Any, kernel: str | Kernel = "rbf", *, knots: Any = 11, **options: Any) -> None:
        super().__init__(prices, kernel, **options)
        if isinstance(knots, numbers.Real):
            places = np.linspace(0, float(self.prices.max()) or 1.0, as_count(knots, "knots", low=2))
        else:
            places = np.sort(as_prices(knots, "knots"))
        if len(places) > MAX_KNOTS:
            raise LimitError(f"{len(places)} knots exceed the limit of {MAX_KNOTS}; use fewer.")
        self.register_buffer("knots", self.scaled(torch.from_numpy(places)))
        slope = self._prior_slopes()
        self.register_buffer("joint_prior", torch.cat([self._prior_mean(self.knots.new_zeros(1)), slope]))
        self.register_buffer("upper", pad(torch.zeros_like(slope), (1, 0), value=HIGHEST_INTERCEPT))
        self.register_buffer("basis", self._basis(self.x))

    def _prior_slopes(self) -> Tensor:
        require_differentiable(self.kernel_at(0))
        return (self._prior_mean(self.knots + 1e-5) - self._prior_mean(self.knots - 1e-5)) / 2e-5

    def joint(self) -> Gaussian:
        """The unconstrained posterior of [D(0), D′(knots)], with slopes per unit of scaled price."""
        weights, grid = self._fitted().weights, self._grid()
        length, sd = weights.cell[:, 0], grid.signal_sds[weights.cell[:, 1], None, None]
        linked = torch.cat([grid.features[length, :1], grid.linked[length]], 1) * sd
        free = pad(grid.free[length], (0, 0, 1, 0)) * sd
        return Gaussian(
            self.joint_prior + (linked @ weights.mean)[..., 0], torch.cat([linked @ weights.root, free], -1)
        )

    def belief(self) -> Belief:
        return _Constrained(self)

    def curves(self, n: int, prices: Tensor) -> Tensor:
        return self._truncated().sample(n) @ self._basis(self.scaled(prices))

    def _next_curves(self, n: int) -> Tensor:
        """Draws that carry on the chains of the last call, which is far cheaper than starting new ones."""
        target, chains = self._truncated(), self._chains
        draws = target.resume(*chains) if chains and len(chains[0]) == n else target.sample(n)
        self._chains = draws, target.mean
        return draws @ self.basis

    def _basis(self, x: Tensor) -> Tensor:
        return pad(integrated_hats(x, self.knots), (1, 0), value=1.0).T

    @until_data_changes
    def _truncated(self) -> TruncatedGaussian:
        joint = self.joint()
        return TruncatedGaussian(joint.mean, joint.root, self.upper)

    def _prior_covariance(self, kernel: Kernel) -> Tensor:
        return joint_covariance(kernel, self.inputs(), self.knots)

    def gaussian_at(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        return PriceModel.gaussian_at(self, prices)

    def _plain_posterior(self, prices: Tensor) -> Posterior:
        return PriceModel._plain_posterior(self, prices)


class _Constrained:
    """Draws are exact. Mean and variance come from expectation propagation, which gives what thousands of draws
    would: the noise in fewer makes an upper confidence bound explore far too much."""

    def __init__(self, model: MonotoneGP) -> None:
        self.model = model

    @cached_property
    def _gaussian(self) -> Gaussian:
        target, basis = self.model._truncated(), self.model.basis
        fit = target.approximate()
        fit.warn_if_unsettled()
        return Gaussian(
            (target.mean + (target.root @ fit.center[..., None])[..., 0]) @ basis, basis.T @ target.root @ fit.root
        )

    @property
    def mean(self) -> Tensor:
        return self._gaussian.mean

    @property
    def variance(self) -> Tensor:
        return self._gaussian.variance

    def sample(self, sample_shape: Any = ()) -> Tensor:
        draws = self.model._next_curves(torch.Size(sample_shape).numel())
        return draws.reshape(*sample_shape, *draws.shape[1:])
