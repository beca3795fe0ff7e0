"""``priceprobe serve``"""

from typing import Annotated

from typer import Argument, Option

from priceprobe.core.errors import InputError
from priceprobe.core.patience import SERVER_TIMEOUT


def serve(
    where: Annotated[
        list[str] | None, Argument(help="Experiments: files, named by their stems, or PostgreSQL addresses.")
    ] = None,
    test: Annotated[list[str] | None, Option(help="One with a name of your own: NAME=WHERE. Repeat for more.")] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="With 0, any that is free.")] = 8000,
    timeout: Annotated[float, Option(help="Seconds to wait for a database before answering 503.")] = SERVER_TIMEOUT,
) -> None:
    """Serve prices over HTTP and OpenFeature, with a dashboard.

    The shop's key is in PRICEPROBE_TOKEN, and the owner's in PRICEPROBE_ADMIN_TOKEN. One that is not set is made and
    printed.
    """
    tests: list[tuple[str | None, str]] = [(None, each) for each in where or []]
    for each in test or []:
        name, _, place = each.partition("=")
        # The value is not shown, as an address may hold a password.
        if not (name and place) or ":" in name:
            raise InputError("--test takes a name, = and the experiment, as in --test spring=spring.db.")
        tests.append((name, place))
    if not tests:
        raise InputError("Give at least one experiment to serve, as in: priceprobe serve spring.db")
    try:
        from priceprobe.service import server
    except ModuleNotFoundError as error:
        raise InputError(f"The service needs {error.name}; install priceprobe with its 'service' extra.") from None
    server.serve(tests, host, port, timeout)
