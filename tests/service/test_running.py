"""Starting, stopping, killing and starving a server."""

import asyncio
import itertools
import os
import random
import re
import resource
import signal
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest
from running import KEYS, OWNER, SHOP, Server, command, eventually, ok

import priceprobe as pp
from priceprobe.live import background
from priceprobe.live.store import Store
from priceprobe.service import hosted
from priceprobe.service.bodies import Ask
from priceprobe.service.keys import Keys


def test_with_no_keys_it_makes_two_and_listens_on_this_machine(path):
    with Server(path, keys={"PRICEPROBE_TOKEN": " "}, start_new_session=True) as server:
        shop, owner = (re.search(rf"{name} .*: (\S{{32,}})", server.printed)[1] for name in KEYS)
        assert server.url.startswith("http://127.0.0.1:") and shop != owner
        assert server.anyone.post("/v1/tests/t/ask", headers={"Authorization": "Bearer"}).status_code == 401
        with server.client(shop) as selling, server.client(owner) as owning:
            ok(selling.post("/v1/tests/t/ask", json={"id": 1}))
            assert ok(owning.get("/v1/tests"))["t"]["entries"] == 1 and selling.get("/v1/tests").status_code == 403
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(60) == 0 and server.log() == ""
    assert not path.with_name("t.db-wal").exists()


@pytest.mark.parametrize(
    ("keys", "exposed", "words"),
    [(("same", "same"), False, "differ"), (("a b", "c"), False, "space"), (("a" * 16, "short"), True, "16 characters")],
)
def test_unsafe_keys_are_refused_and_not_shown(keys, exposed, words):
    with pytest.raises(pp.InputError, match=words) as refused:
        Keys(dict(zip(KEYS, keys, strict=True)), exposed)
    assert "a b" not in str(refused.value) and "short" not in str(refused.value)


def test_two_tests_of_one_name_are_refused(path):
    run = subprocess.run(command(path, "--test", f"t={path}", "--port", 0), capture_output=True, text=True, timeout=60)
    assert run.returncode == 1 and "--test NAME=WHERE" in run.stderr and run.stdout == ""


def test_a_locked_or_full_database_is_a_503_that_stores_nothing(path):
    with Server(path, "--timeout", 0.1) as server:

        def ask(id):
            return server.shop.post("/v1/tests/t/ask", json={"id": id})

        ok(ask("first"))
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            flag = server.shop.post("/ofrep/v1/evaluate/flags/t", json={"context": {"targetingKey": "flag"}})
            tell = server.shop.post("/v1/tests/t/tell", json={"id": "first", "bought": True})
            replies = [ask("locked"), flag, tell, server.owner.post("/v1/tests/t/pause")]
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (path.with_name("t.db-wal").stat().st_size, -1))
        replies.append(ask("full"))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        assert [(each.status_code, each.headers["retry-after"]) for each in replies] == [(503, "1")] * 5
        ok(ask("last"))
    test = pp.Experiment.open(path)
    assert test.history()["id"].tolist() == ["first", "last"] and not test.history()["bought"].any()
    assert not test.status().paused


class Shoppers:
    """Each repeats a call until it is acknowledged, and never afterwards. They note what they were told."""

    def __init__(self):
        self.offers, self.sales, self.unanswered = {}, {}, set()
        self.url, self.up, self.leaving, self.abandoned = None, threading.Event(), False, False

    def call(self, client, name, body):
        while self.up.wait() and not self.abandoned:
            with suppress(httpx.TransportError):
                return ok(client.post(f"{self.url}/v1/tests/t/{name}", json=body))
            self.unanswered.add(name)
        raise TimeoutError

    def shop(self, number):
        # A client that another thread closed could be left waiting on its socket, so each has its own.
        with httpx.Client(headers={"Authorization": f"Bearer {SHOP}"}, timeout=60, trust_env=False) as client:
            for visit in itertools.takewhile(lambda _: not self.leaving, itertools.count()):
                ids = [f"{number}-{visit}-{each}" for each in range(1 + 4 * (number % 2))]
                made = self.send(client, "ask", [{"id": id} for id in ids])
                self.offers.update(zip(ids, (each["price"] for each in made.get("offers", [made])), strict=True))
                if visit % 2:
                    self.send(client, "tell", [{"id": id, "value": visit + 1} for id in ids])
                    self.sales.update(dict.fromkeys(ids, visit + 1))

    def send(self, client, name, calls):
        return self.call(client, *((name, calls[0]) if len(calls) == 1 else (f"{name}_many", {"calls": calls})))


def test_killed_20_times_under_load_it_loses_and_doubles_nothing(path):
    rng, shoppers = random.Random(0), Shoppers()
    offers, sales = shoppers.offers, shoppers.sales
    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(shoppers.shop, each) for each in range(8)]
        try:
            for kills in range(21):
                with Server(path) as server:
                    shoppers.url, shoppers.leaving, enough = server.url, kills == 20, len(offers) + 20
                    shoppers.up.set()
                    if shoppers.leaving:
                        assert [each.result(90) for each in clients] == [None] * 8
                        break
                    eventually(lambda enough=enough: len(offers) > enough or any(each.done() for each in clients))
                    time.sleep(rng.uniform(0, 0.05))
                    server.process.kill()
                    shoppers.up.clear()
        finally:
            shoppers.abandoned = True
            shoppers.up.set()
    test = pp.Experiment.open(path)
    history = test.history().set_index("id")
    assert history.index.is_unique and history["price"].to_dict() == offers
    assert history["value"][history["bought"]].to_dict() == sales and len(shoppers.unanswered) > 1
    assert test.counts()[["visitors", "sales"]].sum().tolist() == [len(offers), len(sales)]


