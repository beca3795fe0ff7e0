"""The prior of a GP on purchase rates, as something to train."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from gpytorch.kernels import Kernel, ScaleKernel
from torch import Tensor

from priceprobe.models.inference.kernels import covariance, has_output_scale, with_lengthscale
from priceprobe.models.training import TrainablePrior

Mean = float | Callable[[Tensor], Tensor]


def mean_at(mean: Mean, x: Tensor) -> Tensor:
    return mean(x[..., None]).reshape(x.shape) if callable(mean) else torch.full_like(x, mean)


class RatePrior(TrainablePrior):
    """A ``lengthscale`` or ``signal_sd`` that is given stays fixed. All else on a user's kernel and mean is trained."""

    def __init__(
        self, kernel: Kernel, mean: Mean, built_in: bool, lengthscale: float | None, signal_sd: float | None
    ) -> None:
        kernel, self_scaled = copy.deepcopy(kernel), has_output_scale(kernel)
        names = ["lengthscale"] * (built_in and lengthscale is None)
        super().__init__(names + ["signal_sd"] * (signal_sd is None and not self_scaled))
        self.kernel, self.mean, self.signal_sd = kernel, copy.deepcopy(mean), signal_sd or 1.0
        #: A kernel with output scales inside it needs no other.
        self._inner_scales = self_scaled and signal_sd is None and not isinstance(kernel, ScaleKernel)
        if signal_sd is not None and isinstance(kernel, ScaleKernel):
            self.signal_sd /= float(kernel.outputscale.detach().sqrt())
            kernel.raw_outputscale.requires_grad_(False)
        if built_in or lengthscale is not None:
            (part,) = with_lengthscale(kernel)
            part.lengthscale = part.lengthscale.new_tensor(lengthscale or 1.0)
            part.raw_lengthscale.requires_grad_(False)

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The features are the scaled price, for the mean, and where the kernel sees it."""
        values = self.bounded()
        position = features[..., 1] / values.get("lengthscale", 1)
        matrix = values.get("signal_sd", self.signal_sd) ** 2 * covariance(self.kernel, position, position)
        return mean_at(self.mean, features[..., 0]), matrix

    def options(self, values: dict[str, Any]) -> dict[str, Any]:
        """Arguments for ``model.like`` that fix these trained values."""
        trained = {name: value for name, value in values.items() if name not in self.named}
        found = {name: values[name] for name in self.named} | ({"signal_sd": 1.0} if self._inner_scales else {})
        return found | ({"trained": trained} if trained else {})
