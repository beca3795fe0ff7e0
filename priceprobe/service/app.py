"""The application: its routes, their OpenAPI description, and the work that runs beside them."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus

from fastapi import APIRouter, FastAPI, Request

from priceprobe import __version__
from priceprobe.core.errors import InputError
from priceprobe.service import dashboard, flags, owner, recording, shop
from priceprobe.service.bodies import Problem
from priceprobe.service.hosted import Hosted
from priceprobe.service.keys import Keys
from priceprobe.service.metrics import Metrics
from priceprobe.service.refusals import Refusal
from priceprobe.service.routing import Route, Service, service_of

_anyone = APIRouter(route_class=Route, tags=["Anyone"])


@_anyone.get("/health", responses={503: {"model": Problem}})
async def health(request: Request) -> dict[str, str]:
    """Whether every test's database answered at the last look, which is made each second."""
    if not all(each.reachable for each in service_of(request).tests.values()):
        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "A test's database does not answer; the log has the cause.")
    return {"status": "ok"}


def create_app(tests: Sequence[Hosted], keys: Keys) -> FastAPI:
    app = FastAPI(
        title="priceprobe",
        version=__version__,
        description="Price tests over HTTP. A reply of 200 means that the call has been stored.",
        lifespan=_keeping_up,
        # FastAPI's pages for the description load their scripts from another site.
        docs_url=None,
        redoc_url=None,
        # A redirect would be built from the Host header.
        redirect_slashes=False,
    )
    app.state.service = Service(_by_name(tests), keys, Metrics())
    # Routers that are included, and not listed like this, are slower to match.
    calls = shop.router, flags.router, recording.router, owner.router, _anyone
    for router in (*calls, dashboard.entrance, dashboard.router):
        app.router.routes += router.routes
    return app


def _by_name(tests: Sequence[Hosted]) -> dict[str, Hosted]:
    found: dict[str, Hosted] = {}
    for test in tests:
        if test.name in found or "/" in test.name or not test.name.strip("."):
            problem = "is taken by another test" if test.name in found else "cannot stand in an address"
            raise InputError(f"The name {test.name!r} {problem}; give it one of its own with --test NAME=WHERE.")
        found[test.name] = test
    return found


@asynccontextmanager
async def _keeping_up(app: FastAPI) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(each.keep_up()) for each in app.state.service.tests.values()]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
