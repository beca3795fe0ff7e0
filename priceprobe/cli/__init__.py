"""The command line. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import atexit
import gc
import io
import runpy
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from priceprobe import __version__
from priceprobe.cli import experiment, fitting, planning, reproducing, serving, studies

app = typer.Typer(
    help="Find the most profitable price while selling.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(studies.demo)
app.command()(fitting.fit)
app.command()(planning.plan)
app.command()(studies.simulate)
app.command()(reproducing.reproduce)
app.command()(serving.serve)
app.add_typer(experiment.app, name="experiment")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _before_any_command(
    register: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="First run this Python file, which calls pp.register."),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    if register:
        sys.path.append(str(register.resolve().parent))
        runpy.run_path(str(register))


def main() -> None:
    # Python would spend its last third of a second looking for garbage among torch's objects.
    atexit.register(gc.freeze)
    # A label that the console cannot show must not cost the result.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="priceprobe")
    except (ValueError, OSError, FloatingPointError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(1)
