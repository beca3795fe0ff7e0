"""What every model shares: a price list, running totals per run, and the two ways to ask for a posterior."""

import copy
import html
import os
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from botorch.posteriors import Posterior
from botorch.posteriors.ensemble import EnsemblePosterior
from torch import Tensor

from priceprobe.core.checks import TIE, Array, as_amounts, as_count, as_counts, as_prices, positions
from priceprobe.core.errors import InputError, ModelError
from priceprobe.core.mechanisms import POSTED
from priceprobe.models import saving
from priceprobe.models.beliefs import Belief
from priceprobe.models.caching import until_prior_changes
from priceprobe.models.effective import EffectiveCounts
from priceprobe.models.inference.gaussian import sample_moments
from priceprobe.models.inference.nuts import Chains
from priceprobe.models.protocol import BoTorchProtocol
from priceprobe.models.settings import SCALE, Configured, is_built_in, on_scale
from priceprobe.models.training import Method, Training
from priceprobe.outcomes import Ledger, Outcomes
from priceprobe.seeding import seeded

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Draws behind a BoTorch posterior that has no closed form.
ENSEMBLE = 1024
_PLOT_DRAWS = 1000


class PriceModel(Configured, BoTorchProtocol):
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
    #: The `ValueModel` that goes with it into a policy, a live test or a file, if any. See `Valued`.
    value_model: Any

    #: The way of selling that it models.
    mechanism = POSTED
    #: Whether it gives each block a level of its own.
    separates_blocks = False
    #: Whether its scale stays when a dearer price is added, so that its priors keep their meaning.
    keeps_scale = True

    def __init__(self, prices: Any) -> None:
        super().__init__()
        listed = as_prices(prices)
        #: Kernels and priors see prices divided by this. It is the largest price, unless that was added later.
        self.scale = (SCALE.get() if self.keeps_scale else None) or float(listed.max()) or 1.0
        self.register_buffer("prices", torch.from_numpy(listed))
        self.register_buffer("x", self.scaled(self.prices))
        self.register_buffer("visitors", torch.zeros(1, len(listed), dtype=torch.float64))
        self.register_buffer("sales", torch.zeros(1, len(listed), dtype=torch.float64))
        self.register_module("value_model", None)
        self.cache: dict[Any, Any] = {}
        self._prior_cache: dict[Any, Any] = {}
        self._warm_starts: dict[str, Any] = {}
        self._batched = False
        self._ledger = Ledger()

    @abstractmethod
    def belief(self) -> Belief:
        """The posterior at the listed prices."""

    def curves(self, n: int, prices: Tensor) -> Tensor:
        """``(n, runs, len(prices))`` independent joint draws at ``prices``, in the user's currency."""
        listed = positions(prices, self.prices.cpu().numpy())
        return self.belief().sample((n,))[..., listed]

    def effective_counts(self) -> EffectiveCounts:
        """The counts that the posterior rests on. A model that discounts or forgets some says so here."""
        ascending, order = self._sorting()
        return EffectiveCounts(self.x[ascending], self.visitors[:, ascending], self.sales[:, ascending], order=order)

    @until_prior_changes
    def _sorting(self) -> tuple[Tensor | slice, Tensor | slice]:
        """Indices from the listed order to the ascending one, and back."""
        return (slice(None),) * 2 if (self.x.diff() > 0).all() else (self.x.argsort(), self.x.argsort().argsort())

    def concerns(self, run: int = 0) -> list[str]:
        """What went less than well in fitting one run, in words."""
        return []

    def chains(self, run: int = 0) -> Chains:
        """Posterior draws of the model's parameters in one run."""
        raise ModelError(f"A {type(self).__name__} keeps no draws of its parameters; fit it with train='nuts'.")

    def learn(self, batches: "Sequence[PriceModel]", method: Method) -> Training:
        """Hyperparameters shared by every run of ``batches``, which differ from this model only in their data."""
        raise ModelError(f"A {type(self).__name__} has no hyperparameters for train= to learn; drop train=.")

    def scaled(self, prices: Tensor) -> Tensor:
        """Prices over `scale`, rounded so that cents and dollars give the very same numbers."""
        ratio = prices / self.scale
        return ratio + (ratio.round(decimals=12) - ratio).detach()

    @property
    def runs(self) -> int:
        return len(self.visitors)

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size([self.runs] if self._batched else [])

    def like(self, prices: Any = None, **changes: Any) -> Self:
        """A model with this one's settings and no data, on the same prices or on others."""
        with on_scale(self.scale) if prices is None else nullcontext():
            model = self._remade(self.prices if prices is None else prices, changes)
        if self.value_model is not None:
            model.value_model = self.value_model.like(prices)
        return model

    def extended(self, prices: Any) -> Self:
        """A copy that keeps this model's data, on ``prices`` and on any of its own that the data needs."""
        return self.widened(prices) if self.visitors.any() else self.like(as_prices(prices))

    def widened(self, prices: Any) -> Self:
        """A copy that lists ``prices`` as well as its own, with the same scale and data."""
        wanted, own = as_prices(prices), self.prices.cpu().numpy()
        new = wanted[~np.isclose(wanted[:, None], own, rtol=TIE, atol=0).any(1)]
        if not new.size:
            return copy.deepcopy(self)
        self._require_plain_state("take another price")
        merged = np.append(own, new)
        return self._rebuilt_on(np.sort(merged) if (np.diff(own) > 0).all() else merged)

    def _rebuilt_on(self, prices: Array) -> Self:
        with on_scale(self.scale):
            model = self.like(prices).to(self.prices.device).reset(self.runs if self._batched else None)
        place = torch.from_numpy(positions(self.prices, prices)).to(self.prices.device)
        for block in self._blocks_held() if self.visitors.any() else []:
            model.observe(block.moved(place, len(prices)))
        if self.value_model is not None:
            model.value_model = self.value_model.extended(prices)
        return model

    def _require_plain_state(self, purpose: str) -> None:
        """Refuse a user's model that its settings and its counts alone would not bring back."""
        if not is_built_in(type(self)) and not saving.alike(self, self._rebuilt_on(self.prices.cpu().numpy())):
            raise ModelError(
                f"This {type(self).__name__} holds more than its settings and its counts, so it cannot {purpose}; "
                "pass model.like() to start with no data, or override widened() and spread()."
            )

    def _blocks_held(self) -> list[Outcomes]:
        return [Outcomes(self.visitors, self.sales)]

    def save(self, path: str | os.PathLike[str], counts: bool = True) -> None:
        """Write the settings, and with ``counts`` the data, as JSON for `models.load`."""
        saving.save(self, path, counts)

    def reset(self, runs: int | None = None) -> Self:
        """Forget all data, and hold ``runs`` independent runs (``None``: one, with no batch dimension)."""
        self.visitors = self.prices.new_zeros(1 if runs is None else as_count(runs, "runs"), len(self.prices))
        self.sales = torch.zeros_like(self.visitors)
        self._batched = runs is not None
        self._ledger = Ledger()
        self.cache, self._warm_starts = {}, {}
        return self

    def spread(self, runs: int) -> Self:
        """Make ``runs`` runs that each start from the data this model holds."""
        if self.runs not in (1, runs):
            raise InputError(f"This model holds {self.runs} runs, not 1 or {runs}; pass one with a single run.")
        if self.runs == runs and self.visitors.any():
            self._batched, self._ledger = True, Ledger()
            return self
        if self.visitors.any():
            self._require_spreadable()
        totals = Outcomes(self.visitors.expand(runs, -1).clone(), self.sales.expand(runs, -1).clone())
        self.reset(runs)
        if totals.visitors.any():
            self._start_from(totals)
        return self

    def _require_spreadable(self) -> None:
        if type(self).spread is PriceModel.spread:
            self._require_plain_state("be copied to each run")

    def unbatched(self) -> Self:
        """Drop the batch dimension of a model with one run."""
        self._batched = self.runs > 1
        return self

    def _start_from(self, totals: Outcomes) -> None:
        self.observe(totals)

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
        self._warm_starts.clear()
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

    def gaussian_at(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        return sample_moments(self._ensemble(prices))

    def _plain_posterior(self, prices: Tensor) -> Posterior:
        return EnsemblePosterior(self._ensemble(prices)[..., None])

    def _ensemble(self, prices: Tensor) -> Tensor:
        """``(..., draws, q)`` at ``(..., q)`` prices."""
        prices = prices.to(self.prices)
        # One fixed seed makes an acquisition a deterministic function of X, as BoTorch's optimisers require.
        with seeded(0, self.prices.device):
            draws = self.curves(ENSEMBLE, prices.flatten())
        run, point = self._broadcast(prices)
        return draws[:, run, point].movedim(0, -2)

    def _broadcast(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        """Indices of the runs and of the flattened prices, which broadcast against each other."""
        run = torch.arange(self.runs, device=prices.device).reshape(*self.batch_shape, 1)
        return run, torch.arange(prices.numel(), device=prices.device).reshape(prices.shape)

    def plot(self, run: int = 0, ax: "Axes | None" = None) -> "Axes":
        """One run's posterior at the listed prices, with a 90% band and a few draws, over what was observed."""
        from priceprobe.analysis.plots import plot_model

        if not 0 <= as_count(run, "run", low=0) < self.runs:
            raise InputError(f"run={run} is not among this model's {self.runs}, which are numbered from 0.")
        with seeded(0, self.prices.device), torch.no_grad():
            draws = self.curves(_PLOT_DRAWS, self.prices)[:, run]
        columns = self.prices, draws, self.visitors[run], self._observed()[run]
        return plot_model(ax, self.mechanism, *(each.cpu().numpy() for each in columns))

    def _observed(self) -> Tensor:
        """``(runs, prices)`` the plain average of what the model predicts, or NaN with no data."""
        return self.sales / self.visitors

    def get_extra_state(self) -> dict[str, Any]:
        """What ``state_dict`` holds besides tensors, as plain lists and dicts."""
        return {"batched": self._batched, "ledger": self._ledger.state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._batched, self._ledger = state["batched"], Ledger.from_state(state["ledger"], self.prices)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        self.reset(len(state_dict[prefix + "visitors"]))._prior_cache.clear()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self.scale = float(self.prices.max() / self.x.max()) if self.prices.any() else 1.0

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.cache, self._prior_cache, self._warm_starts = {}, {}, {}
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts from the settings and the data alone."""
        return super().__getstate__() | {"cache": {}, "_prior_cache": {}, "_warm_starts": {}}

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
