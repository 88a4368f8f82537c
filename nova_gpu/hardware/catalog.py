"""Names and memory sizes of GPU models, which a card bound to vfio-pci cannot tell us."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from nova_gpu.hardware.pci import PciFunction
from nova_gpu.model.files import text_or_empty
from nova_gpu.model.product_names import PRODUCT_NAMES

PCI_IDS_FILES = ("/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids", "/usr/share/pci.ids")
AMDGPU_IDS_FILES = ("/opt/amdgpu/share/libdrm/amdgpu.ids", "/usr/share/libdrm/amdgpu.ids")

# Model and GiB of memory for each GPU. This comes ahead of pci.ids so that hosts with different
# copies of that file agree on a name. A third id is the subsystem, where two models share an id.
_MODELS = {
    "10de:0ff2": ("GRID K1", 4),
    "10de:11bf": ("GRID K2", 4),
    "10de:102d": ("K80", 12),
    "10de:13bd": ("M10", 8),
    "10de:13f2": ("M60", 8),
    "10de:13f3": ("M6", 8),
    "10de:15f7": ("P100 PCIe 12GB", 12),
    "10de:15f8": ("P100 PCIe 16GB", 16),
    "10de:15f9": ("P100 SXM2 16GB", 16),
    "10de:1b38": ("P40", 24),
    "10de:1bb3": ("P4", 8),
    "10de:1bb4": ("P6", 16),
    "10de:1db1": ("V100 SXM2 16GB", 16),
    "10de:1db4": ("V100 PCIe 16GB", 16),
    "10de:1db5": ("V100 SXM2 32GB", 32),
    "10de:1db6": ("V100 PCIe 32GB", 32),
    "10de:1df6": ("V100S PCIe 32GB", 32),
    "10de:1eb8": ("T4", 16),
    "10de:20b0": ("A100 SXM4 40GB", 40),
    "10de:20b2": ("A100 SXM4 80GB", 80),
    "10de:20b5": ("A100 PCIe 80GB", 80),
    "10de:20b7": ("A30", 24),
    "10de:20f1": ("A100 PCIe 40GB", 40),
    "10de:2230": ("RTX A6000", 48),
    "10de:2231": ("RTX A5000", 24),
    "10de:2235": ("A40", 48),
    "10de:2236": ("A10", 24),
    "10de:2237": ("A10G", 24),
    "10de:2321": ("H100 NVL", 94),
    "10de:2330": ("H100 SXM5 80GB", 80),
    "10de:2331": ("H100 PCIe", 80),
    "10de:2335": ("H200 SXM 141GB", 141),
    "10de:233b": ("H200 NVL", 141),
    "10de:25b6": ("A2 / A16", 16),
    "10de:25b6:14a9": ("A16", 16),
    "10de:25b6:157e": ("A2", 16),
    "10de:26b1": ("RTX 6000 Ada", 48),
    "10de:26b5": ("L40", 48),
    "10de:26b9": ("L40S", 48),
    "10de:27b8": ("L4", 24),
    "10de:2bb5": ("RTX PRO 6000 Blackwell Server", 96),
    "1002:6929": ("FirePro S7150", 8),
    "1002:738c": ("Instinct MI100", 32),
    "1002:73a1": ("Radeon Pro V620", 32),
    "1002:740f": ("Instinct MI210", 64),
    "1002:74a1": ("Instinct MI300X", 192),
    "8086:56c0": ("Flex 170", 16),
    "8086:56c1": ("Flex 140", 6),
}
# GiB of the GPUs that take their model from pci.ids. A model is part of traits and classes, so
# moving one to the table above would rename those on the hosts that have it.
_MEMORY = {
    "10de:2233": 24,
    "10de:2238": 20,
    "10de:2322": 80,
    "10de:2324": 80,
    "10de:2329": 96,
    "10de:232c": 141,
    "10de:2339": 94,
    "10de:233a": 94,
    "10de:2342": 96,
    "10de:2348": 144,
    "10de:26b2": 32,
    "10de:26b3": 48,
    "10de:26ba": 48,
    "10de:27b6": 24,
    "10de:2901": 180,
    "10de:2941": 189,
    "10de:2bb1": 96,
    "10de:2bb4": 96,
    "10de:2bb9": 84,
    "10de:2c31": 32,
    "10de:2c3a": 32,
    "10de:3182": 269,
}
# The GPUs of Grace superchips, as the kernel's nvgrace-gpu driver lists them.
_GRACE = ("10de:2342", "10de:2345", "10de:2348", "10de:2941", "10de:31c2")
GRACE_DRIVER = "nvgrace_gpu_vfio_pci"


def describe(
    vendor_id: str, product_id: str, subsystem_id: str | None = None, name: str | None = None
) -> tuple[str | None, int | None]:
    """Return the model and its memory in MiB, each where known. `name` is the source's own."""
    key = f"{vendor_id}:{product_id}"
    known = _MODELS.get(f"{key}:{subsystem_id}") or _MODELS.get(key)
    if known:
        return known[0], known[1] * 1024
    name = name or pci_ids_name(vendor_id, product_id)
    memory_mb = _MEMORY[key] * 1024 if key in _MEMORY else None
    if not name:
        return None, memory_mb
    # pci.ids writes the chip first and the product in brackets.
    product = re.search(r"\[(.+)\]", name)
    model = product[1] if product else name
    size = re.search(r"\b(\d+) ?GB\b", model)
    return model.strip(), memory_mb or (int(size[1]) * 1024 if size else None)


