"""A Pyro program as a log density on flat vectors, for many particles and runs at once."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyro
import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import biject_to, constraints
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from priceprobe.core.errors import ModelError
from priceprobe.models.inference.batching import Many, agrees, over
from priceprobe.seeding import double_precision

Function = Callable[[Tensor, Tensor, Tensor], Tensor]

#: Numbers worked on at once, as particles × prices. More would leave the processor's cache.
_AT_ONCE = 200_000


@dataclass(frozen=True)
class Latent:
    """Where a latent site stands in the flat vector. A continuous one is there without its constraint."""

    at: slice
    shape: torch.Size
    dtype: torch.dtype
    #: The least and greatest value, if it is discrete.
    span: tuple[float, float] | None = None
    one_hot: bool = False


@contextmanager
def running() -> Iterator[None]:
    """Users' programs run in float64, and without Pyro's checks, which ``vmap`` cannot trace."""
    with double_precision(), pyro.validation_enabled(False):
        yield


class _InDouble(TorchFunctionMode):
    """Raises to float64 the float32 tensors that a program brings from outside, which matrix products will not mix."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def raised(tensor: Tensor) -> Tensor:
            return tensor.double() if tensor.dtype == torch.float32 else tensor

        args, kwargs = tree_map_only(Tensor, raised, (args, kwargs or {}))
        return function(*args, **kwargs)


def _in_double(function: Function, *arguments: Tensor) -> Tensor:
    with _InDouble():
        return function(*arguments)


def _mixes_dtypes(error: RuntimeError) -> bool:
    message = str(error).lower()
    return "float" in message and "double" in message


def returned(value: Any, x: Tensor) -> Tensor:
    if not isinstance(value, Tensor) or value.shape != x.shape:
        given = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise ModelError(f"The program returned {given}; it must return a tensor with the demand at each price.")
    return value.to(x.dtype)


def _is_latent(site: Any) -> bool:
    return site["type"] == "sample" and not site["is_observed"] and not site_is_subsample(site)


def _base(support: Any) -> Any:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def _ends(support: Any) -> list[Any]:
    return [getattr(_base(support), "lower_bound", -math.inf), getattr(_base(support), "upper_bound", math.inf)]


def _span(support: Any, value: Tensor) -> tuple[float, float]:
    """An end that is a tensor may depend on other sites, so it is left open here and checked at each point."""
    if _base(support) is constraints.boolean:
        return 0, 1
    if _base(support) is constraints.one_hot:
        return 0, value.shape[-1] - 1
    low, high = _ends(support)
    return -math.inf if isinstance(low, Tensor) else low, math.inf if isinstance(high, Tensor) else high


def _flatten(site: Any) -> Tensor:
    support = site["fn"].support
    if not support.is_discrete:
        return biject_to(support).inv(site["value"])
    return site["value"].argmax(-1) if _base(support) is constraints.one_hot else site["value"]


def _possible(distribution: Any) -> Tensor | None:
    """Whether its probabilities, if it has any, lie in [0, 1]. Torch would clip them as if nothing were wrong."""
    while distribution is not None:
        chance = vars(distribution).get("probs")
        if chance is not None:
            return ((chance >= 0) & (chance <= 1)).all()
        distribution = vars(distribution).get("base_dist")
    return None


