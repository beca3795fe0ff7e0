import os
import uuid

import pytest
import sqlalchemy as sa


@pytest.fixture(params=["sqlite", "postgresql"])
def where(request, tmp_path):
    """A place for a new experiment: a file, or a schema of its own on the server that PRICEPROBE_POSTGRES names."""
    if request.param == "sqlite":
        return str(tmp_path / "test.db")
    url = os.environ.get("PRICEPROBE_POSTGRES")
    if not url:
        pytest.skip("PRICEPROBE_POSTGRES names no server")
    schema, engine = f"test_{uuid.uuid4().hex}", sa.create_engine(url.replace("://", "+psycopg://", 1))
    with engine.begin() as connection:
        connection.execute(sa.schema.CreateSchema(schema))
    engine.dispose()
    return f"{url}?options=-csearch_path%3D{schema}"
