"""Prometheus' text format, and a port to scrape it from. A scrape never touches a card."""

from __future__ import annotations

import contextlib
import socket
from typing import Iterable, Iterator, Sequence

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from nova_gpu.errors import ConfigError
from nova_gpu.telemetry import series
from nova_gpu.telemetry.exporters import http
from nova_gpu.telemetry.monitor import Monitor, Report

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _ReportCollector:
    def __init__(self, reports: Iterable[Report]) -> None:
        self._reports = reports

    def collect(self) -> Iterator[Metric]:
        for family in series.families(self._reports):
            if family.is_counter:
                metric = Metric(family.name[: -len("_total")], family.help, "counter")
            else:
                metric = Metric(family.name, family.help, "gauge")
            for labels, value in family.samples:
                metric.add_sample(family.name, labels, value)
            yield metric


def text(reports: Iterable[Report]) -> bytes:
    return generate_latest(_ReportCollector(reports))


class MetricsHandler(http.Handler):
    def do_GET(self) -> None:
        if self.route == "/metrics":
            self.answer(200, text(self.reports()), CONTENT_TYPE)
        else:
            self.answer(404, b"The metrics are at /metrics.\n", "text/plain")


@contextlib.contextmanager
def serving(address: tuple[str, int], monitors: Sequence[Monitor]) -> Iterator[int]:
    """Serve the metrics at this address, and yield the port."""
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family)
    except (OSError, TypeError) as error:
        raise ConfigError(
            f"cannot serve metrics on {address[0]} port {address[1]}: {error}; "
            "check [gpu_telemetry] prometheus_host and prometheus_port"
        ) from error
    with http.serving(listener, MetricsHandler, monitors):
        yield listener.getsockname()[1]
