"""The dashboard's pages, and what guards them: a sign-in, forms that no other site can send, and no outside content."""

import base64
import functools
import hashlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from markupsafe import Markup

from priceprobe.analysis.templating import environment
from priceprobe.service.reading import checked
from priceprobe.service.refusals import Refusal
from priceprobe.service.routing import Route, service_of

COOKIE = "priceprobe"
_TEMPLATES = environment("priceprobe.service")
_GAP = Markup("<!-- later -->")
_FOREIGN = "This form did not come from the dashboard as it is now, so nothing was changed. Open it again."


@functools.cache
def _headers() -> dict[str, str]:
    script = base64.b64encode(hashlib.sha256(_TEMPLATES.get_template("catalog.js").render().encode()).digest()).decode()
    return {
        "Content-Security-Policy": f"default-src 'none'; script-src 'sha256-{script}'; style-src 'unsafe-inline'; "
        "img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
        "Cache-Control": "no-store",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }


def form_token(request: Request) -> str | None:
    """``None`` for a visitor who is not signed in."""
    return service_of(request).keys.form_token(request.cookies.get(COOKIE, ""))


def page(
    request: Request,
    template: str,
    title: str,
    refusal: Refusal | None = None,
    later: Callable[[], Awaitable[Markup]] | None = None,
    **values: Any,
) -> Response:
    """All that comes before the template's ``later`` part is sent at once, and the rest when that is ready."""
    values |= {"title": title, "token": form_token(request), "refusal": refusal, "later": later and _GAP}
    text = _TEMPLATES.get_template(template).render(values)
    if later is None:
        status, headers = (refusal.status.value, refusal.headers) if refusal else (200, {})
        return HTMLResponse(text, status, _headers() | headers)

    async def parts() -> AsyncIterator[str]:
        before, after = text.split(_GAP)
        yield before
        yield str(await later()) + after

    # nginx would otherwise hold the first part back.
    return StreamingResponse(parts(), headers=_headers() | {"X-Accel-Buffering": "no"}, media_type="text/html")


class OpenPage(Route):
    """One that needs no sign-in."""

    def parse(self, request: Request, model: Any, body: bytes) -> Any:
        return checked(model, self.form(request, body))

    def form(self, request: Request, body: bytes) -> dict[str, str]:
        if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise Refusal(HTTPStatus.FORBIDDEN, _FOREIGN)
        return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        if refusal.status == HTTPStatus.UNAUTHORIZED:
            return page(request, "sign_in.html", "Sign in", refusal, then=request.path_params.get("name", ""))
        name, tests = request.path_params.get("name"), service_of(request).tests
        title = "That did not work" if name is None or name in tests else "No such test"
        return page(request, "refused.html", title, refusal, back=name if name in tests else None)


class Page(OpenPage):
    def admit(self, request: Request) -> None:
        if form_token(request) is None:
            lost = "You were not signed in, so nothing was changed." if request.method == "POST" else ""
            raise Refusal(HTTPStatus.UNAUTHORIZED, lost)

    def form(self, request: Request, body: bytes) -> dict[str, str]:
        fields, token = super().form(request, body), form_token(request)
        if token is None or not secrets.compare_digest(fields.pop("token", "").encode(), token.encode()):
            raise Refusal(HTTPStatus.FORBIDDEN, _FOREIGN)
        return fields
