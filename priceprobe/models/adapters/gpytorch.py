"""A plain GPyTorch ``ExactGP`` as a price model. Only its ``forward`` is used, so all runs go through at once."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gpytorch
import pandas as pd
import torch
from botorch.models.model import Model
from botorch.posteriors import Posterior
from gpytorch.models import ExactGP
from torch import Tensor

from priceprobe.core.checks import TIE, as_number
from priceprobe.core.errors import ModelError, NumericalError
from priceprobe.models.base import PriceModel
from priceprobe.models.caching import until_data_changes, until_prior_changes, until_refit
from priceprobe.models.effective import binomial_variance
from priceprobe.models.inference.covariance import covariance_root
from priceprobe.models.inference.gaussian import Gaussian, conditioned, log_marginal
from priceprobe.models.inference.hyperparameters import Hyperparameters, assign, maximise
from priceprobe.models.inference.nuts import element_names
from priceprobe.models.protocol import gaussian_posterior
from priceprobe.models.training import Marginal, Method, TrainablePrior, Training, bound_warning, train
from priceprobe.seeding import double_precision, seeded

#: Made-up scaled prices, rates and noise variances, for a constructor that wants data.
_EXAMPLE = (0.2, 0.6, 1.0), (0.6, 0.4, 0.1), (0.01, 0.01, 0.01)
#: Each search also starts this far below the user's raw values, as rates vary far less than GPyTorch's defaults expect.
_LOWER_START = 2.0


def instance_of(source: Any, x: Tensor, y: Tensor, noise: Tensor) -> Any:
    """The GP that a class or function makes from ``(n,)`` data, given as GPyTorch or as BoTorch would give it."""
    parameters = [each for each in inspect.signature(source).parameters.values() if each.kind < each.KEYWORD_ONLY]
    open_ended = bool(parameters) and parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL
    third = parameters[2].name.lower() if len(parameters) > 2 else ""
    plain = isinstance(source, type) and issubclass(source, ExactGP) and not issubclass(source, Model)
    if len(parameters) < 2 and not open_ended:
        raise ModelError(f"{source!r} must take (train_x, train_y), and after them a likelihood or noise variances.")
    if "lik" not in third and ("noise" in third or "var" in third or (not plain and (third or open_ended))):
        return source(x[:, None], y[:, None], noise[:, None])
    if "lik" in third or open_ended or (third and parameters[2].default is inspect.Parameter.empty):
        return source(x[:, None], y, gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise))
    return source(x[:, None], y)


def example_of(source: Any) -> Any:
    """A GP of its own, in float64. Random starting values are the same every time."""
    if isinstance(source, ExactGP):
        return copy.deepcopy(source).double()
    with seeded(0), double_precision():
        gp = instance_of(source, *torch.tensor(_EXAMPLE))
    if not isinstance(gp, torch.nn.Module):
        raise ModelError(f"{source!r} must make a GPyTorch or BoTorch GP, not {gp!r}.")
    return gp.double()


class _Prior(TrainablePrior):
    def __init__(self, gp: ExactGP) -> None:
        super().__init__([])
        # The noise is known from the counts.
        del gp.likelihood
        self.gp = gp

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        if features.ndim > 2:
            # One list of prices at a time, as a forward method need not allow for a batch.
            distinct, which = features.unique(dim=0, return_inverse=True)
            means, matrices = zip(*map(self.moments, distinct), strict=True)
            return torch.stack(means)[which], torch.stack(matrices)[which]
        prior = self.gp.forward(features)
        if prior.mean.shape != features.shape[:1]:
            raise ModelError(
                f"The GP's mean has shape {tuple(prior.mean.shape)}; it must have one output and no batch."
            )
        return prior.mean, prior.lazy_covariance_matrix.to_dense()


class GPyTorchModel(PriceModel):
    """A plain ``gpytorch.models.ExactGP`` on the purchase rates. Giving its class as a model makes one of these.

    Each run's parameters maximise its marginal likelihood, under the GP's own priors and constraints. Binomial noise
    from the counts takes the place of the GP's likelihood.

    Args:
        gp: The class, taking ``(train_x, train_y)`` and perhaps a likelihood, or an instance. It sees the prices
            divided by the largest.
        refit: A policy fits the parameters anew once the data has grown by this fraction. The posterior is always
            that of all the data.
        trained: Values for the parameters by name, as training leaves them. They then stay fixed.
    """

    def __init__(self, prices: Any, gp: Any, refit: float = 0.2, trained: Mapping[str, Any] | None = None) -> None:
        super().__init__(prices)
        self.refit, self._fixed = as_number(refit, "refit", low=0), trained is not None
        self.gp_prior = _Prior(example_of(gp).eval())
        assign(self.gp_prior, trained or {})

    def belief(self) -> Gaussian:
        mean, matrix = self._moments(self._scheduled_raw(), self.x)
        return Gaussian(mean, covariance_root(matrix))

    def curves(self, n: int, prices: Tensor) -> Tensor:
        mean, matrix = self._moments(self._raw(), self.scaled(prices))
        return Gaussian(mean, covariance_root(matrix)).sample((n,))

    def gaussian_at(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        mean, matrix = self._moments(self._raw(), self.scaled(prices.flatten()))
        run, point = self._broadcast(prices)
        return mean[run, point], matrix[run[..., None], point[..., None], point[..., None, :]]

    def _plain_posterior(self, prices: Tensor) -> Posterior:
        return gaussian_posterior(*self.gaussian_at(prices))

    def hyperparameters(self) -> pd.DataFrame:
        """The parameters in use, a row per run."""
        columns: dict[str, list[float]] = {}
        for name, values in self._space().labelled(self._raw()).items():
            names = element_names(name, values.shape[1:])
            columns |= dict(zip(names, values.reshape(self.runs, -1).T.tolist(), strict=True))
        return pd.DataFrame(columns, range(self.runs))

    def concerns(self, run: int = 0) -> list[str]:
        if self._fixed or not self._space().free:
            return []
        ends = self._space().on_bound(self._raw()[run]).tolist()
        return [bound_warning(*pair) for pair in self.hyperparameters().iloc[run][ends].items()]

    def learn(self, batches: Sequence[PriceModel], method: Method) -> Training:
        data = [(each.x.expand(each.runs, -1)[..., None], *_rates(each)) for each in batches]
        return train(Marginal(self.gp_prior, data, lambda drawn: {"trained": drawn[0]}), method)

    @until_prior_changes
    def _space(self) -> Hyperparameters:
        return Hyperparameters(self.gp_prior, self.x[:, None])

    @until_refit
    def _scheduled_raw(self) -> Tensor:
        return self._raw()

    @until_data_changes
    def _raw(self) -> Tensor:
        """``(runs, size)`` parameters of the highest marginal likelihood."""
        space, (precision, rates) = self._space(), _rates(self)
        start = space.start.expand(self.runs, -1)
        if self._fixed or not space.free:
            return start

        def log_posterior(raw: Tensor, rows: Tensor) -> Tensor:
            (mean, matrix, log_prior), runs = space.at_each(raw, self.x[:, None]), rows % self.runs
            return log_marginal(matrix, precision[runs], rates[runs] - mean) + log_prior

        points, values = maximise(log_posterior, torch.cat([start, start - _LOWER_START]))
        value, best = values.view(2, -1).max(0)
        if not value.isfinite().all():
            raise NumericalError("The GP's marginal likelihood is not finite; check its kernel and its mean.")
        return points.view(2, self.runs, -1)[best, torch.arange(self.runs, device=best.device)]

    def _moments(self, raw: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        (precision, rates), n = _rates(self), len(self.x)
        mean, matrix, _ = self._space().at_each(raw, self.x[:, None])
        distance, nearest = (x[:, None] - self.x).abs().min(-1)
        if (distance <= TIE * x).all() and not x.requires_grad:
            rows = torch.cat([torch.arange(n, device=x.device), nearest])
            mean, matrix = mean[:, rows], matrix[:, rows][..., rows]
        else:
            listed = mean, matrix
            mean, matrix, _ = self._space().at_each(raw, torch.cat([self.x, x])[:, None])
            if not all(map(partial(torch.allclose, atol=1e-7), listed, (mean[:, :n], matrix[:, :n, :n]))):
                raise ModelError(
                    "The GP's prior at a price depends on which other prices it is given, so it cannot predict "
                    "between them; do not standardise x in forward, as it already lies in [0, 1]."
                )
        shift, covariance = conditioned(matrix, precision, rates - mean[:, :n])
        return mean[:, n:] + shift, covariance


def _rates(model: PriceModel) -> tuple[Tensor, Tensor]:
    """``(runs, prices)`` precision and value of each purchase rate."""
    visitors, sales = model.visitors, model.sales
    return visitors / binomial_variance(visitors, sales), torch.where(visitors > 0, sales / visitors, 0)
