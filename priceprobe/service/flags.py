"""OpenFeature's remote evaluation protocol (OFREP), in which each test is a flag whose value is the price."""

import asyncio
from http import HTTPStatus
from typing import Annotated, Any, ClassVar

import pydantic_core
from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, Field, model_validator

from priceprobe.core.errors import InputError, StorageError
from priceprobe.service.bodies import Ask, Id
from priceprobe.service.hosted import Hosted
from priceprobe.service.reading import checked
from priceprobe.service.refusals import Refusal, as_refusal
from priceprobe.service.routing import ShopRoute, Test, as_json, service_of


class Context(BaseModel):
    """A catalog's group is in the attributes named like its `by` columns, or else in `group`. The rest is ignored."""

    model_config = ConfigDict(strict=True, extra="allow")

    targeting_key: Annotated[Id, Field(alias="targetingKey")]

    @model_validator(mode="before")
    @classmethod
    def _empty_is_missing(cls, given: Any) -> Any:
        return {} if isinstance(given, dict) and given.get("targetingKey") in (None, "") else given


class Evaluation(BaseModel):
    context: Annotated[Context, Field(description="An object with a targetingKey.")]


class Flag(BaseModel):
    key: str
    value: float
    variant: str
    reason: str
    metadata: dict[str, float]


class FlagProblem(BaseModel):
    key: str | None = None
    errorCode: str
    errorDetails: str


class Flags(BaseModel):
    flags: list[Flag | FlagProblem]


class FlagRoute(ShopRoute):
    """The protocol has 400 for every fault in a call, and keeps 404 for a flag that is not there."""

    refusals: ClassVar[dict[Any, Any]] = {"default": {"description": "The flag has no value.", "model": FlagProblem}}

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        name, code = request.path_params.get("name"), "GENERAL"
        if refusal.status == HTTPStatus.NOT_FOUND and name not in service_of(request).tests:
            code = "FLAG_NOT_FOUND"
        elif refusal.status in (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY):
            code = "INVALID_CONTEXT"
            if refusal.kind == "missing":
                code = "TARGETING_KEY_MISSING"
            elif refusal.kind == "json_invalid":
                code = "PARSE_ERROR"
            refusal = Refusal(HTTPStatus.BAD_REQUEST, refusal.detail)
        problem = FlagProblem(key=name, errorCode=code, errorDetails=refusal.detail)
        return as_json(problem.model_dump(exclude_none=True), refusal)


router = FlagRoute.router("OpenFeature", "/ofrep/v1/evaluate/flags")


@router.post("/{name}")
async def flag(test: Test, body: Evaluation) -> Flag:
    """The same as `ask`, with the targeting key as the visitor's id."""
    return await _evaluated(test, _call(test, body.context))


@router.post("")
async def flags(request: Request, body: Evaluation) -> Flags:
    """Only the tests that the visitor is already in. Reading these enrols nobody."""
    found = await asyncio.gather(*(_if_seen(test, body.context) for test in service_of(request).tests.values()))
    return Flags(flags=list(filter(None, found)))


async def _if_seen(test: Hosted, context: Context) -> Flag | FlagProblem | None:
    try:
        call = _call(test, context)
        seen = await test.call(test.experiment.has_seen, call.id, group=call.group)
        return await _evaluated(test, call) if seen else None
    except StorageError as error:
        return FlagProblem(key=test.name, errorCode="GENERAL", errorDetails=as_refusal(error).detail)
    except (InputError, Refusal):
        # The context names no group that this catalog serves.
        return None


def _call(test: Hosted, context: Context) -> Ask:
    by, attributes, group = test.experiment.by, context.model_extra or {}, None
    if by:
        group = [attributes[name] for name in by] if attributes.keys() >= {*by} else attributes.get("group")
        if group is None:
            raise InputError(f"This test has many groups; give the context the attributes {list(by)}, or 'group'.")
    return checked(Ask, pydantic_core.to_json({"id": context.targeting_key, "group": group}))


async def _evaluated(test: Hosted, call: Ask) -> Flag:
    (offer,) = await test.asks.submit([call])
    metadata = {"probability": offer.probability}
    return Flag(key=test.name, value=offer.price, variant=f"{offer.price:.15g}", reason="SPLIT", metadata=metadata)
