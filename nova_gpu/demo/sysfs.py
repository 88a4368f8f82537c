"""Write the sysfs tree of a simulated host, laid out as the kernel and NVIDIA's driver do."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

from nova_gpu.model.pci_address import routing_id

_3D_CONTROLLER = 0x030200
_AUDIO = 0x040300
# NVIDIA's VFs start at function 4.
_FIRST_VF = 4


@dataclass(frozen=True)
class Model:
    """A model of card. `types` gives the number of each workstation profile by its GiB."""

    ids: str
    family: str
    memory_gb: int
    types: Mapping[int, int]


A100 = Model("10de:20b5", "NVIDIA A100D", 80, {})
A10 = Model("10de:2236", "NVIDIA A10", 24, {2: 591, 4: 593, 8: 595, 12: 596, 24: 597})
L40S = Model("10de:26b9", "NVIDIA L40S", 48, {4: 1150, 12: 1153, 24: 1155, 48: 1156})
M60 = Model("10de:13f2", "GRID M60", 8, {})
T4 = Model("10de:1eb8", "GRID T4", 16, {2: 231, 4: 232, 8: 233, 16: 234})


class Sysfs:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._groups = itertools.count(1)
        (root / "bus/pci/devices").mkdir(parents=True, exist_ok=True)

    def function(
        self,
        address: str,
        ids: str,
        class_code: int = _3D_CONTROLLER,
        driver: str | None = None,
        numa_node: int = 0,
        group: int | None = None,
    ) -> Path:
        path = self.root / "bus/pci/devices" / address
        vendor_id, product_id = ids.split(":")
        attributes = {"vendor": f"0x{vendor_id}", "device": f"0x{product_id}"}
        write(path, **attributes, **{"class": f"0x{class_code:06x}"}, numa_node=numa_node)
        if driver:
            (path / "driver").symlink_to(f"../../drivers/{driver}")
        members = self.root / f"kernel/iommu_groups/{group or next(self._groups)}/devices"
        members.mkdir(parents=True, exist_ok=True)
        (members / address).symlink_to(f"../../../../bus/pci/devices/{address}")
        (path / "iommu_group").symlink_to(f"../../../../kernel/iommu_groups/{members.parent.name}")
        return path

    def passthrough(
        self,
        address: str,
        model: Model,
        numa_node: int = 0,
        driver: str = "vfio-pci",
        audio: bool = False,
    ) -> None:
        group = next(self._groups)
        self.function(address, model.ids, driver=driver, numa_node=numa_node, group=group)
        if audio:
            self.function(address[:-1] + "1", "10de:1aef", _AUDIO, driver, numa_node, group)

    def mdev(self, address: str, model: Model, numa_node: int = 0) -> None:
        path = self.function(address, model.ids, driver="nvidia", numa_node=numa_node)
        _write_mdev_types(path, model, one_each=False)

    def sriov(self, address: str, model: Model, vfs: int, numa_node: int = 0) -> None:
        """Add a card whose VFs are GPUs as they are, as on AMD's and Intel's."""
        self._with_vfs(address, model, vfs, numa_node, driver="vfio-pci")

    def sriov_mdev(self, address: str, model: Model, vfs: int, numa_node: int = 0) -> None:
        for path in self._with_vfs(address, model, vfs, numa_node):
            _write_mdev_types(path, model, one_each=True)

    def vendor_vfio(
        self, address: str, model: Model, vfs: int, profile_gb: int, numa_node: int = 0
    ) -> None:
        """Add a full vendor-VFIO card, which therefore lists no creatable type."""
        for index, path in enumerate(self._with_vfs(address, model, vfs, numa_node)):
            typed = index < model.memory_gb // profile_gb
            write(
                path / "nvidia",
                current_vgpu_type=model.types[profile_gb] if typed else 0,
                creatable_vgpu_types="ID    : vGPU Name",
            )

    def _with_vfs(
        self, address: str, model: Model, count: int, numa_node: int, driver: str = "nvidia"
    ) -> list[Path]:
        card = self.function(address, model.ids, driver=driver, numa_node=numa_node)
        write(card, sriov_totalvfs=count, sriov_numvfs=count)
        paths = []
        for index in range(count):
            slot, function = divmod((routing_id(address) & 0xFF) + _FIRST_VF + index, 8)
            name = f"{address[:-5]}:{slot:02x}.{function}"
            paths.append(self.function(name, model.ids, driver=driver, numa_node=numa_node))
            (paths[-1] / "physfn").symlink_to(f"../{address}")
            (card / f"virtfn{index}").symlink_to(f"../{name}")
        return paths


def write(folder: Path, **attributes: object) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in attributes.items():
        (folder / name).write_text(f"{value}\n")


def _write_mdev_types(parent: Path, model: Model, one_each: bool) -> None:
    for size_gb, number in model.types.items():
        most = model.memory_gb // size_gb
        write(
            parent / f"mdev_supported_types/nvidia-{number}",
            name=f"{model.family}-{size_gb}Q",
            description=f"num_heads=4, frl_config=60, framebuffer={size_gb * 1024}M, "
            f"max_resolution=7680x4320, max_instance={most}",
            device_api="vfio-pci",
            available_instances=1 if one_each else most,
        )
