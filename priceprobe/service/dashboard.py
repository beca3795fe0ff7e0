"""The dashboard: signing in, the list of tests, and each test's report with pause and resume."""

from http import HTTPStatus
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from markupsafe import Markup
from pydantic import BaseModel, ConfigDict

from priceprobe.core.errors import InputError
from priceprobe.service import jobs
from priceprobe.service.hosted import Hosted
from priceprobe.service.keys import OWNER, SHOP, SIGN_IN_SECONDS
from priceprobe.service.pages import COOKIE, OpenPage, Page, form_token, page
from priceprobe.service.refusals import Refusal, as_refusal
from priceprobe.service.routing import Test, service_of

entrance = APIRouter(route_class=OpenPage, include_in_schema=False)
router = APIRouter(route_class=Page, include_in_schema=False)
_NO_REPORT = Markup('<p class="warning" role="alert">The report could not be made. {}</p>')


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
async def sign_out(request: Request, body: Change) -> Response:
    """It takes a ``body`` so that the form is checked."""
    if token := form_token(request):
        service_of(request).keys.sign_out(token)
    response = _to()
    response.delete_cookie(COOKIE)
    return response


@router.get("/")
async def list_page(request: Request) -> Response:
    service = service_of(request)
    return page(request, "list.html", "Price tests", tests=service.tests, statuses=await service.statuses())


@router.get("/tests/{name}")
async def test_page(request: Request, test: Test) -> Response:
    """The controls come first, so that a test can be paused while its report is slow or cannot be made."""
    status, shares = await test.call(test.experiment.status), await test.call(test.experiment.allocation, wait=False)
    later = (lambda: _findings(test)) if status.started else None
    return page(request, "test.html", test.name, later=later, test=test, status=status, shares=shares)


async def _findings(test: Hosted) -> Markup:
    try:
        return await test.job(jobs.report_as_html)
    except (Refusal, InputError) as error:
        return _NO_REPORT.format(as_refusal(error).detail)


@router.post("/tests/{name}/pause")
async def pause_form(test: Test, body: Change) -> Response:
    await test.call(test.experiment.pause, body.price, everyone=body.everyone, group=body.group())
    return _to(None if body.from_list else test.name)


@router.post("/tests/{name}/resume")
async def resume_form(test: Test, body: Change) -> Response:
    await test.call(test.experiment.resume, group=body.group())
    return _to(None if body.from_list else test.name)
