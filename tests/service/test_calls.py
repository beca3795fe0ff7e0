"""The API, against the same tests read through Python."""

import asyncio
import json
import socket

import httpx
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from running import OWNER, SHOP, ok

import priceprobe as pp


def rows_of(test, prefix):
    history = test.history()
    return history[history["id"].str.startswith(prefix)].set_index("id")


def test_offers_are_those_of_the_same_test_in_python(server, tests, path):
    twin = pp.Experiment.open(path)
    twin.set_limits(control=29)
    ids = [17, "017", "=1+1", "a b/ü'\"", *(f"same{each}" for each in range(30))]
    expected = [each._asdict() for each in twin.ask_many(ids)]
    assert len({each["price"] for each in expected}) == 3
    assert [ok(server.shop.post("/v1/tests/spring/ask", json={"id": id})) for id in ids[:10]] == expected[:10]
    again = ok(server.shop.post("/v1/tests/spring/ask_many", json={"calls": [{"id": str(id)} for id in ids]}))
    assert again["offers"] == expected
    assert tests["spring"].history()["id"].isin(map(str, ids)).sum() == len(ids)


def test_outcomes_of_every_form_in_one_call(server, tests):
    calls = [
        {"id": "told-a", "bought": True},
        {"id": "told-b", "value": 31.5},
        {"id": "told-c", "units": 3, "bought": True, "value": None},
        {"id": "told-d", "bought": False, "at": "2026-03-03T10:00:00Z"},
        {"id": "told-d", "bought": True, "at": "2026-03-02T10:00:00Z"},
    ]
    asks = [{"id": each["id"], "at": "2026-03-01T10:00:00Z"} for each in calls]
    ok(server.shop.post("/v1/tests/spring/ask_many", json={"calls": asks}))
    assert ok(server.shop.post("/v1/tests/spring/tell_many", json={"calls": calls})) == {"stored": 5}
    found = rows_of(tests["spring"], "told-")
    assert found["bought"].tolist() == [True, True, True, False]
    assert (found.loc["told-b", "value"], found.loc["told-c", "units"]) == (31.5, 3)
    assert (found["asked_at"] == pd.Timestamp("2026-03-01T10:00Z")).all()


def test_groups_and_auctions(server, tests, markup):
    call = {"id": "grouped", "group": [markup, 2]}
    offer = ok(server.shop.post("/v1/tests/segments/ask", json=call))
    ok(server.shop.post("/v1/tests/segments/tell", json=call | {"group": [markup, "2"], "value": 4}))
    row = rows_of(tests["segments"], "grouped").iloc[0]
    assert (row["country"], row["tier"], row["price"], row["value"]) == (markup, 2, offer["price"], 4)
    ok(server.shop.post("/v1/tests/ads/ask", json={"id": "bid"}))
    ok(server.shop.post("/v1/tests/ads/tell", json={"id": "bid", "revenue": 2.5}))
    assert rows_of(tests["ads"], "bid")["revenue"].tolist() == [2.5]
    listed = ok(server.owner.post("/v1/tests/shelf/prices"))["prices"]
    assert {each["group"]: each["price"] for each in listed} == tests["shelf"].prices().to_dict()


def test_a_day_is_recorded_refitted_and_reported(server, tests):
    tests["daily"].set_auto_refresh(True)
    rows = [{"price": price, "visitors": 4000, "sales": sales} for price, sales in ((39, 50), (19, 190), (29, 170))]
    ok(server.owner.post("/v1/tests/daily/record", json={"day": "2026-03-01", "rows": rows}))
    assert tests["daily"].counts()["sales"].tolist() == [190, 170, 50]
    before = ok(server.owner.get("/v1/tests/daily/allocation"))
    assert before["pending"] and [each["weight"] for each in before["allocation"]] == [34, 33, 33]
    after = ok(server.owner.post("/v1/tests/daily/refresh?total=1000"))
    assert not after["pending"] and [each["share"] for each in after["allocation"]] == list(tests["daily"].allocation())
    assert after["allocation"][1]["weight"] > 800 and sum(each["weight"] for each in after["allocation"]) == 1000
    report = ok(server.owner.get("/v1/tests/daily/report"))
    assert report == json.loads(json.dumps(tests["daily"].report().to_dict())) and report["best_price"] == 29
    with open(f"/proc/{server.process.pid}/maps") as loaded:
        assert "libtorch" not in loaded.read()


