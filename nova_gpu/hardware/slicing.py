"""Ask nvidia-smi how a card can be sliced, which sysfs tells only of a card that is ready."""

from __future__ import annotations

import re

from nova_gpu.hardware.tools import ToolError, Tools
from nova_gpu.model.card import Profile
from nova_gpu.model.change import Mig, MigInstance, SizeMode, VgpuType
from nova_gpu.model.vgpu_names import parse_name

SMI = "nvidia-smi"
# nvidia-smi's exit status when a query finds nothing.
NOT_FOUND = 6

_INSTANCE = re.compile(r"^\|\s+\d+\s+MIG \S+\s+(\d+)\s+\d+\s+(\d+):(\d+)", re.MULTILINE)
_PLACEMENTS = re.compile(r"Profile ID\s+(\d+)\s+Placements?\s*: \{([\d,]+)\}:(\d+)")
_FIELD = re.compile(r"^\s*(\S.*?)\s*: (.*?)\s*$", re.MULTILINE)


def vgpu_types(tools: Tools, address: str) -> list[VgpuType]:
    """Return the types that a card can serve, or none unless the vGPU host driver is up."""
    try:
        text = tools.run([SMI, "vgpu", "-s", "-v", "-i", address])
    except ToolError:
        return []
    types = []
    for block in re.split(r"(?=vGPU Type ID)", text)[1:]:
        fields = dict(_FIELD.findall(block))
        number = re.fullmatch("0x[0-9a-fA-F]+", fields.get("vGPU Type ID", ""))
        most, name = _number(fields.get("Max Instances")), fields.get("Name")
        if number and most and name:
            parsed = parse_name(name)
            size_mb = _number(fields.get("FB Memory"))
            slices = parsed.mig_slices if parsed else None
            types.append(
                VgpuType(
                    Profile(f"nvidia-{int(number[0], 16)}", name, size_mb, most, 0, slices),
                    _number(fields.get("GPU Instance Profile ID")),
                    _number(fields.get("Max Instances Per GI")) or 1,
                )
            )
    return types


def mig_state(tools: Tools, address: str) -> Mig | None:
    """Return a card's MIG state, or None without MIG or without nvidia-smi."""
    try:
        query = [SMI, "--query-gpu=mig.mode.current", "--format=csv,noheader", "-i", address]
        mode = tools.run(query).strip()
    except ToolError:
        return None
    if mode != "Enabled":
        return Mig(False) if mode == "Disabled" else None
    listed, allowed = (mig_command(tools, address, option) for option in ("-lgi", "-lgipp"))
    return Mig(
        True,
        tuple(MigInstance(*map(int, row)) for row in _INSTANCE.findall(listed)),
        tuple(
            MigInstance(int(profile), int(start), int(size))
            for profile, starts, size in _PLACEMENTS.findall(allowed)
            for start in filter(None, starts.split(","))
        ),
    )


def size_mode(tools: Tools, address: str) -> SizeMode | None:
    """Return whether a card's vGPUs may differ in size, or None without nvidia-smi."""
    try:
        fields = dict(_FIELD.findall(tools.run([SMI, "-q", "-i", address])))
    except ToolError:
        return None
    modes = {"Enabled": SizeMode.MIXED, "Disabled": SizeMode.EQUAL}
    return modes.get(fields.get("vGPU Heterogeneous Mode", ""), SizeMode.ONLY_EQUAL)


def mig_command(tools: Tools, address: str, option: str) -> str:
    """Return the output of `nvidia-smi mig`, for which finding no instance is no failure."""
    try:
        return tools.run([SMI, "mig", "-i", address, option])
    except ToolError as error:
        if error.status == NOT_FOUND:
            return ""
        raise


def _number(text: str | None) -> int | None:
    """Return the number that starts the text, or None for `N/A`, since 0 is a real MIG profile."""
    digits = re.match(r"\d+", text or "")
    return int(digits[0]) if digits else None
