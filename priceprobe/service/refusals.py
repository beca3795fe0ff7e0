"""Why a request was not carried out, and the HTTP status that says so."""

import asyncio
import functools
import time
from http import HTTPStatus
from typing import Any

from starlette.requests import ClientDisconnect

from priceprobe.core.errors import InputError, StorageError, UnknownName, UnknownVisitor
from priceprobe.service import logger

#: Seconds after which a call that met a locked or full database may be repeated.
RETRY_AFTER = 1
_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": str(RETRY_AFTER)},
}
_REPEAT = "Repeat the call, which is safe even if it was stored at the last moment."
#: The first that fits counts. Words here stand in place of the error's own, which may name a path or a host.
_KNOWN: list[tuple[type[BaseException], HTTPStatus, str | None]] = [
    (StorageError, HTTPStatus.SERVICE_UNAVAILABLE, f"The database is locked, full or out of reach. {_REPEAT}"),
    (asyncio.CancelledError, HTTPStatus.SERVICE_UNAVAILABLE, f"The server is stopping. {_REPEAT}"),
    (UnknownVisitor, HTTPStatus.NOT_FOUND, None),
    (UnknownName, HTTPStatus.NOT_FOUND, None),
    (InputError, HTTPStatus.UNPROCESSABLE_ENTITY, None),
    (ClientDisconnect, HTTPStatus.BAD_REQUEST, "The body was cut off; send the call again."),
]
#: Seconds for which the same trouble is logged only once, however many calls meet it.
_LOGGED_EVERY = 10
#: For the OpenAPI description.
MEANINGS = {
    401: "The key is missing or wrong.",
    403: "The call needs the owner's key.",
    404: "The test, the id or the group is unknown.",
    413: "The body is too large.",
    422: "The call cannot be used, and nothing was stored.",
    503: "The database is locked, full or out of reach. Repeat the call after `Retry-After` seconds.",
}


class Refusal(Exception):
    """``detail`` names the cause and the mend. A fault in a body may have a ``field``, and pydantic's ``kind``."""

    def __init__(self, status: HTTPStatus, detail: str, field: str | None = None, kind: str | None = None) -> None:
        super().__init__(detail)
        self.status, self.detail, self.field, self.kind = status, detail, field, kind
        self.headers = _HEADERS.get(status, {})

    def __reduce__(self) -> tuple[Any, ...]:
        """A job's process may send one."""
        return Refusal, (self.status, self.detail, self.field, self.kind)


EXPECTED: tuple[type[BaseException], ...] = (Refusal, *(kind for kind, *_ in _KNOWN))


def as_refusal(error: BaseException) -> Refusal:
    """For an error that is `EXPECTED`."""
    if isinstance(error, StorageError):
        _log_once(str(error), time.monotonic() // _LOGGED_EVERY)
    if isinstance(error, Refusal):
        return error
    return next(Refusal(status, words or str(error)) for kind, status, words in _KNOWN if isinstance(error, kind))


@functools.lru_cache
def _log_once(message: str, period: float) -> None:
    logger.error("%s", message)