def test_two_servers_on_one_postgresql_give_one_offer_per_id(new_schema, admin):
    where = new_schema()
    test, ids = pp.Experiment.create(where, [19, 29, 39], auto_refresh=False), [f"v{each}" for each in range(150)]
    with Server(where) as one, Server(where) as two, ThreadPoolExecutor(8) as pool:

        def ask(server, id):
            return ok(server.shop.post(f"/v1/tests/{test.name}/ask", json={"id": id}))["price"]

        pairs = [(pool.submit(ask, one, id), pool.submit(ask, two, id)) for id in ids]
        # Two servers would otherwise draw the same price, even with no database between them.
        for price in itertools.takewhile(lambda _: not pairs[-1][1].done(), itertools.cycle([19, 29, 39])):
            test.pause(price)
        stored = test.history().set_index("id")["price"]
        assert [(first.result(), second.result()) for first, second in pairs] == [(stored[id],) * 2 for id in ids]
        assert stored.index.is_unique and stored.nunique() == 3 and test.name.startswith("test_")

        def rename(old, new):
            with admin.connect() as connection:
                connection.exec_driver_sql(f"ALTER SCHEMA {old} RENAME TO {new}")

        rename(test.name, f"{test.name}_gone")
        eventually(lambda: one.anyone.get("/health").status_code == 503)
        assert f'priceprobe_database_up{{test="{test.name}"}} 0' in one.owner.get("/metrics").text
        rename(f"{test.name}_gone", test.name)
        eventually(lambda: one.anyone.get("/health").status_code == 200)


def test_a_database_that_stalls_is_unhealthy_and_holds_up_no_other_test(path, monkeypatch):
    monkeypatch.setattr(hosted, "_STALLED", 0.1)
    stalled, sound, going = hosted.Hosted(str(path), "a", 0.01), hosted.Hosted(str(path), "b", 30), threading.Event()
    stalled.experiment.refresh_if_due = stalled.experiment.ask_many = lambda *_, **__: going.wait()

    async def run():
        looking = asyncio.create_task(stalled.keep_up())
        calls = [stalled.asks.submit([Ask(id="v")]), *(stalled.call(going.wait) for _ in range(40))]
        assert all(isinstance(each, pp.StorageError) for each in await asyncio.gather(*calls, return_exceptions=True))
        assert await sound.asks.submit([Ask(id="v")]) and (await sound.status_if_reachable()).entries == 1
        assert not stalled.reachable and not looking.done()

    try:
        asyncio.run(run())
    finally:
        going.set()


MINE = """
import os, time
import priceprobe as pp

def model(prices):
    while os.path.exists("stuck"):
        open("waiting", "w").close()
        time.sleep(0.05)
    if os.path.exists("broken"):
        raise ZeroDivisionError("a bug of my own")
    return pp.models.LogitGP(prices)

pp.register("served", model)
"""


def aged(path):
    """As if the last refit, and the last claim to one, were long ago."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE priceprobe_events SET at = at - 100 WHERE kind = 'refit'")
        connection.execute("UPDATE priceprobe_head SET refit_started = 0")


def test_refits_of_a_model_of_your_own_run_beside_it_and_end_with_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)
    exec(MINE, {})
    test, store = pp.Experiment.create("t.db", [19, 29], model="served"), Store("t.db")
    with Server("t.db", before=["--register", "mine.py"], start_new_session=True) as server:
        test.record("2026-03-01", [1000, 1000], [200, 10])
        aged("t.db")
        eventually(lambda: not ok(server.owner.get("/v1/tests/t/allocation"))["pending"])
        assert test.allocation(wait=False)[19] > 0.9

        (tmp_path / "broken").touch()
        server.anyone.post("/sign-in", data={"key": OWNER})
        page, report = server.anyone.get("/tests/t"), server.owner.get("/v1/tests/t/report")
        assert "a bug of my own" in page.text and "/tests/t/pause" in page.text
        assert report.status_code == 500 and "a bug of my own" in report.json()["detail"]

        (tmp_path / "stuck").touch()
        with server.anyone.stream("GET", "/tests/t") as slow:
            parts = slow.iter_text()
            assert any("/tests/t/pause" in each for each in parts)
            eventually((tmp_path / "waiting").exists)
            test.record("2026-03-02", [1000, 1000], [200, 10])
            aged("t.db")
            eventually(store.is_refitting)
            os.killpg(server.process.pid, signal.SIGINT)
            assert "was stopped" in "".join(parts)
        assert server.process.wait(60) == 0 and not store.is_refitting() and "KeyboardInterrupt" not in server.log()
    for name in ("stuck", "broken"):
        (tmp_path / name).unlink()
    monkeypatch.setattr(background, "START_UP", 0.0)
    assert test.status().pending and test.status().failure is None
