"""Synthetic tables. Customers' valuations and bidders' values are lognormal."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

SEED = 2718
PRICES = np.array([11.5, 14, 16.5, 21, 27, 33.5, 42])
RESERVES = np.arange(12) / 4
VALUATIONS, BIDS = stats.lognorm(0.9, scale=9), stats.lognorm(0.7, scale=1.3)
COST, BIDDERS, DAYS = 4, 3, 20
#: Visits run up to today, as those of a live test do.
FIRST_DAY = pd.Timestamp.now("UTC").tz_localize(None).normalize() - pd.Timedelta(days=DAYS)
#: A third of the visitors would buy at some price.
INTERESTED = 1 / 3
Table = Callable[[int], pd.DataFrame]


def demand(prices: np.ndarray) -> np.ndarray:
    return INTERESTED * VALUATIONS.sf(prices)


def listed(prices: np.ndarray) -> str:
    return ",".join(map(str, prices))


def visitors(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(SEED)
    price = rng.choice(PRICES, rows)
    return pd.DataFrame({"price": price, "bought": (rng.random(rows) < demand(price)).astype(int)})


def described(rows: int) -> pd.DataFrame:
    """Visitors as a shop exports them, with columns that a fit must check for confounding."""
    rng = np.random.default_rng(SEED + 1)
    return visitors(rows).assign(
        visit_id=rng.permutation(rows),
        time=FIRST_DAY + pd.to_timedelta(np.sort(rng.integers(DAYS * 86_400, size=rows)), "s"),
        store=np.char.add("store ", rng.integers(25, size=rows).astype(str)),
        device=rng.choice(["phone", "tablet", "desktop"], rows),
        age=rng.integers(18, 80, rows),
    )


def baskets(rows: int) -> pd.DataFrame:
    table = visitors(rows)
    units = table["bought"] * np.random.default_rng(SEED + 1).geometric(0.6, rows)
    return table.assign(units=units, net=units * (table["price"] - COST), unit_cost=COST)


def survey(rows: int) -> pd.DataFrame:
    """Each person answers at every price."""
    person, price = np.divmod(np.arange(rows), len(PRICES))
    worth = VALUATIONS.rvs(rows, np.random.default_rng(SEED))[person]
    return pd.DataFrame({"respondent": person, "price": PRICES[price], "bought": (worth > PRICES[price]).astype(int)})


def counts(prices: int) -> pd.DataFrame:
    price = np.geomspace(PRICES[0], PRICES[-1], prices).round(3)
    rng = np.random.default_rng(SEED)
    shown = rng.poisson(300, prices)
    return pd.DataFrame({"price": price, "n": shown, "bought": rng.binomial(shown, demand(price))})


def catalog(groups: int) -> pd.DataFrame:
    """Five prices around each product's own list price."""
    rng, steps = np.random.default_rng(SEED), np.array([0.7, 0.85, 1, 1.2, 1.45])
    sku = np.repeat(np.arange(groups), len(steps))
    usual, appeal = rng.uniform(8, 90, groups).round(1)[sku], rng.lognormal(0, 0.3, groups)[sku]
    price = (usual * np.tile(steps, groups)).round(2)
    table = pd.DataFrame({"sku": [f"P{each}" for each in sku], "aisle": [f"A{each % 7}" for each in sku]})
    chance = demand(np.median(PRICES) * price / usual / appeal)
    return table.assign(price=price, list_price=usual, demand=chance, traffic=rng.lognormal(0, 1, groups)[sku])


def catalog_counts(groups: int) -> pd.DataFrame:
    table, rng = catalog(groups), np.random.default_rng(SEED + 1)
    shown = 1 + rng.poisson(200 * table.pop("traffic"))
    return table.assign(n=shown, bought=rng.binomial(shown, table.pop("demand")))


def bids(rows: int) -> pd.DataFrame:
    values = np.sort(BIDS.rvs((rows, BIDDERS), np.random.default_rng(SEED)))
    return pd.DataFrame({"top": values[:, -1], "second": values[:, -2]})


def auctions(rows: int) -> pd.DataFrame:
    rng, (top, second) = np.random.default_rng(SEED + 1), bids(rows).to_numpy().T
    floor = rng.choice(RESERVES, rows)
    paid = (np.maximum(floor, second) * (top >= floor)).round(4)
    return pd.DataFrame({"floor": floor, "paid": paid, "slot": rng.choice(list("abcdef"), rows)})


def valuations(rows: int) -> pd.DataFrame:
    return pd.DataFrame({"wtp": VALUATIONS.rvs(rows, np.random.default_rng(SEED))})


#: The name that pandas gives each kind of file in its ``read_`` and ``to_`` functions.
FORMATS = {"csv": "csv", "csv.gz": "csv", "xlsx": "excel", "parquet": "parquet"}


@cache
def file(table: Table, size: int, ending: str = "csv") -> str:
    path = f"{table.__name__}-{size}.{ending}"
    getattr(table(size), f"to_{FORMATS[ending]}")(path, index=False)
    return path


def read(path: str) -> pd.DataFrame:
    return getattr(pd, f"read_{FORMATS[path.partition('.')[2]]}")(path)
