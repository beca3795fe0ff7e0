"""Covariances of a curve and of its slope, from any GPyTorch kernel."""

import copy
import math
from typing import Any

import gpytorch
import torch
from gpytorch.kernels import Kernel, Matern52KernelGrad, MaternKernel, RBFKernel, RBFKernelGrad, ScaleKernel
from torch import Tensor

from priceprobe.core import specs
from priceprobe.core.errors import ModelError
from priceprobe.models.inference.hyperparameters import Parameter, allowed_range, declared_priors, parameters_of
from priceprobe.seeding import double_precision

_SMOOTHNESS = {"matern52": 2.5, "matern32": 1.5, "matern12": 0.5}
KERNELS = ("rbf", *_SMOOTHNESS)
_STEP = 1e-4
#: Where the prior of a lengthscale or an output scale is looked for, on prices scaled to [0, 1].
_ANY_SCALE = torch.logspace(-8, 4, 6001, dtype=torch.float64)


def as_kernel(kernel: Any) -> Kernel:
    """A float64 copy of a kernel, or a new one from its name, its class or a function that makes it."""
    if isinstance(kernel, Kernel):
        kernel = copy.deepcopy(kernel).double()
        # The derivative kernels have two outputs per input. `joint_covariance` brings them back where needed.
        if type(kernel) in (RBFKernelGrad, Matern52KernelGrad):
            plain = as_kernel("rbf" if type(kernel) is RBFKernelGrad else "matern52")
            plain.raw_lengthscale, plain._priors = kernel.raw_lengthscale, kernel._priors
            plain.register_constraint("raw_lengthscale", kernel.raw_lengthscale_constraint)
            return plain
        if isinstance(kernel, ScaleKernel):
            kernel.base_kernel = as_kernel(kernel.base_kernel)
        return kernel
    if kernel == "rbf":
        return RBFKernel().double()
    if isinstance(kernel, str) and kernel in _SMOOTHNESS:
        return MaternKernel(nu=_SMOOTHNESS[kernel]).double()
    source = specs.find(kernel, "kernel", KERNELS) if isinstance(kernel, str) else kernel
    with double_precision():
        made = source if isinstance(source, Kernel) else specs.call(source, "kernel")
    if not isinstance(made, Kernel):
        raise ModelError(f"kernel must be one of {', '.join(KERNELS)} or a GPyTorch kernel, not {made!r}.")
    return as_kernel(made)


def is_chosen(raw: Tensor) -> bool:
    """GPyTorch starts every raw parameter at 0, so any other value is one that the user chose."""
    return bool(raw.any())


def is_named(kernel: Any) -> bool:
    """Whether it is one of the named kernels, which bring no priors or parameters of a user's."""
    return isinstance(kernel, str) and kernel in KERNELS


def is_declared(kernel: Kernel, name: str) -> bool:
    """Whether a parameter of the kernel has a prior, or a constraint other than being positive."""
    parameter = _parameter(kernel, name)
    return parameter.range() != (0, math.inf) or bool(declared_priors(parameter, kernel))


def _parameter(kernel: Kernel, name: str) -> Parameter:
    return next(each for each in parameters_of(kernel) if each.name.rpartition(".")[2] == name)


def candidates(kernel: Kernel, name: str, default: list[float]) -> list[float]:
    """As many values as ``default`` to try for a parameter of the kernel: of equal prior mass, and all allowed."""
    parameter = _parameter(kernel, name)
    low, high = allowed_range(parameter, kernel)
    if declared_priors(parameter, kernel):
        return _quantiles(parameter, kernel, len(default))
    if low < default[0] and default[-1] < high:
        return default
    span = default[-1] / default[0]
    first = min(max(default[0], low), max(high / span, low))
    edges = torch.linspace(math.log(first), math.log(min(first * span, high)), 2 * len(default) + 1).exp()
    return edges[1::2].tolist() if span > 1 else [(low + min(high, 3 * low)) / 2 if low > 0 else high / 2]


