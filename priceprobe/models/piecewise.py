"""A monotone GP for field data, which can follow any falling curve at the listed prices."""

from typing import Any, NoReturn

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.core.checks import as_count, as_prices
from priceprobe.core.errors import ModelError
from priceprobe.models.beliefs import MOMENT_DRAWS, Belief, Draws
from priceprobe.models.caching import until_data_changes
from priceprobe.models.effective import binomial_variance
from priceprobe.models.inference.basis import hats
from priceprobe.models.inference.covariance import covariance_root
from priceprobe.models.inference.gaussian import Gaussian, seen_through
from priceprobe.models.inference.kernels import covariance
from priceprobe.models.inference.mixture import make_falling
from priceprobe.models.monotone import MAX_KNOTS, MonotoneGP

#: A knot is missed by this many standard errors. Its own variance is then this many times the squared excess.
_MISSED, _FREEDOM = 2.5, 4.0
#: Every knot with data has at least this share of its noise variance as its own, or the bands are too narrow.
_SLACK = 0.2


def _noise(visitors: Tensor, sales: Tensor) -> Tensor:
    """The geometric mean of each price's binomial variance and the largest. Alone, a low rate trusts its bad luck."""
    variance = binomial_variance(visitors, sales)
    return (variance * (variance * (visitors > 0)).amax(-1, keepdim=True)).sqrt()


class PiecewiseGP(MonotoneGP):
    """A `MonotoneGP` that is straight between the listed prices, and falls from each to the next.

    The paper's even knots and smooth kernel cannot follow a list such as 5, 10, 20 … 200, or a step. Here the kernel
    is rougher and sees each price midway between its value and its rank, the noise follows the rates, and there is
    no anchor.

    Args:
        prices: In any currency and order.
        kernel: As for `DemandGP`.
        knots: On a longer list than this, only so many of the prices are knots.
        options: As for `MonotoneGP`.
    """

    search = np.geomspace(0.05, 3.2, 7).tolist(), np.geomspace(0.01, 2, 11).tolist()

    def __init__(
        self, prices: Any, kernel: str | Kernel = "matern32", *, knots: int = MAX_KNOTS, **options: Any
    ) -> None:
        listed = np.sort(as_prices(prices))
        chosen = listed[np.linspace(0, len(listed) - 1, as_count(knots, "knots", low=2)).round().astype(int)]
        super().__init__(prices, kernel, knots=np.unique(chosen), **{"noise": _noise, "anchor": 0} | options)

    def _position(self, x: Tensor) -> Tensor:
        return hats(x, self.knots) @ (self.knots + torch.linspace(0, 1, len(self.knots)).to(x)) / 2

    def _prior_slopes(self) -> Tensor:
        return self._prior_mean(self.knots).diff()

    def _basis(self, x: Tensor) -> Tensor:
        """Its variables are demand at the first knot, and the change from each knot to the next."""
        return pad(hats(x, self.knots).flip(-1).cumsum(-1).flip(-1)[..., 1:], (1, 0), value=1.0).T

    def _prior_covariance(self, kernel: Kernel) -> Tensor:
        position, weights = self._position(self.knots), hats(self.inputs(), self.knots)
        return weights @ covariance(kernel, position, position) @ weights.T

    def belief(self) -> Belief:
        return Draws(lambda n: self.curves(n, self.prices), MOMENT_DRAWS)

    def curves(self, n: int, prices: Tensor) -> Tensor:
        """Free draws, flattened where they rise. Conditioning on falling would tilt every plateau."""
        values = self._at_knots()
        return (
            make_falling(values.sample((n,)), values.variance.clamp(min=1e-30))
            @ hats(self.scaled(prices), self.knots).T
        )

    @until_data_changes
    def _at_knots(self) -> Gaussian:
        changes = self.joint()
        return Gaussian(changes.mean.cumsum(1), changes.root.cumsum(1))

    def exact_gp(self, run: int = 0) -> NoReturn:
        raise ModelError("A PiecewiseGP is no ExactGP on the prices; use moments(), or a MonotoneGP.")

    def concerns(self, run: int = 0) -> list[str]:
        """A hyperparameter on its bound does no harm here, as any knot that is missed breaks free."""
        return []

    def joint(self) -> Gaussian:
        """The unconstrained posterior of demand at the first knot, and of the change from each knot to the next."""
        (precision, residual), weights = self.sites(), hats(self.inputs(), self.knots)
        prior = self._prior_at(self.knots)
        # One smooth GP cannot suit both a cliff and a plain. A knot that it misses gets a variance of its own.
        missed = residual - seen_through(weights, covariance_root(prior), precision, residual).mean @ weights.T
        information = precision @ weights
        miss = (precision * missed) @ weights / information.clamp(min=1e-300)
        own = _FREEDOM * (miss.square() - _MISSED**2 / information).clamp(min=0)
        # A knot with little or no data must not hold such a neighbour back.
        own = own.maximum(own.amax(-1, keepdim=True).minimum(1 / information))
        own = own + torch.where(information > 0, _SLACK / information, 0)
        values = seen_through(weights, covariance_root(prior + own.diag_embed()), precision, residual)
        shift, root = (each.diff(dim=1, prepend=0 * each[:, :1]) for each in (values.mean, values.root))
        return Gaussian(self.joint_prior + shift, root)
