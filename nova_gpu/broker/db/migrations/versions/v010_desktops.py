"""What a desktop is called, and how its hand-over went."""

from __future__ import annotations

revision = "010"
down_revision = "009"


def upgrade() -> None:
    pass
