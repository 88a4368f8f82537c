"""AMD's and Intel's cards through sysfs and hwmon, and whether any card answers on the bus."""

from __future__ import annotations

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Sequence

from nova_gpu.discovery import classify
from nova_gpu.hardware import catalog
from nova_gpu.hardware.pci import PciFunction, is_passthrough_driver
from nova_gpu.model import reading as q
from nova_gpu.model.health import CardStatus
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.reading import Quantity, Reading
from nova_gpu.telemetry.source import Sample, Settings, Source, TelemetryError

FIRST_INTERVAL_S = 0.25
# A card also reads as all ones for up to a second while it is reset for a guest.
SECOND_LOOK_S = 1.5

_SILENCE = b"\xff" * 4
_SENSORS = {
    **dict.fromkeys(["", "edge", "pkg"], (q.TEMPERATURE, q.TEMPERATURE_LIMIT)),
    **dict.fromkeys(["mem", "vram"], (q.MEMORY_TEMPERATURE, q.MEMORY_TEMPERATURE_LIMIT)),
    "junction": (q.HOTSPOT, q.HOTSPOT_LIMIT),
}
_CLOCKS = {"sclk": q.GRAPHICS_CLOCK, "mclk": q.MEMORY_CLOCK}
_POWER_LIMITS = {
    q.POWER_LIMIT: ("power1_cap", "power1_max", "power2_cap", "power2_max"),
    q.POWER_LIMIT_DEFAULT: ("power1_cap_default", "power1_rated_max", "power2_rated_max"),
    q.POWER_LIMIT_MAX: ("power1_cap_max",),
}


@dataclass(frozen=True)
class _Device:
    """A card in sysfs. `drm` is its folder in class/drm, where i915 keeps its clocks."""

    function: PciFunction
    path: Path
    drm: Path | None


@dataclass(frozen=True)
class _Counters:
    at: float
    energy_j: float | None
    idle_s: float | None


