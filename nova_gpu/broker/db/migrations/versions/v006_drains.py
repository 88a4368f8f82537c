"""Drains and moves."""

from __future__ import annotations

revision = "006"
down_revision = "005"


def upgrade() -> None:
    pass
