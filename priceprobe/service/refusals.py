"""Why a request was not carried out, and the HTTP status that says so."""

import asyncio
from http import HTTPStatus

from anyio import BrokenWorkerProcess
from starlette.requests import ClientDisconnect

from priceprobe.core.errors import InputError, StorageError, UnknownName, UnknownVisitor

#: Seconds after which a call that met a locked or full database may be repeated.
RETRY_AFTER = 1
_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": str(RETRY_AFTER)},
}
#: The first that fits counts. An error with no words of its own has some here.
_KNOWN: list[tuple[tuple[type[BaseException], ...], HTTPStatus, str | None]] = [
    ((StorageError,), HTTPStatus.SERVICE_UNAVAILABLE, None),
    ((UnknownVisitor, UnknownName), HTTPStatus.NOT_FOUND, None),
    ((InputError,), HTTPStatus.UNPROCESSABLE_ENTITY, None),
    ((ClientDisconnect,), HTTPStatus.BAD_REQUEST, "The body was cut off; send the call again."),
    ((asyncio.CancelledError,), HTTPStatus.SERVICE_UNAVAILABLE, "The server is stopping; repeating the call is safe."),
    (
        (BrokenWorkerProcess,),
        HTTPStatus.SERVICE_UNAVAILABLE,
        "The process that fits the model ended without a result, as one does when memory runs out; try again.",
    ),
]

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


EXPECTED: tuple[type[BaseException], ...] = (Refusal, *(kind for kinds, *_ in _KNOWN for kind in kinds))


def as_refusal(error: BaseException) -> Refusal:
    """For an error that is `EXPECTED`."""
    if isinstance(error, Refusal):
        return error
    return next(Refusal(status, words or str(error)) for kinds, status, words in _KNOWN if isinstance(error, kinds))
