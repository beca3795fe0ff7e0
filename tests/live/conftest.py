import os
import uuid

import pytest
import sqlalchemy as sa

SERVERS = {"postgresql": "PRICEPROBE_POSTGRES", "pgbouncer": "PRICEPROBE_PGBOUNCER"}


def server(kind):
    return os.environ.get(SERVERS[kind]) or pytest.skip(f"{SERVERS[kind]} names no server")


@pytest.fixture
def admin():
    """An engine on the PostgreSQL server that does not go through priceprobe."""
    engine = sa.create_engine(server("postgresql").replace("://", "+psycopg://", 1), poolclass=sa.NullPool)
    return engine.execution_options(isolation_level="AUTOCOMMIT")


@pytest.fixture
def new_schema(admin):
    """Makes a schema, and gives the address of an experiment in it."""

    def make(kind="postgresql"):
        url, schema = server(kind), f"test_{uuid.uuid4().hex}"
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
