"""Priors on the log odds of buying, around any GPyTorch kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from linear_operator.operators import DenseLinearOperator
from torch import Tensor

from priceprobe.core.checks import as_number, as_positive
from priceprobe.models.inference.hyperparameters import assign
from priceprobe.models.inference.kernels import (
    as_kernel,
    candidates,
    covariance,
    has_output_scale,
    is_built_in,
    is_declared,
    with_lengthscale,
)
from priceprobe.models.training import TrainablePrior


@dataclass(frozen=True)
class Component:
    """One GP of a mixture: log odds = level − slope × trend + a residual.

    Attributes:
        sd: The residual's sd, in log odds.
        lengthscale: The residual's, with the listed prices spanning [0, 1].
        kernel: The residual's, as for `DemandGP`. A prior or constraint on its lengthscale overrules ``lengthscale``.
        level: Prior mean of the log odds at the median price, with sd ``level_sd``.
        slope: Prior mean of their fall per median price, with sd ``slope_sd``.
        strict: Whether the GP is conditioned on falling, which makes level stretches unlikely. If not, it is fitted
            freely and its curves are flattened wherever they rise, which suits steps and customer segments.
        weight: Prior weight in the mixture.
        trained: Values for the kernel's own parameters by name, as training leaves them.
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
    trained: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in ("sd", "lengthscale", "level_sd", "slope_sd", "weight"):
            as_positive(getattr(self, name), name)
        for name in ("level", "slope"):
            as_number(getattr(self, name), name)

    def at(self, features: Tensor) -> MultivariateNormal:
        """The prior at ``(..., n, 2)`` features."""
        kernel, lengthscale = self.residual()
        mean, matrix = _moments(features, kernel.to(features.device), vars(self) | {"lengthscale": lengthscale})
        return MultivariateNormal(mean, DenseLinearOperator(matrix))

    def residual(self) -> tuple[Kernel, float]:
        """The residual's kernel, and the lengthscale to divide its inputs by."""
        kernel = as_kernel(self.kernel)
        declared = any(is_declared(part, "lengthscale") for part in with_lengthscale(kernel))
        for part in with_lengthscale(kernel):
            # GPyTorch starts every raw parameter at 0, so any other value is one that the user chose.
            if not part.raw_lengthscale.any():
                (value,) = candidates(part, "lengthscale", [self.lengthscale]) if declared else [1.0]
                part.lengthscale = part.lengthscale.new_tensor(value)
        assign(kernel, self.trained)
        return kernel, 1.0 if declared else self.lengthscale


def _moments(features: Tensor, kernel: Kernel, values: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """A component's GP. ``values`` holds its fields, as numbers or as tensors that are being trained."""
    position, trend = features.unbind(-1)
    residual = covariance(kernel, position / values["lengthscale"], position / values["lengthscale"])
    line = values["level_sd"] ** 2 + values["slope_sd"] ** 2 * trend[..., None] * trend[..., None, :]
    return values["level"] - values["slope"] * trend, line + values["sd"] ** 2 * residual


class TrainableComponent(TrainablePrior):
    """A component for training on some ``groups``. A user's kernel has all its parameters trained."""

    def __init__(self, component: Component, groups: int) -> None:
        kernel, lengthscale = component.residual()
        own = not is_built_in(component.kernel)
        scaled = has_output_scale(kernel)
        names = ["sd"] * (not scaled) + ["lengthscale"] * (not own)
        # One product cannot show how level and slope vary between products.
        super().__init__(names + ["level", "level_sd", "slope", "slope_sd"] * (groups >= 3))
        self.kernel = kernel if own else kernel.requires_grad_(False)
        if own and all(part.raw_lengthscale.requires_grad for part in with_lengthscale(kernel)):
            lengthscale = 1.0
        self.component = replace(component, strict=False, lengthscale=lengthscale, sd=1.0 if scaled else component.sd)

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return _moments(features, self.kernel, vars(self.component) | self.bounded())

    def at(self, values: dict[str, Any], weight: float) -> Component:
        """The component with these trained values."""
        fields = {name: value for name, value in values.items() if "." not in name}
        trained = {name.removeprefix("kernel."): value for name, value in values.items() if "." in name}
        return replace(self.component, **fields, trained=trained, weight=weight)


def price_features(x: Tensor) -> Tensor:
    """``(..., prices, 2)`` position and trend of ascending scaled prices.

    Position is midway between price and rank, so that neither 19.99 beside 20.00 nor 10 beside 10,000 is extreme.
    Trend is linear up to about twice the median price and logarithmic beyond, and 0 at the median. Demand is thus
    expected to fall much faster than price rises once a price is far above the rest.
    """
    span = (x[..., -1:] - x[..., :1]).clamp(min=1e-300)
    position = ((x - x[..., :1]) / span + torch.linspace(0, 1, x.shape[-1], dtype=x.dtype, device=x.device)) / 2
    median = x.quantile(0.5, -1, keepdim=True)
    median = torch.where(median > 0, median, 1.0)
    return torch.stack([position, 2.25 * ((x / median / 2).asinh() - x.new_tensor(0.5).asinh())], -1)


#: From nearly logistic to stepped. The data weights them by marginal likelihood.
DEMAND_PRIOR = (
    Component(sd=0.2),
    Component(sd=0.7),
    Component(sd=2.0),
    Component(sd=0.3, slope=1.0, slope_sd=1.5, strict=False, weight=0.5),
    Component(sd=2.0, lengthscale=0.15, strict=False),
    Component(sd=2.5, kernel="matern12", slope=1.5, strict=False, weight=1.5),
)
