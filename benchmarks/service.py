"""The service under load from wrk, which must be installed. Every ask has a new, random id, and is flushed to disk.

Set PRICEPROBE_POSTGRES to measure on that server too, as .ci/with-postgres does.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
import sqlalchemy as sa
from common import main, show

import priceprobe as pp

SHOP, OWNER = "the-benchmarks-shop", "the-benchmarks-owner"
KEYS = {"PRICEPROBE_TOKEN": SHOP, "PRICEPROBE_ADMIN_TOKEN": OWNER}
PRICES, SECONDS, CONNECTIONS, KNOWN = [19, 24, 29, 34, 39], 6, 32, 10_000
#: The real command, with one more route that does nothing and is matched first.
WITH_EMPTY_ROUTE = """
from priceprobe.cli import main
from priceprobe.service import server

def with_empty_route(*arguments, create=server.create_app):
    app = create(*arguments)

    @app.post("/empty")
    async def empty():
        return {}

    app.router.routes.insert(0, app.router.routes.pop())
    return app

server.create_app = with_empty_route
main()
"""
LOAD = """
local count, headers = 0, {Authorization = "Bearer %s", ["Content-Type"] = "application/json"}
request = function()
  count = count + 1
  local body = string.gsub([[%s]], "@n", math.random(1e9) .. "-" .. count)
  return wrk.format("POST", nil, headers, (string.gsub(body, "@g", count %% %d)))
end
done = function(summary, latency)
  local errors = summary.errors
  print(string.format("[%%f, %%f, %%f, %%d]", summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3, errors.status + errors.timeout + errors.read + errors.write))
end
"""


def catalog(groups: int) -> pd.DataFrame:
    return pd.DataFrame({"sku": np.repeat([f"S{each}" for each in range(groups)], 5), "price": PRICES * groups})


@contextmanager
def serving(where: str, groups: int = 0):
    given = {"catalog": catalog(groups), "by": "sku"} if groups else {"prices": PRICES}
    pp.Experiment.create(where, **given, auto_refresh=False).close()
    command = [sys.executable, "-c", WITH_EMPTY_ROUTE, "serve", "--test", f"test={where}", "--port", "0"]
    with subprocess.Popen(command, env=os.environ | KEYS, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=address, headers={"Authorization": f"Bearer {OWNER}"}, timeout=600) as client:
                client.get("/health")
                yield client
        finally:
            process.terminate()


def load(client: httpx.Client, path: str, body: dict, groups: int = 1, connections: int = CONNECTIONS) -> np.ndarray:
    """Requests a second, and the median and the 99th percentile of their milliseconds."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(LOAD % (SHOP, json.dumps(body), groups))
        script.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}", "-s", script.name, f"{client.base_url}{path}"]
        *figures, errors = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    assert not errors, f"{errors} requests to {path} failed"
    return np.array(figures)


def visitor(groups: int = 0) -> dict:
    return {"id": f"@n-{uuid.uuid4().hex[:8]}"} | ({"group": "S@g"} if groups else {})


def while_refitting(client: httpx.Client, measure):
    """Refits follow one another for as long as it measures."""
    client.post("/v1/tests/test/refresh").raise_for_status()
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(measure)
        while not found.done():
            client.post("/v1/tests/test/refresh").raise_for_status()
    return found.result()


def places(folder: str):
    yield "SQLite", f"{folder}/{uuid.uuid4().hex}.db"
    if url := os.environ.get("PRICEPROBE_POSTGRES"):
        schema = f"bench_{uuid.uuid4().hex}"
        with sa.create_engine(url.replace("://", "+psycopg://", 1)).begin() as connection:
            connection.execute(sa.schema.CreateSchema(schema))
        yield "PostgreSQL", f"{url}?options=-csearch_path%3D{schema}"


def one_round(where: str, groups: int, everything: bool) -> dict[str, np.ndarray]:
    ask, spread = "/v1/tests/test/ask", groups or 1
    with serving(where, groups) as client:
        first = visitor(groups)
        found = {"empty route": load(client, "/empty", first), "ask": load(client, ask, first, spread)}
        found["ask, during refits"] = while_refitting(client, lambda: load(client, ask, visitor(groups), spread))
        if everything:
            found["ask, 1 connection"] = load(client, ask, visitor(), connections=1)
            flag = {"context": {"targetingKey": visitor()["id"]}}
            found["OpenFeature"] = load(client, "/ofrep/v1/evaluate/flags/test", flag)
            known = [{"id": f"known-{each}"} for each in range(KNOWN)]
            client.post(f"{ask}_many", json={"calls": known}).raise_for_status()
            found["tell"] = load(client, "/v1/tests/test/tell", {"id": "known-@g", "bought": True}, KNOWN)
    return found


def rates(options):
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for groups in (0, 1000):
            rounds = {}
            for _ in range(options.runs or 3):
                for store, where in places(folder):
                    rounds.setdefault(store, []).append(one_round(where, groups, store == "SQLite" and not groups))
            for store, own in rounds.items():
                for call in own[0]:
                    rate, median, p99 = np.median([each[call] for each in own], axis=0)
                    share = np.median([each[call][0] / each["empty route"][0] for each in own])
                    name = f"{store}, {f'{groups:,} groups' if groups else 'one product'}: {call}"
                    rows[name] = [f"{rate:,.0f}", f"{share:.2f}", f"{median:.1f}", f"{p99:.1f}"]
    show(pd.DataFrame(rows, ["per second", "of the empty route", "median ms", "99th percentile ms"]).T)


if __name__ == "__main__":
    main(__doc__, {"rates": rates})
