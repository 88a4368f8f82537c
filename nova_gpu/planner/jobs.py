"""The phases of a harvest server, and what its user submits."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Sequence

# Keys of a server's metadata. The broker writes the first and the owner the second.
PARK_AT_KEY = "nova-gpu:park-at"
DONE_AT_KEY = "nova-gpu:done-at"

# For each kind of slot, these add up to all of them.
TERMS = ("ordinary", "desktops", "spares", "harvest", "reserve", "free")


class Phase(str, enum.Enum):
    """Nothing resumes a `SHELVED` server: its owner shelved it, or had stopped it."""

    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    NOTICED = "noticed"
    PARKING = "parking"
    PARKED = "parked"
    RESUMING = "resuming"
    SHELVED = "shelved"
    FAILED = "failed"


@dataclass(frozen=True)
class JobSpec:
    """What a user submits. `user_data` is in base64, and networks are given by ID."""

    flavor: str
    image: str
    boot_volume_gb: int = 0
    networks: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    key_name: str = ""
    user_data: str = ""
