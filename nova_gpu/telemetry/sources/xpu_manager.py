"""Intel's cards through XPU Manager's Prometheus endpoint, under its 1.x names or its 2.x ones."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Callable, Mapping, Sequence

import requests
from prometheus_client.parser import text_string_to_metric_families

from nova_gpu.errors import UsageError
from nova_gpu.model import reading as q
from nova_gpu.model.health import CardStatus
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.reading import Quantity, Reading
from nova_gpu.telemetry import source
from nova_gpu.telemetry.source import MAX_ANSWER_BYTES, Sample, Settings, Source, TelemetryError

_TILE_LABELS = ("sub_dev", "com_intel_subdevice_id")


@dataclass(frozen=True)
class _Pick:
    """The series of one name with these labels. `over_tiles` makes one value of several."""

    name: str
    over_tiles: Callable[[Sequence[float]], float]
    labels: Mapping[str, str] = field(default_factory=dict)
    scale: float = 1


_mean = statistics.fmean

# The first pick that finds a series holds.
_PICKS: dict[Quantity, tuple[_Pick, ...]] = {
    q.UTILIZATION: (
        _Pick("xpum_engine_ratio", _mean),
        _Pick("hw_gpu_utilization_ratio", _mean, {"hw_gpu_task": "all"}),
        _Pick("hw_gpu_utilization_ratio", max),
    ),
    q.MEDIA: (
        _Pick("xpum_engine_group_ratio", _mean, {"type": "media"}),
        _Pick("hw_gpu_utilization_ratio", _mean, {"hw_gpu_task": "media-all"}),
    ),
    q.MEMORY_BUSY: (
        _Pick("xpum_memory_bandwidth_ratio", _mean),
        _Pick("hw_memory_bandwidth_utilization_ratio", _mean),
    ),
    q.MEMORY_USED: (_Pick("xpum_memory_used_bytes", sum), _Pick("hw_memory_usage_bytes", sum)),
    q.MEMORY_TOTAL: (_Pick("hw_memory_size_bytes", sum),),
    q.TEMPERATURE: (
        _Pick("xpum_temperature_celsius", max, {"location": "gpu"}),
        _Pick("hw_temperature_celsius", max, {"hw_sensor_location": "gpu"}),
    ),
    q.MEMORY_TEMPERATURE: (
        _Pick("xpum_temperature_celsius", max, {"location": "mem"}),
        _Pick("hw_temperature_celsius", max, {"hw_sensor_location": "memory"}),
    ),
    # The card's power includes the package's, so the two are never added.
    q.POWER: (
        _Pick("xpum_power_watts", sum),
        _Pick("hw_power_watts", sum, {"hw_sensor_location": "card"}),
        _Pick("hw_power_watts", sum, {"hw_sensor_location": "package"}),
        _Pick("hw_power_watts", max),
    ),
    q.POWER_LIMIT: (
        _Pick("hw_power_limit_watts", max, {"com_intel_power_limit_level": "sustained"}),
    ),
    q.ENERGY: (
        _Pick("xpum_energy_joules", sum),
        _Pick("hw_energy_joules", sum, {"hw_sensor_location": "card"}),
        _Pick("hw_energy_joules", max),
    ),
    q.GRAPHICS_CLOCK: (
        _Pick("xpum_frequency_mhz", _mean, {"location": "gpu", "type": "actual"}, 1e6),
        _Pick("hw_frequency_hertz", _mean, {"hw_frequency_domain": "gpu", "aggregation": "avg"}),
    ),
    q.MEMORY_CLOCK: (
        _Pick("hw_frequency_hertz", _mean, {"hw_frequency_domain": "memory", "aggregation": "avg"}),
    ),
    q.RESET_REQUIRED: (_Pick("hw_status", max, {"hw_state": "reset_needed"}),),
}
# These count resets and the errors of programs and drivers, none of which is an error of memory.
_NOT_ECC = ("reset", "programming", "driver", "display", "non-compute")


class XpuManagerSource(Source):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if not settings.xpu_manager_url:
            raise UsageError("the xpu-manager source needs the URL of XPU Manager's metrics")
        source.check_url(settings.xpu_manager_url, "the URL of XPU Manager")
        self._url = settings.xpu_manager_url

    def read(self, cards: Sequence[CardStatus]) -> Sample:
        body = bytearray()
        try:
            with requests.get(
                self._url, timeout=self.settings.timeout_s, stream=True, allow_redirects=False
            ) as answer:
                if answer.status_code != 200:
                    raise TelemetryError(f"XPU Manager answered HTTP {answer.status_code}")
                for chunk in answer.iter_content(2**16):
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES:
                        raise TelemetryError(f"XPU Manager sent over {MAX_ANSWER_BYTES >> 20} MiB")
        except requests.RequestException as error:
            # Its text has the URL, and an object's address that differs at every try.
            raise TelemetryError(f"cannot reach XPU Manager ({type(error).__name__})") from None
        return Sample(parse(body.decode("utf-8-sig", "replace")))


def parse(text: str) -> list[Reading]:
    cards: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    try:
        for family in text_string_to_metric_families(text.replace("\r\n", "\n")):
            for sample in family.samples:
                if "pci_bdf" in sample.labels and math.isfinite(sample.value):
                    name = sample.name[:-6] if sample.name.endswith("_total") else sample.name
                    cards[pci_address(sample.labels["pci_bdf"])][name].append(sample)
    except (ValueError, IndexError) as error:
        reason = str(error)[:100]
        raise TelemetryError(f"XPU Manager's answer is not Prometheus text: {reason}") from error
    return [_reading(address, series) for address, series in cards.items()]


def _reading(address: str, series: Mapping[str, list[Any]]) -> Reading:
    values: dict[Quantity, float | None] = {}
    for quantity, picks in _PICKS.items():
        found = (_value(pick, series) for pick in picks)
        values[quantity] = next((value for value in found if value is not None), None)
    for quantity, kind in ((q.CORRECTED, "correctable"), (q.UNCORRECTED, "uncorrectable")):
        errors = [
            sample
            for sample in series.get("hw_errors", ())
            if not _plain(sample.labels.get("error_category", "")).startswith(_NOT_ECC)
        ]
        values[quantity] = q.total(
            _value(_Pick("xpum_cache_errors", sum, {"type": kind}), series),
            _value(_Pick("hw_errors", sum, {"error_type": kind}), {"hw_errors": errors}),
        )
    labels = [sample.labels for samples in series.values() for sample in samples]
    names = (each.get("hw_model") or each.get("dev_name") for each in labels)
    return Reading(address, q.known(values), model=next(filter(None, names), None))


def _value(pick: _Pick, series: Mapping[str, list[Any]]) -> float | None:
    found = [
        sample
        for sample in series.get(pick.name, ())
        if all(_plain(sample.labels.get(key, want)) == want for key, want in pick.labels.items())
    ]
    whole = [sample for sample in found if not any(map(sample.labels.get, _TILE_LABELS))]
    values = [sample.value for sample in whole or found]
    return pick.over_tiles(values) * pick.scale if values else None


def _plain(label: str) -> str:
    return label.lower().replace("_", "-")
