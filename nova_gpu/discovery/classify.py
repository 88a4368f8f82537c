"""Tell GPUs from the other functions on a bus."""

from __future__ import annotations

import re
from typing import Collection

from nova_gpu.hardware import catalog
from nova_gpu.hardware.pci import PciFunction
from nova_gpu.model.model_names import VENDORS

_DISPLAY = 0x03
_ACCELERATOR = 0x12
_3D_CONTROLLER = 0x0302

# ATI chips that servers carried as on-board video: Rage XL, Radeon 7000 and ES1000.
_ON_BOARD = frozenset({"1002:4752", "1002:5159", "1002:515e"})
_GPU_DRIVERS = frozenset({"amdgpu", "i915", "nouveau", "nvidia", "radeon", "xe"})
_GPU_NAMES = {
    "10de": re.compile(r"^(G[A-Z]?|TU|AD)\d+|Tesla|Quadro|GeForce|GRID|RTX"),
    "1002": re.compile(r"Radeon|Instinct|FirePro"),
    "8086": re.compile(r"\bGraphics\b|\bGPU\b|\bArc\b"),
}
_OTHER_NAMES = re.compile(r"audio|usb|ucsi|bridge|switch|\bport\b|host|thermal", re.IGNORECASE)
_KINDS = {0x0403: "audio", 0x0604: "bridge", 0x0C03: "usb", 0x0C80: "serial"}


def is_gpu(function: PciFunction, extra_cards: Collection[str] = ()) -> bool:
    ids = f"{function.vendor_id}:{function.product_id}"
    if ids in extra_cards:
        return True
    if ids in _ON_BOARD:
        return False
    if function.class_code is None:
        return _looks_like_gpu(function)
    if function.vendor_id not in VENDORS:
        # Other vendors' VGA is a BMC's or an emulator's, and none of those is a 3D controller.
        return function.class_code >> 8 == _3D_CONTROLLER
    if function.class_code >> 16 == _ACCELERATOR:
        # AMD's MI300 is an accelerator by class, but so are Intel's NPUs and FPGAs.
        return function.vendor_id != "8086" or _looks_like_gpu(function)
    return function.class_code >> 16 == _DISPLAY


def kind(function: PciFunction | None) -> str:
    """Return a word for what a card's companion is, such as audio or bridge."""
    if function is None or function.class_code is None:
        return "unknown"
    if function.class_code >> 16 == _DISPLAY:
        return "display"
    return _KINDS.get(function.class_code >> 8, "other")


def _looks_like_gpu(function: PciFunction) -> bool:
    """Return whether a function's driver or name is a GPU's."""
    # libvirt before 5.2 reports no class, and neither does Windows for a driverless card.
    if function.vendor_id not in VENDORS:
        return False
    if function.driver in _GPU_DRIVERS:
        return True
    if any(t.id.startswith(("nvidia-", "i915-")) for t in function.types):
        return True
    name = function.product_name or catalog.pci_ids_name(function.vendor_id, function.product_id)
    if not name:
        return catalog.describe(function.vendor_id, function.product_id)[0] is not None
    return bool(_GPU_NAMES[function.vendor_id].search(name)) and not _OTHER_NAMES.search(name)
