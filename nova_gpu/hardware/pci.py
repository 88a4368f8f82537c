"""A PCI function as sysfs or libvirt reports it, before any judgement of what it is."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

from nova_gpu.model.card import Problem, Vgpu

# What stands for the driver of a device that Hyper-V has dismounted.
DISMOUNTED = "pcip"


@dataclass(frozen=True)
class SliceType:
    """An mdev type, or a vGPU type of NVIDIA's vendor-specific VFIO, on one function."""

    id: str
    name: str = ""
    description: str = ""
    available: int = 0


@dataclass(frozen=True)
class PciFunction:
    address: str
    vendor_id: str
    product_id: str
    class_code: int | None = None
    subsystem_id: str | None = None
    product_name: str | None = None
    driver: str | None = None
    numa_node: int | None = None
    iommu_group: int | None = None
    iommu_members: tuple[str, ...] = ()
    physfn: str | None = None
    max_vfs: int = 0
    memory_mb: int | None = None
    boot_vga: bool = False
    vendor_vfio: bool = False
    types: tuple[SliceType, ...] = ()
    vgpus: tuple[Vgpu, ...] = ()
    revision: int | None = None


@dataclass(frozen=True)
class Bus:
    """A host's functions by address, and the guest that holds each address or mdev UUID."""

    functions: Mapping[str, PciFunction]
    problems: tuple[Problem, ...] = ()
    guests: Mapping[str, str] = field(default_factory=dict)


def is_passthrough_driver(driver: str | None) -> bool:
    """Return whether the driver holds a device for guests, as vfio-pci and its variants do."""
    return "vfio" in (driver or "") or driver in ("pciback", "pci-stub", DISMOUNTED)
