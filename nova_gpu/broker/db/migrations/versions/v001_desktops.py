"""Pools, servers, leases, tickets, sign-outs and events."""

from __future__ import annotations

import uuid

import sqlalchemy as sa
from alembic import op

from nova_gpu.broker.db.migrations.columns import NAME, WORD, optional, table

revision = "001"
down_revision = None


def upgrade() -> None:
    settings = table(
        "settings", sa.PrimaryKeyConstraint("name"), name=WORD, value=WORD, expires_at=sa.Double
    )
    first = {"installation": uuid.uuid4().hex, "leader": "", "paused": ""}
    op.bulk_insert(settings, [{"name": k, "value": v, "expires_at": 0} for k, v in first.items()])
    table(
        "pools",
        *optional(waiting_for=WORD),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name", name="uniq_pools0name"),
        id=WORD,
        settings=sa.JSON,
        windows=sa.Boolean,
        closing=sa.Boolean,
        name=WORD,
        failures=sa.Integer,
        retry_at=sa.Double,
    )
    table(
        "servers",
        *optional(pool_id=WORD, nova_id=WORD, network_id=WORD, asked_at=sa.Double),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("nova_id", name="uniq_servers0nova_id"),
        sa.Index("servers_pool_id_idx", "pool_id"),
        sa.ForeignKeyConstraint(["pool_id"], ["pools.id"], name="servers_pool_id_fkey"),
        id=WORD,
        project_id=WORD,
        protocol=WORD,
        recipe=WORD,
        sealed_password=sa.Text,
        stage=WORD,
        created_at=sa.Double,
        changed_at=sa.Double,
        probed_at=sa.Double,
        used=sa.Boolean,
    )
    table(
        "leases",
        *optional(pool_id=WORD, server_id=WORD, warned_of=WORD, ended=WORD),
        *optional(queued_at=sa.Double, ends_at=sa.Double, warned_at=sa.Double),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("server_id", name="uniq_leases0server_id"),
        sa.Index("leases_pool_id_idx", "pool_id"),
        sa.Index("leases_user_id_idx", "user_id"),
        sa.ForeignKeyConstraint(["pool_id"], ["pools.id"], name="leases_pool_id_fkey"),
        sa.ForeignKeyConstraint(["server_id"], ["servers.id"], name="leases_server_id_fkey"),
        id=WORD,
        title=NAME,
        user_id=WORD,
        user_name=NAME,
        project_id=WORD,
        created_at=sa.Double,
        last_seen_at=sa.Double,
        extensions=sa.Integer,
    )
    table(
        "tickets",
        sa.PrimaryKeyConstraint("digest"),
        digest=WORD,
        sealed_grant=sa.Text,
        expires_at=sa.Double,
    )
    table("sign_outs", sa.PrimaryKeyConstraint("visit"), visit=WORD, at=sa.Double)
    table(
        "events",
        *optional(pool=WORD, actor=NAME),
        sa.PrimaryKeyConstraint("id"),
        sa.Index("events_at_idx", "at"),
        id=sa.Integer,
        at=sa.Double,
        action=WORD,
        subject=NAME,
        reason=sa.Text,
    )
