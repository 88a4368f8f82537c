"""Flavors, and the size of the hosts that they divide."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping


@dataclass(frozen=True)
class Size:
    vcpus: int
    ram_mb: int
    disk_gb: int

    def __str__(self) -> str:
        return f"{self.vcpus} vCPU, {self.ram_mb} MiB, {self.disk_gb} GB"


@dataclass(frozen=True)
class HostSize:
    """What a host's guests can have without overcommit. A disk of None is a shared one."""

    vcpus: int
    ram_mb: int
    disk_gb: int | None
    pinned: bool = False


@dataclass(frozen=True)
class Access:
    """Who may use a flavor: every project if it is `public`, or else the `projects`, by ID."""

    public: bool = False
    projects: frozenset[str] = frozenset()

    def __and__(self, other: Access) -> Access:
        """Return the access of those who have both."""
        if self.public or other.public:
            return other if self.public else self
        return Access(projects=self.projects & other.projects)


@dataclass(frozen=True)
class Flavor:
    name: str
    size: Size
    extra_specs: Mapping[str, str]
    description: str = ""
    ephemeral_gb: int = 0
    swap_mb: int = 0
    access: Access = Access()
