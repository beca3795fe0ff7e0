"""The calls of a live test, in Python, as commands, and to the service on the loopback address."""

import itertools
import os
import re
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial

import httpx
import numpy as np
import pandas as pd
from service import KEYS, OWNER, WITH_EMPTY_ROUTE

import priceprobe as pp
from features import inputs
from features.fits import PLOT
from features.inputs import COST, DAYS, FIRST_DAY, PRICES, RESERVES, SEED
from features.rows import SERVICE, Prepare, Row, Work, Yardstick

#: Closing this stops the servers.
SERVERS = ExitStack()
VISITORS, GROUPS = (500, 10_000, "visitors so far"), (5, 100, "groups")
#: Calls in a batch.
MANY = 1000
#: The day after those of the visits.
LATER = str((FIRST_DAY + pd.Timedelta(days=DAYS)).date())
NEW_IDS = (f"new-{number}" for number in itertools.count())
#: Makes a test of a given size, once.
Test = Callable[[int], pp.Experiment]


def new_ids() -> list[str]:
    return list(itertools.islice(NEW_IDS, MANY))


def visited(name: str, size: int, outcome: Callable, **options) -> pp.Experiment:
    """A test whose visitors came evenly over `DAYS` days."""
    test = pp.Experiment.create(f"{name}-{size}.db", seed=SEED, auto_refresh=False, **options)
    ids, at = np.arange(size).tolist(), FIRST_DAY.timestamp() + np.arange(size) * DAYS * 86_400 / size
    prices = np.array([offer.price for offer in test.ask_many(ids, at)])
    test.tell_many(ids, at=at, **outcome(prices))
    return test


def bought(prices: np.ndarray) -> np.ndarray:
    return np.random.default_rng(SEED).random(len(prices)) < inputs.demand(prices)


def paid(reserves: np.ndarray) -> dict:
    top, second = inputs.bids(len(reserves)).to_numpy().T
    return {"revenue": np.maximum(reserves, second) * (top >= reserves)}


@cache
def product(size: int) -> pp.Experiment:
    options = {"prices": PRICES, "cost": COST, "limits": pp.Limits(control=21)}
    return visited("product", size, lambda prices: {"bought": bought(prices)}, **options)


@cache
def units_and_stock(size: int) -> pp.Experiment:
    units = np.random.default_rng(SEED + 1).geometric(0.6, size)
    options = {"prices": PRICES, "cost": COST, "stock": size // 4, "horizon": 3 * size}
    return visited("stock", size, lambda prices: {"units": bought(prices) * units}, **options)


@cache
def second_price(size: int) -> pp.Experiment:
    return visited("second", size, paid, reserves=RESERVES, auction="second-price")


@cache
def first_price(size: int) -> pp.Experiment:
    return visited("first", size, paid, reserves=RESERVES, auction="first-price")


def day_of(groups: int) -> pd.DataFrame:
    table = inputs.catalog_counts(groups).rename(columns={"n": "visitors", "bought": "sales"})
    return table[["sku", "price", "visitors", "sales"]].assign(day=LATER)


def create_catalog(groups: int, where: str) -> pp.Experiment:
    table = inputs.catalog(groups)
    return pp.Experiment.create(where, catalog=table, by="sku", features="aisle", seed=SEED, auto_refresh=False)


@cache
def catalog(groups: int) -> pp.Experiment:
    test = create_catalog(groups, f"catalog-{groups}.db")
    test.record(day_of(groups).assign(day=str(FIRST_DAY.date())))
    return test


@cache
def database(rows: int) -> sqlite3.Connection:
    """Every commit is flushed to disk, as a test's is."""
    connection = sqlite3.connect(f"plain-{rows}.db")
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE visits (id TEXT PRIMARY KEY, price, bought)"
    )
    with connection:
        connection.executemany("INSERT INTO visits VALUES (?, ?, ?)", inputs.visitors(rows).itertuples())
    return connection


def store(rows: int, size: int) -> None:
    with database(size) as connection:
        connection.executemany("INSERT INTO visits VALUES (?, 21, 0)", zip(itertools.islice(NEW_IDS, rows)))


def in_sqlite(name: str, use: Callable[[int], object], rows: Callable[[int], int] = int) -> Yardstick:
    def prepare(size: int) -> Work:
        database(rows(size))
        return partial(use, rows(size))

    return Yardstick(f"sqlite3 {name}", prepare)


