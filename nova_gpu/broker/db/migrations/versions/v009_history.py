"""Use, waits and refusals over time."""

from __future__ import annotations

revision = "009"
down_revision = "008"


def upgrade() -> None:
    pass
