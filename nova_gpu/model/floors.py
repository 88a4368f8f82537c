"""What a host must keep free for reservations and the waiting line, and from whom."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Mapping, Sequence

EVERYONE, HARVEST = 1, 2
_KEYS = 2**31 - 4


@dataclass(frozen=True)
class Floor:
    """From `start` to `end`, a boot with this key must leave these `amounts` free, by class.

    One request may put at `most` so many servers on the host, unless that is 0.
    """

    key: int
    start: int
    end: int
    amounts: Mapping[str, int] = field(default_factory=dict)
    most: int = 0


def key_of(project_id: str, flavor_id: str) -> int:
    """Return the number that stands in Placement for a project's boots of one flavor."""
    digest = hashlib.sha256(f"{project_id} {flavor_id}".encode()).digest()
    return HARVEST + 1 + int.from_bytes(digest[:8], "big") % _KEYS


def binding(floors: Sequence[Floor], key: int, now: float) -> Floor | None:
    """Return the first floor in force for the key, or else the first for everyone."""
    in_force = [floor for floor in floors if floor.start <= now < floor.end]
    own = (floor for wanted in (key, EVERYONE) for floor in in_force if floor.key == wanted)
    return next(own, None)