def summed(size: int) -> None:
    """With as many Beta draws as a report makes."""
    query = "SELECT sum(bought), count(*) FROM visits GROUP BY price"
    sold, shown = np.array(database(size).execute(query).fetchall()).T
    np.random.default_rng(SEED).beta(1 + sold, 1 + shown - sold, (4000, len(sold)))


def drawn_by_group(groups: int) -> Work:
    table = day_of(groups)
    return partial(np.random.default_rng(SEED).beta, 1 + table["sales"], table["visitors"], (400, len(table)))


def exported(size: int) -> Work:
    return partial(product(size).history().to_csv, "plain.csv")


@cache
def client() -> httpx.Client:
    """One server has the tests of every size."""
    sized = [(product, VISITORS), (catalog, GROUPS)]
    paths = [path_of(test, size) for test, (small, large, _) in sized for size in (small, large, 10 * large)]
    words = [sys.executable, "-c", WITH_EMPTY_ROUTE, "serve", *paths, "--port", "0"]
    server = SERVERS.enter_context(subprocess.Popen(words, env=os.environ | KEYS, stdout=subprocess.PIPE, text=True))
    SERVERS.callback(server.terminate)
    address = re.search(r"http://\S+", server.stdout.readline())[0]
    found = httpx.Client(base_url=address, headers={"Authorization": f"Bearer {OWNER}"}, timeout=None)
    found.post("/sign-in", data={"key": OWNER})
    return SERVERS.enter_context(closing(found))


def path_of(test: Test, size: int) -> str:
    return f"{test(size).name}.db"


def requests(route: str, body: Callable[[int], object], test: Test) -> Prepare:
    """``{}`` in the route is the test's name."""

    def prepare(size: int) -> Work:
        method, path = route.format(test(size).name).split()
        send = partial(client().request, method, path)
        return lambda: send(json=body(size)).raise_for_status()

    return prepare


def through_service(row: Row, route: str, body: Callable = lambda _: None, test: Test = product) -> Row:
    """The yardstick is an empty route that is sent the same body, and then the row's own."""
    empty = requests("POST /empty", body, test)

    def both(size: int) -> Work:
        request, work = empty(size), row.yardstick.prepare(size)
        return lambda: (request(), work())

    yardstick = Yardstick(f"an empty route, and {row.yardstick.name}", both)
    return replace(row, prepare=requests(route, body, test), yardstick=yardstick, interface=SERVICE)


def call(name: str, use: Callable[[pp.Experiment], object], yardstick: Yardstick, test: Test = product) -> Row:
    sizes = GROUPS if test is catalog else VISITORS
    return Row(f"live: {name}", lambda size: partial(use, test(size)), yardstick, *sizes)


def through_cli(row: Row, words: str, needs: str = "sqlalchemy", test: Test = product) -> Row:
    """``{}`` in the words is the test's file."""
    return row.as_command(lambda size: f"experiment {words.format(path_of(test, size))}", needs)


def refit(test: pp.Experiment) -> None:
    """After a new visitor, so that there is something to fit."""
    test.ask(next(NEW_IDS), LATER, group="P1" if test.by else None)
    test.refresh()


def report(test: pp.Experiment) -> str:
    return repr(test.report())


def recorded(groups: int) -> Work:
    return partial(catalog(groups).record, day_of(groups))


@cache
def record_body(groups: int) -> dict:
    return {
        "day": LATER,
        "rows": day_of(groups).drop(columns="day").rename(columns={"sku": "group"}).to_dict("records"),
    }


def created(groups: int) -> Work:
    return lambda: create_catalog(groups, f"{next(NEW_IDS)}.db").close()


ONE = in_sqlite("stores a row", partial(store, 1))
BATCH = in_sqlite(f"stores {MANY:,} rows", partial(store, MANY))
BY_PRICE = in_sqlite("stores a row a price", lambda rows: store(rows, rows), lambda groups: len(day_of(groups)))
SUMS = in_sqlite("sums the visits, NumPy draws Betas", summed)
DRAWN = Yardstick("NumPy draws Betas", drawn_by_group)
PLOTTED = replace(PLOT, prepare=lambda _: PLOT.prepare(len(PRICES)))
KNOWN = [each % VISITORS[0] for each in range(MANY)]
API = "/v1/tests/{}"

