"""Other libraries' models as price models. They fit one run at a time, so they suit small studies."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import pyro
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.model import Model
from gpytorch.mlls import ExactMarginalLogLikelihood
from pyro.infer import MCMC, NUTS
from torch import Tensor

from priceprobe.core.checks import as_count, as_number
from priceprobe.core.errors import NumericalWarning
from priceprobe.models.base import Belief, Draws, PriceModel
from priceprobe.seeding import derive, seeded

Program = Callable[[Tensor, Tensor, Tensor], Tensor]


class _Refitted(PriceModel):
    """A model whose fit is dear. It is renewed once the data has grown by the fraction ``refit``."""

    def __init__(self, prices: Any, refit: float) -> None:
        super().__init__(prices)
        self.refit = as_number(refit, "refit", low=0)

    @abstractmethod
    def _fit_run(self, visitors: Tensor, sales: Tensor) -> Any: ...

    def _fits(self, scheduled: bool) -> list[Any]:
        """One fit per run. Only a policy's `belief` may lag behind the data."""
        seen = float(self.visitors.sum())
        fits, seen_then = self.warm.get("fits", ([], -1.0))
        if scheduled and seen_then <= seen < seen_then * (1 + self.refit):
            return fits
        if "fits" not in self.cache:
            # Seeded by the data, so that the fit is the same whenever it is asked for.
            with torch.enable_grad(), seeded(derive(self.visitors.tolist(), self.sales.tolist()), self.prices.device):
                self.cache["fits"] = [self._fit_run(*run) for run in zip(self.visitors, self.sales, strict=True)]
            self.warm["fits"] = self.cache["fits"], seen
        return self.cache["fits"]


class BoTorchModel(_Refitted):
    """Any BoTorch GP on the purchase rates, fitted by ``fit_gpytorch_mll``.

    Args:
        build: Takes ``(n, 1)`` scaled prices, rates and noise variances (0.25 / visitors), and returns the GP.
        refit: A policy refits once the data has grown by this fraction. 0 refits after every update.
    """

    def __init__(self, prices: Any, build: Callable[..., Model] = SingleTaskGP, refit: float = 0.0) -> None:
        super().__init__(prices, refit)
        self.build = build

    def _fit_run(self, visitors: Tensor, sales: Tensor) -> Model | None:
        seen = visitors > 0
        if not seen.any():
            return None
        columns = self.x, sales / visitors, 0.25 / visitors
        model = self.build(*(each[seen, None] for each in columns))
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        return model

    def _draw(self, fits: list[Model | None], n: int, prices: Tensor) -> Tensor:
        x = self.scaled(prices)[:, None]
        # BoTorch's GPs refuse empty data, so before any there is a uniform prior at each price.
        runs = [
            x.new_empty(n, len(x)).uniform_() if fit is None else fit.posterior(x).sample(torch.Size([n]))[..., 0]
            for fit in fits
        ]
        return torch.stack(runs, 1)

    def belief(self) -> Belief:
        return Draws(lambda n: self._draw(self._fits(scheduled=True), n, self.prices), 256)

    def curves(self, n: int, prices: Tensor) -> Tensor:
        return self._draw(self._fits(scheduled=False), n, prices)


class PyroModel(_Refitted):
    """Any Pyro model, fitted by NUTS.

    Args:
        program: Takes one run's scaled prices, visitors and sales, each ``(prices,)``, and returns the demand at
            each price. As BMAB-SPAR's revenue model it gets the count and sum of revenues, and returns their mean.
        draws: Posterior draws kept, after ``warmup`` more.
        refit: A policy refits once the data has grown by this fraction. 0 refits after every update.
    """

    def __init__(self, prices: Any, program: Program, draws: int = 200, warmup: int = 200, refit: float = 0.5):
        super().__init__(prices, refit)
        self.program, self.draws, self.warmup = (program, as_count(draws, "draws", 4), as_count(warmup, "warmup"))

    def _fit_run(self, visitors: Tensor, sales: Tensor) -> Tensor:
        data = self.x, visitors, sales
        chain = MCMC(NUTS(self.program, max_tree_depth=7), self.draws, self.warmup, disable_progbar=True)
        chain.run(*data)
        sites, divergences = chain.get_samples(), len(chain.diagnostics()["divergences"]["chain 0"])
        if divergences > self.draws / 20:
            message = f"{divergences} of {self.draws} NUTS draws diverged; raise warmup= or reparametrise the model."
            warnings.warn(message, NumericalWarning, stacklevel=2)
        replays = (pyro.condition(self.program, {k: v[i] for k, v in sites.items()}) for i in range(self.draws))
        return torch.stack([replay(*data) for replay in replays]).detach().to(self.prices)

    def belief(self) -> Belief:
        return _Chain(torch.stack(self._fits(scheduled=True), 1))

    def curves(self, n: int, prices: Tensor) -> Tensor:
        self._fits(scheduled=False)
        return super().curves(n, prices)


class _Chain:
    """A `Belief` held as ``(draws, runs, prices)``."""

    def __init__(self, draws: Tensor) -> None:
        self.draws, self.mean, self.variance = draws, draws.mean(0), draws.var(0)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.draws[torch.randint(len(self.draws), tuple(sample_shape))]
