"""The interface of a discovery driver."""

from __future__ import annotations

import abc
import re
from dataclasses import dataclass, field
from pathlib import Path

from stevedore import ExtensionManager

from nova_gpu.errors import UsageError
from nova_gpu.model.card import Host

NAMESPACE = "nova_gpu.discovery"


@dataclass(frozen=True)
class Source:
    """Where a driver looks. `extra_cards` are `vendor:product` ids to take for GPUs."""

    sysfs_root: Path | None = None
    uri: str | None = field(default=None, repr=False)
    extra_cards: tuple[str, ...] = ()
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    insecure: bool = False
    timeout_s: float = 30

    def __post_init__(self) -> None:
        for ids in self.extra_cards:
            if not re.fullmatch("[0-9a-f]{4}:[0-9a-f]{4}", ids):
                raise UsageError(f"extra card {ids!r} is not a vendor:product id like 10de:25b6")


class Driver(abc.ABC):
    def __init__(self, source: Source) -> None:
        self.source = source

    @abc.abstractmethod
    def discover(self) -> list[Host]:
        """Read the source without changing it.

        A device that cannot be read becomes a problem of its host. DiscoveryError means that
        nothing could be read.
        """

    def close(self) -> None:  # noqa: B027
        """Give up whatever is kept between readings, such as a login."""


def load_driver(name: str | None, source: Source) -> Driver:
    """Return the named driver. Without a name, a URI means libvirt and anything else sysfs."""
    name = name or ("libvirt" if source.uri else "sysfs")
    drivers: ExtensionManager[Driver] = ExtensionManager(NAMESPACE)
    if name not in drivers:
        known = ", ".join(sorted(drivers.names()))
        raise UsageError(f"there is no discovery driver {name!r}; choose one of {known}")
    return drivers[name].plugin(source)
