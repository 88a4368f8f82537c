"""Read `nvidia-smi vgpu -q`, which has no XML form."""

from __future__ import annotations

import re

from nova_gpu.model import reading as q
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.reading import Slice
from nova_gpu.telemetry.sources.nvidia_text import licensed, number, seconds, word

_CARD = re.compile(r"GPU ([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[01][0-9A-Fa-f]\.[0-7])")
_KEYS = {
    "utilization/gpu": q.UTILIZATION,
    "utilization/memory": q.MEMORY_BUSY,
    "utilization/encoder": q.ENCODER,
    "utilization/decoder": q.DECODER,
    "fb memory usage/used": q.MEMORY_USED,
    "fb memory usage/total": q.MEMORY_TOTAL,
    "encoder stats/active sessions": q.ENCODER_SESSIONS,
    "encoder stats/average fps": q.ENCODER_FPS,
    "encoder stats/average latency": q.ENCODER_LATENCY,
    "fbc stats/active sessions": q.CAPTURE_SESSIONS,
    "fbc stats/average fps": q.CAPTURE_FPS,
    "fbc stats/average latency": q.CAPTURE_LATENCY,
}


def parse(output: str) -> dict[str, tuple[Slice, ...]]:
    """Return the vGPUs by the address of their card."""
    cards: dict[str, list[dict[str, str]]] = {}
    vgpus: list[dict[str, str]] = []
    section, section_indent = "", 0
    for line in output.splitlines():
        if line.startswith("GPU ") and (card := _CARD.match(line)):
            vgpus = cards.setdefault(pci_address(card[1]), [])
            continue
        label, colon, value = line.partition(":")
        key, indent = label.strip().lower(), len(label) - len(label.lstrip())
        if key == "vgpu id":
            vgpus.append({})
        if not colon and key:
            section, section_indent = f"{key}/", indent
        elif key and vgpus:
            section = section if indent > section_indent else ""
            vgpus[-1].setdefault(section + key, value.strip())
    return {address: tuple(map(_vgpu, found)) for address, found in cards.items()}


def _vgpu(fields: dict[str, str]) -> Slice:
    values = {quantity: number(fields.get(key)) for key, quantity in _KEYS.items()}
    for latency in (q.ENCODER_LATENCY, q.CAPTURE_LATENCY):
        values[latency] = seconds(values[latency])
    values[q.LICENSED] = licensed(fields.get("license status"))
    # QEMU's -name option may go on after a comma.
    guest = word(fields.get("vm name", "").partition(",")[0])
    profile, server = word(fields.get("vgpu name")), word(fields.get("vm uuid"))
    return Slice(fields["vgpu id"], q.known(values), profile, server, guest)
