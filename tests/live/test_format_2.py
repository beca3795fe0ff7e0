"""The fixtures are synthetic, were written by release 0.2.0 on dates in March 2026, and must never be rewritten."""

import json
import shutil
from pathlib import Path

import pytest

import priceprobe as pp

HERE = Path(__file__).parent
GROUPS = {"values": None, "second-price": None, "first-price": None, "catalog": "mug"}


def contents(test):
    """All that a test gives back without fitting a model, as JSON holds it."""
    tables = {"counts": test.counts(), "allocation": test.allocation().reset_index(), "history": test.history()}
    tables |= {"records": test.records(), "allocations": test.allocations()}
    return {name: json_columns(table) for name, table in tables.items()}


def json_columns(table):
    rows = json.loads(table.to_json(orient="records", date_format="iso"))
    return {column: [row[column] for row in rows] for column in table}


def findings(report):
    """What a report takes from the log, and its best prices, which the fixtures' data leave in no doubt."""
    found = report.to_dict()
    best = found["best_price"] if "best_price" in found else [row["best_price"] for row in found["price_list"]]
    left = found.get("stock", {}).get("left")
    return {"best": best, "matures": found["matures"], "set_aside": found["set_aside"], "stock": left}


def next_offers(test, group):
    return [test.ask(f"new-{number}", at="2026-03-09", group=group).price for number in range(10)]


@pytest.mark.parametrize(("name", "group"), GROUPS.items())
def test_it_opens_whole_and_goes_on(name, group, tmp_path):
    expected = json.loads((HERE / "format-2.json").read_text())[name]
    with pp.Experiment.open(shutil.copy(HERE / "format-2" / f"{name}.db", tmp_path)) as test:
        found = contents(test)
        for table, columns in expected["contents"].items():
            assert {column: found[table][column] for column in columns} == columns, table
        assert findings(test.report()) == expected["findings"]
        assert next_offers(test, group) == expected["next"]
        test.refresh()
        assert test.counts()["visitors"].sum() == sum(found["counts"]["visitors"]) + len(expected["next"])
