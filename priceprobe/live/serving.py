"""Which offer a visitor gets, and which offer an outcome belongs to."""

import hashlib
import time
from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from priceprobe.core import checks
from priceprobe.core.errors import UnknownVisitor
from priceprobe.core.mechanisms import Mechanism
from priceprobe.live import times
from priceprobe.live.store import visitors
from priceprobe.live.store.events import Event
from priceprobe.live.store.visitors import StoredOffer
from priceprobe.live.times import Moment

_HASH_BYTES = 6


class Offer(NamedTuple):
    """A price, and the probability with which it was drawn."""

    price: float
    probability: float


def draw(seed: int, id: str, move: int, allocation: Event) -> Offer:
    bounds = list(accumulate(allocation["shares"]))
    digest = hashlib.blake2b(f"{seed}:{id}".encode(), digest_size=_HASH_BYTES, salt=move.to_bytes(8)).digest()
    arm = bisect_right(bounds, int.from_bytes(digest) / 256**_HASH_BYTES * bounds[-1])
    return Offer(allocation["prices"][arm], allocation["shares"][arm])


def ask(
    connection: sa.Connection,
    seed: int,
    ids: list[str],
    moments: list[Moment],
    allocations: list[Event],
    columns: list[visitors.Row],
) -> list[Offer]:
    """Store an offer for each visitor who has none that may still be served. Others cost no write.

    Each visitor has an allocation, and further ``columns`` for their visit.
    """
    known = visitors.offers_of(connection, ids)
    first: dict[str, visitors.Row] = {}
    later: dict[str, visitors.Row] = {}
    for id, (seconds, day), allocation, own in zip(ids, moments, allocations, columns, strict=True):
        when = {"at": seconds, "day": day, "allocation": allocation["seq"], "stored_at": time.time()}
        if id not in known:
            price, probability = draw(seed, id, 0, allocation)
            first.setdefault(id, {"id": id, "price": price, "probability": probability, **when, **own})
            continue
        held, last = due(known[id], allocation), known[id][-1]
        if held is None or held.price != last.price:
            offer = draw(seed, id, last.move + 1, allocation) if held is None else Offer(held.price, 1.0)
            later.setdefault(id, {"visit": last.visit, "move": last.move + 1, **when, **offer._asdict()})
    all_added = visitors.add_offers(connection, list(first.values()), list(later.values()))
    known |= visitors.offers_of(connection, list(later) if all_added else [*first, *later])

    def served(id: str, allocation: Event) -> Offer:
        if id not in known:
            return Offer(first[id]["price"], first[id]["probability"])
        offer = due(known[id], allocation) or known[id][-1]
        return Offer(offer.price, offer.probability)

    return list(map(served, ids, allocations))


def due(offers: list[StoredOffer], allocation: Event) -> StoredOffer | None:
    """The one of a visitor's offers that they should get now, if any."""
    last = offers[-1]
    if allocation.get("recalled_through") is not None:
        # Those who already hold the paused price are moved too, so that every price loses the same later sales.
        return last if (last.allocation or 0) > allocation["recalled_through"] else None
    return next((each for each in offers if each.price not in allocation.get("withdrawn", ())), None)


def tell(
    connection: sa.Connection,
    zone: ZoneInfo,
    ids: list[str],
    outcomes: list[visitors.Row],
    moments: list[Moment],
    mechanism: Mechanism,
) -> None:
    """Store each outcome under the offer that the visitor held at its time."""
    known, now = visitors.offers_of(connection, ids), times.now(zone)
    for position, id in enumerate(ids):
        if id not in known:
            raise UnknownVisitor(
                f"Unknown id {id!r}; only a visitor who was given an offer by ask can be told.", position
            )
    offers = [_held(known[id], moment, zone) for id, moment in zip(ids, moments, strict=True)]
    if mechanism.is_auction:
        paid = [each["value" if mechanism.sees_revenue else "worth"] for each in outcomes]
        checks.as_auctions([each.price for each in offers], paid, ids)
    rows = [
        {"visit": offer.visit, "move": offer.move, **outcome, "at": moment.seconds, "stored_at": now.seconds}
        # A clock that runs ahead must not overrule the corrections that follow.
        | {"day": min(moment.day, now.day), "counts_from": now.seconds if moment > now else None}
        for offer, outcome, moment in zip(offers, outcomes, moments, strict=True)
    ]
    visitors.add_reports(connection, rows)


def _held(offers: list[StoredOffer], moment: Moment, zone: ZoneInfo) -> StoredOffer:
    for offer in reversed(offers[1:]):
        if offer.at <= moment.seconds or moment.seconds == times.midnight(offer.day, zone):
            return offer
    return offers[0]
