import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import priceprobe as pp
from priceprobe.live import background, refit, replay
from priceprobe.live.store import Store


@pytest.fixture
def due(tmp_path, monkeypatch):
    """Makes a test in which the next call starts a refit, which gives 19 nearly all the traffic."""
    monkeypatch.setattr(background, "SOONEST", 0.0)

    def make(where=tmp_path / "test.db"):
        test, names = pp.Experiment.create(where, [19, 29], seed=0, auto_refresh=False), list(map(str, range(400)))
        test.tell_many(names, [offer.price == 19 for offer in test.ask_many(names)])
        test.set_auto_refresh(True)
        return pp.Experiment.open(where)

    return make


@pytest.fixture
def started(monkeypatch):
    """The refit processes, as they start."""
    found, start = [], background._start
    monkeypatch.setattr(background, "_start", lambda where: found.append(start(where)) or found[-1])
    return found


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


def failures(test):
    return [each for each in test.report().warnings if "refit failed" in each]


def test_it_refreshes_by_itself_in_one_other_process_whatever_the_executable(due, where, started, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    monkeypatch.setattr(sys, "path", [*sys.path, Path("not text")])
    test = due(where)
    assert test.ask("next").probability == 0.5
    # Other servers look while the first one's process is starting, and must leave the refit to it.
    for visitor in range(3):
        pp.Experiment.open(where).ask(f"elsewhere-{visitor}")
    assert eventually(lambda: pp.Experiment.open(where).allocation()[19] > 0.9) and len(started) == 1
    assert not failures(test)


@pytest.mark.parametrize("error", [PermissionError("no processes"), RuntimeError("no processes")])
def test_a_refit_that_cannot_start_fails_no_call_and_is_reported_until_one_succeeds(due, error, monkeypatch):
    def refuse(*_, **__):
        raise error

    test = due()
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", refuse)
        test.ask("next")
    assert test.counts()["visitors"].sum() == 401
    assert "could not start" in failures(test)[0] and "no processes" in failures(test)[0]
    test.refresh()
    assert not failures(test)


@pytest.mark.parametrize(
    ("fitted", "new", "age", "expected"),
    [
        (0, 19, 20, 0),
        (0, 20, 20, 1),
        (2000, 39, 20, 0),
        (2000, 40, 20, 1),
        (0, 500, 5, 0),
        (2000, 1, 4000, 1),
        (9, 0, 4000, 0),
    ],
)
def test_a_refit_waits_for_enough_data_and_time(tmp_path, monkeypatch, fitted, new, age, expected):
    test, starts = pp.Experiment.create(tmp_path / "test.db", [19, 29], auto_refresh=False), []
    test.ask_many(range(fitted))
    test.refresh()
    test.ask_many(range(fitted, fitted + new))
    monkeypatch.setattr(background, "_start", starts.append)
    monkeypatch.setattr(background, "_watch", lambda *_: None)
    monkeypatch.setattr(background, "time", SimpleNamespace(time=lambda: time.time() + age))
    background.refit_if_due(test._store)
    assert len(starts) == expected


def test_a_refit_that_fails_keeps_the_allocation_and_says_why(tmp_path, monkeypatch):
    test = pp.Experiment.create(tmp_path / "test.db", [19, 29], auto_refresh=False)
    test.record("2026-03-01", [1000, 1000], [200, 10])
    monkeypatch.setattr(replay.Replay, "decide", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        refit.serve(refit.Request.here(str(tmp_path / "test.db")))
    assert test.allocation().tolist() == [0.5, 0.5] and "ZeroDivisionError" in failures(test)[0]


def test_a_killed_refit_is_reported(due, started):
    test = due()
    test.ask("next")
    started[0].kill()
    assert "killed" in eventually(lambda: failures(test))[0]


def test_a_killed_refit_is_reported_after_its_server_has_gone_too(due, where, started, monkeypatch):
    monkeypatch.setattr(background, "_watch", lambda child, _: (child.kill(), child.communicate()))
    test = due(where)
    test.ask("next")
    assert eventually(lambda: started[0].returncode) and not failures(test)
    monkeypatch.setattr(background, "START_UP", 0.0)
    assert "killed" in failures(test)[0]
    with Store(where).refitting():
        assert not failures(test)
        with monkeypatch.context() as patch:
            patch.setattr(background, "LATEST", 0.0)
            assert "may be stuck" in failures(test)[0]
    # The next attempt must not hide it.
    pp.Experiment.open(where).ask("another")
    monkeypatch.setattr(background, "START_UP", 1000.0)
    assert len(started) == 2 and "killed" in failures(test)[0]


def test_one_refit_at_a_time(where):
    pp.Experiment.create(where, [19])
    with Store(where).refitting():
        assert Store(where).is_refitting()
    assert not Store(where).is_refitting()


@pytest.mark.parametrize("where", ["sqlite", "postgresql", "pgbouncer"], indirect=True)
def test_twenty_threads_that_want_the_allocation_share_one_refit(where, monkeypatch):
    refits, decide, waiting = [], replay.Replay.decide, threading.Barrier(20)
    monkeypatch.setattr(replay.Replay, "decide", lambda self: refits.append(time.sleep(0.5)) or decide(self))
    test = pp.Experiment.create(where, [19, 29])
    test.record("2026-03-01", [1000, 1000], [200, 10])
    with ThreadPoolExecutor(20) as threads:
        shares = list(threads.map(lambda _: (waiting.wait(), test.allocation()[19])[1], range(20)))
    assert len(refits) == 1 and min(shares) > 0.9
