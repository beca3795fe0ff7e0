"""Every feature through every interface, at three sizes, sorted by the gap to a peer or to the plain work.

All inputs are synthetic and seeded, and nothing was tuned on them. Run it on an idle machine.
"""

import argparse
import contextlib
import functools
import resource
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable

import matplotlib
import pandas as pd
import torch
from common import show
from features import fits, live, studies
from features.rows import SERVICE, Prepare, Row, Work, Yardstick

ROWS = [*studies.ROWS, *fits.ROWS, *live.ROWS]
#: Work is repeated until it has taken this many seconds, or has been done this many times. The quickest time counts.
ENOUGH, REPEATS = 0.3, 5


class Unfinished(BaseException):
    """A cell reached its time limit. No ``except Exception`` in the timed code can catch this."""


def give_up(*_):
    raise Unfinished


def cpu_time() -> float:
    """That of this process and of the commands that it has run."""
    commands = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + commands.ru_utime + commands.ru_stime


def quickest(work: Work, clock: Callable[[], float], limit: float = 0, warm_up: bool = False) -> float:
    found = []
    while len(found) <= warm_up or (sum(found) < ENOUGH and len(found) < REPEATS):
        signal.setitimer(signal.ITIMER_REAL, limit)
        try:
            start = clock()
            work()
            found.append(clock() - start)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return min(found)


def yardstick_seconds(yardstick: Yardstick, size: int, clock: Callable[[], float]) -> float:
    imports = import_seconds(yardstick.imports, clock) if yardstick.imports else 0
    times, size = (size, 1) if yardstick.linear else (1, size)
    return imports + times * work_seconds(yardstick.prepare, size, clock)


@functools.cache
def work_seconds(prepare: Prepare, size: int, clock: Callable[[], float]) -> float:
    return quickest(prepare(size), clock)


@functools.cache
def import_seconds(imports: Work, clock: Callable[[], float]) -> float:
    return quickest(imports, clock, warm_up=True)


def measure(row: Row, options: argparse.Namespace) -> dict:
    """Once a size reaches the limit, the larger ones are not tried."""
    clock = cpu_time if options.cpu and row.interface != SERVICE else time.perf_counter
    cells, gaps = [], []
    for size in row.sizes:
        work = row.prepare(size)
        plain = yardstick_seconds(row.yardstick, size, clock)
        try:
            took = quickest(work, clock, options.limit, warm_up=not cells and not row.yardstick.imports)
            cells.append(f"{figure(1000 * took)} ({figure(took / plain)}×)")
            gaps.append(took / plain)
        except Unfinished:
            cells.append(f"over {options.limit:g} s")
            gaps.append(float("inf"))
            break
    found = {"through": row.interface, "sizes": f"{' / '.join(f'{size:,}' for size in row.sizes)} {row.unit}"}
    found |= dict(zip(("small, ms", "large, ms", "ten times, ms"), [*cells, "not run", "not run"], strict=False))
    return found | {"yardstick": row.yardstick.name, "gap": max(gaps[1:] or gaps)}


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only rows whose feature and interface hold one, such as 'fit' or CLI")
    parser.add_argument("--limit", type=float, default=20, help="seconds after which a cell is given up")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, except for the service, on a busy machine")
    options = parser.parse_args()
    rows = [row for row in ROWS if any(word in f"{row.feature} {row.interface}" for word in options.words or [""])]
    if not rows:
        parser.error(f"no row holds any of {options.words}")
    start, found = time.perf_counter(), []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), live.SERVERS:
        for row in rows:
            found.append(measure(row, options))
            print(row.feature, *list(found[-1].values())[:-1], sep=" | ", file=sys.stderr, flush=True)
    table = pd.DataFrame(found, [row.feature for row in rows]).sort_values("gap", ascending=False)
    print("In brackets is the time over the yardstick's. Rows are sorted by its worst at the two larger sizes.\n")
    show(table.drop(columns="gap"))
    print(f"({time.perf_counter() - start:.0f} s)")


if __name__ == "__main__":
    torch.set_num_threads(1)
    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, give_up)
    main()
