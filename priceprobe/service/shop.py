"""The calls that a shop makes."""

from http import HTTPStatus
from typing import Any

from priceprobe.core.errors import UnknownVisitor
from priceprobe.service.bodies import Ask, AskMany, Offered, Offers, Stored, Tell, TellMany
from priceprobe.service.refusals import Refusal
from priceprobe.service.routing import ShopRoute, Test

router = ShopRoute.router("Shop", "/v1/tests/{name}")


@router.post("/ask", response_model=Offered)
async def ask(test: Test, body: Ask) -> dict[str, Any]:
    """The visitor's offer. The first call records the visit, and later ones give the same offer."""
    return (await test.asks.submit([body]))[0]._asdict()


@router.post("/tell", response_model=Stored)
async def tell(test: Test, body: Tell) -> dict[str, Any]:
    """Report an outcome. Of a visitor's reports, the one with the latest time stands."""
    await test.tells.submit([body])
    return {"stored": 1}


@router.post("/ask_many", response_model=Offers)
async def ask_many(test: Test, body: AskMany) -> dict[str, Any]:
    """An offer for each call, in their order."""
    return {"offers": [each._asdict() for each in await test.asks.submit(body.calls)]}


@router.post("/tell_many", response_model=Stored)
async def tell_many(test: Test, body: TellMany) -> dict[str, Any]:
    """Report many outcomes."""
    try:
        await test.tells.submit(body.calls)
    except UnknownVisitor as error:
        detail = f"{error} None of these calls was stored; send them again without that one."
        raise Refusal(HTTPStatus.NOT_FOUND, detail, f"calls[{error.position}].id") from None
    return {"stored": len(body.calls)}
