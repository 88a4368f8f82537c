"""Messages from the help desk."""

from __future__ import annotations

revision = "008"
down_revision = "007"


def upgrade() -> None:
    pass
