"""The hours of each server."""

from __future__ import annotations

import sqlalchemy as sa

from nova_gpu.broker.db.migrations.columns import NAME, WORD, table

revision = "005"
down_revision = "004"


def upgrade() -> None:
    key = ("span", "day", "project_id", "user_id", "server_id", "model")
    table(
        "server_usage",
        sa.PrimaryKeyConstraint(*key),
        **dict.fromkeys(key, WORD),
        **dict.fromkeys(("server_name", "user_name"), NAME),
        **dict.fromkeys(("held_s", "measured_s", "busy_s"), sa.Double),
    )
