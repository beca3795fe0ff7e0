"""A Pyro program as a catalog's model, and the default hierarchy as such a program."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoLowRankMultivariateNormal
from torch import Tensor

from priceprobe.core.checks import as_count
from priceprobe.core.errors import ModelError, NumericalError, NumericalWarning
from priceprobe.core.groups import Groups
from priceprobe.models.catalog.base import CatalogModel, Drawn
from priceprobe.models.catalog.basis import TERMS, basis
from priceprobe.models.catalog.sharing import Sharing
from priceprobe.models.inference.nuts import NUTS

#: Takes the groups, and ``(groups, prices)`` whole visitors and sales, and returns the demand there.
Program = Callable[[Groups, Tensor, Tensor], Tensor]

_NUTS = NUTS(max_tree_depth=7)
_GUIDE_DRAWS, _GUIDE_RANK = 1000, 10
#: Adam's step at the start of a variational fit, and the share of it that is left at the end.
_STEP, _DECAY = 0.05, 0.05
#: In log odds of a group's rank, the width of the switch from close to loose.
_SWITCH = 0.2


@dataclass(frozen=True)
class PyroHierarchy(CatalogModel):
    """Any Pyro model that sees all groups at once.

    Args:
        program: Takes the `Groups`, visitors and sales, and returns the demand. All three are ``(groups, prices)``, by
            ascending price, and the padding of a short list has no visitors.
        inference: A `NUTS`; or for a large catalog, the number of steps of a variational fit, which is rougher.
    """

    program: Program
    inference: NUTS | int = _NUTS

    def __post_init__(self) -> None:
        if not callable(self.program):
            raise ModelError(f"program must be a function of the groups, visitors and sales, not {self.program!r}.")
        if not isinstance(self.inference, NUTS):
            as_count(self.inference, "inference, unless it is a pp.NUTS,")

    def posterior(self, groups: Groups, visitors: Tensor, sales: Tensor, earlier: Any = None) -> Drawn:
        counts = zip((visitors - sales).round() + sales.round(), sales.round(), strict=True)
        return Drawn(groups, torch.stack([self._demand((groups, *each)) for each in counts], 1))

    def _demand(self, arguments: tuple[Groups, Tensor, Tensor]) -> Tensor:
        shape = arguments[1].shape
        with pyro.get_param_store().scope():
            trace = poutine.trace(self.program).get_trace(*arguments)
            if getattr(trace.nodes["_RETURN"]["value"], "shape", None) != shape or not trace.observation_nodes:
                raise ModelError(
                    f"The program must observe the sales, and return demand of shape (groups, prices) = {tuple(shape)}."
                )
            latents = (
                self._by_nuts(self.inference, arguments)
                if isinstance(self.inference, NUTS)
                else self._by_guide(self.inference, arguments)
            )
            with torch.no_grad():
                found = torch.stack([poutine.condition(self.program, each)(*arguments) for each in latents]).double()
        if not found.isfinite().all():
            raise NumericalError("The program gave demand that is NaN or infinite; check its priors.")
        if found.min() < 0 or found.max() > 1:
            raise ModelError(f"The program gave demand from {found.min():g} to {found.max():g}; return probabilities.")
        return found

    def _by_nuts(self, nuts: NUTS, arguments: tuple[Any, ...]) -> list[dict[str, Tensor]]:
        chains = nuts.run(arguments, model=self.program)
        for concern in chains.concerns():
            warnings.warn(concern, NumericalWarning, stacklevel=2)
        draws = {name: each.flatten(0, 1) for name, each in chains.draws.items()}
        return [{name: each[index] for name, each in draws.items()} for index in range(nuts.chains * nuts.draws)]

    def _by_guide(self, steps: int, arguments: tuple[Any, ...]) -> list[dict[str, Tensor]]:
        guide = AutoLowRankMultivariateNormal(self.program, rank=_GUIDE_RANK)
        optimiser = pyro.optim.ClippedAdam({"lr": _STEP, "lrd": _DECAY ** (1 / steps)})
        fit = SVI(self.program, guide, optimiser, Trace_ELBO())
        with torch.enable_grad():
            for _ in range(steps):
                fit.step(*arguments)
        with torch.no_grad():
            return [guide(*arguments) for _ in range(_GUIDE_DRAWS)]


def hierarchy(groups: Groups, visitors: Tensor, sales: Tensor, sharing: Sharing = Sharing()) -> Tensor:  # noqa: B008
    """The model of `Pooled`, for groups that do not stand alone.

    Each covariance has an inverse Wishart prior here. `Pooled` works at one value of each, near the posterior's mode.
    """

    def normal(name: str, *shape: int) -> Tensor:
        return pyro.sample(name, dist.Normal(visitors.new_zeros(shape), 1).to_event(len(shape)))

    def root(name: str, guess: Tensor) -> Tensor:
        """By Bartlett's decomposition."""
        terms = len(guess)
        freedom = sharing.firmness + terms - 1 - torch.arange(terms).to(guess)
        diagonal = pyro.sample(f"{name} scale", dist.Chi2(freedom).to_event(1)).sqrt()
        factor = normal(f"{name} correlation", terms, terms).tril(-1) + diagonal.diag()
        return sharing.firmness**0.5 * guess @ torch.linalg.inv(factor).mT

    terms = sharing.mean + sharing.roots("catalog")[0] @ normal("catalog", TERMS)
    for name, codes in groups.layers.items():
        effects = normal(f"{name} effects", codes.max() + 1, TERMS) @ root(f"{name}", sharing.roots("feature")[0]).mT
        terms = terms + effects[codes]
    close, loose = (root(kind, sharing.roots(kind)[0]) for kind in ("close", "loose"))
    share = pyro.sample("share loose", dist.Beta(*visitors.new_tensor(sharing.kinds[1::-1])))
    # A uniform rank picks the kind. The switch is made smooth, so that NUTS can take a group across.
    is_loose = (
        (share.logit() - dist.Normal(0, 1).cdf(normal("rank", len(groups), 1)).logit(1e-12)) / _SWITCH
    ).sigmoid()
    own = normal("own", len(groups), TERMS)
    terms = terms + (own @ close.mT).lerp(own @ loose.mT, is_loose)
    quirks = root("quirk", visitors.new_full((1, 1), sharing.quirk)) * normal("quirks", *visitors.shape)
    logits = (basis(groups) @ terms[..., None])[..., 0] + quirks
    pyro.sample("sales", dist.Binomial(visitors, logits=logits).to_event(2), obs=sales)
    return logits.sigmoid()
