"""Drains and moves."""

from __future__ import annotations

import sqlalchemy as sa
from alembic import op

from nova_gpu.broker.db.migrations.columns import NAME, WORD, optional, table

revision = "006"
down_revision = "005"


def upgrade() -> None:
    op.add_column("servers", sa.Column("move_at", sa.Double))
    table(
        "drains",
        *optional(flavor=NAME, flavor_id=NAME, empty_by=sa.Double),
        sa.PrimaryKeyConstraint("id"),
        **dict.fromkeys(("id", "stage"), WORD),
        **dict.fromkeys(("host", "service", "reason", "actor"), NAME),
        **dict.fromkeys(("created_at", "changed_at"), sa.Double),
        **dict.fromkeys(("cards", "broken"), sa.JSON),
        may_break=sa.Boolean,
        note=sa.Text,
    )
    table(
        "moves",
        *optional(target=NAME, target_service=NAME),
        *optional(**dict.fromkeys(("due_at", "asked_at", "launched_at"), sa.Double)),
        sa.PrimaryKeyConstraint("drain_id", "server_id"),
        sa.ForeignKeyConstraint(["drain_id"], ["drains.id"], name="moves_drain_id_fkey"),
        **dict.fromkeys(("drain_id", "server_id", "project_id", "user_id"), WORD),
        **dict.fromkeys(("kind", "way", "phase"), WORD),
        **dict.fromkeys(("disturbs", "was_off", "is_accepted", "is_stuck"), sa.Boolean),
        **dict.fromkeys(("changed_at", "retry_at"), sa.Double),
        name=NAME,
        reason=sa.Text,
        refusals=sa.JSON,
        failures=sa.Integer,
    )
