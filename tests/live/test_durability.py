import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sa

import priceprobe as pp
from priceprobe.live.store import visitors


def script(code, *arguments):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], stdout=subprocess.PIPE, text=True)


# Children are forked from one process that has done the imports, and write to a pipe after each call returns.
# Every other child finishes a step before its countdown starts, so a busy machine still acknowledges calls.
KILLER = """
import itertools, os, random, signal, sys, time
from priceprobe import Experiment
random.seed(0)
for round in range(100):
    ready, go = os.pipe()
    child = os.fork()
    if not child:
        test = Experiment.open(sys.argv[1])
        for step in itertools.count():
            if step == round % 2:
                os.write(go, b".")
            ids = [f"{round}-{step}-{each}" for each in range(3)]
            os.write(1, f"ask {ids[0]} {test.ask_many(ids)[0].price}\\n".encode())
            test.tell(ids[0], True)
            os.write(1, f"tell {ids[0]} 1\\n".encode())
    os.close(go)
    os.read(ready, 1)
    time.sleep(random.uniform(0, 0.04))
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
"""


def test_sigkill_at_100_points_loses_no_acknowledged_call_and_counts_none_twice(where):
    pp.Experiment.create(where, [19, 29, 39], auto_refresh=False).close()
    killer = script(KILLER, where)
    lines = [line.split() for line in killer.communicate()[0].splitlines()]
    asked, told = ({id: float(value) for kind, id, value in lines if kind == each} for each in ("ask", "tell"))
    test = pp.Experiment.open(where)
    history = test.history().set_index("id")
    assert killer.returncode == 0 and len(told) >= 50
    assert history.index.is_unique and history["price"][list(asked)].to_dict() == asked
    assert history["bought"][list(told)].all()
    assert (history.groupby(history.index.str.rsplit("-", n=1).str[0]).size() == 3).all()
    assert test.counts()[["visitors", "sales"]].sum().tolist() == [len(history), history["bought"].sum()]


WORKER = """
import json, random, sys
from priceprobe import Experiment
test, order, offers = Experiment.open(sys.argv[1]), list(range(int(sys.argv[3]))), {}
random.Random(sys.argv[2]).shuffle(order)
for step, id in enumerate(order):
    offers[id] = test.ask(str(id)).price
    test.tell(str(id), id % 10 == 0)
    if step % 100 == 0:
        test.pause(random.choice([19, 29, 39]))
print(json.dumps([offers, "torch" in sys.modules]))
"""


@pytest.mark.parametrize(
    ("where", "ids"), [("sqlite", 2500), ("postgresql", 750), ("pgbouncer", 750)], indirect=["where"]
)
def test_four_processes_with_overlapping_calls_agree_exactly(where, ids):
    test = pp.Experiment.create(where, [19, 29, 39], auto_refresh=False)
    results = [json.loads(each.communicate()[0]) for each in [script(WORKER, where, seed, ids) for seed in range(4)]]
    assert results == [[test.history().set_index("id")["price"].to_dict(), False]] * 4
    assert test.counts()[["visitors", "sales"]].sum().tolist() == [ids, ids // 10]


def test_missing_foreign_and_newer_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("price,bought\n" * 100)
    (tmp_path / "empty").touch()
    pp.Experiment.create(tmp_path / "newer", [1]).close()
    for name, statement in [("other", "CREATE TABLE t (x)"), ("newer", "UPDATE priceprobe_head SET format = 3")]:
        with closing(sqlite3.connect(tmp_path / name)) as connection, connection:
            connection.execute(statement)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, message in {
        "none": "no experiment",
        "text": "not a",
        "empty": "not a",
        "other": "not a",
        "newer": "upgrade",
    }.items():
        with pytest.raises(ValueError, match=message):
            pp.Experiment.open(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_locked_database_or_a_full_disk_gives_a_clear_error_and_loses_nothing(tmp_path):
    pp.Experiment.create(tmp_path / "test.db", [1], auto_refresh=False).ask("first")
    test = pp.Experiment.open(tmp_path / "test.db", timeout=0.05)
    with closing(sqlite3.connect(tmp_path / "test.db")) as other, pytest.raises(ValueError, match="locked"):
        other.execute("BEGIN IMMEDIATE")
        test.ask("second")
    sa.event.listen(test._store.backend.engine, "checkout", lambda raw, *_: raw.execute("PRAGMA max_page_count = 1"))
    with pytest.raises(ValueError, match="disk is full"):
        test.ask_many(map(str, range(5000)))
    assert pp.Experiment.open(tmp_path / "test.db").history()["id"].tolist() == ["first"]


def test_a_restored_backup_lets_a_reader_and_a_writer_work_at_once(tmp_path):
    with pp.Experiment.create(tmp_path / "test.db", [19, 29], auto_refresh=False) as test:
        offer = test.ask("before")
        sqlite3.connect(tmp_path / "test.db").execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
    restored, reader = pp.Experiment.open(tmp_path / "copy.db", timeout=0.1), sqlite3.connect(tmp_path / "copy.db")
    reader.execute("BEGIN").execute("SELECT * FROM priceprobe_visits")
    assert restored.ask_many(["before", "after"])[0] == offer and len(restored.history()) == 2


def test_the_server_that_loses_a_race_for_a_visitor_serves_the_winners_offer(where, monkeypatch):
    slow, quick = pp.Experiment.create(where, [19, 29], auto_refresh=False), pp.Experiment.open(where)
    slow.pause(19)

    def overtaken(*arguments):
        monkeypatch.undo()
        quick.pause(29)
        quick.ask("contested")
        return visitors.add_offers(*arguments)

    monkeypatch.setattr(visitors, "add_offers", overtaken)
    assert [each.price for each in slow.ask_many(["contested", "other"])] == [29, 19]
