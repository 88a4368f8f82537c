"""The embedded cloud's simulated hosts."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

from nova_gpu.demo import sysfs
from nova_gpu.demo.sysfs import Sysfs
from nova_gpu.discovery import Source, hyperv, load_driver
from nova_gpu.errors import UsageError
from nova_gpu.layout.file import parse_layout
from nova_gpu.model.card import Host
from nova_gpu.model.layout import Layout, Rule

_HYPERV_ANSWER = "hyperv.json"
_EVERY_CARD = Layout((Rule(host="*"),), pci_in_placement=True)


@dataclass(frozen=True)
class SimulatedHost:
    """A made-up host. `root` is its sysfs tree, or holds a stand-in for Hyper-V's PowerShell.

    One that has a `layout_text` runs a changer.
    """

    name: str
    description: str
    root: Path
    layout: Layout = _EVERY_CARD
    vcpus: int = 64
    ram_mb: int = 256 * 1024
    extra_cards: tuple[str, ...] = ()
    layout_text: str | None = None

    def with_shapes(self, *shapes: str) -> SimulatedHost:
        """Return the host with a layout file that allows its cards these shapes, such as `4Q`.

        They start in the first. No driver acts on the tree, so only mdev profiles can change.
        """
        text = f"pci_in_placement: true\ncards:\n- shapes: [{', '.join(shapes)}]\n"
        return replace(self, layout=parse_layout(text), layout_text=text)

    @property
    def is_hyperv(self) -> bool:
        return (self.root / _HYPERV_ANSWER).is_file()

    def discover(self) -> Host:
        if self.is_hyperv:
            return hyperv.parse_host(json.loads((self.root / _HYPERV_ANSWER).read_text()))
        return load_driver("sysfs", Source(self.root, extra_cards=self.extra_cards)).discover()[0]


def captured_hosts(roots: Sequence[Path]) -> list[SimulatedHost]:
    hosts = []
    for number, root in enumerate(roots, 1):
        host = SimulatedHost(f"captured-{number}", "", root.resolve())
        cards = host.discover().cards
        if not cards:
            raise UsageError(f"there is no GPU in {root}")
        found = ", ".join(f"{card.model} at {card.address}" for card in cards)
        hosts.append(replace(host, description=f"{found}, as captured in {root}"))
    return hosts


def standard_hosts(folder: Path, t4_shapes: Sequence[str] = ()) -> list[SimulatedHost]:
    training = Sysfs(folder / "kvm-a100")
    for bus, numa_node in (("17", 0), ("31", 0), ("b1", 1), ("ca", 1)):
        training.passthrough(f"0000:{bus}:00.0", sysfs.A100, numa_node)

    desktops = Sysfs(folder / "kvm-t4")
    desktops.mdev("0000:3b:00.0", sysfs.T4, numa_node=0)
    desktops.mdev("0000:af:00.0", sysfs.T4, numa_node=1)

    workstations = Sysfs(folder / "kvm-sriov")
    workstations.sriov_mdev("0000:41:00.0", sysfs.A10, vfs=32, numa_node=0)
    workstations.vendor_vfio("0000:c1:00.0", sysfs.L40S, vfs=32, profile_gb=12, numa_node=1)

    xen = Sysfs(folder / "xen-m60")
    sysfs.write(xen.root / "hypervisor", type="xen")
    for bus in ("05", "06"):
        xen.passthrough(f"0000:{bus}:00.0", sysfs.M60, driver="pciback")

    t4s = SimulatedHost("kvm-t4", "KVM, 2 T4 with mdev vGPUs", desktops.root)
    return [
        SimulatedHost("kvm-a100", "KVM, 4 A100 for passthrough", training.root),
        t4s.with_shapes(*t4_shapes) if t4_shapes else t4s,
        SimulatedHost(
            "kvm-sriov",
            "KVM, an A10 with mdevs on its VFs and an L40S with vendor VFIO",
            workstations.root,
        ),
        SimulatedHost("xen-m60", "Xen, 2 M60 held by pciback", xen.root),
        SimulatedHost(
            "hyperv-v100",
            "Hyper-V, a dismounted V100, and a partitioned A2 that Nova cannot attach",
            _hyperv(folder / "hyperv-v100"),
        ),
    ]


def _hyperv(root: Path) -> Path:
    v100 = r"PCIP\VEN_10DE&DEV_1DB4&SUBSYS_121410DE&REV_A1\4&1&0&0"
    a2 = r"PCI\VEN_10DE&DEV_25B6&SUBSYS_157E10DE&REV_A1\4&2&0&0"
    answer = {
        "name": root.name,
        "build": 20348,
        "devices": [
            {"id": v100, "location": "PCI bus 59, device 0, function 0", "pci_class": "0302"},
            {"id": a2, "location": "PCI bus 175, device 0, function 0", "pci_class": "0302"},
        ],
        "dismounted": [{"id": v100}],
        "partitionable": [{"id": a2, "count": 4}],
    }
    sysfs.write(root, **{_HYPERV_ANSWER: json.dumps(answer)})
    shell = root / "powershell.exe"
    shell.write_text(f'#!/bin/sh\nexec cat "$(dirname "$0")/{_HYPERV_ANSWER}"\n')
    shell.chmod(0o700)
    return root
