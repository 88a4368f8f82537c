"""Carry out one step on a host. Each can be repeated after it was cut short."""

from __future__ import annotations

import time
from typing import Callable

from nova_gpu.hardware import mdevctl, slicing
from nova_gpu.hardware.tools import ToolError, Tools
from nova_gpu.model.change import INTEL_DRIVERS, Action, Step

SRIOV_MANAGE = "/usr/lib/nvidia/sriov-manage"

_LOCK_TRIES = 5


def perform(tools: Tools, step: Step, sleep: Callable[[float], None] = time.sleep) -> None:
    address, action = step.device, step.action
    device = f"bus/pci/devices/{address}"
    if action is Action.BIND:
        _bind(tools, address, step.value)
    elif action is Action.RELEASE:
        tools.write(f"{device}/driver_override", "")
        _unbind(tools, address)
        tools.write("bus/pci/drivers_probe", address)
    elif action in (Action.ENABLE_VFS, Action.DISABLE_VFS):
        _set_vfs(tools, address, step.value, sleep)
    elif action in (Action.ENABLE_MIXED_SIZES, Action.DISABLE_MIXED_SIZES):
        mode = "1" if action is Action.ENABLE_MIXED_SIZES else "0"
        tools.run([slicing.SMI, "vgpu", "-shm", mode, "-i", address])
    elif action is Action.STOP_VGPU:
        tools.write(f"{device}/{step.value}/remove", "1")
    elif action in (Action.ENABLE_MIG, Action.DISABLE_MIG):
        tools.run([slicing.SMI, "-i", address, "-mig", "1" if action is Action.ENABLE_MIG else "0"])
    elif action is Action.CLEAR_MIG:
        for option in ("-dci", "-dgi"):
            slicing.mig_command(tools, address, option)
    elif action is Action.CARVE_MIG:
        tools.run([slicing.SMI, "mig", "-i", address, "-cgi", step.value, "-C"])
    elif action is Action.REMOVE_VGPU:
        # nova-compute starts every mdev that is still defined.
        if any(vgpu.uuid == step.value for vgpu in mdevctl.defined(tools.root)):
            tools.run(["mdevctl", "undefine", "--uuid", step.value])
        tools.write(f"{device}/{step.value}/remove", "1")
    elif action is Action.UNDEFINE_VGPU:
        tools.run(["mdevctl", "undefine", "--uuid", step.value, "--parent", address])
    else:
        tools.write(f"{device}/nvidia/current_vgpu_type", step.value.rpartition("-")[2] or "0")


def _set_vfs(tools: Tools, address: str, count: str, sleep: Callable[[float], None]) -> None:
    device = f"bus/pci/devices/{address}"
    driver = (tools.root / device / "driver").resolve().name
    if driver == "nvidia":
        _sriov_manage(tools, "-e" if count else "-d", address, sleep)
        return
    autoprobe = f"{device}/sriov_drivers_autoprobe"
    if count and driver in INTEL_DRIVERS and (tools.root / autoprobe).exists():
        # Or the host's own driver takes each VF, and again whenever a guest gives it back.
        tools.write(autoprobe, "0")
    tools.write(f"{device}/sriov_numvfs", count or "0")


def _bind(tools: Tools, address: str, driver: str) -> None:
    """Bind a function by its address, since its ID would take the host's like cards too."""
    if not (tools.root / "bus/pci/drivers" / driver).is_dir():
        tools.run(["modprobe", "xen-pciback" if driver == "pciback" else driver])
    tools.write(f"bus/pci/devices/{address}/driver_override", driver)
    _unbind(tools, address)
    if driver == "pciback":
        tools.write("bus/pci/drivers/pciback/new_slot", address)
    tools.write("bus/pci/drivers_probe", address)


def _unbind(tools: Tools, address: str) -> None:
    link = f"bus/pci/devices/{address}/driver"
    if (tools.root / link).is_symlink():
        tools.write(f"{link}/unbind", address)


def _sriov_manage(tools: Tools, option: str, address: str, sleep: Callable[[float], None]) -> None:
    """Run sriov-manage, retrying while an NVML client, such as the agent, has the card open."""
    for tries_left in reversed(range(_LOCK_TRIES)):
        try:
            tools.run([SRIOV_MANAGE, option, address])
            return
        except ToolError as error:
            if "unbindLock" not in str(error) or not tries_left:
                raise
            sleep(2)