class _Scored(Messenger):
    """Runs a program at one flat vector, and sums its log prior and log likelihood."""

    def __init__(self, latents: dict[str, Latent], flat: Tensor) -> None:
        super().__init__()
        self.latents, self.flat = latents, flat
        self.values: dict[str, Tensor] = {}
        self.log_prior = self.log_likelihood = flat.new_zeros(())

    def _pyro_sample(self, site: Any) -> None:
        if not _is_latent(site):
            return
        if site["name"] not in self.latents:
            raise _changing_sites(site["name"])
        latent = self.latents[site["name"]]
        value = self.flat[latent.at].reshape(latent.shape)
        if latent.span is None:
            transform, free = biject_to(site["fn"].support), value
            value = transform(free)
            self.log_prior = self.log_prior + transform.log_abs_det_jacobian(free, value).sum()
        elif math.isinf(latent.span[1] - latent.span[0]):
            self.log_prior = torch.where(site["fn"].support.check(value).all(), self.log_prior, -math.inf)
        elif latent.one_hot:
            value = value[..., None] == torch.arange(latent.span[1] + 1, device=value.device)
        site["value"], site["done"] = value.to(latent.dtype), True

    def _pyro_post_sample(self, site: Any) -> None:
        if site_is_subsample(site):
            return
        distribution, value = site["fn"], site["value"]
        if site["infer"].get("_deterministic"):
            self.values[site["name"]] = value
            return
        possible = _possible(distribution)
        score = scale_and_mask(distribution.log_prob(value), site["scale"], site["mask"]).sum()
        score = score if possible is None else torch.where(possible, score, -math.inf)
        if site["is_observed"]:
            self.log_likelihood = self.log_likelihood + score
        else:
            self.log_prior, self.values[site["name"]] = self.log_prior + score, value


def _changing_sites(name: str) -> ModelError:
    return ModelError(
        f"The program samples {name!r} only some of the time, or in a shape that changes. "
        "Sample every site each time, and choose between them with torch.where."
    )


