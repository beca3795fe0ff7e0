"""A monotone GP for field data, which can follow any falling curve at the listed prices."""

from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor
from torch.nn.functional import pad

from priceprobe.core.checks import as_count, as_prices
from priceprobe.models.effective import binomial_variance
from priceprobe.models.inference.basis import hats
from priceprobe.models.inference.kernels import covariance
from priceprobe.models.monotone import MonotoneGP


class PiecewiseGP(MonotoneGP):
    """A `MonotoneGP` that is straight between the listed prices, and falls from each to the next.

    The paper's even knots and smooth kernel cannot follow a list such as 5, 10, 20 … 200, or a step. Here the kernel
    is rougher and sees each price midway between its value and its rank, the noise is binomial, and there is no anchor.

    Args:
        prices: In any currency and order.
        kernel: As for `DemandGP`.
        knots: On a longer list than this, only so many of the prices are knots.
        options: As for `MonotoneGP`.
    """

    search = np.geomspace(0.05, 12.8, 9).tolist(), np.geomspace(0.002, 2, 13).tolist()

    def __init__(self, prices: Any, kernel: str | Kernel = "matern32", *, knots: int = 40, **options: Any) -> None:
        listed = np.sort(as_prices(prices))
        chosen = listed[np.linspace(0, len(listed) - 1, as_count(knots, "knots", low=2)).round().astype(int)]
        places = np.union1d([0, listed[-1] or 1], chosen)
        super().__init__(prices, kernel, knots=places, **{"noise": binomial_variance, "anchor": 0} | options)

    def _position(self, x: Tensor) -> Tensor:
        return hats(x, self.knots) @ (self.knots + torch.linspace(0, 1, len(self.knots)).to(x)) / 2

    def _prior_slopes(self) -> Tensor:
        return self._prior_mean(self.knots).diff()

    def _basis(self, x: Tensor) -> Tensor:
        """Its variables are D(0) and the change from each knot to the next."""
        return pad(hats(x, self.knots).flip(-1).cumsum(-1).flip(-1)[..., 1:], (1, 0), value=1.0).T

    def _prior_covariance(self, kernel: Kernel) -> Tensor:
        position, eye = self._position(self.knots), torch.eye(len(self.knots)).to(self.knots)
        rows = torch.cat([hats(self.inputs(), self.knots), eye.diff(dim=0)])
        return rows @ covariance(kernel, position, position) @ rows.T