def other_names(function: PciFunction) -> tuple[str, ...]:
    """Return what lspci, nvidia-smi, amd-smi or xpu-smi call a card, whichever driver has it."""
    key = f"{function.vendor_id}:{function.product_id}"
    boards = {ids[10:]: names for ids, names in PRODUCT_NAMES.items() if ids[:10] == f"{key}:"}
    known_board = function.subsystem_id not in (None, "0000")
    listed = function.product_name or pci_ids_name(function.vendor_id, function.product_id)
    names = [
        *PRODUCT_NAMES.get(key, ()),
        *(
            n
            for board in boards
            if board == function.subsystem_id or not known_board
            for n in boards[board]
        ),
        *([listed] if listed else []),
    ]
    if function.vendor_id == "1002":
        names += [
            name
            for product_id, revision, name in _amd_products()
            if product_id.lower() == function.product_id
            if function.revision in (None, int(revision, 16))
        ]
    return tuple(dict.fromkeys(names))


def vfio_driver(vendor_id: str, product_id: str) -> str:
    """Return the driver that gives a guest all of a card.

    A Grace superchip's GPU has its memory outside its BARs, where vfio-pci does not look.
    """
    return GRACE_DRIVER if f"{vendor_id}:{product_id}" in _GRACE else "vfio-pci"


def is_listed(vendor_id: str, product_id: str) -> bool:
    return f"{vendor_id}:{product_id}" in _MODELS


def pci_ids_name(vendor_id: str, product_id: str) -> str | None:
    return _products(vendor_id).get(product_id)


@functools.lru_cache(maxsize=None)
def _products(vendor_id: str) -> dict[str, str]:
    text = _first_of(PCI_IDS_FILES)
    block = re.search(rf"^{re.escape(vendor_id)} .*\n((?:[\t#].*\n)*)", text, re.MULTILINE)
    return dict(re.findall(r"^\t(\w{4}) +(.+)$", block[1], re.MULTILINE)) if block else {}


@functools.lru_cache(maxsize=None)
def _amd_products() -> list[tuple[str, str, str]]:
    """Return each product ID, revision and name in libdrm's table, from which amd-smi names."""
    return re.findall(r"^(\w{4}),\s*([0-9A-F]{2}),\s*(.+)$", _first_of(AMDGPU_IDS_FILES), re.M)


def _first_of(files: tuple[str, ...]) -> str:
    return next(filter(None, (text_or_empty(Path(name)) for name in files)), "")
