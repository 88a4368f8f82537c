"""The cards whose shape has been changed or pinned."""

from __future__ import annotations

import sqlalchemy as sa

from nova_gpu.broker.db.migrations.columns import NAME, WORD, optional, table

revision = "011"
down_revision = "010"


def upgrade() -> None:
    times = ("started_at", "changed_at", "failed_at", "returned_at")
    table(
        "card_shape",
        sa.PrimaryKeyConstraint("host", "address"),
        *optional(pinned=WORD, asked=WORD, **dict.fromkeys(times, sa.Double)),
        host=WORD,
        address=WORD,
        reason=NAME,
    )
