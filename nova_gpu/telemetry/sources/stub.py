"""Invented readings of the known cards, for the demo and for trying exporters."""

from __future__ import annotations

import math
import time
import zlib
from typing import Sequence

from nova_gpu.model import reading as q
from nova_gpu.model.health import CardStatus
from nova_gpu.model.reading import Reading, Slice
from nova_gpu.telemetry.source import Sample, Source

PERIOD_S = 240
_NO_CARD = CardStatus("", Reading("0000:00:00.0", model="Stub"))


class StubSource(Source):
    """A source in which each server on a shared card is a vGPU whose load rises and falls."""

    def read(self, cards: Sequence[CardStatus]) -> Sample:
        shown = [card for card in cards or [_NO_CARD] if not (card.passthrough or card.missing)]
        return Sample([_reading(card) for card in shown])


def _reading(status: CardStatus) -> Reading:
    size = ((status.card and status.card.memory_mb) or 16384) * 2.0**20
    share = size / max(len(status.servers), 4)
    vgpus = []
    for server in status.servers:
        number = zlib.crc32(f"{server.id}{server.guest}".encode())
        load = round(0.15 + 0.1 * math.sin(2 * math.pi * (time.time() + number) / PERIOD_S), 2)
        values = {**_use(load, share), **_graphics(load, 1), q.LICENSED: 1}
        vgpus.append(Slice(str(number), values, server=server.id, guest=server.guest))
    load = min(sum(vgpu.values[q.UTILIZATION] for vgpu in vgpus), 1)
    values = {
        **_use(load, size),
        **_graphics(load, len(vgpus)),
        q.MEMORY_USED: share * len(vgpus),
        q.TEMPERATURE: round(34 + 45 * load),
        q.TEMPERATURE_LIMIT: 93,
        q.POWER: round(15 + 55 * load, 1),
        q.POWER_LIMIT: 70,
        q.GRAPHICS_CLOCK: 1590e6 if load else 300e6,
        q.MEMORY_CLOCK: 5000e6 if load else 405e6,
        q.ECC_ENABLED: 1,
        **dict.fromkeys([q.THERMAL_SLOWDOWN, q.CORRECTED, q.UNCORRECTED, q.REMAPPED_ROWS], 0),
    }
    host = status.reading.host
    return Reading(status.address, values, status.model, None, "stub", tuple(vgpus), host=host)


def _use(load: float, size: float) -> q.Values:
    return {q.UTILIZATION: load, q.MEMORY_USED: round(size * load), q.MEMORY_TOTAL: size}


def _graphics(load: float, sessions: int) -> q.Values:
    return {
        q.ENCODER: load / 2,
        q.DECODER: load / 4,
        q.ENCODER_SESSIONS: sessions,
        q.CAPTURE_SESSIONS: sessions,
    }