class SysfsSource(Source):
    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        super().__init__(settings)
        self._clock = clock
        self._sleep = sleep
        self._counters: dict[str, _Counters] = {}
        self._lost: set[str] = set()

    def read(self, cards: Sequence[CardStatus]) -> Sample:
        devices = {device.function.address: device for device in self._devices()}
        silent = {address for address, device in devices.items() if _header(device) == _SILENCE}
        if silent - self._lost:
            self._sleep(SECOND_LOOK_S)
        self._lost = {address for address in silent if _header(devices[address]) == _SILENCE}
        intel = [d for d in devices.values() if d.function.driver in ("i915", "xe")]
        if intel and not self._counters:
            self._counters = {device.function.address: self._count(device) for device in intel}
            self._sleep(FIRST_INTERVAL_S)
        return Sample([self._reading(device) for device in devices.values()])

    def _devices(self) -> Iterator[_Device]:
        root = self.settings.place.sysfs_root or Path("/sys")
        if not root.is_dir():
            raise TelemetryError(f"{root} is not a folder")
        bus = f"{root}/bus/pci/devices"
        # A VF is measured with its card, and a host can have hundreds.
        for name in _names(bus, r".*"):
            if not os.path.lexists(f"{bus}/{name}/physfn"):
                yield from self._device(f"{bus}/{name}", None)
        for folder in (root / "class/drm", root):
            for name in _names(folder, r"card\d+"):
                if not os.path.lexists(folder / name / "device/physfn"):
                    yield from self._device(f"{folder}/{name}/device", folder / name)

    def _device(self, path: str, drm: Path | None) -> Iterator[_Device]:
        event = dict(re.findall(r"^(\w+)=(.*?)\r?$", _text(f"{path}/uevent"), re.MULTILINE))
        try:
            ids = event.get("PCI_ID") or f"{_text(f'{path}/vendor')}:{_text(f'{path}/device')}"
            vendor_id, product_id = (f"{int(part, 16):04x}" for part in ids.split(":"))
            name = event.get("PCI_SLOT_NAME") or os.path.basename(os.path.realpath(path))
            class_code = int(event.get("PCI_CLASS") or _text(f"{path}/class"), 16)
            driver = f"{path}/driver"
            bound = os.path.basename(os.readlink(driver)) if os.path.islink(driver) else None
            function = PciFunction(
                pci_address(name),
                vendor_id,
                product_id,
                class_code,
                event.get("PCI_SUBSYS_ID", "").lower().partition(":")[2] or None,
                driver=bound or event.get("DRIVER"),
            )
        except (ValueError, OSError):
            return  # It is no PCI device, or discovery will name it as unreadable.
        if classify.is_gpu(function, self.settings.place.extra_cards):
            own = [Path(path, "drm", name) for name in _names(f"{path}/drm", r"card\d+")]
            yield _Device(function, Path(path), drm or next(iter(own), None))

    def _reading(self, device: _Device) -> Reading:
        function, path = device.function, device.path
        model = catalog.describe(function.vendor_id, function.product_id, function.subsystem_id)[0]
        driver = function.driver or ""
        passthrough = is_passthrough_driver(driver)
        values: dict[Quantity, float | None] = {}
        if function.address in self._lost:
            values[q.LOST] = 1
        elif passthrough:
            # The header is the only sign of life of such a card.
            values[q.LOST] = 0 if _header(device) not in (None, _SILENCE) else None
        elif function.vendor_id != "10de":
            values = {**_hwmon(path), **_amdgpu(path)}
            if driver in ("i915", "xe"):
                values.update(self._intel(device))
        # vfio-pci enables a device only while a guest has it open.
        enabled = _number(path / "enable") if "vfio" in driver else None
        return Reading(
            function.address,
            q.known(values),
            model or _text(path / "product_name") or None,
            uuid=None if passthrough else _text(path / "unique_id") or None,
            passthrough=passthrough,
            assigned=None if enabled is None else enabled > 0,
        )

    def _count(self, device: _Device) -> _Counters:
        # A channel that a card lacks reads 0, as the B580's first does.
        energy = (_number(file, 1e6) for file in sorted(device.path.glob("hwmon/*/energy?_input")))
        idle = _first(device, "tile0/gt0/gtidle/idle_residency_ms", "gt/gt0/rc6_residency_ms")
        idle_s = None if idle is None else idle / 1000
        return _Counters(self._clock(), next(filter(None, energy), None), idle_s)

    def _intel(self, device: _Device) -> dict[Quantity, float | None]:
        """Return an Intel card's values. Its driver gives totals, so rates take two readings."""
        now, before = self._count(device), self._counters.get(device.function.address)
        self._counters[device.function.address] = now
        megahertz = _first(device, "tile0/gt0/freq0/act_freq", "gt_act_freq_mhz")
        values = {
            q.ENERGY: now.energy_j,
            q.GRAPHICS_CLOCK: None if megahertz is None else megahertz * 1e6,
            q.THERMAL_SLOWDOWN: _first(
                device, "tile0/gt0/freq0/throttle/reason_thermal", "gt/gt0/throttle_reason_thermal"
            ),
        }
        if before is None or now.at <= before.at:
            return values
        elapsed_s = now.at - before.at
        energy_j, idle_s = _gain(before.energy_j, now.energy_j), _gain(before.idle_s, now.idle_s)
        if energy_j:
            values[q.POWER] = energy_j / elapsed_s
        # Where neither has moved, the counters are stuck and the card is not busy.
        if idle_s is not None and (idle_s or energy_j):
            values[q.UTILIZATION] = max(1 - idle_s / elapsed_s, 0)
        return values


def _gain(before: float | None, now: float | None) -> float | None:
    return None if before is None or now is None or now < before else now - before


def _first(device: _Device, of_xe: str, of_i915: str) -> float | None:
    found = _number(device.path / of_xe)
    return _number(device.drm / of_i915) if found is None and device.drm else found


