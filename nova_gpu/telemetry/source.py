"""The interface of a source of readings."""

from __future__ import annotations

import abc
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Sequence
from urllib.parse import urlsplit

from stevedore import ExtensionManager, NamedExtensionManager

from nova_gpu import discovery
from nova_gpu.errors import NovaGpuError, UsageError
from nova_gpu.model.health import CardStatus
from nova_gpu.model.reading import Block, Reading, Xid
from nova_gpu.model.urls import http_url

NAMESPACE = "nova_gpu.telemetry"
KERNEL_LOG = Path("/dev/kmsg")
MAX_ANSWER_BYTES = 16 * 2**20


class TelemetryError(NovaGpuError):
    code = "telemetry-failed"


class NotInstalled(TelemetryError):
    """What the source reads is not on this host, which has no use for it."""


def missing_for_nvidia(message: str, cards: Sequence[CardStatus]) -> TelemetryError:
    """Return the error for no NVIDIA driver, which matters only if the host runs such a card."""
    needed = any(s.card and s.card.vendor_id == "10de" and not s.passthrough for s in cards)
    return TelemetryError(message) if needed else NotInstalled(message)


@dataclass(frozen=True)
class Settings:
    """What a source is built with. `place` is where the cards were discovered."""

    place: discovery.Source = field(default_factory=discovery.Source)
    blocks: frozenset[Block] = frozenset(Block)
    timeout_s: float = 10
    kernel_log: Path = KERNEL_LOG
    xpu_manager_url: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Sample:
    """One answer of a source. `problems` name unread parts, and `bookmark` goes to `resume`."""

    readings: Sequence[Reading] = ()
    xids: Sequence[Xid] = ()
    problems: Sequence[str] = ()
    bookmark: str | None = None


class Source(abc.ABC):
    """A source of readings. One that `stands_in_for` another is read only when that one fails."""

    stands_in_for: ClassVar[str | None] = None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abc.abstractmethod
    def read(self, cards: Sequence[CardStatus]) -> Sample:
        """Return readings, given the `cards` known so far. Raise NovaGpuError if there are none.

        It is called in a thread of its own, and never again before it has returned.
        """

    def resume(self, bookmark: str) -> None:  # noqa: B027
        """Go on from where an earlier run stopped."""

    def close(self) -> None:  # noqa: B027
        """Give up whatever is kept between readings."""


def load_sources(names: Sequence[str], settings: Settings) -> dict[str, Source]:
    found: NamedExtensionManager[Source] = NamedExtensionManager(
        NAMESPACE, list(names), on_missing_entrypoints_callback=lambda _: None
    )
    for name in names:
        if name not in found:
            known = ", ".join(sorted(ExtensionManager(NAMESPACE).entry_points_names()))
            raise UsageError(f"there is no telemetry source {name!r}; choose one of {known}")
    return {name: found[name].plugin(settings) for name in names}


def usual_sources(driver: str | None, settings: Settings) -> list[str]:
    """Return the sources that suit a host. This machine's driver says nothing of a remote one."""
    uri = settings.place.uri
    if driver == "xenapi":
        return ["xenserver"]
    local = driver in (None, "sysfs", "libvirt") and not (uri and _names_a_host(uri))
    names = ["nvml", "nvidia-smi", "sysfs", "kernel-log"] if local else []
    return ["xpu-manager", *names] if settings.xpu_manager_url else names


def check_url(url: str, name: str) -> None:
    """Raise for a URL that is not HTTP's, without quoting it, since it may hold a password."""
    if not http_url(url):
        raise UsageError(f"{name} must be a URL that starts with http:// or https://")


def _names_a_host(uri: str) -> bool:
    try:
        return urlsplit(uri).hostname not in (None, "localhost", "127.0.0.1", "::1")
    except ValueError:
        return True
