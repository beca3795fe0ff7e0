"""``priceprobe experiment ...``"""

from collections.abc import Callable

from typer import Typer

from priceprobe.cli.experiment import changing, creating, reading, traffic

app = Typer(help="Run a test on real traffic.", no_args_is_help=True, rich_markup_mode=None)
_COMMANDS: list[Callable[..., None]] = [
    creating.create,
    *(traffic.ask, traffic.tell, traffic.record),
    *(reading.allocation, reading.prices, reading.status, reading.report, reading.export),
    *(changing.refresh, changing.pause, changing.resume, changing.add_price, changing.retire_price),
    *(changing.add_groups, changing.retire_group, changing.exclude, changing.restore),
    *(changing.stock, changing.limits, changing.stopping),
]
for each in _COMMANDS:
    app.command()(each)
