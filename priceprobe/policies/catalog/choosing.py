"""How a policy runs on a catalog."""

from dataclasses import dataclass, field, replace

from torch import Tensor

from priceprobe.models import Belief, Pooled
from priceprobe.models.registry import catalog_model
from priceprobe.policies.acquisitions import Progress
from priceprobe.policies.auto import Auto
from priceprobe.policies.base import BasePolicy
from priceprobe.policies.catalog.apart import Apart
from priceprobe.policies.catalog.base import CatalogPolicy, CatalogSetting
from priceprobe.policies.catalog.together import Together
from priceprobe.policies.lookahead import LookAhead
from priceprobe.policies.policy import Policy


@dataclass(frozen=True)
class WithRelatives:
    """`LookAhead` for a group that is pooled. Its relatives try prices too, and gain from what it learns.

    Attributes:
        traffic: A group plans as if this many times its own visitors were trying a price.
        batches: With no horizon, it plans for as many visitors again as so far, and for at least this many batches.
    """

    traffic: float = 3.0
    batches: int = 50
    acquisition: LookAhead = field(default_factory=lambda: LookAhead(payback=2.0))

    def __call__(self, posterior: Belief, margin: Tensor, progress: Progress) -> Tensor:
        horizon = progress.horizon or progress.seen + max(progress.seen, self.batches * progress.batch)
        planned = replace(progress, horizon=horizon, share=self.traffic * progress.share)
        return self.acquisition(posterior, margin, planned)


def on_catalog(policy: BasePolicy, setting: CatalogSetting) -> CatalogPolicy:
    """A `Policy` with no model of its own, or with one of a whole catalog, pools. Any other runs on each group."""
    if not isinstance(policy, Policy) or (policy.source is None and len(setting.groups) == 1):
        return Apart(setting, policy)
    if (model := catalog_model(policy.source)) is None:
        return Apart(setting, policy)
    default = isinstance(policy, Auto) and policy.acquisition == LookAhead() and model != Pooled(sharing=None)
    return Together(setting, model, WithRelatives() if default else policy.acquisition)
