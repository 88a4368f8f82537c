"""What this broker's viewers are getting, for Prometheus."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

_DELAY_BOUNDS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Labels(NamedTuple):
    """`renderer` is gpu, software or unknown."""

    pool: str
    path: str
    encoder: str
    renderer: str


class ViewerMetrics(Collector):
    def __init__(self) -> None:
        names = Labels._fields
        self.viewers = Gauge("nova_gpu_viewers", "Live viewers.", names, registry=None)
        self.frames = Counter(
            "nova_gpu_viewer_frames", "Frames sent to viewers.", names, registry=None
        )
        self.bytes = Counter(
            "nova_gpu_viewer_bytes", "Bytes sent to viewers.", names, registry=None
        )
        self.delay = Histogram(
            "nova_gpu_viewer_delay_seconds",
            "From the gateway to a viewer and back, behind the picture.",
            names,
            registry=None,
            buckets=_DELAY_BOUNDS_S,
        )

    def collect(self) -> Iterator[Metric]:
        for each in (self.viewers, self.frames, self.bytes, self.delay):
            yield from each.collect()
