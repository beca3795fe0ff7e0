"""What a model gives: a mean, a variance and joint draws, and nothing else."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

#: Enough draws for the mean and variance that an acquisition needs.
MOMENT_DRAWS = 256


class Belief(Protocol):
    """A posterior at the listed prices. Any torch or Pyro distribution of shape ``(runs, prices)`` is one."""

    @property
    def mean(self) -> Tensor:
        """``(runs, prices)``"""

    @property
    def variance(self) -> Tensor:
        """``(runs, prices)``"""

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """``(*sample_shape, runs, prices)``, jointly across prices."""


class Draws:
    """A `Belief` known only by sampling. ``draw(n)`` gives ``(n, runs, prices)``; ``size`` draws give moments."""

    def __init__(self, draw: Callable[[int], Tensor], size: int) -> None:
        self._draw, self._size = draw, size

    @cached_property
    def _kept(self) -> Tensor:
        return self._draw(self._size)

    @property
    def mean(self) -> Tensor:
        return self._kept.mean(0)

    @property
    def variance(self) -> Tensor:
        return self._kept.var(0)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        draws = self._draw(torch.Size(sample_shape).numel())
        return draws.reshape(*sample_shape, *draws.shape[1:])


@dataclass(frozen=True)
class Weighted:
    """A `Belief` held as ``(runs, n, prices)`` values with ``(runs, n)`` weights that sum to 1."""

    values: Tensor
    weights: Tensor

    @cached_property
    def mean(self) -> Tensor:
        return (self.weights[:, None] @ self.values)[:, 0]

    @cached_property
    def variance(self) -> Tensor:
        return (self.weights[:, None] @ (self.values - self.mean[:, None]).square())[:, 0]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        chosen = torch.multinomial(self.weights, torch.Size(sample_shape).numel(), replacement=True)
        draws = self.values[torch.arange(len(chosen), device=chosen.device), chosen.T]
        return draws.reshape(*sample_shape, *draws.shape[1:])


@dataclass(frozen=True)
class Selected:
    """A `Belief` at some of its prices, given by position."""

    whole: Belief
    place: Tensor

    @property
    def mean(self) -> Tensor:
        return self.whole.mean[..., self.place]

    @property
    def variance(self) -> Tensor:
        return self.whole.variance[..., self.place]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.whole.sample(sample_shape)[..., self.place]


@dataclass(frozen=True)
class Known:
    """A `Belief` that leaves no doubt."""

    mean: Tensor

    @property
    def variance(self) -> Tensor:
        return torch.zeros_like(self.mean)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.mean.expand(*sample_shape, *self.mean.shape)


@dataclass(frozen=True)
class Product:
    """A `Belief` about ``(rate × (worth − charge) + base) / unit``, for a rate and a worth that are independent."""

    rate: Belief
    worth: Belief
    charge: Tensor
    base: Tensor
    unit: Tensor | float

    @property
    def mean(self) -> Tensor:
        return (self.rate.mean.clamp(0, 1) * (self.worth.mean - self.charge) + self.base) / self.unit

    @property
    def variance(self) -> Tensor:
        rate, doubt = self.rate.mean.clamp(0, 1), self.rate.variance
        net = self.worth.mean - self.charge
        return (doubt * net.square() + (doubt + rate.square()) * self.worth.variance) / self.unit**2

    def sample(self, sample_shape: Any = ()) -> Tensor:
        rate = self.rate.sample(sample_shape).clamp(0, 1)
        return (rate * (self.worth.sample(sample_shape) - self.charge) + self.base) / self.unit


@dataclass(frozen=True)
class Sum:
    """A `Belief` about ``first + weight × second``, for two that are independent."""

    first: Belief
    second: Belief
    weight: float

    @property
    def mean(self) -> Tensor:
        return self.first.mean + self.weight * self.second.mean

    @property
    def variance(self) -> Tensor:
        return self.first.variance + self.weight**2 * self.second.variance

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.first.sample(sample_shape) + self.weight * self.second.sample(sample_shape)
