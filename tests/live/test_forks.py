"""No order of open, fork, close and exit loses a call that returned."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection, HTTPException

import pytest

import priceprobe as pp

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")

# Each scenario runs in a process of its own, forked from one that has done the imports. The C library's fork tells
# Python nothing, as under uWSGI. The child ends by `os._exit`, so nothing tidies up after it.
ORDERS = """
import ctypes, gc, itertools, os, sys
from priceprobe import Experiment

def scenario(path, fork, child, parent):
    test = Experiment.open(path)
    test.ask("before")
    (ready, say_ready), (gone, leave) = os.pipe(), os.pipe()
    if fork() == 0:
        os.close(leave)
        if child == "closes": test.close()
        mine = test if child in ("inherits", "waits") else Experiment.open(path)
        for i in range(0 if child == "waits" else 3): mine.ask(f"early-{i}")
        os.write(say_ready, b"."); os.read(gone, 1)
        Experiment.open(path).close()
        for i in range(3): mine.ask(f"early-{i}"), mine.ask(f"late-{i}")
        os._exit(0)
    os.read(ready, 1)
    test.ask("after")
    if parent == "closes": test.close()
    if parent == "forgets": del test; gc.collect()

forks = {"python": os.fork, "c": ctypes.PyDLL(None).fork}
for case in itertools.product(forks, ["inherits", "opens", "closes", "waits"], ["closes", "forgets", "dies"]):
    path = os.path.join(sys.argv[1], "-".join(case))
    Experiment.create(path, [1, 2], auto_refresh=False).close()
    done, running = os.pipe()
    if os.fork() == 0:
        scenario(path, forks[case[0]], *case[1:])
        os._exit(0)
    os.close(running); os.read(done, 1); os.wait()
"""


def run(code, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


def visitors(where):
    with pp.Experiment.open(where) as test:
        return test.counts()["visitors"].sum()


def test_every_order_of_open_fork_close_and_exit(tmp_path):
    run(ORDERS, tmp_path)
    found = {path.name: visitors(path) for path in list(tmp_path.iterdir()) if not path.name.endswith(("wal", "shm"))}
    assert len(found) == 24 and found == dict.fromkeys(found, 8)


# The child never makes a call, and exits properly after another process has written and been killed.
IDLE_CHILD = """
import ctypes, os, subprocess, sys
from priceprobe import Experiment
test = Experiment.open(sys.argv[1])
test.ask("parent")
go, say_go = os.pipe()
if ctypes.PyDLL(None).fork() == 0:
    os.read(go, 1)
    sys.exit()
test.close()
code = "import os, sys, priceprobe; t = priceprobe.Experiment.open(sys.argv[1]); t.ask('other'); os._exit(0)"
subprocess.run([sys.executable, "-c", code, sys.argv[1]], check=True)
os.write(say_go, b"."); os.wait()
os._exit(0)
"""


def test_closing_an_inherited_connection_deletes_no_other_process_s_log(tmp_path):
    pp.Experiment.create(tmp_path / "test.db", [1], auto_refresh=False).close()
    run(IDLE_CHILD, tmp_path / "test.db")
    assert visitors(tmp_path / "test.db") == 2


POOL = """
import multiprocessing, sys, threading
from priceprobe import Experiment
test, stop, asked = Experiment.open(sys.argv[1]), threading.Event(), []

def busy():
    while not stop.is_set():
        asked.append(test.ask(f"thread-{len(asked)}"))

def work(part):
    for i in range(20): test.ask(f"{part}-{i}")
    test.close()

thread = threading.Thread(target=busy); thread.start()
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    pool.map(work, range(10), chunksize=1)
stop.set(); thread.join()
print(len(asked))
"""


def test_multiprocessing_while_a_thread_is_serving(where):
    pp.Experiment.create(where, [1, 2], auto_refresh=False).close()
    by_thread = int(run(POOL, where))
    assert by_thread > 0 and visitors(where) == 200 + by_thread


MID_CALL = """
import ctypes, os, sys
from priceprobe import Experiment
test = Experiment.open(sys.argv[1])
with test._store.transaction(exclusive=True):
    if ctypes.PyDLL(None).fork() == 0:
        try: test.ask("child")
        except OSError as error: print(error, flush=True)
        os._exit(0)
    os.wait()
