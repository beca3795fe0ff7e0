"""Priors on the log odds of buying: GPs around any GPyTorch kernel, and curves that fall in steps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch
from gpytorch.distributions import MultivariateNormal
from gpytorch.kernels import Kernel
from linear_operator.operators import DenseLinearOperator
from torch import Tensor

from priceprobe.core.checks import as_count, as_number, as_positive
from priceprobe.core.errors import InputError
from priceprobe.models.inference.hyperparameters import assign
from priceprobe.models.inference.kernels import (
    as_kernel,
    candidates,
    covariance,
    has_output_scale,
    is_chosen,
    is_declared,
    is_named,
    with_lengthscale,
)
from priceprobe.models.inference.steps import StepChain
from priceprobe.models.training import TrainablePrior

#: Log odds are expected to be linear in price up to about this many times the median price.
_LINEAR = 4.0


@dataclass(frozen=True)
class Component:
    """One GP of a mixture: log odds = level − slope × trend + a residual.

    Attributes:
        sd: The residual's sd, in log odds.
        lengthscale: The residual's, with the listed prices spanning [0, 1].
        kernel: The residual's, as for `DemandGP`. A prior or constraint on its lengthscale overrules ``lengthscale``.
        level: Prior mean of the log odds at the median price, with sd ``level_sd``.
        slope: Prior mean of their fall per median price, with sd ``slope_sd``.
        strict: Whether the GP is conditioned on falling. If not, it may rise, as at a charm price.
        weight: Prior weight in the mixture.
        trained: Values for the kernel's own parameters by name, as training leaves them.
        bidders: In `CensoredBids`, centres the GP on what the second bids imply if this many bid independently.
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
    bidders: int | None = None

    def __post_init__(self) -> None:
        for name in ("sd", "lengthscale", "level_sd", "slope_sd", "weight"):
            as_positive(getattr(self, name), name)
        for name in ("level", "slope"):
            as_number(getattr(self, name), name)
        if self.bidders is not None:
            as_count(self.bidders, "bidders", low=2)

    def at(self, features: Tensor) -> MultivariateNormal:
        """The prior at ``(..., n, 2)`` features."""
        mean, matrix = self.moments(features, features)
        return MultivariateNormal(mean, DenseLinearOperator(matrix))

    def moments(self, features: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
        """The prior mean at ``features``, and their covariance with ``others``."""
        kernel, lengthscale = self.residual()
        return _moments(features, others, kernel.to(features.device), vars(self) | {"lengthscale": lengthscale})

    def residual(self) -> tuple[Kernel, float]:
        """The residual's kernel, and the lengthscale to divide its inputs by."""
        kernel = as_kernel(self.kernel)
        declared = any(is_declared(part, "lengthscale") for part in with_lengthscale(kernel))
        for part in with_lengthscale(kernel):
            if not is_chosen(part.raw_lengthscale):
                (value,) = candidates(part, "lengthscale", [self.lengthscale]) if declared else [1.0]
                part.lengthscale = part.lengthscale.new_tensor(value)
        assign(kernel, self.trained)
        return kernel, 1.0 if declared else self.lengthscale


def _moments(features: Tensor, others: Tensor, kernel: Kernel, values: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """A component's GP. ``values`` holds its fields, as numbers or as tensors that are being trained."""
    (position, trend), (other_position, other_trend) = features.unbind(-1), others.unbind(-1)
    residual = covariance(kernel, position / values["lengthscale"], other_position / values["lengthscale"])
    line = values["level_sd"] ** 2 + values["slope_sd"] ** 2 * trend[..., None] * other_trend[..., None, :]
    return values["level"] - values["slope"] * trend, line + values["sd"] ** 2 * residual


@dataclass(frozen=True)
class Steps:
    """The part of a mixture whose curves fall in stretches: plateaus, slopes and cliffs, as customer segments make.

    A stretch is equally likely to be flat, gentle, sloping or steep. The steeper it is, the shorter it lasts.

    Attributes:
        length: The mean length of a flat or a gentle stretch, in median prices.
        slope: The fall in the log of demand per median price on a sloping stretch, and across a wide gap in the list.
        steepening: Each slope is this many times the one before, and lasts the square root of this times less.
        level: Prior mean of the log odds at the lowest price, with sd ``level_sd``.
        weight: Prior weight in the mixture.
        outliers: How many prices on a list are expected to stand apart from the curve, as a charm price does.
    """

    length: float = 0.65
    slope: float = 3.0
    steepening: float = 5.0
    level: float = 0.0
    level_sd: float = 3.5
    weight: float = 1.0
    outliers: float = 0.0

    def __post_init__(self) -> None:
        as_number(self.outliers, "outliers", low=0, high=0.5)
        for name in ("length", "slope", "steepening", "level_sd", "weight"):
            as_positive(getattr(self, name), name)
        as_number(self.level, "level")

    def chain(self, features: Tensor) -> StepChain:
        """The prior at ``(lists, prices, 2)`` features."""
        # Stretches are longer among prices far above the median, where a few buyers may pay almost anything.
        jump = (features[..., 1] / 2).asinh().diff()
        # Midway to an even grid that spans two median prices, so that demand may drop from 19.99 to 20.00.
        gap = jump[..., None] + 1 / max(features.shape[1] - 1, 1)
        steepness = features.new_tensor([0, 1, self.steepening, self.steepening**2])
        slopes, lengths = steepness * self.slope / self.steepening, self.length / steepness.clamp(min=1).sqrt()
        lasts = (-gap / lengths).exp()
        trend = -self.slope * torch.nn.functional.pad((jump - self.length).clamp(min=0).cumsum(1), (1, 0))
        drop = slopes * lengths * (1 - lasts)
        return StepChain(self.level, self.level_sd, lasts, drop, trend, self.outliers / features.shape[1])


Prior = Sequence[Component | Steps]


def smooth_parts(prior: Prior) -> list[Component]:
    """The GPs of a mixture, once it is checked."""
    gps, steps = ([each for each in prior if isinstance(each, kind)] for kind in (Component, Steps))
    if not gps or len(steps) > 1 or len(gps) + len(steps) < len(prior):
        raise InputError(f"prior={prior!r} must list one or more models.Component, and at most one models.Steps.")
    return cast(list[Component], gps)


class TrainableComponent(TrainablePrior):
    """A component for training on some ``groups``. A user's kernel has all its parameters trained."""

    def __init__(self, component: Component, groups: int) -> None:
        kernel, lengthscale = component.residual()
        own = not is_named(component.kernel)
        scaled = has_output_scale(kernel)
        names = ["sd"] * (not scaled) + ["lengthscale"] * (not own)
        # One product cannot show how level and slope vary between products.
        super().__init__(names + ["level", "level_sd", "slope", "slope_sd"] * (groups >= 3))
        self.kernel = kernel if own else kernel.requires_grad_(False)
        if own and all(part.raw_lengthscale.requires_grad for part in with_lengthscale(kernel)):
            lengthscale = 1.0
        self.component = replace(component, lengthscale=lengthscale, sd=1.0 if scaled else component.sd)

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return _moments(features, features, self.kernel, vars(self.component) | self.bounded())

    def at(self, values: dict[str, Any], weight: float) -> Component:
        """The component with these trained values."""
        fields = {name: value for name, value in values.items() if "." not in name}
        trained = {name.removeprefix("kernel."): value for name, value in values.items() if "." in name}
        return replace(self.component, **fields, trained=trained, weight=weight)


def price_features(x: Tensor) -> Tensor:
    """``(..., prices, 2)`` position and trend of ascending scaled prices.

    Position is midway between price and rank, so that neither 19.99 beside 20.00 nor 10 beside 10,000 is extreme.
    Trend is 0 at the median price, where its slope is 1, and turns from linear to logarithmic. Demand is thus
    expected to fall much faster than price rises once a price is far above the rest.
    """
    span = (x[..., -1:] - x[..., :1]).clamp(min=1e-300)
    position = ((x - x[..., :1]) / span + torch.linspace(0, 1, x.shape[-1], dtype=x.dtype, device=x.device)) / 2
    median = x.quantile(0.5, -1, keepdim=True)
    median = torch.where(median > 0, median, 1.0)
    trend = math.hypot(_LINEAR, 1) * ((x / median / _LINEAR).asinh() - math.asinh(1 / _LINEAR))
    return torch.stack([position, trend], -1)


@dataclass(frozen=True)
class DemandSettings:
    """The numbers behind the default prior. They are in log odds, and the data weights its parts by their evidence.

    Attributes:
        level: At the median price. Most shops sell to a minority of their visitors.
        level_sd: Wide enough for any rate from one in a thousand to nearly all.
        slope: Per median price, with as large an sd. It puts the best price near the middle of a sensible list.
        small_sd: Of a curve that is nearly logistic, which lets smooth demand be learned from few sales. Auctions
            use it too, around what independent bidders imply.
        large_sd: Of a curve that bends, as where everyone buys up to some price.
        lengthscale: About one bend over the list. Large bends, and those of flat demand, are twice as long.
        flat_slope: The sd of the slope of demand that hardly answers to price, as on a narrow list or for a necessity.
        flat_weight: Of that curve. Without it, noise in flat demand is taken for steps.
        rising_weight: Of the GP that may rise, against a falling one. `Steps` expects half as many outliers.
        steps_weight: Of `Steps`. It is large because missing a second segment costs more than looking for one.
    """

    level: float = -2.0
    level_sd: float = 3.0
    slope: float = 2.0
    small_sd: float = 0.2
    large_sd: float = 1.8
    lengthscale: float = 0.6
    flat_slope: float = 0.4
    flat_weight: float = 4.0
    rising_weight: float = 1.0
    steps_weight: float = 7.0

    def prior(self) -> tuple[Component | Steps, ...]:
        logistic = Component(
            self.small_sd,
            self.lengthscale,
            level=self.level,
            level_sd=self.level_sd,
            slope=self.slope,
            slope_sd=self.slope,
        )
        bending = replace(logistic, sd=self.large_sd, kernel="matern52", lengthscale=2 * self.lengthscale)
        unsloped = replace(logistic, slope=0.0, slope_sd=self.flat_slope)
        flat = replace(unsloped, lengthscale=bending.lengthscale, weight=self.flat_weight)
        rising = replace(unsloped, sd=self.large_sd / 2, strict=False, weight=self.rising_weight)
        steps = Steps(level_sd=self.level_sd, weight=self.steps_weight, outliers=self.rising_weight / 2)
        return logistic, bending, flat, rising, steps


DEMAND_PRIOR = DemandSettings().prior()
