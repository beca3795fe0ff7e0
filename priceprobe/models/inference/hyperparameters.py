"""Every free parameter of a GPyTorch module as one flat vector, under the module's own priors and constraints."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import GreaterThan, Interval, LessThan
from torch import Tensor
from torch.overrides import TorchFunctionMode

from priceprobe.core.errors import ModelError
from priceprobe.models.inference.batching import agrees, over
from priceprobe.seeding import double_precision

#: A parameter with no prior of its own gets a normal one, with this sd, on its raw value and around its start.
VAGUE_SD = 3.0
#: A value is on a bound if it is within this share of it.
_NEAR_BOUND = 0.05
_ITERATIONS = 200


@dataclass(frozen=True)
class Parameter:
    """One tensor of a module. ``path`` names its raw value, and ``name`` its value within its constraint."""

    path: str
    owner: torch.nn.Module
    raw: Tensor

    @property
    def name(self) -> str:
        folder, dot, last = self.path.rpartition(".")
        return folder + dot + last.removeprefix("raw_")

    @property
    def constraint(self) -> Any:
        return getattr(self.owner, f"{self.path.rpartition('.')[2]}_constraint", None)

    def value(self, raw: Tensor) -> Tensor:
        return raw if self.constraint is None else self.constraint.transform(raw)

    def raw_for(self, value: Tensor) -> Tensor:
        return value if self.constraint is None else self.constraint.inverse_transform(value)

    def assign(self, value: Any) -> None:
        value = torch.as_tensor(value, dtype=self.raw.dtype, device=self.raw.device)
        self.raw.data = self.raw_for(value.reshape(self.raw.shape))

    def range(self) -> tuple[float, float]:
        """The values that its constraint allows."""
        if self.constraint is None:
            return -math.inf, math.inf
        return float(self.constraint.lower_bound.max()), float(self.constraint.upper_bound.min())


def parameters_of(module: torch.nn.Module) -> list[Parameter]:
    return [
        Parameter(path, module.get_submodule(path.rpartition(".")[0]), raw) for path, raw in module.named_parameters()
    ]


def priors_of(module: torch.nn.Module) -> Iterator[tuple[Any, Tensor]]:
    """Each prior, and the value that it is about."""
    for _, owner, prior, closure, _ in gpytorch.Module.named_priors(module):
        yield prior, closure(owner)


def assign(module: torch.nn.Module, values: Mapping[str, Any]) -> None:
    """Set parameters by name, to values within their constraints."""
    found = {each.name: each for each in parameters_of(module)}
    for name, value in values.items():
        if name not in found or np.size(value) != found[name].raw.numel():
            raise ModelError(
                f"The trained value {name!r} fits none of the parameters {list(found)}. "
                "If the model's code has changed, train it again."
            )
        found[name].assign(value)
        if found[name].raw.isnan().any():
            raise ModelError(f"The trained value {name} = {value} breaks its constraint; train the model again.")


def declared_priors(parameter: Parameter, module: torch.nn.Module) -> list[tuple[Any, Tensor]]:
    """Those of `priors_of` that depend on ``parameter``."""
    was = parameter.raw.requires_grad
    with torch.enable_grad():
        parameter.raw.requires_grad_(True)
        found = [
            (prior, value.detach())
            for prior, value in priors_of(module)
            if value.requires_grad and torch.autograd.grad(value.sum(), parameter.raw, allow_unused=True)[0] is not None
        ]
    parameter.raw.requires_grad_(was)
    return found


def allowed_range(parameter: Parameter, module: torch.nn.Module) -> tuple[float, float]:
    """The values that both its constraint and the support of its priors allow."""
    (low, high), value = parameter.range(), parameter.value(parameter.raw.detach())
    for prior, about in declared_priors(parameter, module):
        if about.shape == value.shape and torch.equal(about, value):
            low = max(low, float(torch.as_tensor(getattr(prior.support, "lower_bound", low)).max()))
            high = min(high, float(torch.as_tensor(getattr(prior.support, "upper_bound", high)).min()))
    if not low < high:
        raise ModelError(f"No value of {parameter.name} meets both its prior and its constraint; widen one.")
    return low, high


class _Free:
    """A parameter as a search sees it: on a scale where every number is legal.

    That is its raw value, unless a prior has a narrower support or its constraint has no transform.
    """

    def __init__(self, parameter: Parameter, module: torch.nn.Module) -> None:
        self.parameter, self.start = parameter, parameter.raw.detach()
        self.low, self.high = low, high = allowed_range(parameter, module)
        self._own: Interval | None = None
        if (low, high) != parameter.range() or not getattr(parameter.constraint, "enforced", True):
            own = GreaterThan(low) if high == math.inf else LessThan(high) if low == -math.inf else Interval(low, high)
            self._own = own.to(self.start)
            self.start = self._own.inverse_transform(parameter.value(self.start)).nan_to_num(0, 0, 0)
        about = [value for _, value in declared_priors(parameter, module)]
        self.has_prior = bool(about)
        #: Whether its prior is on another scale than the search, so that sampling needs a Jacobian.
        self.rescaled = any(self._own is not None or not torch.equal(each, parameter.raw) for each in about)

    def value(self, free: Tensor) -> Tensor:
        return self.parameter.value(free) if self._own is None else self._own.transform(free)

    def raw(self, free: Tensor) -> Tensor:
        return free if self._own is None else self.parameter.raw_for(self._own.transform(free))

    def on_bound(self, value: Tensor) -> Tensor:
        """An end at 0 or infinity cannot be reached. A constraint may say where its own ``outskirts`` begin."""
        near = [_NEAR_BOUND * min(abs(end), self.high - self.low) for end in (self.low, self.high)]
        low, high = getattr(self.parameter.constraint, "outskirts", (self.low + near[0], self.high - near[1]))
        return (value < low) | (value > high)


class _UnequalIfBatched(TorchFunctionMode):
    """GPyTorch's distances ask if two inputs are equal, to save work. ``vmap`` cannot say, and "no" is always safe."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return function(*args, **kwargs or {})
        except RuntimeError:
            if function is torch.equal:
                return False
            raise


