"""Work that needs a model. It runs in other processes, so that it holds up no `ask`."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import pandas as pd
from anyio import to_process
from markupsafe import Markup

from priceprobe.core import specs
from priceprobe.live.experiment import Experiment

Result = TypeVar("Result")


async def run(job: Callable[..., Result], where: str, *arguments: Any) -> Result:
    """A job of this module, on the test at ``where``."""
    return await to_process.run_sync(_in_worker, specs.pack(), job, where, arguments, cancellable=True)


def _in_worker(registered: dict[str, bytes | str], job: Callable[..., Result], where: str, arguments: Any) -> Result:
    specs.inherit(registered)
    with Experiment.open(where) as test:
        return job(test, *arguments)


def report_as_json(test: Experiment) -> str:
    return json.dumps(test.report().to_dict(), allow_nan=False)


def report_as_html(test: Experiment) -> Markup:
    return test.report().as_html()


def refresh(test: Experiment) -> None:
    test.refresh()


def prices(test: Experiment, day: str | None) -> pd.Series:
    return test.prices(day)
