"""NVIDIA's cards through NVML.

It is opened for each reading, because an open handle keeps SR-IOV from being turned off and the
driver from being unloaded.
"""

from __future__ import annotations

import ctypes
import time
from typing import Any, Sequence

import pynvml

from nova_gpu.model import reading as q
from nova_gpu.model.health import CardStatus
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.reading import Block, Quantity, Reading, Slice
from nova_gpu.telemetry.source import (
    NotInstalled,
    Sample,
    Settings,
    Source,
    TelemetryError,
    missing_for_nvidia,
)
from nova_gpu.telemetry.xids import RESETS

_GUEST_MODES = (
    pynvml.NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH,
    pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU,
)
_CLOCKS = (q.GRAPHICS_CLOCK, q.SM_CLOCK, q.MEMORY_CLOCK, q.VIDEO_CLOCK)
_THRESHOLDS = (q.SHUTDOWN_TEMPERATURE, q.TEMPERATURE_LIMIT, q.MEMORY_TEMPERATURE_LIMIT)
_ERRORS = {
    q.CORRECTED: (0, 0),
    q.UNCORRECTED: (1, 0),
    q.LIFETIME_CORRECTED: (0, 1),
    q.LIFETIME_UNCORRECTED: (1, 1),
}


class NvmlSource(Source):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._since_us = 0

    def read(self, cards: Sequence[CardStatus]) -> Sample:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError_LibraryNotFound:
            raise NotInstalled("NVIDIA's library, libnvidia-ml, is not installed") from None
        except pynvml.NVMLError_DriverNotLoaded:
            raise missing_for_nvidia("NVIDIA's driver is not loaded", cards) from None
        except pynvml.NVMLError as error:
            raise TelemetryError(f"cannot open NVML: {error}") from error
        try:
            since_us, self._since_us = self._since_us, int(time.time() * 1e6)
            return self._read(cards, since_us)
        except pynvml.NVMLError as error:
            raise TelemetryError(f"NVML cannot list the cards: {error}") from error
        finally:
            _Library().get("Shutdown")

    def _read(self, cards: Sequence[CardStatus], since_us: int) -> Sample:
        version = _text(_Library().get("SystemGetDriverVersion"))
        readings, problems = {}, []
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                address = pci_address(_text(pynvml.nvmlDeviceGetPciInfo(handle).busId) or "")
            except (pynvml.NVMLError, ValueError) as error:
                problems.append(f"card {index} does not answer: {error}")
                continue
            card = _Card(_Library(), handle, Block.GRAPHICS in self.settings.blocks)
            readings[address] = card.read(address, version, since_us)
        # A lost card no longer tells its address, but can be asked for by it.
        for address in {known.address for known in cards} - readings.keys() if problems else ():
            library = _Library()
            library.get("DeviceGetHandleByPciBusId", address.encode())
            if pynvml.NVML_ERROR_GPU_IS_LOST in library.errors:
                readings[address] = Reading(address, {q.LOST: 1})
        return Sample(list(readings.values()), problems=problems)


class _Library:
    """The functions of NVML, giving None for what cannot be told, and keeping the `errors`."""

    def __init__(self) -> None:
        self.errors: set[int] = set()

    def get(self, name: str, *arguments: object) -> Any:
        try:
            return getattr(pynvml, f"nvml{name}")(*arguments)
        except pynvml.NVMLError as error:
            self.errors.add(error.value)
            return None

    def vgpu_memory_used(self, vgpu: int) -> int | None:
        """Return the bytes in use. The binding's own function has 32 bits, and wraps at 4 GiB."""
        used = ctypes.c_ulonglong()
        try:
            function = pynvml._nvmlGetFunctionPointer("nvmlVgpuInstanceGetFbUsage")
        except pynvml.NVMLError:
            return None
        return None if function(vgpu, ctypes.byref(used)) else used.value


