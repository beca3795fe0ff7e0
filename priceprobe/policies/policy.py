"""A model and an acquisition, as a policy."""

from torch import Tensor

from priceprobe.core.errors import ModelError
from priceprobe.models.base import PriceModel
from priceprobe.models.registry import ModelSource
from priceprobe.outcomes import Outcomes
from priceprobe.policies.acquisitions import Acquisition, Thompson
from priceprobe.policies.base import BasePolicy, Setting, pick
from priceprobe.policies.modelled import Modelled


class Policy(BasePolicy):
    """Price by an acquisition on a model's posterior, in either market.

    Args:
        model: A model, its class, a function that makes one from the prices, an ``ExactGP`` subclass or a name. Data
            it holds is kept as a prior. By default `LogitGP`, or in an auction `CensoredBids`.
        acquisition: Thompson sampling by default.
        random_start: While there is no data, pick the price uniformly at random, as the paper's GP policies do.
    """

    def __init__(
        self, model: ModelSource | None = None, acquisition: Acquisition | None = None, random_start: bool = False
    ):
        self.source, self.acquisition, self.random_start = model, acquisition or Thompson(), random_start

    def model_source(self) -> ModelSource | None:
        return self.source

    def start(self, setting: Setting) -> None:
        super().start(setting)
        if isinstance(self.acquisition, type):
            raise ModelError(
                f"{self.acquisition.__name__} is a class; call it to make an acquisition, or if it is BoTorch's, "
                "wrap it in policies.BoTorchAcquisition."
            )
        self._modelled = Modelled(self.source, setting)
        self.model: PriceModel = self._modelled.model
        self._margin = setting.scaled(self._modelled.margin)

    def shares(self, seen: int, batch: int) -> Tensor:
        if self.random_start and not seen and not self.model.visitors.any():
            return self.setting.only(pick(self.setting.zeros() + 1))
        belief, progress = self._modelled.for_acquisition(seen, batch)
        return self.acquisition(belief, self._margin, progress)

    def observe(self, outcomes: Outcomes) -> None:
        self._modelled.observe(outcomes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.source!r}, {self.acquisition!r})"


class PaperPolicy(Policy):
    """One of the monotone GP paper's policies. Its model is made for choosing prices, so the default one judges."""

    kinds = ("posted",)

    def judge(self) -> None:
        return None
