"""Messages from the help desk, its disconnections, and finding a desktop's events."""

from __future__ import annotations

import sqlalchemy as sa
from alembic import op

from nova_gpu.broker.db.migrations.columns import optional

revision = "008"
down_revision = "007"


def upgrade() -> None:
    for column in optional(messages=sa.JSON, disconnects=sa.Integer):
        op.add_column("leases", column)
    op.create_index("events_subject_idx", "events", ["subject"])
