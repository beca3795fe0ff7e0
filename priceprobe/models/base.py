"""What every model shares: a price list, running totals per run, and the two ways to ask for a posterior."""

import copy
import html
import inspect
import os
from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import Model
from botorch.posteriors import Posterior
from botorch.posteriors.ensemble import EnsemblePosterior
from torch import Tensor

from priceprobe.core.checks import TIE, as_amounts, as_count, as_counts, as_prices, positions
from priceprobe.core.errors import InputError
from priceprobe.outcomes import Ledger, Outcomes
from priceprobe.seeding import seeded

#: Draws behind a BoTorch posterior that has no closed form.
ENSEMBLE = 1024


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


class PriceModel(Model):
    """A posterior over one quantity per price, usually demand, for a batch of independent runs.

    A subclass implements `belief`. It reads ``self.visitors`` and ``self.sales``, both ``(runs, prices)``, and
    may keep what it works out in ``self.cache``, which is emptied whenever the data changes. Implementing
    `curves` as well lets it predict between the listed prices.

    A new model has no batch dimension in its public results. It gains one from `reset`, or from a first
    `update` with a row of counts per run.
    """

    prices: Tensor
    #: The scaled prices.
    x: Tensor
    visitors: Tensor
    sales: Tensor

    _options: dict[str, Any]
    #: Whether it gives each block a level of its own.
    separates_blocks = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # The arguments are kept, so that any subclass can be rebuilt on other prices or saved.
        model = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        given = dict(zip(names, args, strict=False)) | kwargs
        model.__dict__["_options"] = {name: value for name, value in given.items() if name != names[0]}
        return model

    def __init__(self, prices: Any) -> None:
        super().__init__()
        listed = as_prices(prices)
        #: The largest price. Kernels and priors see prices divided by it.
        self.scale = float(listed.max()) or 1.0
        self.register_buffer("prices", torch.from_numpy(listed))
        self.register_buffer("x", self.scaled(self.prices))
        self.register_buffer("visitors", torch.zeros(1, len(listed), dtype=torch.float64))
        self.register_buffer("sales", torch.zeros(1, len(listed), dtype=torch.float64))
        self.cache: dict[str, Any] = {}
        #: Warm starts for iterative methods. They outlive new data, and affect speed rather than the answer.
        self.warm: dict[str, Any] = {}
        #: What depends on the prior alone.
        self.static: dict[str, Any] = {}
        self._batched = False
        self._ledger = Ledger()

    @abstractmethod
    def belief(self) -> Belief:
        """The posterior at the listed prices."""

    def curves(self, n: int, prices: Tensor) -> Tensor:
        """``(n, runs, len(prices))`` independent joint draws at ``prices``, in the user's currency."""
        listed = positions(prices, self.prices.cpu().numpy())
        return self.belief().sample((n,))[..., listed]

    def scaled(self, prices: Tensor) -> Tensor:
        """Prices over the largest listed one, rounded so that cents and dollars give the very same numbers."""
        ratio = prices / self.scale
        return ratio + (ratio.round(decimals=12) - ratio).detach()

    @property
    def runs(self) -> int:
        return len(self.visitors)

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size([self.runs] if self._batched else [])

    @property
    def num_outputs(self) -> int:
        return 1

    def like(self, prices: Any = None, **changes: Any) -> Self:
        """A model with this one's settings and no data, on the same prices or on others."""
        return type(self)(self.prices if prices is None else prices, **self._options | changes)

    def extended(self, prices: Any) -> Self:
        """A copy that keeps this model's data, on ``prices`` and on any of its own that the data needs."""
        wanted, own = as_prices(prices), self.prices.cpu().numpy()
        if not self.visitors.any():
            return self.like(wanted)
        new = wanted[~np.isclose(wanted[:, None], own, rtol=TIE, atol=0).any(1)]
        if not new.size:
            return copy.deepcopy(self)
        model = self.like(np.append(own, new)).reset(self.runs if self._batched else None)
        for block in self._blocks_held():
            model.observe(block.moved(torch.arange(len(own)), len(model.prices)))
        return model

    def _blocks_held(self) -> list[Outcomes]:
        return [Outcomes(self.visitors, self.sales)]

    def save(self, path: str | os.PathLike[str], counts: bool = True) -> None:
        """Write the settings, and with ``counts`` the data, as JSON for `models.load`."""
        from priceprobe.models.saving import save

        save(self, path, counts)

    def reset(self, runs: int | None = None) -> Self:
        """Forget all data, and hold ``runs`` independent runs (``None``: one, with no batch dimension)."""
        self.visitors = self.prices.new_zeros(1 if runs is None else as_count(runs, "runs"), len(self.prices))
        self.sales = torch.zeros_like(self.visitors)
        self._batched = runs is not None
        self._ledger = Ledger()
        self.cache, self.warm = {}, {}
        return self

    def spread(self, runs: int) -> Self:
        """Make ``runs`` runs that each start from the data this model holds."""
        totals = self._spreadable(runs)
        self.reset(runs)
        if totals.visitors.any():
            self.observe(totals)
        return self

    def _spreadable(self, runs: int) -> Outcomes:
        if self.runs not in (1, runs):
            raise InputError(f"This model holds {self.runs} runs, not 1 or {runs}; pass one with a single run.")
        return Outcomes(self.visitors.expand(runs, -1).clone(), self.sales.expand(runs, -1).clone())

    def update(
        self, visitors: Any, sales: Any, block: Hashable | None = None, age: int | None = None, timed: bool = True
    ) -> Self:
        """Add one block's counts, of shape ``(prices,)`` or ``(runs, prices)``.

        A ``block`` label seen before revises that block. ``age`` says how many blocks ago it ran, where sales
        may still be on their way. Blocks that are not ``timed``, such as villages, have no order.
        """
        counts = as_counts(visitors, sales, self.prices.cpu().numpy())
        shown, sold = (torch.from_numpy(each).to(self.prices) for each in counts)
        age = None if age is None else as_count(age, "age", low=0)
        label = None if block is None else str(block)
        if shown.ndim == 2 and not self._batched:
            self.spread(len(shown))
        if shown.shape not in (self.prices.shape, self.visitors.shape):
            raise InputError(f"Counts of shape {tuple(shown.shape)} do not fit {tuple(self.visitors.shape)}.")
        self.observe(Outcomes(shown.expand_as(self.visitors), sold.expand_as(self.visitors), label, age, timed=timed))
        # Only a policy trades exactness for speed. A user gets an answer that depends on the data alone.
        self.warm.clear()
        return self

    def observe(self, outcomes: Outcomes) -> None:
        """Add outcomes that are already checked, with the batch dimension."""
        self.absorb(self._ledger.increment(outcomes))

    def observe_revisions(self, revisions: list[Outcomes]) -> None:
        """Add one block, given as it stood at each age. For most models only the last matters."""
        self.observe(replace(revisions[-1], block=None))

    def absorb(self, increment: Outcomes) -> None:
        """Add to the running totals. A model with statistics of its own extends this."""
        self.visitors.add_(increment.visitors)
        self.sales.add_(increment.sales)
        self.cache.clear()

    def sample(self, n: int, seed: int | None = None, prices: Any = None) -> Tensor:
        """``(n, *batch_shape, prices)`` independent posterior curves, at the listed prices by default."""
        at = self.prices if prices is None else self.prices.new_tensor(as_amounts(prices, "prices").reshape(-1))
        with seeded(seed, self.prices.device):
            draws = self.curves(as_count(n, "n"), at)
        return draws if self._batched else draws[:, 0]

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Posterior:
        """BoTorch's protocol. ``X`` is ``(..., q, 1)`` prices in the user's currency."""
        if X.ndim < 2 or X.shape[-1] != 1:
            raise InputError(f"X has shape {tuple(X.shape)}; give prices as (..., q, 1).")
        if observation_noise is not False or output_indices not in (None, [0]):
            raise InputError("This posterior has one noise-free output; drop observation_noise and output_indices.")
        posterior = self._posterior(X[..., 0].to(self.prices))
        return posterior if posterior_transform is None else posterior_transform(posterior)

    def _posterior(self, prices: Tensor) -> Posterior:
        # One fixed seed makes an acquisition a deterministic function of X, as BoTorch's optimisers require.
        with seeded(0, self.prices.device):
            draws = self.curves(ENSEMBLE, prices.flatten())
        run, point = self._index(prices)
        return EnsemblePosterior(draws[:, run, point].movedim(0, -2)[..., None])

    def _index(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        """Indices that broadcast the runs against the batch dimensions of ``(..., q)`` prices."""
        run = torch.arange(self.runs, device=prices.device).reshape(*self.batch_shape, 1)
        return run, torch.arange(prices.numel(), device=prices.device).reshape(prices.shape)

    def get_extra_state(self) -> dict[str, Any]:
        """What ``state_dict`` holds besides tensors, as plain lists and dicts."""
        return {"batched": self._batched, "ledger": self._ledger.state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._batched, self._ledger = state["batched"], Ledger.from_state(state["ledger"], self.prices)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        self.reset(len(state_dict[prefix + "visitors"])).static = {}
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self.scale = float(self.prices.max()) or 1.0

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.cache, self.warm, self.static = {}, {}, {}
        return super()._apply(fn, recurse)

    def _repr_html_(self) -> str:
        belief = self.belief()
        columns = {"price": self.prices, "visitors": self.visitors[0], "sales": self.sales[0]}
        columns |= {"mean": belief.mean[0], "sd": belief.variance[0].sqrt()}
        table = pd.DataFrame({name: values.tolist() for name, values in columns.items()})
        first = ", of which the first is shown" * (self.runs > 1)
        rows = table.to_html(index=False, max_rows=30, float_format="{:.4g}".format)
        return f"<p>{html.escape(repr(self))}{first}</p>{rows}"

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({len(self.prices)} prices, {self.runs} run(s), "
            f"{self.visitors.sum():,.0f} visitors, {self.sales.sum():,.0f} sales)"
        )
