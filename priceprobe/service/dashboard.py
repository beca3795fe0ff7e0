"""The dashboard: signing in, the list of tests, and each test's report with pause and resume."""

import asyncio
from http import HTTPStatus
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, ConfigDict

from priceprobe.core.errors import StorageError
from priceprobe.live.status import Status
from priceprobe.service.keys import OWNER, SHOP, SIGN_IN_SECONDS
from priceprobe.service.pages import COOKIE, OpenPage, Page, page
from priceprobe.service.refusals import EXPECTED, Refusal, as_refusal
from priceprobe.service.routing import Test, service_of
from priceprobe.service.served import Served

entrance = APIRouter(route_class=OpenPage, include_in_schema=False)
router = APIRouter(route_class=Page, include_in_schema=False)


class SignIn(BaseModel):
    key: str = ""
    #: The test to go on to.
    then: str = ""


class Change(BaseModel):
    """A group is given as the fields ``label0``, ``label1`` and so on."""

    model_config = ConfigDict(extra="allow")

    price: float | None = None
    everyone: bool = False
    from_list: bool = False

    def group(self) -> tuple[str, ...] | None:
        labels = self.model_extra or {}
        return tuple(labels.get(f"label{index}", "") for index in range(len(labels))) or None


def _to(name: str | None = None) -> Response:
    return RedirectResponse("/" if name is None else f"/tests/{quote(name, safe='')}", HTTPStatus.SEE_OTHER.value)


@entrance.get("/sign-in")
async def sign_in_again() -> Response:
    return _to()


@entrance.post("/sign-in")
async def sign_in(request: Request, body: SignIn) -> Response:
    service = service_of(request)
    if not service.keys.matches(OWNER, body.key):
        shops = service.keys.matches(SHOP, body.key)
        why = "That is the shop's key, which cannot read reports." if shops else "That key is not the right one."
        return page(request, "sign_in.html", "Sign in", Refusal(HTTPStatus.UNAUTHORIZED, why), then=body.then)
    response = _to(body.then if body.then in service.tests else None)
    # Behind a proxy, only the browser knows whether it uses TLS.
    secure = request.headers.get("origin", request.url.scheme).startswith("https")
    response.set_cookie(COOKIE, service.keys.sign_in(), SIGN_IN_SECONDS, secure=secure, httponly=True, samesite="lax")
    return response


@router.post("/sign-out")
async def sign_out(body: Change) -> Response:
    response = _to()
    response.delete_cookie(COOKIE)
    return response


@router.get("/")
async def list_page(request: Request) -> Response:
    tests = list(service_of(request).tests.values())
    statuses = await asyncio.gather(*map(_status_if_reachable, tests))
    return page(request, "list.html", "Price tests", tests=list(zip(tests, statuses, strict=True)))


async def _status_if_reachable(test: Served) -> Status | None:
    try:
        return await asyncio.to_thread(test.experiment.status)
    except StorageError:
        return None


@router.get("/tests/{name}")
async def test_page(request: Request, test: Test) -> Response:
    """A test can be paused even if its report cannot be made."""
    status, findings, refusal = await asyncio.to_thread(test.experiment.status), None, None
    try:
        findings = await test.findings.submit(None) if status.started else None
    except EXPECTED as error:
        refusal = as_refusal(error)
    shares = await asyncio.to_thread(test.experiment.allocation, wait=False)
    return page(request, "test.html", test.name, refusal, test=test, status=status, shares=shares, findings=findings)


@router.post("/tests/{name}/pause")
async def pause_form(test: Test, body: Change) -> Response:
    await asyncio.to_thread(test.experiment.pause, body.price, everyone=body.everyone, group=body.group())
    return _to(None if body.from_list else test.name)


@router.post("/tests/{name}/resume")
async def resume_form(test: Test, body: Change) -> Response:
    await asyncio.to_thread(test.experiment.resume, group=body.group())
    return _to(None if body.from_list else test.name)
