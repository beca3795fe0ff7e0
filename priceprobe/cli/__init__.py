"""The command line. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import sys

import typer

from priceprobe.cli import experiment, fitting, studies

app = typer.Typer(
    help="Find the most profitable price while selling.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(studies.demo)
app.command()(fitting.fit)
app.command()(studies.simulate)
app.command()(studies.reproduce)
app.add_typer(experiment.app, name="experiment")


def main() -> None:
    try:
        app(prog_name="priceprobe")
    except (ValueError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