class _Card:
    def __init__(self, library: _Library, handle: Any, graphics: bool) -> None:
        self._library = library
        self._handle = handle
        self._graphics = graphics
        self._types: dict[int, tuple[str | None, int | None]] = {}

    def read(self, address: str, version: str | None, since_us: int) -> Reading:
        mode = self._get("VirtualizationMode")
        values = {**self._use(), **self._heat_and_power(), **self._ecc()}
        if self._graphics:
            values[q.ENCODER] = _scaled(_item(self._get("EncoderUtilization"), 0), 100)
            values[q.DECODER] = _scaled(_item(self._get("DecoderUtilization"), 0), 100)
            values.update(_sessions(self._get("EncoderStats"), self._get("FBCStats")))
        if mode in _GUEST_MODES:
            values[q.LICENSED] = self._licensed()
        action = self._field(pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)
        values[q.RESET_REQUIRED] = None if action is None else action in RESETS
        if pynvml.NVML_ERROR_RESET_REQUIRED in self._library.errors:
            values[q.RESET_REQUIRED] = 1
        if pynvml.NVML_ERROR_GPU_IS_LOST in self._library.errors:
            values[q.LOST] = 1
        return Reading(
            address,
            q.known(values),
            _text(self._get("Name")),
            _text(self._get("UUID")),
            version,
            self._vgpus(since_us) if mode == pynvml.NVML_GPU_VIRTUALIZATION_MODE_HOST_VGPU else (),
            self._mig_devices() if values[q.MIG_ENABLED] else (),
        )

    def _get(self, name: str, *arguments: object) -> Any:
        return self._library.get(f"DeviceGet{name}", self._handle, *arguments)

    def _field(self, field: int) -> int | None:
        answer = _item(self._get("FieldValues", [field]), 0)
        return None if answer is None or answer.nvmlReturn else int(answer.value.uiVal)

    def _memory(self, handle: Any) -> dict[Quantity, float | None]:
        # The first version counts what the driver reserves as used, which nvidia-smi does not.
        memory = self._library.get("DeviceGetMemoryInfo", handle, pynvml.nvmlMemory_v2)
        memory = memory or self._library.get("DeviceGetMemoryInfo", handle)
        return {q.MEMORY_USED: memory.used, q.MEMORY_TOTAL: memory.total} if memory else {}

    def _use(self) -> dict[Quantity, float | None]:
        rates = self._get("UtilizationRates")
        values = self._memory(self._handle)
        if rates is not None:
            values.update({q.UTILIZATION: rates.gpu / 100, q.MEMORY_BUSY: rates.memory / 100})
        for number, clock in enumerate(_CLOCKS):
            megahertz = self._get("ClockInfo", number)
            values[clock] = None if megahertz is None else megahertz * 1e6
        values[q.PCIE_REPLAYS] = self._get("PcieReplayCounter")
        values[q.MIG_ENABLED] = _item(self._get("MigMode"), 0)
        return values

    def _heat_and_power(self) -> dict[Quantity, float | None]:
        limits = self._get("PowerManagementLimitConstraints")
        reasons = self._get("CurrentClocksEventReasons")
        if reasons is None:
            reasons = self._get("CurrentClocksThrottleReasons")
        values = {
            q.TEMPERATURE: self._get("Temperature", 0),
            # A card without this sensor may say 0.
            q.MEMORY_TEMPERATURE: self._field(pynvml.NVML_FI_DEV_MEMORY_TEMP) or None,
            q.FAN: _scaled(self._get("FanSpeed"), 100),
            q.POWER: _scaled(self._get("PowerUsage"), 1000),
            q.POWER_LIMIT: _scaled(self._get("EnforcedPowerLimit"), 1000),
            q.POWER_LIMIT_DEFAULT: _scaled(self._get("PowerManagementDefaultLimit"), 1000),
            q.POWER_LIMIT_MIN: _scaled(_item(limits, 0), 1000),
            q.POWER_LIMIT_MAX: _scaled(_item(limits, 1), 1000),
            q.ENERGY: _scaled(self._get("TotalEnergyConsumption"), 1000),
        }
        for number, threshold in enumerate(_THRESHOLDS):
            values[threshold] = self._get("TemperatureThreshold", number) or None
        if reasons is not None:
            values[q.THERMAL_SLOWDOWN] = bool(
                reasons & pynvml.nvmlClocksEventReasonHwThermalSlowdown
            )
            values[q.POWER_CAPPED] = bool(reasons & pynvml.nvmlClocksEventReasonSwPowerCap)
        return values

    def _ecc(self) -> dict[Quantity, float | None]:
        values = {count: self._get("TotalEccErrors", *kind) for count, kind in _ERRORS.items()}
        values[q.ECC_ENABLED] = _item(self._get("EccMode"), 0)
        pages = (self._get("RetiredPages", cause) for cause in (0, 1))
        values[q.RETIRED_PAGES] = q.total(*(len(found) for found in pages if found is not None))
        rows = self._get("RemappedRows")
        if rows is not None:
            values[q.REMAPPED_ROWS] = rows[0] + rows[1]
            values[q.REMAP_PENDING], values[q.REMAP_FAILED] = bool(rows[2]), bool(rows[3])
        return values

    def _licensed(self) -> bool | None:
        answer = self._get("GridLicensableFeatures")
        if answer is None or not answer.isGridLicenseSupported:
            return None
        features = answer.gridLicensableFeatures[: answer.licensableFeaturesCount]
        states = [feature.featureState for feature in features if feature.featureEnabled]
        return any(states) if states else None

    def _mig_devices(self) -> tuple[Slice, ...]:
        devices = []
        for index in range(self._get("MaxMigDeviceCount") or 0):
            handle = self._get("MigDeviceHandleByIndex", index)
            if handle is not None:
                gpu = self._library.get("DeviceGetGpuInstanceId", handle)
                compute = self._library.get("DeviceGetComputeInstanceId", handle)
                name = _text(self._library.get("DeviceGetName", handle)) or ""
                profile = name.partition(" MIG ")[2] or None
                devices.append(Slice(f"{gpu}/{compute}", q.known(self._memory(handle)), profile))
        return tuple(devices)

    def _vgpus(self, since_us: int) -> tuple[Slice, ...]:
        samples = self._get("VgpuUtilization", since_us) or ()
        latest = {s.vgpuInstance: s for s in sorted(samples, key=lambda s: s.timeStamp)}
        return tuple(self._vgpu(vgpu, latest.get(vgpu)) for vgpu in self._get("ActiveVgpus") or ())

    def _vgpu(self, vgpu: int, sample: Any) -> Slice:
        get = self._library.get
        profile, size = self._type(get("VgpuInstanceGetType", vgpu))
        values: dict[Quantity, float | None] = {
            q.MEMORY_USED: self._library.vgpu_memory_used(vgpu),
            q.MEMORY_TOTAL: size,
        }
        licence = get("VgpuInstanceGetLicenseInfo", vgpu)
        if licence is None:
            values[q.LICENSED] = get("VgpuInstanceGetLicenseStatus", vgpu)
        elif (
            licence.isLicensed
            or licence.currentState > pynvml.NVML_GRID_LICENSE_STATE_UNINITIALIZED
        ):
            values[q.LICENSED] = licence.isLicensed
        if sample is not None:
            values[q.UTILIZATION] = sample.smUtil.uiVal / 100
            values[q.MEMORY_BUSY] = sample.memUtil.uiVal / 100
            values[q.ENCODER] = sample.encUtil.uiVal / 100
            values[q.DECODER] = sample.decUtil.uiVal / 100
        if self._graphics:
            encoder = get("VgpuInstanceGetEncoderStats", vgpu)
            values.update(_sessions(encoder, get("VgpuInstanceGetFBCStats", vgpu)))
        guest, kind = get("VgpuInstanceGetVmID", vgpu) or (None, None)
        if kind == pynvml.NVML_VGPU_VM_ID_UUID:
            return Slice(str(vgpu), q.known(values), profile, server=_text(guest))
        return Slice(str(vgpu), q.known(values), profile, guest=_text(guest))

    def _type(self, number: int | None) -> tuple[str | None, int | None]:
        if number is None:
            return None, None
        if number not in self._types:
            name = _text(self._library.get("VgpuTypeGetName", number))
            self._types[number] = (name, self._library.get("VgpuTypeGetFramebufferSize", number))
        return self._types[number]


def _sessions(encoder: Any, capture: Any) -> dict[Quantity, float | None]:
    values: dict[Quantity, float | None] = {}
    if encoder is not None:
        values[q.ENCODER_SESSIONS], values[q.ENCODER_FPS] = encoder[:2]
        values[q.ENCODER_LATENCY] = encoder[2] / 1e6
    if capture is not None:
        values[q.CAPTURE_SESSIONS] = capture.sessionsCount
        values[q.CAPTURE_FPS] = capture.averageFPS
        values[q.CAPTURE_LATENCY] = capture.averageLatency / 1e6
    return values


def _item(answer: Any, index: int) -> Any:
    return None if answer is None else answer[index]


def _scaled(value: float | None, per_unit: int) -> float | None:
    return None if value is None else value / per_unit


def _text(value: bytes | str | None) -> str | None:
    """Return an answer as text, since some of the binding's functions give bytes."""
    return (value.decode(errors="replace") if isinstance(value, bytes) else value) or None
