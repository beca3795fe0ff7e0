"""What Prometheus reads."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import prometheus_client
from prometheus_client.core import GaugeMetricFamily

from priceprobe.core.errors import StorageError
from priceprobe.service.served import Served

_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60
_GAUGES = {
    "paused": ("1 while the whole test is paused.", lambda status: status.paused),
    "at_control": ("1 while a spent budget or broken counts hold it at the control.", lambda status: status.at_control),
    "entries": ("About how many offers and outcomes are stored.", lambda status: status.entries),
    "refit_timestamp_seconds": ("When the shares were last worked out.", lambda status: status.refitted.timestamp()),
    "refit_failed": ("1 from a failed refit until one succeeds.", lambda status: status.failure is not None),
}


class Metrics:
    def __init__(self, tests: Iterable[Served]) -> None:
        self._tests, self._registry = list(tests), prometheus_client.CollectorRegistry()
        self.requests = prometheus_client.Histogram(
            "priceprobe_request_seconds",
            "The time to answer a request.",
            ["call", "test", "status"],
            registry=self._registry,
            buckets=_SECONDS,
        )
        prometheus_client.ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        known = {}
        for test in self._tests:
            with suppress(StorageError):
                known[test.name] = test.experiment.status()
        up = GaugeMetricFamily("priceprobe_database_up", "1 while the test's database can be read.", labels=["test"])
        for test in self._tests:
            up.add_metric([test.name], test.name in known)
        yield up
        for name, (meaning, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"priceprobe_{name}", meaning, labels=["test"])
            for label, status in known.items():
                gauge.add_metric([label], read(status))
            yield gauge

    def text(self) -> bytes:
        """It reads each database."""
        return prometheus_client.generate_latest(self._registry)
