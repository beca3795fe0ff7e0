"""Running the application on Uvicorn, from opening its tests to closing them."""

import gc
import ipaddress
import logging
import os
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing

import uvicorn

from priceprobe.core.errors import InputError
from priceprobe.service import logger
from priceprobe.service.app import create_app
from priceprobe.service.hosted import Hosted
from priceprobe.service.keys import SHORTEST, Keys

#: Seconds that requests under way get at shutdown: less than the 10 after which Docker kills a process.
_GRACE = 8
#: Seconds that the databases then get to close.
_CLOSING = 5
#: Seconds that an idle connection is kept: more than the 60 of most proxies, so that they close it first.
_KEEP_ALIVE = 75


def serve(tests: Sequence[tuple[str | None, str]], host: str, port: int, timeout: float) -> None:
    """Serve each test, given as its name, if any, and its place, until SIGINT or SIGTERM."""
    with ExitStack() as opened:
        listener = opened.enter_context(_listen(host, port))
        address, port = listener.getsockname()[:2]
        exposed = not ipaddress.ip_address(address).is_loopback
        keys = Keys(os.environ, exposed)
        served = [opened.enter_context(closing(Hosted(where, name, timeout))) for name, where in tests]
        config = uvicorn.Config(
            create_app(served, keys),
            log_config=None,
            # A client could put a key in an address by mistake.
            access_log=False,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=_GRACE,
        )
        server = uvicorn.Server(config)
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        # Once it has shut down, Uvicorn raises the signal again, which would end the process with its tests open.
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, server.handle_exit)
        lines = [f"{name} is not set, so until this server stops it is: {key}" for name, key in keys.made.items()]
        lines += ["Other machines can reach this server, and it has no TLS; put a proxy in front of it."] * exposed
        lines += [
            f"{name} is short; give it {SHORTEST} characters before a proxy lets others in." for name in keys.short
        ]
        shown = f"[{address}]" if ":" in address else address
        lines += [f"Serving {', '.join(each.name for each in served)} at http://{shown}:{port}"]
        print(*lines, sep="\n", flush=True)
        # Each full collection would otherwise walk all the imported modules, and stall every request for 50 ms.
        gc.freeze()
        server.run([listener])
        last_resort = threading.Timer(_CLOSING, _give_up)
        last_resort.daemon = True
        last_resort.start()


def _give_up() -> None:
    logger.error("A database does not answer, so it is left unclosed. No call that was acknowledged is lost.")
    os._exit(1)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}; check --host and --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
