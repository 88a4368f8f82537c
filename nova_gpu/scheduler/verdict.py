"""What we can say of a host whose card we do not pick."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

from nova_gpu.packing.sizes import CardAllocation, CardCapacity

# Why a host is refused, beside a card's state and the key of an extra spec.
LEFT_OVER = "left-over"
OTHER_DEVICE = "other-device-first"
UNKNOWN_CARD = "unknown-card"


@dataclass(frozen=True)
class Verdict:
    """The cards that the request reaches, and those that it will probably get, if any."""

    loads: Mapping[str, CardCapacity] = field(default_factory=dict)
    take: CardAllocation = ()
    refusals: Mapping[str, str] = field(default_factory=dict)
