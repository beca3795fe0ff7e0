"""From a request to a checked body, or to a refusal that names the field and the mend."""

import functools
import reprlib
from http import HTTPStatus
from itertools import takewhile
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from priceprobe.core.checks import unknown
from priceprobe.service.refusals import Refusal

Model = TypeVar("Model", bound=BaseModel)

MIB = 2**20


async def read_body(request: Request, limit: int) -> bytes:
    """Refused by its stated length before any of it is read, or else as soon as it passes the ``limit``."""
    body, size = b"", int(request.headers.get("content-length", 0))
    if size <= limit:
        parts, size = [], 0
        async for part in request.stream():
            parts.append(part)
            if (size := size + len(part)) > limit:
                break
        body = b"".join(parts)
    if size > limit:
        raise Refusal(HTTPStatus(413), f"The body is over the limit of {limit // MIB} MiB; send it in smaller parts.")
    return body


def checked(model: type[Model], given: bytes | dict[str, str]) -> Model:
    """From JSON, whatever the content type says, or from the fields of a form or a query."""
    try:
        return model.model_validate(given) if isinstance(given, dict) else model.model_validate_json(given or b"{}")
    except ValidationError as error:
        raise _explained(error, _fields(model)) from None


@functools.cache
def _fields(model: type[BaseModel]) -> dict[str, str]:
    """The description of each field, at any depth."""
    schema = model.model_json_schema()
    parts = [schema, *schema.get("$defs", {}).values()]
    return {name: each.get("description", "") for part in parts for name, each in part["properties"].items()}


def _explained(error: ValidationError, fields: dict[str, str]) -> Refusal:
    # A misspelt field also leaves one missing, and is the better thing to name.
    fault = min(error.errors(include_url=False), key=lambda each: each["type"] != "extra_forbidden")
    kind, given = fault["type"], reprlib.repr(fault["input"])
    # What follows the last field names a member of a union.
    place = [*takewhile(lambda at: kind == "extra_forbidden" or at in fields or isinstance(at, int), fault["loc"])]
    field = "".join(f"[{at}]" if isinstance(at, int) else f".{at}" for at in place).removeprefix(".") or None
    wanted = next((fields.get(at) for at in reversed(place) if isinstance(at, str)), None)
    if kind == "json_invalid":
        detail = f"The body is not JSON ({fault['ctx']['error']}); send an object, in UTF-8."
    elif field is None:
        detail = f"The body is {given}; send a JSON object."
    elif kind == "extra_forbidden":
        detail = str(unknown("field", str(place[-1])[:40], fields))
    elif kind == "value_error":
        detail = f"{field}: {fault['ctx']['error']}"
    else:
        detail = f"{field} {'is missing' if kind == 'missing' else f'cannot be {given}'}. Expected: {wanted}"
    return Refusal(HTTPStatus.UNPROCESSABLE_ENTITY, detail, field, kind)