def test_a_record_too_large_to_parse_in_the_server_is_stored_or_refused_like_any_other(server, tests):
    def send(*rows):
        body = json.dumps({"day": "2026-03-01", "rows": rows}).ljust(2**20 + 1)
        return server.owner.post("/v1/tests/bulk/record", content=body)

    row = {"price": 29, "visitors": 40, "sales": 3}
    for fault, field in [({"sales": -1}, "rows[1].sales"), ({}, "rows[1].price"), ({"price": 19, "sales": 41}, None)]:
        reply = send(row, row | fault)
        assert (reply.status_code, reply.json()["field"]) == (422, field)
    assert tests["bulk"].records().empty
    assert ok(send(row)) == {"stored": 1} and tests["bulk"].counts()["sales"].tolist() == [0, 3, 0]


def test_a_catalogs_record_and_pause(server, tests):
    rows = [{"group": ["DE", 1], "price": 12, "visitors": 10, "sales": 2, "value": 7.5}]
    ok(server.owner.post("/v1/tests/segments/record", json={"day": "2026-03-01", "rows": rows}))
    stored = tests["segments"].records().query("visitors > 0")
    assert stored[["country", "tier", "price", "sales", "value"]].to_numpy().tolist() == [["DE", 1, 12, 2, 7.5]]
    paused = ok(server.owner.post("/v1/tests/segments/pause", json={"group": ["DE", 1], "price": 9}))
    assert paused["paused_groups"] == [["DE", 1]] and not paused["paused"]
    shares = ok(server.owner.get("/v1/tests/segments/allocation"))["allocation"]
    assert shares[0] == {"group": ["DE", 1], "price": 9, "share": 1, "weight": 100} and shares[2]["weight"] == 50
    ok(server.owner.post("/v1/tests/segments/pause"))
    for _ in range(2):
        assert ok(server.owner.post("/v1/tests/segments/resume")) == paused
    assert not ok(server.owner.post("/v1/tests/segments/resume", json={"group": ["DE", 1]}))["paused_groups"]


ROW = {"price": 19, "visitors": 5, "sales": 1}