class Program:
    """``function`` on the scaled prices ``x``. Its latent sites are found by running it on made-up counts."""

    def __init__(self, function: Function, x: Tensor) -> None:
        self.function, self.x = function, x
        #: The counts behind `prior_draws`: half of the visitors bought, at every price.
        self.made_up = 2 * torch.ones_like(x), torch.ones_like(x)
        #: The names of its ``pyro.param`` sites, which no inference here learns.
        self.constants: list[str] = []
        try:
            sites = self._trace(*self.made_up)
        except RuntimeError as error:
            if not _mixes_dtypes(error):
                raise
            self.function = partial(_in_double, function)
            sites = self._trace(*self.made_up)
        if not any(site["is_observed"] and not site["infer"].get("_deterministic") for site in sites.values()):
            raise ModelError("The program observes nothing, so it cannot learn; pass obs=sales to a pyro.sample.")
        self.latents: dict[str, Latent] = {}
        self.size = 0
        for name, site in sites.items():
            if _is_latent(site):
                value, flat, support = site["value"], _flatten(site), site["fn"].support
                span = _span(support, value) if support.is_discrete else None
                at = slice(self.size, self.size + flat.numel())
                one_hot = span is not None and flat.ndim < value.ndim
                dtype = x.dtype if value.is_floating_point() else value.dtype
                self.latents[name], self.size = Latent(at, flat.shape, dtype, span, one_hot), at.stop
        if not self.size:
            raise ModelError("The program has nothing to learn; give each unknown a prior with pyro.sample.")
        self._require_steady_ranges(sites)
        #: Whether ``vmap`` can run it over particles, and over runs as well.
        self.over_particles = self.over_runs = False

    def _require_steady_ranges(self, sites: dict[str, Any]) -> None:
        """Particles from made-up counts could not reach the values that a discrete site has under the real ones."""
        ranged = [name for name, latent in self.latents.items() if latent.span and math.isinf(latent.span[1])]
        if not ranged:
            return
        same = pyro.condition(self.function, {name: sites[name]["value"] for name in self.latents})
        others = self._trace(2 * self.made_up[0], 2 * self.made_up[1], same)
        for name in ranged:
            here, there = (torch.as_tensor(_ends(each[name]["fn"].support)[1]) for each in (sites, others))
            if not torch.equal(here, there):
                raise ModelError(
                    f"The range of the discrete site {name!r} depends on the counts. Sum it out: a binomial of a "
                    "binomial, for one, is a binomial with the two chances multiplied."
                )

    def spans(self) -> Tensor:
        """``(2, size)`` least and greatest value of each discrete coordinate, and NaN for the continuous ones."""
        found = self.x.new_full((2, self.size), math.nan)
        for latent in self.latents.values():
            if latent.span is not None:
                found[:, latent.at] = found.new_tensor(latent.span)[:, None]
        return found

    def shaped_by_counts(self) -> bool:
        """Whether its latent sites depend on which prices have been tried."""
        untried = torch.arange(len(self.x), device=self.x.device) > 0 if len(self.x) > 1 else 1
        sites = self._trace(self.made_up[0] * untried, self.made_up[1] * untried)
        shapes = {name: _flatten(site).shape for name, site in sites.items() if _is_latent(site)}
        return any(shapes.get(name, latent.shape) != latent.shape for name, latent in self.latents.items())

    def prior_draws(self, n: int) -> Tensor:
        """``(n, size)``. Torch cannot sample under ``vmap``, so these are drawn one by one."""
        rows = []
        for _ in range(n):
            flat = {name: _flatten(site) for name, site in self._trace(*self.made_up).items() if _is_latent(site)}
            for name in flat.keys() ^ self.latents.keys():
                raise _changing_sites(name)
            for name, latent in self.latents.items():
                if flat[name].shape != latent.shape:
                    raise _changing_sites(name)
            rows.append(torch.cat([flat[name].flatten().to(self.x) for name in self.latents]))
        return torch.stack(rows)

    def vectorise(self, draws: Tensor) -> None:
        """Find how much of the work ``vmap`` can do, by trying it on ``(2, n, size)`` points."""
        arguments = draws, self.x, *(each.expand(2, -1) for each in self.made_up)
        with running():
            expected = self._many(False, False)(*arguments)
            self.over_particles = agrees(self._many(True, False), expected, *arguments)
            self.over_runs = self.over_particles and agrees(self._many(True, True), expected, *arguments)

    def evaluate(self, flat: Tensor, visitors: Tensor, sales: Tensor, x: Tensor | None = None) -> tuple[Tensor, ...]:
        """Log prior and log likelihood ``(runs, n)``, and the result ``(runs, n, prices)``, at ``(runs, n, size)``."""
        many, rows = (
            self._many(self.over_particles, self.over_runs),
            max(1, _AT_ONCE // flat.shape[1] // sales.shape[1]),
        )
        with running():
            pieces = zip(flat.split(rows), visitors.split(rows), sales.split(rows), strict=True)
            parts = [many(points, self.x if x is None else x, *counts) for points, *counts in pieces]
        prior, likelihood, result = (torch.cat(each) for each in zip(*parts, strict=True))
        valid = (prior + likelihood).isfinite() & result.sum(-1).isfinite()
        return prior.nan_to_num(-math.inf, -math.inf, -math.inf), likelihood.where(valid, -math.inf), result

    def values(self, flat: Tensor, visitors: Tensor, sales: Tensor) -> dict[str, Tensor]:
        """Each latent and deterministic site's ``(n, ...)`` values at ``(n, size)`` points, in one run."""

        def one(point: Tensor) -> dict[str, Tensor]:
            with _Scored(self.latents, point) as scored:
                self.function(self.x, visitors, sales)
            return scored.values

        with running():
            names = list(one(flat[0]))
            found = over(lambda point: tuple(one(point).values()), (True,), self.over_particles)(flat)
        return dict(zip(names, found, strict=True))

    def _many(self, over_particles: bool, over_runs: bool) -> Many:
        particles = over(partial(_score, self.function, self.latents), (True, False, False, False), over_particles)
        return over(particles, (True, False, True, True), over_runs)

    def _trace(self, visitors: Tensor, sales: Tensor, function: Function | None = None) -> dict[str, Any]:
        with running(), torch.no_grad():
            nodes = pyro.poutine.trace(function or self.function).get_trace(self.x, visitors, sales).nodes
        returned(nodes["_RETURN"]["value"], self.x)
        self.constants = [name for name, site in nodes.items() if site["type"] == "param"]
        return {name: site for name, site in nodes.items() if site["type"] == "sample"}


def _score(function: Function, latents: dict[str, Latent], flat: Tensor, x: Tensor, *counts: Tensor) -> Any:
    with _Scored(latents, flat) as scored:
        result = returned(function(x, *counts), x)
    return scored.log_prior, scored.log_likelihood, result
