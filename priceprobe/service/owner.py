"""The calls that read a test or change it."""

from typing import Annotated, Any

import prometheus_client
from fastapi import Query, Request, Response

from priceprobe.live.experiment import Experiment
from priceprobe.live.status import Status
from priceprobe.live.weights import as_weights
from priceprobe.service import jobs
from priceprobe.service.bodies import Allocation, Day, Pause, Prices, Resume, Weights
from priceprobe.service.routing import JSON, OwnerRoute, Test, service_of

router = OwnerRoute.router("Owner")
_TEST = "/v1/tests/{name}"
_BODY_OPTIONAL = {"requestBody": {"required": False}}


@router.get("/v1/tests")
async def tests(request: Request) -> dict[str, Status | None]:
    """The status of each test by name, or null if its database does not answer."""
    return await service_of(request).statuses()


@router.get(_TEST)
async def status(test: Test) -> Status:
    """Whether the test is paused, and how its refits are going."""
    return await test.call(test.experiment.status)


@router.get(f"{_TEST}/allocation", response_model=Allocation)
async def allocation(test: Test, query: Annotated[Weights, Query()]) -> dict[str, Any]:
    """The shares in force, and the same as whole numbers. It waits for no refit."""
    return await test.call(_allocation, test.experiment, query.total)


@router.post(f"{_TEST}/refresh", response_model=Allocation)
async def refresh(test: Test, query: Annotated[Weights, Query()]) -> dict[str, Any]:
    """Have another process refit now, and give the allocation once that has stored it."""
    await test.job(jobs.refresh)
    return await allocation(test, query)


@router.post(f"{_TEST}/prices", response_model=Prices, openapi_extra=_BODY_OPTIONAL)
async def prices(test: Test, body: Day) -> dict[str, Any]:
    """With one price a day, each group's. Once given, it stays that day's, so it waits for a pending refit."""
    found = await test.own_job(jobs.prices, body.day)
    return {"prices": [{"group": label, "price": price} for label, price in found.items()]}


@router.get(f"{_TEST}/report", response_model=dict[str, Any])
async def report(test: Test) -> Response:
    """Profit at each price, and whether to stop, from a fresh fit in another process."""
    return Response(await test.job(jobs.report_as_json), media_type=JSON)


@router.post(f"{_TEST}/pause", openapi_extra=_BODY_OPTIONAL)
async def pause(test: Test, body: Pause) -> Status:
    """Give every new visitor one price."""
    await test.call(test.experiment.pause, body.price, everyone=body.everyone, group=body.group)
    return await status(test)


@router.post(f"{_TEST}/resume", openapi_extra=_BODY_OPTIONAL)
async def resume(test: Test, body: Resume) -> Status:
    """End a pause."""
    await test.call(test.experiment.resume, group=body.group)
    return await status(test)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    service = service_of(request)
    text = service.metrics.text(await service.statuses())
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


def _allocation(test: Experiment, total: int) -> dict[str, Any]:
    # In this order, old shares are never taken for new ones.
    now, shares = test.status(), test.allocation(wait=False)
    rows = {"group": shares.index.droplevel("price").tolist()} if test.by else {}
    rows |= {"price": shares.index.get_level_values("price").tolist(), "share": shares.tolist()}
    rows |= {"weight": as_weights(shares, total).tolist()}
    listed = [dict(zip(rows, each, strict=True)) for each in zip(*rows.values(), strict=True)]
    return {"allocation": listed, "pending": now.pending, "refitted": now.refitted}
