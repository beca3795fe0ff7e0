"""`register`: a name for code of your own."""

from typing import Any

from priceprobe.core import specs
from priceprobe.core.errors import InputError
from priceprobe.models.catalog.base import CatalogModel
from priceprobe.models.inference.kernels import KERNELS
from priceprobe.models.registry import NAMES, POOLED
from priceprobe.policies.base import BasePolicy
from priceprobe.policies.registry import BUILT_IN


def register(name: str, code: Any) -> None:
    """Name a model, kernel or policy of your own, so that it can be saved and can run in a live test.

    A file stores only the name, so register it in every process that needs the code. Refits in the background and
    the workers of a study get it from the process that starts them. Registering a name again replaces it.

    Args:
        name: For ``model=``, ``kernel=`` or ``policy=``. Letter case does not matter.
        code: An object, a class, or a function that makes one: a model from the prices, and a kernel or a policy from
            its options alone. A function that a model takes as a setting, such as a Pyro program, can be named too.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"The name must be text, not {name!r}; call pp.register('a-name', code).")
    if specs.name_key(name) in {*NAMES, POOLED, *KERNELS, *BUILT_IN}:
        raise InputError(f"{name!r} is the name of something built in; choose another.")
    if not callable(code) and not isinstance(code, BasePolicy | CatalogModel):
        raise InputError(f"{code!r} is not a model, a kernel, a policy, or a class or function that makes one.")
    specs.add(name, code)
