"""Priors on the log odds of buying, as GPyTorch means and kernels."""

from dataclasses import dataclass

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import ConstantKernel, Kernel, LinearKernel, ScaleKernel
from gpytorch.means import LinearMean
from torch import Tensor

from priceprobe.checks import as_number, as_positive
from priceprobe.models.kernels import as_kernel


@dataclass(frozen=True)
class Component:
    """One GP of a mixture: log odds = level − slope × trend + a residual.

    Attributes:
        sd: The residual's sd, in log odds.
        lengthscale: The residual's, with the listed prices spanning [0, 1].
        kernel: The residual's: a name as for `DemandGP`, or a GPyTorch kernel.
        level: Prior mean of the log odds at the median price, with sd ``level_sd``.
        slope: Prior mean of their fall per median price, with sd ``slope_sd``.
        strict: Whether the GP is conditioned on falling, which makes level stretches unlikely. If not, it is fitted
            freely and its curves are flattened wherever they rise, which suits steps and customer segments.
        weight: Prior weight in the mixture.
    """

    sd: float = 0.7
    lengthscale: float = 0.4
    kernel: str | Kernel = "matern32"
    level: float = -1.0
    level_sd: float = 2.5
    slope: float = 2.5
    slope_sd: float = 2.5
    strict: bool = True
    weight: float = 1.0

    def __post_init__(self) -> None:
        for name in ("sd", "lengthscale", "level_sd", "slope_sd", "weight"):
            as_positive(getattr(self, name), name)
        for name in ("level", "slope"):
            as_number(getattr(self, name), name)

    def modules(self) -> tuple[LinearMean, Kernel]:
        """The mean and kernel, on rows of (position, trend)."""
        residual = as_kernel(self.kernel)
        residual.active_dims = torch.tensor([0])
        if residual.has_lengthscale and not residual.raw_lengthscale.any():
            residual.lengthscale = _double(self.lengthscale)
        scaled, trend = ScaleKernel(residual).double(), LinearKernel(active_dims=(1,)).double()
        scaled.outputscale, trend.variance = _double(self.sd**2), _double(self.slope_sd**2)
        level = ConstantKernel().double()
        level.constant = _double(self.level_sd**2)
        with torch.random.fork_rng(devices=[]):
            mean = LinearMean(2).double()
        mean.initialize(weights=_double([[0.0], [-self.slope]]), bias=_double([self.level]))
        return mean, scaled + trend + level

    def at(self, features: Tensor) -> MultivariateNormal:
        """The prior at ``(n, 2)`` features."""
        mean, kernel = (module.to(features.device) for module in self.modules())
        return MultivariateNormal(mean(features), kernel(features))


def price_features(x: Tensor) -> Tensor:
    """``(prices, 2)`` position and trend of ascending scaled prices.

    Position is midway between price and rank, so that neither 19.99 beside 20.00 nor 10 beside 10,000 is extreme.
    Trend is linear up to about twice the median price and logarithmic beyond, and 0 at the median. Demand is thus
    expected to fall much faster than price rises once a price is far above the rest.
    """
    span = (x[-1] - x[0]).clamp(min=1e-300)
    position = ((x - x[0]) / span + torch.linspace(0, 1, len(x), dtype=x.dtype, device=x.device)) / 2
    median = x.quantile(0.5).clamp(min=1e-300)
    return torch.stack([position, 2.25 * ((x / median / 2).asinh() - x.new_tensor(0.5).asinh())], -1)


def _double(value: object) -> Tensor:
    return torch.tensor(value, dtype=torch.float64)


#: From nearly logistic to stepped. The data weights them by marginal likelihood.
DEMAND_PRIOR = (
    Component(sd=0.2),
    Component(sd=0.7),
    Component(sd=2.0),
    Component(sd=2.0, lengthscale=0.15),
)
