"""Why a desktop was put to sleep, and how its hand-over went."""

from __future__ import annotations

import sqlalchemy as sa
from alembic import op

from nova_gpu.broker.db.migrations.columns import WORD

revision = "010"
down_revision = "009"


def upgrade() -> None:
    op.add_column("leases", sa.Column("slept_for", WORD))
    op.add_column("servers", sa.Column("hook_state", WORD))
