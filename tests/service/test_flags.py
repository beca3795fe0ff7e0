"""OpenFeature's own providers, against a real server."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from running import SHOP, ok

DOCS, NODE = Path(__file__).parents[2] / "docs", Path(__file__).with_name("node")
FLAGS = "/ofrep/v1/evaluate/flags"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)[1]


@pytest.fixture
def client(server):
    api.set_provider(OFREPProvider(server.url, headers_factory=lambda: {"Authorization": f"Bearer {SHOP}"}))
    yield api.get_client()
    api.clear_providers()


def test_the_python_provider_gets_sticky_prices(server, tests, client):
    def prices():
        return [client.get_float_details("summer", -1.0, EvaluationContext(id, {"group": "staff"})) for id in ids]

    ids = [f"python-{each}" for each in range(20)]
    first = prices()
    tests["summer"].pause(39)
    again = prices()
    tests["summer"].resume()
    assert [each.value for each in first] == [each.value for each in again]
    assert [(each.value, each.flag_metadata["probability"]) for each in first] == tests["summer"].ask_many(ids)
    assert {each.variant for each in first} == {"19", "29", "39"} and first[0].reason == "SPLIT"
    manual = {"address": server.url, "key": SHOP}
    exec(example("service.md", "py"), manual)
    assert tests["spring"].has_seen("v17") and manual["price"] == tests["spring"].ask("v17").price


@pytest.mark.parametrize("attributes", [{"country": "DE", "tier": 2, "group": "staff"}, {"group": ["DE", "2"]}])
def test_a_catalogs_group_comes_from_the_context(tests, client, attributes):
    id = f"context-{len(attributes)}"
    price = client.get_float_value("segments", -1.0, EvaluationContext(id, attributes))
    assert tests["segments"].has_seen(id, group=("DE", 2)) and price == tests["segments"].ask(id, group=("DE", 2)).price


@pytest.mark.parametrize(
    ("flag", "context", "code"),
    [
        ("winter", EvaluationContext("v"), "FLAG_NOT_FOUND"),
        ("summer", EvaluationContext(attributes={"plan": "pro"}), "TARGETING_KEY_MISSING"),
        ("summer", EvaluationContext("v" * 2000), "INVALID_CONTEXT"),
        ("segments", EvaluationContext("v", {"country": "DE"}), "INVALID_CONTEXT"),
        ("segments", EvaluationContext("v", {"country": "FR", "tier": 1}), "INVALID_CONTEXT"),
    ],
)
def test_the_provider_understands_each_refusal(client, flag, context, code):
    found = client.get_float_details(flag, -1.0, context)
    assert (found.value, found.error_code.value) == (-1, code) and found.error_message


def test_a_bulk_read_enrols_nobody(server, tests):
    def read(**attributes):
        found = ok(server.shop.post(FLAGS, json={"context": {"targetingKey": "bulk", **attributes}}))
        return {each["key"]: each["value"] for each in found["flags"]}

    offers = {"summer": tests["summer"].ask("bulk").price, "shelf": tests["shelf"].ask("bulk", group="A").price}
    tests["shelf"].ask("bulk", at="2026-03-01", group="B")
    before = [each.status().entries for each in tests.values()]
    assert read(sku="A", country="DE", tier=1) == offers
    assert read() == read(sku="B") == read(sku="none") == {"summer": offers["summer"]}
    assert [each.status().entries for each in tests.values()] == before
    assert server.shop.post(FLAGS, content=b"{").json()["errorCode"] == "PARSE_ERROR"


SHOPPING = """
const prices = [], sessions = [];
for (let each = 0; each < 20; each++) {
  sessions.push({});
  prices.push([await priceFor(`node-${each}`, sessions[each]), await priceFor(`node-${each}`, {})]);
}
if (sessions[0].inTest) await reportSale("node-0", new Date());
console.log(JSON.stringify({ prices, inTest: sessions.filter(each => each.inTest).length }));
"""


def test_the_manuals_node_shop_gets_sticky_prices_or_falls_back(server, tests):
    if not (shutil.which("node") and (NODE / "node_modules").is_dir()):
        pytest.skip("needs Node.js, and 'npm ci' in tests/service/node")

    def shop(key):
        environment = os.environ | {"PRICEPROBE_URL": server.url, "PRICEPROBE_TOKEN": key}
        # A busy machine must not make it fall back.
        code = example("production.md", "js").replace("timeout(1000)", "timeout(60000)") + SHOPPING
        command = ["node", "--input-type=module", "--eval", code]
        return json.loads(subprocess.check_output(command, cwd=NODE, env=environment))

    assert shop("wrong") == {"prices": [[29, 29]] * 20, "inTest": 0}
    found, history = shop(SHOP), tests["spring"].history().set_index("id").loc[[f"node-{each}" for each in range(20)]]
    assert found == {"prices": [[each, each] for each in history["price"]], "inTest": 20}
    assert history["price"].nunique() == 3 and history["bought"].tolist() == [True] + [False] * 19
