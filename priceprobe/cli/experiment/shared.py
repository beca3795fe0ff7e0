"""The options and the output that the commands of a live test share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import priceprobe as pp
from priceprobe.cli.output import announce, show

#: Rows that are printed as text.
ROWS = 2000
Where = Annotated[str, Argument(help="The experiment: a file's path, or a PostgreSQL address.")]
Out = Annotated[Path | None, Option(help="Write the table here too: .csv, .xlsx or .parquet.")]
Group = Annotated[list[str] | None, Option(help="In a catalog, the group's label. Repeat for each --by column.")]


def label(group: list[str] | None) -> tuple[str, ...] | None:
    return tuple(group) if group else None


def show_allocation(test: "pp.Experiment", as_json: bool, wait: bool = True) -> None:
    show_rows(test, test.allocation(wait).reset_index(), "allocation", as_json, None)


def show_rows(test: "pp.Experiment", rows: Any, name: str, as_json: bool, out: Path | None) -> None:
    text = rows.to_string(index=False, max_rows=ROWS, formatters={"price": "{:.10g}".format, "share": "{:.1%}".format})
    if out:
        test.write(rows, out)
    show(
        text + "\nFor every row, use --json, or --out with allocation or prices." * (len(rows) > ROWS),
        {name: rows.to_dict("records")},
        as_json,
    )
    if out:
        announce(out, as_json)
