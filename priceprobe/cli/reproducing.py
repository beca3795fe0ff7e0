"""``priceprobe reproduce``"""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from priceprobe.cli.output import FOLDER, Decimal, Folder, announce


def reproduce(
    study: Annotated[str | None, Argument(help="One study, or 'list' for their names.  [default: all]")] = None,
    quick: Annotated[bool, Option("--quick", help="Few runs and short horizons.")] = False,
    runs: Annotated[int | None, Option(help="Runs per study, instead of the papers' number.")] = None,
    data: Annotated[list[Path] | None, Option(help="A table of valuations or of bids. Give one of each.")] = None,
    wtp: Annotated[str, Option(help="The column of valuations.")] = "wtp",
    top: Annotated[str, Option(help="The column of top bids.")] = "top_bid",
    second: Annotated[str, Option(help="The column of second bids.")] = "second_bid",
    decimal: Decimal = None,
    workers: Annotated[int | None, Option(help="Local processes.  [default: all cores]")] = None,
    out: Folder = FOLDER,
) -> None:
    """Rerun the studies of both papers. Each writes a table and a figure, and resumes if interrupted."""
    from priceprobe.papers import STUDIES, run
    from priceprobe.papers.context import Context, read_samples

    if study == "list":
        print("\n".join(f"{name:18} {each.__doc__}" for name, each in STUDIES.items()))
        return
    context = Context(*read_samples(data or [], wtp, top, second, decimal), out, quick, runs, workers)
    for name in STUDIES if study is None else [study]:
        start = time.perf_counter()
        table, paths = run(name, context)
        size = f"{table['runs'].iloc[0]:,} runs, {table['data'].iloc[0]}, " if "runs" in table else ""
        print(f"{name}: {size}{time.perf_counter() - start:.0f} s")
        for path in paths:
            announce(path)
