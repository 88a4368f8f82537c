"""The moves that empty cards, and each harvest server's own time to park."""

from __future__ import annotations

import sqlalchemy as sa
from alembic import op

from nova_gpu.broker.db.migrations.columns import NAME, WORD, optional, table

revision = "012"
down_revision = "011"


def upgrade() -> None:
    op.add_column("harvest_servers", sa.Column("park_s", sa.Double))
    table(
        "desktop_moves",
        sa.PrimaryKeyConstraint("id"),
        *optional(asked_at=sa.Double, ended_at=sa.Double, result=WORD),
        id=WORD,
        server_id=WORD,
        pool_id=WORD,
        label=NAME,
        source=NAME,
        target=NAME,
        target_service=NAME,
        began_at=sa.Double,
    )