test.ask("parent")
"""


def test_a_child_forked_unannounced_in_the_middle_of_a_call_is_refused(tmp_path):
    pp.Experiment.create(tmp_path / "test.db", [1], auto_refresh=False).close()
    assert "--lazy-apps" in run(MID_CALL, tmp_path / "test.db")
    assert visitors(tmp_path / "test.db") == 1


def test_copying_the_open_file_loses_no_later_call(tmp_path):
    test = pp.Experiment.create(tmp_path / "test.db", [1], auto_refresh=False)
    shutil.copy(tmp_path / "test.db", tmp_path / "copy.db")  # This drops the process's locks on it.
    count = "import sys, priceprobe as pp; print(len(pp.Experiment.open(sys.argv[1]).history()))"
    assert run(count, tmp_path / "test.db") == "0\n"
    test.ask("later")
    assert run(count, tmp_path / "test.db") == "1\n"
    with pytest.raises(OSError, match="lost its lock.*may have been stored"), test._store.transaction():
        shutil.copy(tmp_path / "test.db", tmp_path / "copy.db")
        run(count, tmp_path / "test.db")


INTERRUPTED = """
import os, sys, threading
from priceprobe import Experiment, seeding
test = Experiment.open(sys.argv[1])
with test._store.transaction():
    test.close()  # as from a signal handler
holding, done = threading.Event(), threading.Event()

def refit():
    with test._store.refitting(), seeding.seeded(0):
        holding.set(); done.wait()

threading.Thread(target=refit).start(); holding.wait()
if os.fork() == 0:
    test.ask("child"), test.report()
    os._exit(0)
os.wait(); done.set()
"""


def test_neither_a_close_inside_a_call_nor_a_fork_during_a_refit_hangs(tmp_path):
    pp.Experiment.create(tmp_path / "test.db", [1], auto_refresh=False).close()
    run(INTERRUPTED, tmp_path / "test.db")
    assert visitors(tmp_path / "test.db") == 1


APP = """
import priceprobe as pp
from priceprobe.live import background
background.SOONEST = 0
test = pp.Experiment.open("shop.db")
test.ask("warm-up")

def application(request, respond):
    offer = test.ask(request["QUERY_STRING"])
    test.tell(request["QUERY_STRING"], offer.price == 10)
    body = str(offer.price).encode()
    respond("200 OK", [("Content-Length", str(len(body)))])
    return [body]
"""
COMMANDS = {
    "gunicorn": "--preload --workers 2 --max-requests 40 --bind fd://{fd} shop",
    "uwsgi": "--master --processes 2 --max-requests 40 --min-worker-lifetime 0 --die-on-term --http-socket fd://{fd} "
    "--module shop --disable-logging",
}


@pytest.mark.parametrize("server", COMMANDS)
def test_a_real_server_with_recycled_workers_and_a_restart_counts_exactly_and_learns(server, tmp_path):
    program = shutil.which(server, path=sysconfig.get_path("scripts")) or pytest.skip(f"{server} is not installed")
    (tmp_path / "shop.py").write_text(APP)
    pp.Experiment.create(tmp_path / "shop.db", [10, 20, 30], seed=0).close()

    def visit(id):
        for _ in range(5):
            with suppress(OSError, HTTPException):
                connection = HTTPConnection(*listening.getsockname(), timeout=60)
                connection.request("GET", f"/?{id}")
                reply = connection.getresponse()
                assert reply.status == 200
                return float(reply.read())
        pytest.fail(f"{server} never answered")

    def learned():
        # From a process that is not serving, and that is the last to close if the servers hold no lock.
        with pp.Experiment.open(tmp_path / "shop.db") as test:
            return test.allocations().query("price == 10")["share"].iloc[-1] > 0.8

    served = {}
    with socket.create_server(("127.0.0.1", 0)) as listening, ThreadPoolExecutor(4) as clients:
        for start, ending in enumerate([signal.SIGTERM, signal.SIGKILL]):
            command = [program, *COMMANDS[server].format(fd=listening.fileno()).split()]
            master = subprocess.Popen(command, cwd=tmp_path, pass_fds=[listening.fileno()], start_new_session=True)
            try:
                ids = [f"{start}-{each}" for each in range(300)]
                served |= zip(ids, clients.map(visit, ids), strict=True)
                deadline = time.monotonic() + 120
                while start and not learned() and time.monotonic() < deadline:
                    served[f"waiting-{len(served)}"] = visit(f"waiting-{len(served)}")
                    time.sleep(0.2)
            finally:
                os.killpg(master.pid, ending)
                master.wait()
    history = pp.Experiment.open(tmp_path / "shop.db").history().set_index("id").drop("warm-up")
    assert history["price"].to_dict() == served
    assert history["bought"].equals(history["price"] == 10) and learned()
