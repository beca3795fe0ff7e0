"""What one factor does to a normal: the log normaliser, the mean and the variance of their product."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from priceprobe.compiled import compiled, on_tensors
from priceprobe.core.checks import Array

Moments = tuple[Tensor, Tensor, Tensor]

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum()) + _NODES**2 / 2
#: The size of the scratch space that `binomial` needs.
NODE_COUNT = len(_NODES)
#: So few nodes can miss a narrow peak. Its variance is taken to be at least this share of what the curvature says.
_NARROWEST = 0.05
#: This many sds into the tail, a normal's exact formulas start to cancel, and so many terms of a fraction take over.
_TAIL, _TERMS = 6.0, 24
#: Newton's method stops at a step of this many sds, and never takes one of more log odds than that.
_CLOSE, _LONGEST = 0.1, 4.0
#: Enough for bisection alone to reach the precision of a double.
_MOST_STEPS = 60
#: No count puts the log odds further out than this.
_EXTREME = 30.0


@compiled
def positive(mean: float, variance: float) -> tuple[float, float, float]:
    """A normal cut off below 0."""
    sd = math.sqrt(variance)
    z = mean / sd
    if z > -_TAIL:
        mass = math.erfc(-z / math.sqrt(2)) / 2
        hazard = math.exp(-z * z / 2) / math.sqrt(2 * math.pi) / mass
        return math.log(mass), sd * (z + hazard), variance * (1 - hazard * (z + hazard))
    rest = 0.0
    for term in range(_TERMS, 1, -1):
        rest = term / (rest - z)
    gap = 1 / (rest - z)
    return -z * z / 2 - math.log((gap - z) * math.sqrt(2 * math.pi)), sd * gap, variance * gap * (rest - gap)


@compiled
def binomial(
    mean: float, variance: float, start: float, trials: float, successes: float, scratch: Array
) -> tuple[float, float, float]:
    """Normal log odds after binomial data."""
    # The mode lies between the normal's mean and the data's own log odds. Newton's method is held inside.
    low = max(mean - variance * (trials - successes), min(mean - _LONGEST, -_EXTREME))
    high = min(mean + variance * successes, max(mean + _LONGEST, _EXTREME))
    mode, curvature = min(max(start, low), high), 1 / variance
    for _ in range(_MOST_STEPS):
        rate = 1 / (1 + math.exp(-mode))
        curvature = 1 / variance + trials * rate * (1 - rate)
        step = (successes - trials * rate - (mode - mean) / variance) / curvature
        if step * step * curvature < _CLOSE**2:
            mode += step
            break
        low, high = (mode, high) if step > 0 else (low, mode)
        mode = mode + step if low <= mode + step <= high and abs(step) < _LONGEST else (low + high) / 2
    sd = 1 / math.sqrt(curvature)
    for node in range(NODE_COUNT):
        odds = mode + sd * _NODES[node]
        scratch[node] = successes * odds - trials * (max(odds, 0.0) + math.log(1 + math.exp(-abs(odds))))
    return _by_quadrature(scratch, mode, sd, mean, variance)


@compiled
def _by_quadrature(logs: Array, mode: float, sd: float, mean: float, variance: float) -> tuple[float, float, float]:
    """By Gauss–Hermite quadrature, given the log likelihood at ``mode + sd × nodes``, which it overwrites."""
    top = -math.inf
    for node in range(NODE_COUNT):
        logs[node] += _LOG_WEIGHTS[node] - (mode + sd * _NODES[node] - mean) ** 2 / (2 * variance)
        top = max(top, logs[node])
    total = first = second = 0.0
    for node in range(NODE_COUNT):
        weight = math.exp(logs[node] - top)
        total, first, second = total + weight, first + weight * _NODES[node], second + weight * _NODES[node] ** 2
    first, second = first / total, second / total
    log_z = top + math.log(total * sd / math.sqrt(variance))
    return log_z, mode + sd * first, max(second - first * first, _NARROWEST) * sd * sd


def _each(loop: Callable[..., Tensor], *tensors: Tensor) -> Moments:
    tensors = torch.broadcast_tensors(*tensors)
    return loop(*(each.flatten() for each in tensors)).view(3, *tensors[0].shape).unbind()  # type: ignore[return-value]


def positive_moments(mean: Tensor, variance: Tensor) -> Moments:
    return _each(_all_positive, mean, variance)


def binomial_moments(mean: Tensor, variance: Tensor, start: Tensor, trials: Tensor, successes: Tensor) -> Moments:
    return _each(_all_binomial, mean, variance, start, trials, successes)


def moments_around(
    mode: Tensor, curvature: Tensor, log_likelihood: Callable[[Tensor], Tensor], mean: Tensor, variance: Tensor
) -> Moments:
    """Those of ``(n,)`` normals times any likelihood, whose product has this ``mode``."""
    sd = curvature.rsqrt()
    logs = log_likelihood(torch.addcmul(mode, sd, mode.new_tensor(_NODES)[:, None]))
    return _all_by_quadrature(logs.T, mode, sd, mean, variance).unbind()


@on_tensors
def _all_positive(mean: Array, variance: Array) -> Array:
    found = np.empty((3, len(mean)))
    for at in range(len(mean)):
        found[0, at], found[1, at], found[2, at] = positive(mean[at], variance[at])
    return found


@on_tensors
def _all_binomial(mean: Array, variance: Array, start: Array, trials: Array, successes: Array) -> Array:
    found, scratch = np.empty((3, len(mean))), np.empty(NODE_COUNT)
    for at in range(len(mean)):
        moments = binomial(mean[at], variance[at], start[at], trials[at], successes[at], scratch)
        found[0, at], found[1, at], found[2, at] = moments
    return found


@on_tensors
def _all_by_quadrature(logs: Array, mode: Array, sd: Array, mean: Array, variance: Array) -> Array:
    found, logs = np.empty((3, len(mean))), logs.copy()
    for at in range(len(mean)):
        found[0, at], found[1, at], found[2, at] = _by_quadrature(logs[at], mode[at], sd[at], mean[at], variance[at])
    return found