ASK = call("ask", lambda test: test.ask(next(NEW_IDS), LATER), ONE)
TELL = call("tell", lambda test: test.tell(1, True), ONE)
ASK_MANY = call("ask_many", lambda test: test.ask_many(new_ids(), LATER), BATCH)
TELL_MANY = call("tell_many", lambda test: test.tell_many(KNOWN, False), BATCH)
ALLOCATION = call("allocation", pp.Experiment.allocation, ONE)
STATUS = call("status", pp.Experiment.status, ONE)
PAUSE = call("pause", pp.Experiment.pause, ONE)
REFIT, REPORT = call("refit", refit, SUMS), call("report", report, SUMS)
PAGE = call("report's page", lambda test: test.report().html("live.html"), PLOTTED)
EXPORT = call("export", lambda test: test.export("history.csv"), Yardstick("pandas writes the same rows", exported))
RECORD = Row("live: catalog, record", recorded, BY_PRICE, *GROUPS)
GROUP_ASK = call("catalog, ask", lambda test: test.ask(next(NEW_IDS), LATER, group="P1"), ONE, catalog)
GROUP_ALLOCATION = call("catalog, allocation", pp.Experiment.allocation, BY_PRICE, catalog)
GROUP_REFIT = call("catalog, refit", refit, DRAWN, catalog)
GROUP_REPORT = call("catalog, report", report, DRAWN, catalog)
#: Calls that only read come first, as the others make the tests larger. A pause comes last.
ROWS = [
    *(EXPORT, through_cli(EXPORT, "export {} history.csv")),
    *(REPORT, through_cli(REPORT, "report {}", "torch"), through_service(REPORT, f"GET {API}/report")),
    *(PAGE, through_service(PAGE, "GET /tests/{}")),
    *(REFIT, through_cli(REFIT, "refresh {}", "torch"), through_service(REFIT, f"POST {API}/refresh")),
    *(ALLOCATION, through_cli(ALLOCATION, "allocation {}"), through_service(ALLOCATION, f"GET {API}/allocation")),
    *(STATUS, through_cli(STATUS, "status {}"), through_service(STATUS, f"GET {API}")),
    *(ASK, through_cli(ASK, "ask {} 1")),
    through_service(ASK, f"POST {API}/ask", lambda _: {"id": next(NEW_IDS), "at": LATER}),
    through_service(
        replace(ASK, feature="live: ask by OpenFeature"),
        "POST /ofrep/v1/evaluate/flags/{}",
        lambda _: {"context": {"targetingKey": next(NEW_IDS)}},
    ),
    *(TELL, through_cli(TELL, "tell {} 1 --bought")),
    through_service(TELL, f"POST {API}/tell", lambda _: {"id": 1, "bought": True}),
    *(ASK_MANY, TELL_MANY),
    through_service(ASK_MANY, f"POST {API}/ask_many", lambda _: {"calls": [{"id": each} for each in new_ids()]}),
    through_service(
        TELL_MANY, f"POST {API}/tell_many", lambda _: {"calls": [{"id": n, "bought": False} for n in KNOWN]}
    ),
    *(PAUSE, through_service(PAUSE, f"POST {API}/pause")),
    *(
        call(f"{name}, {use.__name__}", use, SUMS, test)
        for name, test in [
            ("units, stock", units_and_stock),
            ("second-price", second_price),
            ("first-price", first_price),
        ]
        for use in (refit, report)
    ),
    Row("live: catalog, create", created, BY_PRICE, *GROUPS),
    *(RECORD, through_service(RECORD, f"POST {API}/record", record_body, catalog)),
    RECORD.as_command(
        lambda groups: f"experiment record {path_of(catalog, groups)} --file {inputs.file(day_of, groups)}",
        "sqlalchemy",
    ),
    *(GROUP_REFIT, through_service(GROUP_REFIT, f"POST {API}/refresh", test=catalog)),
    *(GROUP_REPORT, through_service(GROUP_REPORT, f"GET {API}/report", test=catalog)),
    *(GROUP_ALLOCATION, through_service(GROUP_ALLOCATION, f"GET {API}/allocation", test=catalog)),
    GROUP_ASK,
]