@pytest.mark.parametrize(
    ("call", "body", "status", "field", "words"),
    [
        ("spring/ask", b"{", 422, None, "not JSON"),
        ("spring/ask", b'{"id": "\xff"}', 422, None, "UTF-8"),
        ("spring/ask", b'{"id": "\\ud800"}', 422, None, "not JSON"),
        ("spring/ask", b"[" * 5000, 422, None, "not JSON"),
        ("spring/ask", b'{"id": "x", "at": NaN}', 422, "at", "Unix seconds"),
        ("spring/ask", [], 422, None, "object"),
        ("spring/ask", {}, 422, "id", "missing"),
        ("spring/ask", {"id": True}, 422, "id", "text or a whole number"),
        ("spring/ask", {"id": "a\0"}, 422, "id", "NUL"),
        ("spring/ask", {"id": "x", "at": 1.8e12}, 422, "at", "milliseconds"),
        ("spring/ask", {"id": "x", "group": "A"}, 422, None, "one product"),
        ("segments/ask", {"id": "x"}, 422, None, "group"),
        ("segments/ask", {"id": "x", "group": ["FR", 1]}, 404, None, "Unknown group"),
        ("sprong/ask", {"id": "x"}, 404, None, "Did you mean 'spring'"),
        ("spring/tell", {"id": "stranger", "bought": True}, 404, None, "'stranger'"),
        ("spring/tell", {"id": "known", "bought": "yes"}, 422, "bought", "true or false"),
        ("spring/tell", {"id": "known", "bougth": True}, 422, "bougth", "Did you mean 'bought'"),
        ("spring/tell", {"id": "known"}, 422, None, "'known' has none"),
        ("spring/tell", {"id": "known", "value": 1e300}, 422, "value", "within"),
        ("spring/tell", {"id": "known", "bought": False, "value": 3}, 422, None, "no sale"),
        ("spring/ask_many", {"calls": [{"id": "x"}, {"id": 1.5}]}, 422, "calls[1].id", "1.5"),
        ("spring/ask_many", {"calls": [{"id": "x"}] * 10_001}, 422, "calls", "10,000"),
        (
            "spring/tell_many",
            {"calls": [{"id": "known", "units": 1}, {"id": "y", "units": 1}]},
            404,
            "calls[1].id",
            "'y'",
        ),
        ("spring/record", {"day": "2026-03-01", "rows": [ROW | {"sales": 6}]}, 422, None, "exceed"),
        ("spring/record", {"day": "2026-03-01", "rows": [ROW, ROW]}, 422, "rows[1].price", "duplicate"),
        ("spring/record", {"day": "2026-03-01", "rows": [ROW | {"sales": -1}]}, 422, "rows[0].sales", "whole"),
        ("segments/record", {"day": "2026-03-01", "rows": [ROW]}, 422, "rows[0].group", "country"),
        ("spring/record", {"day": "x", "rows": [ROW]}, 422, "day", "2026-03-01"),
        ("spring/record", {"day": "2026-03-01", "rows": [ROW, ROW | {"share": 1}]}, 422, "rows[1].share", "all"),
        ("spring/pause", {"price": 20}, 422, None, "not on the list"),
    ],
)
def test_bad_input_names_its_mend_and_stores_nothing(server, tests, call, body, status, field, words):
    tests["spring"].ask("known")
    before = [tests[name].status() for name in ("spring", "segments")], len(tests["spring"].records())
    reply = server.owner.post(f"/v1/tests/{call}", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (reply.status_code, reply.json()["field"]) == (status, field) and words in reply.json()["detail"]
    assert ([tests[name].status() for name in ("spring", "segments")], len(tests["spring"].records())) == before


def test_one_bad_call_among_many_at_once_fails_alone(server, tests):
    ids = [f"crowd-{each}" for each in range(60)]
    tests["spring"].ask_many(ids[::2])

    async def tell_all():
        async with httpx.AsyncClient(base_url=server.url, headers=server.shop.headers, trust_env=False) as client:
            calls = [{"id": id, "value": index + 1} for index, id in enumerate(ids)]
            return await asyncio.gather(*(client.post("/v1/tests/spring/tell", json=each) for each in calls))

    assert [each.status_code for each in asyncio.run(tell_all())] == [200, 404] * 30
    assert rows_of(tests["spring"], "crowd-")["value"][ids[::2]].tolist() == list(range(1, 60, 2))


def test_every_described_call_needs_its_key_before_anything_else(server):
    description = ok(server.anyone.get("/openapi.json"))
    calls = [(method, path.replace("{name}", "none")) for path, own in description["paths"].items() for method in own]
    allowed = set()
    for method, path in calls:
        if path != "/health":
            for key in (None, "wrong", OWNER[:-1]):
                with server.client(key) as client:
                    reply = client.request(method, f"{path}?token={OWNER}", content=b"{")
                assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path
            if server.shop.request(method, path, content=b"{").status_code != 403:
                allowed.add(path.rpartition("/")[2])
    assert allowed == {"ask", "tell", "ask_many", "tell_many", "flags", "none"} and len(calls) > 15
    assert OWNER not in server.log() and SHOP not in server.log()


def test_a_large_body_is_refused_before_it_is_sent_or_as_it_comes(server):
    head = (
        f"POST /v1/tests/spring/ask HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {SHOP}\r\nContent-Length: {2**20 + 1}"
    )
    with socket.create_connection((server.shop.base_url.host, server.shop.base_url.port), 30) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    reply = server.shop.post("/v1/tests/spring/ask", content=iter([b" " * 2**19] * 3))
    assert reply.status_code == 413 and "1 MiB" in reply.json()["detail"]
    ok(server.shop.post("/v1/tests/spring/ask", content=b'{"id": "known"}'.ljust(2**20)))


def test_health_and_metrics(server, tests):
    def read():
        families = text_string_to_metric_families(server.owner.get("/metrics").text)
        return {(each.name, *each.labels.values()): each.value for own in families for each in own.samples}

    asks, before = ("priceprobe_request_seconds_count", "ask", "200", "summer"), read()
    ok(server.shop.post("/v1/tests/summer/ask", json={"id": "counted"}))
    server.anyone.post("/v1/tests/made-up/ask")
    tests["summer"].pause()
    after = read()
    tests["summer"].resume()
    assert after[asks] == before.get(asks, 0) + 1 and not any("made-up" in each for each in after)
    assert [each["priceprobe_paused", "summer"] for each in (before, after)] == [0, 1]
    assert after["priceprobe_entries", "summer"] == before["priceprobe_entries", "summer"] + 1
    assert after["priceprobe_database_up", "<b>new #1"] == 1 and ok(server.anyone.get("/health")) == {"status": "ok"}
