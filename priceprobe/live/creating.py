"""From the arguments of `Experiment.create` to a plan, and to the first events of the log."""

import json
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import sqlalchemy as sa

from priceprobe.core import checks, specs
from priceprobe.core.errors import InputError
from priceprobe.core.limits import Limits, as_limits
from priceprobe.core.mechanisms import POSTED, Mechanism, auction_of
from priceprobe.core.stock import as_stock
from priceprobe.core.stopping import Stopping, as_stopping, as_window
from priceprobe.data.catalogs import CatalogTable
from priceprobe.live.catalog.allocating import publish
from priceprobe.live.catalog.days import CatalogDays
from priceprobe.live.catalog.log import CatalogLog
from priceprobe.live.catalog.shelf import Shelf
from priceprobe.live.plan import Plan
from priceprobe.live.store import events

Writer = Callable[[sa.Connection], None]

#: A drawn seed is a whole number that any JSON reader keeps exactly.
_SEED_BITS = 53
#: What the first ``refit`` event has read of the log.
_NOTHING_READ = {"arrivals": 0, "record": 0}


@dataclass(frozen=True)
class Goods:
    """The arguments that say what is for sale. It refuses those that do not go together."""

    prices: Any
    cost: float | str | None
    margin: Any
    catalog: Any
    by: Any
    features: Any
    one_price: bool
    reserves: Any
    auction: str | None
    unsold: float
    stock: float | None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.prices, self.reserves, self.catalog)) != 1:
            raise InputError("Give either prices= for a posted price, reserves= for an auction, or catalog=.")
        if self.catalog is None:
            _refuse("is for a catalog", by=self.by, features=self.features, one_price=self.one_price or None)
        else:
            _refuse_in_a_catalog(margin=self.margin, auction=self.auction, stock=self.stock)
        for_posted = self.cost or self.margin is not None or self.stock is not None
        if for_posted if self.mechanism.is_auction else self.unsold:
            raise InputError(
                "cost=, margin= and stock= are for posted prices, and unsold= for auctions; drop the other."
            )

    @property
    def mechanism(self) -> Mechanism:
        return POSTED if self.reserves is None and self.auction is None else auction_of(self.auction)


def _refuse(reason: str, **arguments: Any) -> None:
    for name, given in arguments.items():
        if given is not None:
            raise InputError(f"{name}= {reason}, so drop it.")


def _refuse_in_a_catalog(**arguments: Any) -> None:
    _refuse("is for one product; a catalog has columns for cost and stock", **arguments)


def new_plan(
    goods: Goods,
    seed: int | None,
    policy: str,
    options: dict[str, Any] | None,
    horizon: int | None,
    limits: Limits | None,
    matures: int | None,
    stopping: Stopping | None,
    timezone: str,
    auto_refresh: bool,
) -> Plan:
    """The checked settings, with no prices yet."""
    stock = as_stock(goods.stock, horizon)
    if not isinstance(policy, str):
        raise InputError(f"policy must be a name, as only data is stored, not {policy!r}; name it with pp.register.")
    try:
        ZoneInfo(timezone)
        json.dumps(options, allow_nan=False)
    except (ZoneInfoNotFoundError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{error}; give a zone like 'Europe/Paris', and options as plain values.") from None
    return Plan(
        kind=goods.mechanism.kind,
        prices=[],
        margin=[],
        cost=None,
        seed=secrets.randbits(_SEED_BITS) if seed is None else checks.as_count(seed, "seed", low=0),
        policy=specs.name_key(policy),
        options=options or {},
        horizon=None if horizon is None else checks.as_count(horizon, "horizon"),
        unsold=checks.as_number(goods.unsold, "unsold", low=0),
        timezone=timezone,
        auto_refresh=bool(auto_refresh),
        limits=as_limits(limits),
        matures=None if matures is None else as_window(matures),
        stopping=as_stopping(stopping),
        stock=stock.units if stock else None,
        catalog=goods.catalog is not None,
    )


def first_events(plan: Plan, goods: Goods, model: Any, prior: Any) -> Writer:
    """What `Store.create` is to write. It completes the plan, and refuses a policy or a model that could not run."""
    return (_of_catalog if plan.catalog else _of_product)(plan, goods, model, prior)


def _of_product(plan: Plan, goods: Goods, model: Any, prior: Any) -> Writer:
    prices = checks.as_prices(goods.prices if goods.reserves is None else goods.reserves)
    cost = checks.as_number(goods.cost or 0, "cost", low=0)
    plan.prices, plan.margin = prices.tolist(), checks.as_margin(prices, cost, goods.margin).tolist()
    plan.cost = cost if goods.margin is None else None
    # The default starts from an even split, which needs no model, and so no torch.
    shares = [1 / len(prices)] * len(prices)
    record: dict[str, Any] = {}
    if not plan.is_default or model is not None or prior is not None:
        from priceprobe.live.replay import first_shares

        shares, record = first_shares(plan, model, prior)
    allocation = plan.allocation(shares)

    def write(connection: sa.Connection) -> None:
        events.append(connection, "plan", asdict(plan))
        events.append(connection, "refit", {"shares": shares} | _NOTHING_READ)
        events.append(connection, "allocation", allocation)
        if record:
            events.append(connection, "prior", record)

    return write


def _of_catalog(plan: Plan, goods: Goods, model: Any, prior: Any) -> Writer:
    _refuse_in_a_catalog(prior=prior)
    table = CatalogTable.read(goods.catalog, goods.by, goods.features, goods.cost)
    table.table.warn()
    plan.model = None if model is None else specs.name_of(model)
    shelf = Shelf.of(table, plan.limits, bool(goods.one_price), goods.cost)

    def write(connection: sa.Connection) -> None:
        events.append(connection, "plan", asdict(plan))
        events.append(connection, "shelf", vars(shelf))
        events.append(connection, "refit", _NOTHING_READ)
        if not plan.is_default:
            from priceprobe.live.catalog.replay import CatalogReplay

            wanted = CatalogReplay(CatalogDays(CatalogLog.read(connection))).decide()
            events.append(connection, "wanted", {"shares": wanted})
        publish(connection, plan, shelf)

    return write
