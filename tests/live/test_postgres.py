import socket
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy as sa

import priceprobe as pp
from priceprobe.live import replay
from priceprobe.live.store import Store, postgres, tallies

pytest.importorskip("psycopg")


def create(where, prices=(19, 29)):
    return pp.Experiment.create(where, prices, seed=0, auto_refresh=False)


@pytest.fixture
def odd_defaults(admin):
    """The address of a database whose defaults are all against us."""
    name = f"test_{uuid.uuid4().hex}"
    settings = {
        "extra_float_digits": 0,
        "default_transaction_isolation": "repeatable read",
        "idle_in_transaction_session_timeout": 2000,
        "synchronous_commit": "off",
    }
    with admin.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        for setting, value in settings.items():
            connection.exec_driver_sql(f"ALTER DATABASE {name} SET {setting} = '{value}'")
    return admin.url.set(drivername="postgresql", database=name).render_as_string()


def test_the_server_s_defaults_change_nothing(odd_defaults):
    prices = [0.1 + 0.2, 1 / 3]
    test = create(odd_defaults, prices)
    with ThreadPoolExecutor(4) as threads:
        offers = list(threads.map(lambda _: [test.ask(id).price for id in range(60)], range(4)))
    assert offers == [offers[0]] * 4 and set(offers[0]) == set(prices)
    assert test.counts()["visitors"].tolist() == [offers[0].count(each) for each in prices]
    with test._store.refitting() as transaction, transaction() as connection:
        show = [
            connection.scalar(sa.text(f"SHOW {each}"))
            for each in ("synchronous_commit", "idle_in_transaction_session_timeout")
        ]
    assert show == ["on", "0"]


def test_pgoptions_and_the_keyword_form_are_honoured(new_schema, monkeypatch):
    url = sa.make_url(new_schema())
    monkeypatch.setenv("PGOPTIONS", f"{url.query['options']} -c work_mem=7MB")
    test = create(f"host={url.host} port={url.port} user={url.username} dbname={url.database} password='a b'")
    test.ask("a")
    with test._store.transaction() as connection:
        assert connection.scalar(sa.text("SHOW work_mem")) == "7MB"
    monkeypatch.delenv("PGOPTIONS")
    assert pp.Experiment.open(url.render_as_string()).history()["id"].tolist() == ["a"]
    assert "a b" not in repr(test)


@pytest.mark.parametrize("kind", ["postgresql", "pgbouncer"])
def test_schemas_share_neither_data_nor_the_refit_lock(new_schema, kind):
    one, other = create(new_schema(kind)), create(new_schema(kind))
    for id in range(8):
        one.ask(id), other.ask(id // 2)
    assert (len(one.history()), len(other.history())) == (8, 4)
    with one._store.refitting():
        assert one._store.is_refitting() and not other._store.is_refitting()


def test_repeated_asks_are_not_arrivals(where):
    test = create(where)
    for id in "aaaaab":
        test.ask(id)
    with test._store.transaction() as connection:
        assert tallies.arrivals(connection) == 2


def test_a_refresh_that_raises_has_changed_nothing(new_schema, admin, monkeypatch):
    name, decide = uuid.uuid4().hex, replay.Replay.decide
    test = create(f"{new_schema()}&application_name={name}")
    test.record("2026-03-01", [1000, 1000], [200, 10])

    def disconnected(self):
        with admin.connect() as connection:
            query = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = :name"
            connection.execute(sa.text(query), {"name": name})
        return decide(self)

    monkeypatch.setattr(replay.Replay, "decide", disconnected)
    with pytest.raises(OSError, match="data is as it was"):
        test.refresh()
    assert test.allocation().tolist() == [0.5, 0.5]


def test_the_timeout_covers_connecting_and_locks(new_schema):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OSError, match="timeout"):
        pp.Experiment.open(f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/shop", timeout=0.1)
    where = new_schema()
    create(where)
    with Store(where).transaction(exclusive=True), pytest.raises(OSError, match="lock timeout"):
        pp.Experiment.open(where, timeout=0.1).pause()


@pytest.mark.parametrize(
    "address",
    [
        "host=127.0.0.1 port={port} dbname=shop password=S3CRET",
        "host=127.0.0.1 port={port} password=my S3CRET",
        "Host=127.0.0.1;Port={port};Password=S3CRET",
        "postgresql://me:p@S3CRET@127.0.0.1:{port}/shop",
        "postgresql://me:p@x/S3CRET?@127.0.0.1:{port}/shop",
        "postgresql://me@127.0.0.1:{port}/shop?password=p@S3CRET",
        "postgresql://127.0.0.1:{port}/shop?password=p@S3CRET",
        "postgresql://me:S3CRET/shop",
        "postgresql://me@127.0.0.1:{port}/shop password=S3CRET",
        "postgresql:/me:S3CRET@127.0.0.1/shop",
        "me:S3CRET@127.0.0.1/shop",
        "mysql://me:S3CRET@127.0.0.1/shop",
    ],
)
def test_a_password_is_in_no_error_and_no_file_s_name(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for call in (pp.Experiment.open, create):
            with pytest.raises(ValueError) as refusal:
                call(address.format(port=closed.getsockname()[1]))
            assert "S3CRET" not in "".join(traceback.format_exception(refusal.value))
    assert not list(tmp_path.iterdir())


def test_a_password_with_an_at_sign_reaches_the_server_whole():
    url = Store("postgresql://me@shop:p@ss/w@rd?c=d&e=f@127.0.0.1/shop").backend.engine.url
    assert (url.username, url.password, url.host) == ("me@shop", "p@ss/w@rd?c=d&e=f", "127.0.0.1")


@pytest.mark.parametrize(
    "name", ["a=b.db", "me@shop.db", "runs/12:30@noon.db", r"C:\me@shop\t.db", Path("user=1/t.db")]
)
def test_odd_file_names_are_still_files(name):
    assert not postgres.is_address(str(name))
