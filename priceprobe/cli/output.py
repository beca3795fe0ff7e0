"""What the commands share: options, lists of numbers, and where results go."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import priceprobe as pp
from priceprobe.core.errors import InputError

Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Folder = Annotated[Path, typer.Option(help="The folder for figures and tables.")]
Cost = Annotated[float, typer.Option(help="Unit cost.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, '.' or ',', where the file does not show it.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same results.")]
Control = Annotated[float | None, typer.Option(help="Today's price, which keeps a share.")]
ControlShare = Annotated[float, typer.Option(help="The control's share.")]
LossBudget = Annotated[float | None, typer.Option(help="Past this loss, everyone gets the control.")]
Matures = Annotated[int | None, typer.Option(help="Days until an outcome is final.  [default: 14; auctions 0]")]
Tolerance = Annotated[float, typer.Option(help="Stop on a price within this share of the best profit.")]
Confidence = Annotated[float, typer.Option(help="How sure a stop must be.")]
LeastSales = Annotated[int, typer.Option(help="Matured sales that a stop needs.")]
ValueModel = Annotated[str | None, typer.Option(help="For values: value-gp (the default), mean-value or a plugin's.")]
By = Annotated[
    list[str] | None, typer.Option(help="The column that names each group, such as a SKU. Repeat for several.")
]
Features = Annotated[list[str] | None, typer.Option(help="A column that describes the groups. Repeat for several.")]
FOLDER = Path("priceprobe-output")


def numbers(text: str, option: str) -> list[float]:
    try:
        return [float(each) for each in text.split(",")]
    except ValueError:
        raise InputError(f"{option} {text!r} must be numbers with commas between, such as 19,29.5,39.") from None


def number_or_column(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def chosen_model(demand: str | None, value: str | None) -> Any:
    return demand if value is None else pp.models.Valued(demand, value)


def show(result: Any, plain: Any, as_json: bool) -> None:
    print(json.dumps(plain, allow_nan=False) if as_json else result)


def announce(path: Path, as_json: bool = False) -> None:
    typer.echo(f"Saved {path}", err=as_json)


def save_figure(axes: Any, path: Path, as_json: bool = False) -> None:
    from matplotlib import pyplot as plt

    path.parent.mkdir(parents=True, exist_ok=True)
    axes.figure.savefig(path, dpi=130)
    plt.close(axes.figure)
    announce(path, as_json)
