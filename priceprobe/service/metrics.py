"""What Prometheus reads."""

import functools
from collections.abc import Mapping

import prometheus_client

from priceprobe.live.status import Status

_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60
_GAUGES = {
    "paused": ("1 while the whole test is paused.", lambda status: status.paused),
    "at_control": ("1 while a spent budget or broken counts hold it at the control.", lambda status: status.at_control),
    "entries": ("About how many offers and outcomes are stored.", lambda status: status.entries),
    "refit_timestamp_seconds": ("When the shares were last worked out.", lambda status: status.refitted.timestamp()),
    "refit_failed": ("1 from a failed refit until one succeeds.", lambda status: status.failure is not None),
}


class Metrics:
    def __init__(self) -> None:
        self._registry = prometheus_client.CollectorRegistry()
        requests = prometheus_client.Histogram(
            "priceprobe_request_seconds",
            "The time to answer a request.",
            ["call", "test", "status"],
            registry=self._registry,
            buckets=_SECONDS,
        )
        #: The histogram of one call, test and status.
        self.timer = functools.cache(requests.labels)
        prometheus_client.ProcessCollector(registry=self._registry)

    def text(self, statuses: Mapping[str, Status | None]) -> bytes:
        """A test that is out of reach has no status, and so no gauge but the first."""
        now = prometheus_client.CollectorRegistry()
        up = prometheus_client.Gauge("priceprobe_database_up", "1 while it can be read.", ["test"], registry=now)
        for test, status in statuses.items():
            up.labels(test).set(status is not None)
        for name, (meaning, read) in _GAUGES.items():
            gauge = prometheus_client.Gauge(f"priceprobe_{name}", meaning, ["test"], registry=now)
            for test, status in statuses.items():
                if status:
                    gauge.labels(test).set(read(status))
        return b"".join(map(prometheus_client.generate_latest, (self._registry, now)))
