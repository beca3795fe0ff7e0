"""How a policy runs on a catalog."""

from priceprobe.models.registry import catalog_model
from priceprobe.policies.auto import Auto
from priceprobe.policies.base import BasePolicy
from priceprobe.policies.catalog.apart import Apart
from priceprobe.policies.catalog.base import CatalogPolicy, CatalogSetting
from priceprobe.policies.catalog.together import Together
from priceprobe.policies.lookahead import LookAhead
from priceprobe.policies.policy import Policy

#: What `Auto` uses on a model of the whole catalog.
CATALOG_ACQUISITION = LookAhead()


def on_catalog(policy: BasePolicy, setting: CatalogSetting) -> CatalogPolicy:
    """A `Policy` with no model of its own, or with one of a whole catalog, pools. Any other runs on each group alone."""
    if (
        isinstance(policy, Policy)
        and (model := catalog_model(policy.source))
        and (policy.source or len(setting.groups) > 1)
    ):
        default = isinstance(policy, Auto) and policy.acquisition == LookAhead()
        return Together(setting, model, CATALOG_ACQUISITION if default else policy.acquisition)
    return Apart(setting, policy)
