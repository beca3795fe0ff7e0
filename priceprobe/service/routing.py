"""What every request goes through: its key, its test, its body, its errors and its timing, in that order.

FastAPI describes an endpoint from its signature, but `Route` calls it. FastAPI's own handler would parse a body before
it checks the key, and takes longer than storing an offer does.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, get_type_hints

import pydantic_core
from fastapi import APIRouter, Depends, Path, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.routing import request_response

from priceprobe.core.checks import unknown
from priceprobe.live.status import Status
from priceprobe.service.bodies import Problem
from priceprobe.service.hosted import Hosted
from priceprobe.service.keys import OWNER, SHOP, Keys
from priceprobe.service.metrics import Metrics
from priceprobe.service.reading import MIB, checked, read_body
from priceprobe.service.refusals import EXPECTED, MEANINGS, Refusal, as_refusal

JSON = "application/json"
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Service:
    tests: dict[str, Hosted]
    keys: Keys
    metrics: Metrics

    async def statuses(self) -> dict[str, Status | None]:
        found = await asyncio.gather(*(each.status_if_reachable() for each in self.tests.values()))
        return dict(zip(self.tests, found, strict=True))


def service_of(request: Request) -> Service:
    return request.app.state.service


def named(request: Request, name: Annotated[str, Path(description="The test's name.")]) -> Hosted:
    tests = service_of(request).tests
    if name not in tests:
        raise unknown("test", name, tests, _NAMES_SHOWN)
    return tests[name]


Test = Annotated[Hosted, Depends(named)]


class Route(APIRoute):
    """An endpoint may take a ``request``, a ``test``, a ``body`` and a ``query``. It gives data or a response."""

    #: The variable that holds the key that it needs.
    key: ClassVar[str | None] = None
    max_body: ClassVar[int] = MIB
    #: How its refusals are described.
    refusals: ClassVar[dict[Any, Any]] = {
        status: {"description": meaning, "model": Problem} for status, meaning in MEANINGS.items()
    }

    @classmethod
    def router(cls, tag: str, prefix: str = "") -> APIRouter:
        """For routes of this kind, described with their key and their refusals."""
        scheme = Security(HTTPBearer(scheme_name=cls.key, description=f"The server's {cls.key}."))
        return APIRouter(prefix=prefix, tags=[tag], route_class=cls, responses=cls.refusals, dependencies=[scheme])

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # FastAPI's own wrapper only prepares for dependencies.
        self.app = request_response(self.get_route_handler())

    def admit(self, request: Request) -> None:
        if self.key:
            service_of(request).keys.require(self.key, request.headers.get("authorization", ""))

    def parse(self, request: Request, model: Any, body: bytes) -> Any:
        return checked(model, body)

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        return as_json({"detail": refusal.detail, "field": refusal.field}, refusal)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        takes = get_type_hints(self.endpoint)
        assert takes.keys() <= {"request", "test", "body", "query", "return"}, self.endpoint

        async def answer(request: Request) -> Response:
            self.admit(request)
            arguments: dict[str, Any] = {"request": request} if "request" in takes else {}
            if "test" in takes:
                arguments["test"] = named(request, request.path_params["name"])
            if "query" in takes:
                arguments["query"] = checked(takes["query"], dict(request.query_params))
            if "body" in takes:
                arguments["body"] = self.parse(request, takes["body"], await read_body(request, self.max_body))
            result = await self.endpoint(**arguments)
            return result if isinstance(result, Response) else as_json(result)

        async def handle(request: Request) -> Response:
            start, status, service = time.perf_counter(), 500, service_of(request)
            name = request.path_params.get("name")
            name = name if name in service.tests else ""
            try:
                try:
                    response = await answer(request)
                except EXPECTED as error:
                    response = self.refuse(request, as_refusal(error))
                status = response.status_code
                return response
            finally:
                service.metrics.timer(self.name, name, status).observe(time.perf_counter() - start)

        return handle


class ShopRoute(Route):
    key = SHOP


class OwnerRoute(Route):
    key = OWNER
    #: Enough for one day of the largest catalog.
    max_body = 32 * MIB


def as_json(content: Any, refusal: Refusal | None = None) -> Response:
    status, headers = (refusal.status.value, refusal.headers) if refusal else (200, None)
    return Response(pydantic_core.to_json(content), status, headers, JSON)
