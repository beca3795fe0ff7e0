"""A stock BoTorch acquisition function inside a policy."""

import inspect
from typing import Any, cast

import torch
from botorch.acquisition import AcquisitionFunction, qKnowledgeGradient
from botorch.acquisition.acquisition import OneShotAcquisitionFunction
from botorch.exceptions import BotorchError
from botorch.sampling import MCSampler
from torch import Tensor

from priceprobe.core.errors import ModelError, NumericalError
from priceprobe.models.beliefs import Belief
from priceprobe.models.inference.gaussian import sample_moments
from priceprobe.models.protocol import BoTorchProtocol
from priceprobe.policies.acquisitions import Progress
from priceprobe.policies.base import winners

#: Draws behind the correlations between prices.
_DRAWS = 512
#: The least sd of a price's profit, as a share of the largest in its run. BoTorch cannot divide by none.
_LEAST_SD = 1e-4


class _Profit(BoTorchProtocol):
    """A Gaussian over profit at the listed prices. Its inputs are their positions in the list."""

    def __init__(self, mean: Tensor, covariance: Tensor, noise: Tensor) -> None:
        super().__init__()
        self.mean, self.covariance, self.noise = mean, covariance, noise

    @property
    def batch_shape(self) -> torch.Size:
        return self.mean.shape[:-1]

    def _index(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        run = torch.arange(self.batch_shape.numel(), device=positions.device).reshape(*self.batch_shape, 1)
        return run, positions.long()

    def gaussian_at(self, prices: Tensor) -> tuple[Tensor, Tensor]:
        (run, arm), size = self._index(prices), self.mean.shape[-1]
        covariance = self.covariance.reshape(-1, size, size)[run[..., None], arm[..., None], arm[..., None, :]]
        # A price may be asked for twice, and the matrix must still have a Cholesky factor.
        covariance = covariance + _LEAST_SD**2 * torch.eye(arm.shape[-1]).to(covariance)
        return self.mean.reshape(-1, size)[run, arm], covariance

    def _noise_at(self, prices: Tensor, mean: Tensor) -> Tensor:
        return self.noise.reshape(-1, self.noise.shape[-1])[self._index(prices)]


class BoTorchAcquisition:
    """Gives the whole batch to the price that a BoTorch acquisition function rates highest, on profit.

    The function sees a Gaussian with the belief's mean and covariance. Profit is measured from that of the leading
    price, in units of the largest posterior sd, and an observation is the mean profit of the coming batch.
    ``best_f``, ``candidate_set`` and ``train_inputs`` are filled in where the function needs them.

    Args:
        acquisition: The class, such as ``qUpperConfidenceBound``.
        options: Its other arguments, such as ``beta=2.0``.
    """

    def __init__(self, acquisition: type[AcquisitionFunction], **options: Any) -> None:
        if not (isinstance(acquisition, type) and issubclass(acquisition, AcquisitionFunction)):
            raise ModelError(f"Give a BoTorch acquisition's class, such as qUpperConfidenceBound, not {acquisition!r}.")
        if issubclass(acquisition, OneShotAcquisitionFunction) and not issubclass(acquisition, qKnowledgeGradient):
            raise ModelError(f"{acquisition.__name__} needs a continuous search; choose one that the manual lists.")
        self.acquisition, self.options = acquisition, options
        self._takes = set(inspect.signature(acquisition.__init__).parameters)
        if "best_f" in options:
            raise ModelError("best_f is the profit of the leading price, and changes with the data; drop best_f=.")

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        parts = self._profit(posterior, margin, progress)
        try:
            # Those that keep a set of prices of their own take one model at a time.
            if "candidate_set" in self._takes:
                scores = torch.stack([self._scores(_Profit(*run)) for run in zip(*parts, strict=True)])
            else:
                scores = self._scores(_Profit(*parts))
        except (TypeError, AttributeError, NotImplementedError, BotorchError) as error:
            mend = "give it the options that it needs, or choose one that the manual lists"
            raise ModelError(f"{self!r} cannot run in a policy ({error}); {mend}.") from error
        if scores.isnan().any():
            raise NumericalError(f"{self!r} gave NaN; choose another acquisition.")
        # Where nothing is left to learn, many acquisitions rate all prices alike.
        tied = scores == scores.amax(-1, keepdim=True)
        return winners(parts[0].where(tied, -torch.inf)[None])

    def _profit(self, posterior: Belief, margin: Tensor, progress: Progress) -> tuple[Tensor, Tensor, Tensor]:
        """Each run's mean, covariance and noise."""
        mean, sd = margin * posterior.mean, margin.abs() * posterior.variance.sqrt()
        unit = sd.amax(-1, keepdim=True).clamp(min=1e-12)
        covariance = sample_moments((margin * posterior.sample((_DRAWS,))).transpose(0, 1))[1]
        drawn_sd = covariance.diagonal(dim1=1, dim2=2).sqrt()
        rescale = torch.where(drawn_sd > 0, sd / drawn_sd / unit, 0)
        noise = (margin / unit).square() * progress.noise(posterior.mean) / progress.batch
        centred = (mean - mean.amax(-1, keepdim=True)) / unit
        return centred, covariance * rescale[:, None] * rescale[..., None], noise.clamp(min=_LEAST_SD**2)

    def _scores(self, model: _Profit) -> Tensor:
        """``(*batch, prices)``"""
        every = torch.arange(model.mean.shape[-1]).to(model.mean)[:, None]
        given = {"best_f": 0.0, "candidate_set": every, "train_inputs": every[:0]}
        function = self.acquisition(model, **{k: v for k, v in given.items() if k in self._takes} | self.options)
        points = every.reshape(-1, *[1] * len(model.batch_shape), 1, 1).expand(-1, *model.batch_shape, 1, 1)
        if isinstance(function, qKnowledgeGradient):
            # It wants each fantasy's best price too, which on a list needs no search.
            fantasies = model.fantasize(points, cast(MCSampler, function.sampler))
            best = fantasies.gaussian_at(every[:, 0])[0].argmax(-1, keepdim=True)
            points = torch.cat([points, best.movedim(0, -2).to(points)], -2)
        return function(points).movedim(0, -1)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"BoTorchAcquisition({self.acquisition.__name__}{options})"
