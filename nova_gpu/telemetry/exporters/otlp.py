"""Send the series to an OpenTelemetry receiver, by OTLP over HTTP.

Data points go straight to the SDK's exporter. Its instruments remember every set of labels that
they have seen, and servers come and go.
"""

from __future__ import annotations

import logging
import threading
import time
from importlib import metadata
from typing import Any, Sequence

from nova_gpu.errors import ConfigError
from nova_gpu.telemetry import series, source
from nova_gpu.telemetry.monitor import Monitor

LOG = logging.getLogger(__name__)

_UNITS = {
    "ratio": "1",
    "bytes": "By",
    "celsius": "Cel",
    "watts": "W",
    "joules": "J",
    "hertz": "Hz",
    "seconds": "s",
}


class Sender:
    def __init__(self, url: str, monitors: Sequence[Monitor], timeout_s: float) -> None:
        source.check_url(url, "[gpu_telemetry] otlp_url")
        try:
            from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
            from opentelemetry.sdk.resources import Resource
        except ImportError as error:
            raise ConfigError("otlp_url needs nova-gpu's `otlp` extra; install it") from error
        # It logs every failed try, and `run` says so once.
        logging.getLogger("opentelemetry.exporter").setLevel(logging.CRITICAL)
        self._exporter = OTLPMetricExporter(endpoint=url, timeout=timeout_s)
        self._version = metadata.version("nova-gpu")
        self._resource = Resource.create({"service.name": "nova-gpu-agent"})
        self._monitors = monitors
        self._started_ns = time.time_ns()

    def run(self, interval_s: float, stop: threading.Event) -> None:
        """Send the series at each interval until stopped. Nothing that is refused is sent again."""
        taken = True
        while not stop.wait(interval_s):
            was_taken, taken = taken, self.send()
            if was_taken and not taken:
                LOG.warning("The receiver at [gpu_telemetry] otlp_url does not take the metrics")

    def send(self) -> bool:
        from opentelemetry.sdk.metrics import export
        from opentelemetry.sdk.util.instrumentation import InstrumentationScope

        families = series.families(monitor.report() for monitor in self._monitors)
        metrics = [self._metric(export, family, time.time_ns()) for family in families]
        scope = export.ScopeMetrics(InstrumentationScope("nova_gpu", self._version), metrics, "")
        data = export.MetricsData([export.ResourceMetrics(self._resource, [scope], "")])
        try:
            return self._exporter.export(data) is export.MetricExportResult.SUCCESS
        except OSError:  # The last release for Python 3.8 lets a failed connection through.
            return False

    def _metric(self, export: Any, family: series.Family, now_ns: int) -> Any:
        points = [
            export.NumberDataPoint(labels, self._started_ns, now_ns, value)
            for labels, value in family.samples
        ]
        unit = next((_UNITS[word] for word in family.name.split("_") if word in _UNITS), "")
        if family.is_counter:
            data = export.Sum(points, export.AggregationTemporality.CUMULATIVE, is_monotonic=True)
        else:
            data = export.Gauge(points)
        return export.Metric(family.name, family.help, unit, data)
