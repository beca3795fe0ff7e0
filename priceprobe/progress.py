"""The progress bar."""

import sys
import warnings
from typing import Any


def progress_bar(total: int, unit: str, show: bool = True) -> Any:
    """A bar that appears after two seconds, in a terminal or a notebook, and stays out of logs and pipes."""
    with warnings.catch_warnings():
        # Without ipywidgets tqdm warns and draws a text bar, which works in a notebook too.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    watched = sys.stderr is not None and not sys.stderr.closed and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    return tqdm(total=total, unit=unit, unit_scale=True, delay=2, leave=False, disable=not (show and watched))
