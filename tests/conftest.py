import gc
import os
import uuid
from pathlib import Path

import hypothesis
import matplotlib
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
import torch

matplotlib.use("Agg")
torch.set_num_threads(1)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare each garbage collection a walk through all that has been imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the real data and reference figures in ../shared are absent")
    return folder


@pytest.fixture
def visitors():
    """A synthetic price test with a row per visitor. Profit peaks at 30."""
    rng = np.random.default_rng(0)
    price = rng.choice([10.0, 20.0, 30.0, 40.0, 50.0], 4000)
    return pd.DataFrame({"price": price, "bought": (rng.random(4000) < 0.6 - price / 100).astype(int)})


SERVERS = {"postgresql": "PRICEPROBE_POSTGRES", "pgbouncer": "PRICEPROBE_PGBOUNCER"}


def database_server(kind):
    return os.environ.get(SERVERS[kind]) or pytest.skip(f"{SERVERS[kind]} names no server")


@pytest.fixture
def admin():
    """An engine on the PostgreSQL server that does not go through priceprobe."""
    engine = sa.create_engine(database_server("postgresql").replace("://", "+psycopg://", 1), poolclass=sa.NullPool)
    return engine.execution_options(isolation_level="AUTOCOMMIT")


@pytest.fixture
def new_schema(admin):
    """Makes a schema, and gives the address of an experiment in it."""

    def make(kind="postgresql"):
        url, schema = database_server(kind), f"test_{uuid.uuid4().hex}"
        with admin.connect() as connection:
            connection.execute(sa.schema.CreateSchema(schema))
        return f"{url}?options=-csearch_path%3D{schema}"

    return make


@pytest.fixture(params=["sqlite", "postgresql"])
def where(request, tmp_path):
    """A place for a new experiment: a file, or a schema of its own on a server."""
    if request.param == "sqlite":
        return str(tmp_path / "test.db")
    return request.getfixturevalue("new_schema")(request.param)
