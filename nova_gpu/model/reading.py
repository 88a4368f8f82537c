"""What a source measures on a card. A value that could not be read is absent, never zero."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Mapping


class Block(str, enum.Enum):
    BASIC = "basic"
    GRAPHICS = "graphics"
    ECC = "ecc"


@dataclass(frozen=True, eq=False)
class Quantity:
    """A kind of measurement. `name` is its metric's without the prefix, `_total` for a counter."""

    name: str
    help: str
    block: Block = Block.BASIC


UTILIZATION = Quantity("utilization_ratio", "Share of time for which the GPU was busy.")
MEMORY_BUSY = Quantity("memory_busy_ratio", "Share of time for which memory was read or written.")
MEMORY_USED = Quantity("memory_used_bytes", "Video memory in use.")
MEMORY_TOTAL = Quantity("memory_total_bytes", "Size of the video memory.")
TEMPERATURE = Quantity("temperature_celsius", "Temperature of the GPU.")
TEMPERATURE_LIMIT = Quantity("temperature_limit_celsius", "Where the hardware slows the GPU.")
SHUTDOWN_TEMPERATURE = Quantity("shutdown_temperature_celsius", "Where the GPU turns itself off.")
HOTSPOT = Quantity("hotspot_temperature_celsius", "Temperature of the GPU's hottest point.")
HOTSPOT_LIMIT = Quantity("hotspot_temperature_limit_celsius", "Limit for the hottest point.")
MEMORY_TEMPERATURE = Quantity("memory_temperature_celsius", "Temperature of the video memory.")
MEMORY_TEMPERATURE_LIMIT = Quantity("memory_temperature_limit_celsius", "Limit for the memory.")
THERMAL_SLOWDOWN = Quantity("thermal_slowdown", "1 while heat makes the hardware cut its clocks.")
POWER = Quantity("power_watts", "Power drawn.")
POWER_LIMIT = Quantity("power_limit_watts", "The power limit in force.")
POWER_LIMIT_DEFAULT = Quantity("power_default_limit_watts", "The power limit by default.")
POWER_LIMIT_MIN = Quantity("power_min_limit_watts", "The lowest power limit that can be set.")
POWER_LIMIT_MAX = Quantity("power_max_limit_watts", "The highest power limit that can be set.")
POWER_CAPPED = Quantity("power_capped", "1 while the power limit holds the clocks down.")
ENERGY = Quantity("energy_joules_total", "Energy used since the driver was loaded.")
GRAPHICS_CLOCK = Quantity("graphics_clock_hertz", "Clock of the GPU.")
SM_CLOCK = Quantity("sm_clock_hertz", "Clock of the streaming multiprocessors.")
MEMORY_CLOCK = Quantity("memory_clock_hertz", "Clock of the video memory.")
VIDEO_CLOCK = Quantity("video_clock_hertz", "Clock of the video engines.")
FAN = Quantity("fan_speed_ratio", "Speed of the fan, as a share of its maximum.")
PCIE_REPLAYS = Quantity("pcie_replays_total", "Packets that the PCIe link sent again.")
LICENSED = Quantity("licensed", "1 if the guest's driver holds a licence, 0 if it lacks one.")
MIG_ENABLED = Quantity("mig_enabled", "1 if MIG is on.")
RESET_REQUIRED = Quantity("reset_required", "1 if the driver asks for a reset or a reboot.")
LOST = Quantity("lost", "1 if the card does not answer on the bus.")

