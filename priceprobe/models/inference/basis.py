"""The hat basis of the monotone GP (section EC.3)."""

import torch
from torch import Tensor


def hats(x: Tensor, knots: Tensor) -> Tensor:
    """``(..., knots)`` weights of linear interpolation at ``x``. Constant beyond the first and last knot."""
    passed = ((x[..., None] - knots[..., :-1]) / knots.diff()).clamp(0, 1)
    ones = torch.ones_like(x)[..., None]
    return torch.cat([ones, passed], -1) - torch.cat([passed, 0 * ones], -1)


def integrated_hats(x: Tensor, knots: Tensor) -> Tensor:
    """``(..., knots)`` integral of each hat from 0 to ``x``, so that D(x) = D(0) + Σ D′(uⱼ)·∫hⱼ (EC.9)."""
    width = knots.diff()
    inside = (x[..., None] - knots[:-1]).clamp(min=0)
    ramps = torch.where(inside < width, inside.square() / (2 * width), inside - width / 2)
    whole = x[..., None]
    return torch.cat([whole, ramps], -1) - torch.cat([ramps, 0 * whole], -1)
