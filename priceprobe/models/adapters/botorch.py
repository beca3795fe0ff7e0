"""A BoTorch GP as a price model."""

from collections.abc import Callable
from typing import Any

import botorch
import torch
from botorch.models import SingleTaskGP
from botorch.models.model import Model
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

from priceprobe.core.checks import as_number
from priceprobe.core.errors import ModelError
from priceprobe.models.adapters.gpytorch import GPyTorchModel, example_of, instance_of
from priceprobe.models.base import PriceModel
from priceprobe.models.beliefs import MOMENT_DRAWS, Belief, Draws
from priceprobe.models.caching import until_data_changes, until_refit
from priceprobe.seeding import derive, seeded


class BoTorchModel(PriceModel):
    """Any BoTorch GP on the purchase rates, fitted by ``fit_gpytorch_mll`` one run at a time, so for small studies.

    Args:
        build: Takes ``(n, 1)`` scaled prices, rates and noise variances (0.25 / visitors), and returns the GP. If that
            is a plain GPyTorch ``ExactGP``, you get a `GPyTorchModel` instead, which fits all runs at once.
        refit: A policy refits once the data has grown by this fraction. 0 refits after every update.
    """

    def __new__(cls, prices: Any = None, build: Any = SingleTaskGP, *refit: Any, **options: Any) -> Any:
        if cls is BoTorchModel and build is not SingleTaskGP and not isinstance(example_of(build), Model):
            return GPyTorchModel(prices, build, *refit, **options)
        return super().__new__(cls)

    def __init__(self, prices: Any, build: Callable[..., Model] = SingleTaskGP, refit: float = 0.0) -> None:
        super().__init__(prices)
        if isinstance(build, Model):
            raise ModelError(f"A BoTorch GP is tied to its own data; give its class, {type(build).__name__}, instead.")
        self.build, self.refit = build, as_number(refit, "refit", low=0)

    def belief(self) -> Belief:
        fits = self._scheduled_fits()
        return Draws(lambda n: self._draw(fits, n, self.prices), MOMENT_DRAWS)

    def curves(self, n: int, prices: Tensor) -> Tensor:
        return self._draw(self._fits(), n, prices)

    @until_refit
    def _scheduled_fits(self) -> list[Model | None]:
        return self._fits()

    @until_data_changes
    def _fits(self) -> list[Model | None]:
        # Seeded by the data, so that the fit is the same whenever it is asked for.
        with torch.enable_grad(), seeded(derive(self.visitors.tolist(), self.sales.tolist()), self.prices.device):
            return [self._fit_run(*run) for run in zip(self.visitors, self.sales, strict=True)]

    def _fit_run(self, visitors: Tensor, sales: Tensor) -> Model | None:
        seen = visitors > 0
        if not seen.any():
            return None
        columns = self.x, sales / visitors, 0.25 / visitors
        model = instance_of(self.build, *(each[seen] for each in columns))
        botorch.fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        return model

    def _draw(self, fits: list[Model | None], n: int, prices: Tensor) -> Tensor:
        x = self.scaled(prices)[:, None]
        # BoTorch's GPs refuse empty data, so before any there is a uniform prior at each price.
        runs = [
            x.new_empty(n, len(x)).uniform_() if fit is None else fit.posterior(x).sample(torch.Size([n]))[..., 0]
            for fit in fits
        ]
        return torch.stack(runs, 1)
