"""Use, waits and refusals over time."""

from __future__ import annotations

import sqlalchemy as sa

from nova_gpu.broker.db.migrations.columns import table

revision = "009"
down_revision = "008"


def upgrade() -> None:
    numbers = (
        *("readings", "slots", "ordinary", "desktops", "spares", "harvest"),
        *("logins_at_once", "logins_in_a_minute", "logins_later", "wait_s"),
        *("refused_servers", "refused_reservations", "left_queue"),
        *("most_in_use", "most_queued", "most_in_line"),
    )
    table(
        "history",
        sa.Column("start", sa.BigInteger, primary_key=True, autoincrement=False),
        **dict.fromkeys(numbers, sa.Double),
    )
