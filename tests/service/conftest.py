import itertools

import pandas as pd
import pytest
from running import Server

import priceprobe as pp

MARKUP = "</script><img src=x onerror=alert(1)>"


def made(folder):
    """The tests that the server holds. Each of ours keeps to ids of its own, or to a test of its own."""
    segments = pd.DataFrame(
        itertools.product(["DE", MARKUP], [1, 2], [9.0, 12.0]), columns=["country", "tier", "price"]
    )
    skus = pd.DataFrame(itertools.product(["A", "B"], [9.0, 12.0]), columns=["sku", "price"])
    product = {"prices": [19, 29, 39], "cost": 8, "limits": pp.Limits(control=29), "matures": 0}
    settings = dict.fromkeys(["spring", "summer", "daily", "bulk", "shown", "fuzzed", "<b>new #1"], product)
    catalog = {"catalog": segments, "by": ["country", "tier"]}
    settings |= dict.fromkeys(["segments", "listed", "fuzzed-catalog"], catalog)
    settings |= {"ads": {"reserves": [1, 2], "auction": "second-price"}}
    settings |= {"shelf": {"catalog": skus, "by": "sku", "one_price": True}}
    return {
        name: pp.Experiment.create(folder / f"{name}.db", **own, seed=0, auto_refresh=False)
        for name, own in settings.items()
    }


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="session")
def tests(folder):
    return made(folder)


@pytest.fixture(scope="session")
def server(tests, folder):
    with Server(*sorted(folder.glob("*.db"))) as running:
        yield running
        assert running.stop() == 0 and "Traceback" not in running.log()


@pytest.fixture
def markup():
    return MARKUP


@pytest.fixture
def path(tmp_path):
    pp.Experiment.create(tmp_path / "t.db", [19, 29, 39], seed=0, auto_refresh=False).close()
    return tmp_path / "t.db"
