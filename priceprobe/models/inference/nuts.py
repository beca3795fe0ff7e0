"""Pyro's No-U-Turn sampler: its settings, its chains and their diagnostics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyro.infer
import torch
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from torch import Tensor

from priceprobe.core.checks import as_count, as_number
from priceprobe.core.errors import InputError

_HIGHEST_R_HAT = 1.05


@dataclass(frozen=True)
class Chains:
    """Posterior draws of parameters by name, each ``(chains, draws, ...)``. NUTS also says which are ``diverging``."""

    draws: dict[str, Tensor]
    diverging: Tensor | None = None

    @property
    def divergences(self) -> int:
        return 0 if self.diverging is None else int(self.diverging.sum())

    def table(self) -> pd.DataFrame:
        """A row per number: its posterior median as ``value``, and ``sd``, ``r_hat`` and ``ess``."""
        flat = torch.cat([each.reshape(*each.shape[:2], -1).double() for each in self.draws.values()], -1).cpu()
        columns = {"value": flat.flatten(0, 1).median(0).values, "sd": flat.flatten(0, 1).std(0)}
        columns |= {"r_hat": split_gelman_rubin(flat), "ess": effective_sample_size(flat)}
        rows = [row for name, each in self.draws.items() for row in element_names(name, each.shape[2:])]
        return pd.DataFrame({name: values.numpy() for name, values in columns.items()}, rows)

    def concerns(self) -> list[str]:
        worst = self.table()["r_hat"].max()
        if not self.divergences and not worst > _HIGHEST_R_HAT:
            return []
        return [
            f"NUTS may not have converged: R-hat up to {worst:.2f}, {self.divergences} divergences. "
            "Raise warmup=, draws= or target_accept= in pp.NUTS(...), or tighten the priors."
        ]

    def to_arviz(self) -> Any:
        try:
            import arviz
        except ImportError:
            raise InputError("to_arviz needs ArviZ; install priceprobe with its 'arviz' extra.") from None
        posterior = {name: each.cpu().numpy() for name, each in self.draws.items()}
        statistics = None if self.diverging is None else {"diverging": self.diverging.numpy()}
        return arviz.from_dict(posterior=posterior, sample_stats=statistics)


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """A name for each number of a tensor."""
    return [name] if np.prod(shape) == 1 else [f"{name}{list(index)}" for index in np.ndindex(*shape)]


@dataclass(frozen=True)
class NUTS:
    """Settings for ``train=``, in place of ``"nuts"``.

    Attributes:
        chains: Independent chains, run one after another.
        draws: Draws kept from each chain, after ``warmup`` more.
        max_tree_depth: A draw takes at most 2 to this power steps.
        target_accept: Higher gives smaller steps, and fewer divergences.
    """

    chains: int = 2
    draws: int = 200
    warmup: int = 150
    max_tree_depth: int = 6
    target_accept: float = 0.8

    def __post_init__(self) -> None:
        for name, low in {"chains": 1, "draws": 4, "warmup": 0, "max_tree_depth": 1}.items():
            object.__setattr__(self, name, as_count(getattr(self, name), name, low))
        as_number(self.target_accept, "target_accept", 0.01, 0.999)

    def run(self, arguments: tuple[Any, ...], start: Callable[[], Any] = lambda: None, **target: Any) -> Chains:
        """Sample a ``model=`` given its ``arguments``, or a ``potential_fn=`` from points that ``start`` gives."""
        found, diverging = [], torch.zeros(self.chains, self.draws, dtype=torch.bool)
        for index in range(self.chains):
            kernel = pyro.infer.NUTS(
                **target, max_tree_depth=self.max_tree_depth, target_accept_prob=self.target_accept
            )
            chain = pyro.infer.MCMC(kernel, self.draws, self.warmup, initial_params=start(), disable_progbar=True)
            with torch.enable_grad():
                chain.run(*arguments)
            found.append(chain.get_samples())
            diverging[index, chain.diagnostics()["divergences"]["chain 0"]] = True
        return Chains({name: torch.stack([each[name] for each in found]).detach() for name in found[0]}, diverging)
