"""The fixture is synthetic, was written by release 0.1.0, and must never be rewritten."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import priceprobe as pp
from priceprobe.live.store import Store, events, migration

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "format-1.json").read_text())


@pytest.fixture
def old(where, tmp_path):
    """Puts the fixture at ``where``, with more rows as format 1 would have stored them."""

    def make(**more):
        copy = Store(shutil.copy(HERE / "format-1.db", where if "://" not in where else tmp_path))
        tables = sa.MetaData()
        with copy.transaction() as source:
            tables.reflect(source)
            for name, rows in more.items():
                source.execute(tables.tables[f"priceprobe_{name}"].insert(), rows)
            content = {each: source.execute(each.select()).mappings().all() for each in tables.sorted_tables}
        copy.close()
        if "://" in where:
            with Store(where).transaction() as target:
                for table, rows in content.items():
                    for column in table.columns:
                        column.type = sa.Double() if isinstance(column.type, sa.Float) else column.type
                    table.create(target)
                    target.execute(table.insert(), [{k: v for k, v in row.items() if k != "seq"} for row in rows])
        return where

    return make


def moment(text):
    return {"at": pd.Timestamp(text, tz="Europe/Paris").timestamp(), "day": pd.Timestamp(text).toordinal()}


def test_it_opens_whole_in_several_servers_at_once(old):
    where = old()
    with ThreadPoolExecutor(4) as threads:
        test, *_ = threads.map(pp.Experiment.open, [where] * 4)
    assert test.counts().to_dict("list") == EXPECTED["counts"]
    assert test.allocation().tolist() == EXPECTED["allocation"]
    assert test.history()["price"].tolist() == EXPECTED["offers"] and test.history()["allocation"].isna().all()
    assert test.records()["share"].tolist() == [0.85, 0.1, 0.05] * 2
    assert list(test.ask("not yet seen")) == EXPECTED["next"]
    test.pause(30, everyone=True)
    assert test.ask("v0").price == 30
    test.refresh()
    assert test.report().best_price == 30


def test_it_ends_with_the_tables_of_a_new_test(tmp_path):
    def layout(test):
        with test._store.transaction() as connection:
            found = sa.inspect(connection)
            indexes = connection.scalars(sa.text("SELECT sql FROM sqlite_master WHERE type = 'index'"))
            return {name: repr(found.get_columns(name)) for name in found.get_table_names()}, set(indexes)

    migrated = layout(pp.Experiment.open(shutil.copy(HERE / "format-1.db", tmp_path)))
    assert len(migrated[0]) == 9 and migrated == layout(pp.Experiment.create(tmp_path / "new.db", [1]))


def test_a_migration_that_fails_leaves_format_1_whole(old, monkeypatch):
    where = old()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(migration, "_complete_records", lambda *_: 1 / 0)
        pp.Experiment.open(where)
    assert pp.Experiment.open(where).counts().to_dict("list") == EXPECTED["counts"]


def test_stored_times_that_cannot_be_true_are_disarmed(old):
    day, future = date(2026, 3, 1).toordinal(), moment("2099-01-01")
    record = {
        "day": day,
        "as_of": future["at"],
        "age": future["day"] - day,
        "visitors": [850, 100, 50],
        "sales": [0] * 3,
    }
    test = pp.Experiment.open(
        old(
            reports=[
                {"visit": 8, "value": 1, **future},  # v4, refunded next
                {"visit": 8, "value": 0, **moment("2026-03-06T10:00")},
                {"visit": 9, "value": 1, **future},  # v5
                {"visit": 3, "value": 0, **moment("1970-08-23T12:00")},  # v1, who had bought
            ],
            events=[{"kind": "record", "at": moment("2026-03-08")["at"], "body": json.dumps(record)}],
        )
    )
    assert sorted(test.history().query("bought")["id"]) == ["v2", "v3", "v5"] and test.counts()["sales"].sum() == 3
    assert test.history()["told_at"].max().year == 2099
    test.tell("v5", False, at="2026-03-05")
    test.record("2026-03-01", {30: 850, 10: 100, 50: 50}, {30: 100}, as_of="2026-03-04")
    assert test.counts()["sales"].sum() == 102


def test_a_stored_time_in_the_future_does_not_switch_off_the_allowance_for_late_sales(old):
    future, rng = moment("2099-01-01"), np.random.default_rng(0)
    visit = {"id": "mistimed", "price": 30, "probability": 1, **future}
    test = pp.Experiment.open(old(visits=[visit], reports=[{"visit": 14, "value": 1, **future}]))
    test.pause(30)
    for day in range(1, 7):
        ids = np.array([f"{day}-{each}" for each in range(1500)])
        test.ask_many(ids, at=f"2026-04-0{day}")
        for lag, part in enumerate(np.array_split(ids[rng.random(len(ids)) < 0.3], 4)):
            if day + lag <= 6:
                test.tell_many(part, True, at=f"2026-04-0{day + lag}")
    assert test.counts()["sales"][0] < 0.25 * test.counts()["visitors"][0]
    assert test.report().fit.curve.set_index("price")["demand"][30] == pytest.approx(0.3, abs=0.02)


def test_backdated_visits_that_were_told_after_the_test_began_do_not_lengthen_its_window(old):
    visits = [{"id": f"back-{n}", "price": 30, "probability": 1, **moment(f"2025-01-0{n % 5 + 1}")} for n in range(200)]
    today = moment(date.today().isoformat())
    test = pp.Experiment.open(old(visits=visits, reports=[{"visit": 14 + n, "value": 1, **today} for n in range(60)]))
    with test._store.transaction() as connection:
        waited = today["day"] - date.fromtimestamp(events.created(connection)).toordinal()
    assert 14 <= test.report().matures <= max(waited + 1, 14)


def test_a_server_that_is_waiting_to_upgrade_does_not_deadlock_the_one_that_is(old, monkeypatch):
    where, upgrade = old(), migration.upgrade
    monkeypatch.setattr(migration, "upgrade", lambda connection: (time.sleep(0.3), upgrade(connection)))
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(pp.Experiment.open, [where] * 2)
    assert first.counts().equals(second.counts())
