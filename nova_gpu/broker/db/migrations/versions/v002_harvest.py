"""Harvest servers, shared figures and usage."""

from __future__ import annotations

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import MEDIUMTEXT

from nova_gpu.broker.db.migrations.columns import NAME, WORD, optional, table

revision = "002"
down_revision = "001"


def upgrade() -> None:
    settings = sa.table("settings", *map(sa.column, ("name", "value", "expires_at")))
    op.bulk_insert(settings, [{"name": "harvest", "value": "", "expires_at": 0}])
    table(
        "harvest_batches",
        sa.PrimaryKeyConstraint("id"),
        id=WORD,
        trust_id=WORD,
        flavor_id=NAME,
        volume_backed=sa.Boolean,
        sealed_order=sa.Text().with_variant(MEDIUMTEXT, "mysql", "mariadb"),
        expires_at=sa.Double,
    )
    table(
        "harvest_servers",
        *optional(nova_id=WORD, batch_id=WORD),
        *optional(asked_at=sa.Double, park_at=sa.Double, spared_at=sa.Double),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("nova_id", name="uniq_harvest_servers0nova_id"),
        id=WORD,
        name=NAME,
        flavor=NAME,
        user_id=WORD,
        project_id=WORD,
        phase=WORD,
        reason=sa.Text,
        since=sa.Double,
        changed_at=sa.Double,
        was_stopped=sa.Boolean,
        maybe_off=sa.Boolean,
        boots=sa.Integer,
        failures=sa.Integer,
        retry_at=sa.Double,
    )
    table(
        "figures",
        sa.PrimaryKeyConstraint("name", "subject", "detail"),
        name=WORD,
        subject=NAME,
        detail=WORD,
        value=sa.Double,
    )
    table(
        "usage_days",
        sa.PrimaryKeyConstraint("day", "project_id", "priority"),
        day=WORD,
        project_id=WORD,
        priority=WORD,
        gpu_seconds=sa.Double,
        slot_seconds=sa.Double,
    )