ENCODER = Quantity("encoder_utilization_ratio", "Use of the video encoder.", Block.GRAPHICS)
DECODER = Quantity("decoder_utilization_ratio", "Use of the video decoder.", Block.GRAPHICS)
MEDIA = Quantity("media_utilization_ratio", "Use of combined video engines.", Block.GRAPHICS)
ENCODER_SESSIONS = Quantity("encoder_sessions", "Open sessions of the encoder.", Block.GRAPHICS)
ENCODER_FPS = Quantity("encoder_frames_per_second", "Mean rate of encoding.", Block.GRAPHICS)
ENCODER_LATENCY = Quantity("encoder_latency_seconds", "Mean time to encode.", Block.GRAPHICS)
CAPTURE_SESSIONS = Quantity("capture_sessions", "Open sessions of frame capture.", Block.GRAPHICS)
CAPTURE_FPS = Quantity("capture_frames_per_second", "Mean rate of frame capture.", Block.GRAPHICS)
CAPTURE_LATENCY = Quantity("capture_latency_seconds", "Mean time to capture.", Block.GRAPHICS)

ECC_ENABLED = Quantity("ecc_enabled", "1 if ECC is on.", Block.ECC)
CORRECTED = Quantity(
    "ecc_corrected_errors_total", "Errors corrected since the driver was loaded.", Block.ECC
)
UNCORRECTED = Quantity(
    "ecc_uncorrected_errors_total", "Errors not corrected since the driver was loaded.", Block.ECC
)
LIFETIME_CORRECTED = Quantity(
    "ecc_lifetime_corrected_errors_total", "Errors corrected in the card's life.", Block.ECC
)
LIFETIME_UNCORRECTED = Quantity(
    "ecc_lifetime_uncorrected_errors_total", "Errors not corrected in the card's life.", Block.ECC
)
RETIRED_PAGES = Quantity("retired_pages", "Pages of memory taken out of use.", Block.ECC)
REMAPPED_ROWS = Quantity("remapped_rows", "Rows of memory replaced by spare ones.", Block.ECC)
REMAP_PENDING = Quantity("row_remap_pending", "1 if a remap waits for a reset.", Block.ECC)
REMAP_FAILED = Quantity("row_remap_failed", "1 if a row could not be remapped.", Block.ECC)

QUANTITIES = tuple(value for value in list(globals().values()) if isinstance(value, Quantity))

Values = Mapping[Quantity, float]


def known(values: Mapping[Quantity, float | None]) -> dict[Quantity, float]:
    return {quantity: float(value) for quantity, value in values.items() if value is not None}


def total(*parts: float | None) -> float | None:
    """Return the sum of the parts that could be read."""
    read = [part for part in parts if part is not None]
    return sum(read) if read else None


@dataclass(frozen=True)
class Slice:
    """A vGPU or a MIG device. `server` is its guest's UUID and `guest` its name on the host."""

    id: str
    values: Values
    profile: str | None = None
    server: str | None = None
    guest: str | None = None


@dataclass(frozen=True)
class Reading:
    """One card as one source sees it. `host` names the member of a pool, and is otherwise empty.

    `assigned` says whether a guest has opened a card that is bound for passthrough.
    """

    address: str
    values: Values = field(default_factory=dict)
    model: str | None = None
    uuid: str | None = None
    driver_version: str | None = None
    vgpus: tuple[Slice, ...] = ()
    mig_devices: tuple[Slice, ...] = ()
    passthrough: bool = False
    assigned: bool | None = None
    host: str = ""

    def merged(self, other: Reading) -> Reading:
        """Return both readings as one. Where both know a thing, this one holds."""
        return Reading(
            self.address,
            {**other.values, **self.values},
            self.model or other.model,
            self.uuid or other.uuid,
            self.driver_version or other.driver_version,
            self.vgpus or other.vgpus,
            self.mig_devices or other.mig_devices,
            self.passthrough or other.passthrough,
            other.assigned if self.assigned is None else self.assigned,
            self.host,
        )


@dataclass(frozen=True)
class Xid:
    """A report of NVIDIA's driver. `nonfatal` is its own word that the card needs no reset.

    One that is `old` was in the log before any agent had read it.
    """

    address: str
    number: int
    nonfatal: bool = False
    old: bool = field(default=False, compare=False)
