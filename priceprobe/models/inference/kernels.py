"""Covariances of a curve and of its slope, from any GPyTorch kernel."""

import copy

import torch
from gpytorch.kernels import Kernel, Matern52KernelGrad, MaternKernel, RBFKernel, RBFKernelGrad, ScaleKernel
from torch import Tensor

from priceprobe.core.checks import unknown
from priceprobe.core.errors import ModelError

_SMOOTHNESS = {"matern52": 2.5, "matern32": 1.5, "matern12": 0.5}
_STEP = 1e-4


def as_kernel(kernel: str | Kernel) -> Kernel:
    """A float64 copy of ``kernel``, or a new kernel by name."""
    if isinstance(kernel, Kernel):
        kernel = copy.deepcopy(kernel).double()
        # The derivative kernels have two outputs per input. `joint_covariance` brings them back where needed.
        if type(kernel) in (RBFKernelGrad, Matern52KernelGrad):
            plain = as_kernel("rbf" if type(kernel) is RBFKernelGrad else "matern52")
            plain.load_state_dict(kernel.state_dict(), strict=False)
            return plain
        if isinstance(kernel, ScaleKernel):
            kernel.base_kernel = as_kernel(kernel.base_kernel)
        return kernel
    if kernel == "rbf":
        return RBFKernel().double()
    if isinstance(kernel, str) and kernel in _SMOOTHNESS:
        return MaternKernel(nu=_SMOOTHNESS[kernel]).double()
    raise unknown("kernel", kernel, ["rbf", *_SMOOTHNESS, "or any GPyTorch Kernel instance"])


def with_lengthscale(kernel: Kernel) -> list[Kernel]:
    """The parts of a kernel that have a lengthscale."""
    return [each for each in kernel.modules() if isinstance(each, Kernel) and each.has_lengthscale]


def covariance(kernel: Kernel, x1: Tensor, x2: Tensor) -> Tensor:
    """``(..., n, m)`` dense covariance between ``(..., n)`` and ``(..., m)`` scaled prices."""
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