class _Scored(torch.nn.Module):
    def __init__(self, prior: Any) -> None:
        super().__init__()
        self.prior = prior

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        scores = [prior.log_prob(value).sum() for prior, value in priors_of(self.prior)]
        return *self.prior.moments(x), sum(scores, x.new_zeros(()))


class Hyperparameters:
    """The parameters that require a gradient, in a module whose ``moments(x)`` gives a GP's mean and covariance."""

    def __init__(self, prior: torch.nn.Module, x: Tensor) -> None:
        self.prior, self._x = copy.deepcopy(prior), x
        with double_precision():
            self.free = [_Free(each, self.prior) for each in parameters_of(self.prior) if each.raw.requires_grad]
        for distribution, _ in priors_of(self.prior):
            while distribution is not None:
                distribution._validate_args = False
                distribution = getattr(distribution, "base_dist", None)
        self._sizes = [each.start.numel() for each in self.free]
        self.start = torch.cat([x.new_zeros(0), *(each.start.flatten() for each in self.free)])
        self._vague = self._per_number([not each.has_prior for each in self.free])
        self._rescaled = self._per_number([each.rescaled for each in self.free])
        self._scored = _Scored(self.prior).requires_grad_(False)

    def _per_number(self, flags: list[bool]) -> Tensor:
        return self.start.new_tensor(np.repeat(flags, self._sizes) if flags else [])

    def _parts(self, raw: Tensor) -> Iterator[tuple[_Free, Tensor]]:
        for each, part in zip(self.free, raw.split(self._sizes, -1) if self.free else (), strict=True):
            yield each, part.reshape((*raw.shape[:-1], *each.start.shape))

    def values(self, raw: Tensor) -> dict[str, Tensor]:
        """Each parameter's value, by name, at ``(..., size)`` raw vectors."""
        return {each.parameter.name: each.value(part) for each, part in self._parts(raw)}

    def labelled(self, raw: Tensor) -> dict[str, Tensor]:
        """`values` for people: under the last part of each name if no other has it, and with no needless dimension."""
        values, batch = self.values(raw), raw.shape[:-1]
        last = {name: name.rpartition(".")[2] for name in values}
        uses = Counter(last.values())
        return {
            last[name] if uses[last[name]] == 1 else name: value.reshape(
                (*batch, *(size for size in value.shape[len(batch) :] if size > 1))
            )
            for name, value in values.items()
        }

    def on_bound(self, raw: Tensor) -> Tensor:
        """``(size,)`` whether each number of one raw vector is at an end of its range."""
        return torch.cat([each.on_bound(each.value(part)).flatten() for each, part in self._parts(raw)])

    def at(self, raw: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        """The mean and covariance at ``x``, and the log prior, for one raw vector."""
        given = {f"prior.{each.parameter.path}": each.raw(part) for each, part in self._parts(raw)}
        # Trace mode turns off the kernels' hand-written gradients, which vmap cannot follow.
        with double_precision(), gpytorch.settings.trace_mode(True):
            mean, covariance, declared = torch.func.functional_call(self._scored, given, (x,))
        return mean, covariance, declared - (self._vague * ((raw - self.start) / VAGUE_SD).square()).sum() / 2

    def at_each(self, raw: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        """`at` for ``(rows, size)`` raw vectors."""
        return self._many(raw, x, self._vectorised)

    def _many(self, raw: Tensor, x: Tensor, vectorised: bool) -> tuple[Tensor, ...]:
        with _UnequalIfBatched():
            return over(self.at, (True, False), vectorised)(raw, x)

    @cached_property
    def _vectorised(self) -> bool:
        trial = torch.stack([self.start, self.start - 0.5])
        return agrees(self._many, self._many(trial, self._x, False), trial, self._x, True)

    def log_jacobian(self, raw: Tensor) -> Tensor:
        """What turns the declared priors into a density on one raw vector."""
        if not self._rescaled.any():
            return raw.new_zeros(())
        with torch.enable_grad():
            raw = raw if raw.requires_grad else raw.detach().requires_grad_()
            total = sum((each.sum() for each in self.values(raw).values()), raw.new_zeros(()))
            slopes = torch.autograd.grad(total, raw, create_graph=True)[0]
        return (self._rescaled * slopes.abs().clamp(min=1e-300).log()).sum()


def maximise(objective: Callable[[Tensor, Tensor], Tensor], start: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's own optimum from ``(rows, size)`` starts, and its value, which is −∞ if the search failed.

    ``objective`` takes some of the rows' points, and which rows they are.
    """
    # This module depends on SciPy's internals, so a change there must not stop the rest of priceprobe loading.
    from botorch.optim.batched_lbfgs_b import fmin_l_bfgs_b_batched

    worst = 1e30

    def loss(points: Any, batch_indices: list[int]) -> tuple[Any, Any]:
        with torch.enable_grad():
            raw = start.new_tensor(points).requires_grad_()
            value = -objective(raw, torch.tensor(batch_indices, device=start.device))
            slope = torch.autograd.grad(value.sum(), raw)[0]
        valid = value.isfinite() & slope.isfinite().all(-1)
        return value.detach().where(valid, worst).cpu().numpy(), slope.where(valid[:, None], 0).cpu().numpy()

    points, losses, _ = fmin_l_bfgs_b_batched(loss, start.cpu().numpy(), maxiter=_ITERATIONS, pass_batch_indices=True)
    value = -start.new_tensor(losses)
    return start.new_tensor(points), value.where(value > -worst, -math.inf)
