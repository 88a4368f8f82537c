"""Pools' bookings."""

from __future__ import annotations

revision = "007"
down_revision = "006"


def upgrade() -> None:
    pass
