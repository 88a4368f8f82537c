"""Pools' bookings."""

from __future__ import annotations

import sqlalchemy as sa

from nova_gpu.broker.db.migrations.columns import NAME, WORD, optional, table

revision = "007"
down_revision = "006"


def upgrade() -> None:
    table(
        "bookings",
        *optional(series=WORD, source=WORD, calendar=NAME),
        sa.PrimaryKeyConstraint("id"),
        sa.ForeignKeyConstraint(
            ["pool_id"], ["pools.id"], "bookings_pool_id_fkey", ondelete="CASCADE"
        ),
        sa.Index("bookings_pool_id_idx", "pool_id"),
        **dict.fromkeys(("id", "pool_id"), WORD),
        **dict.fromkeys(("title", "booked_by"), NAME),
        **dict.fromkeys(("starts_at", "ends_at"), sa.Double),
        seats=sa.Integer,
    )