def _quantiles(parameter: Parameter, kernel: Kernel, count: int) -> list[float]:
    (low, high), raw = allowed_range(parameter, kernel), parameter.raw.data
    grid = _ANY_SCALE[(low < _ANY_SCALE) & (high > _ANY_SCALE)].to(raw)
    # With the whole grid in the parameter's place, each prior's own function gives all that it is about.
    parameter.raw.data = parameter.raw_for(grid.reshape(-1, *[1] * raw.ndim).expand(-1, *raw.shape).clone())
    found = [(prior.log_prob(about), about) for prior, about in declared_priors(parameter, kernel)]
    parameter.raw.data = raw
    about = found[0][1].reshape(len(grid), -1)[:, 0]
    log_mass = sum(each.reshape(len(grid), -1).sum(-1) for each, _ in found) + torch.gradient(about)[0].abs().log()
    levels = (torch.arange(count).to(grid) + 0.5) / count
    return grid[torch.searchsorted(log_mass.softmax(0).cumsum(0), levels)].unique().tolist()


def with_lengthscale(kernel: Kernel) -> list[Kernel]:
    """The parts of a kernel that have a lengthscale."""
    return [each for each in kernel.modules() if isinstance(each, Kernel) and each.has_lengthscale]


def has_output_scale(kernel: Kernel) -> bool:
    return any(isinstance(each, ScaleKernel) for each in kernel.modules())


def covariance(kernel: Kernel, x1: Tensor, x2: Tensor) -> Tensor:
    """``(..., n, m)`` dense covariance between ``(..., n)`` and ``(..., m)`` scaled prices."""
    # The lazy route checks shapes with a part of torch that takes 0.3 s to import.
    with gpytorch.settings.lazily_evaluate_kernels(False):
        return kernel(x1[..., None], x2[..., None]).to_dense()


def require_differentiable(kernel: Kernel) -> None:
    """Refuse a kernel whose difference quotients have no limit."""
    middle = next(kernel.parameters(), torch.zeros((), dtype=torch.float64)).new_tensor([0.5]).detach()
    coarse, fine = (_by_differences(kernel, middle[:0], middle, step)[0, 0] for step in (10 * _STEP, _STEP))
    if not fine < 1.5 * coarse + 1e-6:
        parts = [each for each in kernel.modules() if isinstance(each, Kernel)]
        names = [type(each).__name__ + (f"(nu={each.nu})" if hasattr(each, "nu") else "") for each in parts]
        raise ModelError(
            f"{' of '.join(names)} is too rough to differentiate, and a monotone GP constrains the derivative; "
            "use a smoother kernel such as 'rbf' or 'matern52'."
        )


def joint_covariance(kernel: Kernel, values: Tensor, slopes: Tensor) -> Tensor:
    """Prior covariance of ``[f(values), f′(slopes)]`` (equations EC.11 to EC.13).

    GPyTorch's derivative kernels serve where it has one, and central differences of the kernel elsewhere.
    """
    if isinstance(kernel, ScaleKernel):
        return kernel.outputscale * joint_covariance(kernel.base_kernel, values, slopes)
    if type(kernel) is RBFKernel:
        derivative = RBFKernelGrad()
    elif type(kernel) is MaternKernel and kernel.nu == 2.5:
        derivative = Matern52KernelGrad()
    else:
        return _by_differences(kernel, values, slopes, _STEP)
    derivative.to(values).lengthscale = kernel.lengthscale
    points = torch.cat([values, slopes])
    # The derivative kernels interleave f(x₁), f′(x₁), f(x₂), …
    rows = 2 * torch.arange(len(points), device=points.device)
    rows[len(values) :] += 1
    return covariance(derivative, points, points)[rows][:, rows]


def _by_differences(kernel: Kernel, values: Tensor, slopes: Tensor, step: float) -> Tensor:
    points = torch.cat([values, slopes + step, slopes - step])
    matrix = covariance(kernel, points, points)
    for _ in range(2):
        level, above, below = matrix.split([len(values), len(slopes), len(slopes)])
        matrix = torch.cat([level, (above - below) / (2 * step)]).T
    return matrix
