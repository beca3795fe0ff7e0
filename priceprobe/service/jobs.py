"""Work that takes long, as all that needs a model does. It runs in other processes, so that it holds up no `ask`."""

import json
import traceback
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar

import pandas as pd
from anyio import BrokenWorkerProcess, to_process
from markupsafe import Markup

from priceprobe.core import specs
from priceprobe.core.errors import FormatError, InputError, ModelError, NotRegistered
from priceprobe.live.experiment import Experiment
from priceprobe.service import logger
from priceprobe.service.refusals import Refusal

Result = TypeVar("Result")
#: Bad input that is not the caller's.
_OF_THE_SERVER = NotRegistered, ModelError, FormatError
_REGISTER = " A server does that if it is started as: priceprobe --register FILE serve"
_ENDED = "The process that fits the model was stopped, or ran out of memory; try again."


class _Failed(Exception):
    """An error and its traceback as text. The error itself may be of a class that the server cannot load."""


async def run(job: Callable[..., Result], where: str, timeout: float, *arguments: Any) -> Result:
    """Call ``job``, a function at the top of a module, on the test at ``where``."""
    try:
        return await to_process.run_sync(_in_worker, specs.pack(), job, (where, timeout), arguments, cancellable=True)
    except _Failed as failed:
        cause, trace = failed.args
        logger.error("%s", trace)
        raise Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, cause) from None
    except (BrokenWorkerProcess, KeyboardInterrupt, SystemExit):
        # Ctrl-C reaches the other process too, and must not end this one's event loop.
        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, _ENDED) from None


def _in_worker(registered: dict[str, bytes | str], job: Callable[..., Result], place: Any, arguments: Any) -> Result:
    specs.inherit(registered)
    try:
        with Experiment.open(*place) as test:
            return job(test, *arguments)
    except Exception as error:
        if isinstance(error, InputError | Refusal) and not isinstance(error, _OF_THE_SERVER):
            raise
        mend = _REGISTER if isinstance(error, NotRegistered) else ""
        raise _Failed(f"{type(error).__name__}: {error}{mend}", traceback.format_exc()) from None


def report_as_json(test: Experiment) -> str:
    return json.dumps(test.report().to_dict(), allow_nan=False)


def report_as_html(test: Experiment) -> Markup:
    return test.report().as_html()


def refresh(test: Experiment) -> None:
    test.refresh()


def prices(test: Experiment, day: str | None) -> pd.Series:
    return test.prices(day)