def _header(device: _Device) -> bytes | None:
    """Return the start of a card's PCI header, or None if reading it would wake the card."""
    if _text(device.path / "power/runtime_status") == "suspended":
        return None
    return _bytes(device.path / "config", 4)


def _hwmon(path: Path) -> dict[Quantity, float | None]:
    values: dict[Quantity, float | None] = {}
    for folder in (path / "hwmon" / name for name in _names(path / "hwmon", r"hwmon\d+")):
        for channel in (name[:-6] for name in _names(folder, r"(temp|freq)\d+_input")):
            label = _text(folder / f"{channel}_label")
            if channel.startswith("freq") and label in _CLOCKS:
                values[_CLOCKS[label]] = _number(folder / f"{channel}_input")
            elif channel.startswith("temp") and label in _SENSORS:
                sensor, limit = _SENSORS[label]
                values.setdefault(sensor, _number(folder / f"{channel}_input", 1000))
                values.setdefault(limit, _positive(folder / f"{channel}_crit", 1000))
                if sensor is q.TEMPERATURE:
                    shutdown = _positive(folder / f"{channel}_emergency", 1000)
                    values.setdefault(q.SHUTDOWN_TEMPERATURE, shutdown)
        for limit, names in _POWER_LIMITS.items():
            values[limit] = next(filter(None, (_positive(folder / n, 1e6) for n in names)), None)
        average = _number(folder / "power1_average", 1e6)
        values[q.POWER] = _number(folder / "power1_input", 1e6) if average is None else average
        values[q.POWER_LIMIT_MIN] = _number(folder / "power1_cap_min", 1e6)
        speed, most = _number(folder / "fan1_input"), _positive(folder / "fan1_max", 1)
        values[q.FAN] = speed / most if speed is not None and most else None
    return values


def _amdgpu(path: Path) -> dict[Quantity, float | None]:
    counts = "\n".join(
        _text(path / "ras" / name) for name in _names(path / "ras", r"\w+_err_count")
    )
    pages = _bytes(path / "ras/gpu_vram_bad_pages", 2**16)
    return {
        q.UTILIZATION: _number(path / "gpu_busy_percent", 100),
        q.MEMORY_BUSY: _number(path / "mem_busy_percent", 100),
        q.MEDIA: _number(path / "vcn_busy_percent", 100),
        q.MEMORY_USED: _number(path / "mem_info_vram_used"),
        q.MEMORY_TOTAL: _number(path / "mem_info_vram_total"),
        q.PCIE_REPLAYS: _number(path / "pcie_replay_count"),
        q.CORRECTED: q.total(*map(float, re.findall(r"^ce: *(\d+)", counts, re.MULTILINE))),
        # A deferred error is an uncorrected one in memory that nothing has read yet.
        q.UNCORRECTED: q.total(*map(float, re.findall(r"^[ud]e: *(\d+)", counts, re.MULTILINE))),
        q.RETIRED_PAGES: None if pages is None else len(pages.splitlines()),
    }


def _bytes(path: Path | str, most: int) -> bytes | None:
    """Return a file's start, or None if the card sleeps, is being reset, or lacks the sensor."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(most)
    except OSError:
        return None


def _text(path: Path | str) -> str:
    return (_bytes(path, 4096) or b"").decode(errors="replace").strip()


def _number(path: Path, per_unit: float = 1) -> float | None:
    text = _text(path)
    return int(text) / per_unit if re.fullmatch(r"-?[0-9]{1,20}", text) else None


def _positive(path: Path, per_unit: float) -> float | None:
    """Return a limit, or None for 0, which is one that is not set."""
    value = _number(path, per_unit)
    return value if value is not None and value > 0 else None


def _names(folder: Path | str, pattern: str) -> list[str]:
    try:
        return sorted(filter(re.compile(pattern).fullmatch, os.listdir(folder)))
    except OSError:
        return []
