"""How busy each server's GPUs are, as the agents publish it."""

from __future__ import annotations

from typing import NamedTuple


class Activity(NamedTuple):
    """For how long its GPUs have been idle without a break, and the busy part of late."""

    idle_s: float
    busy_ratio: float
