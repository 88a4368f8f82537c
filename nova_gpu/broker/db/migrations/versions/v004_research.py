"""Reservations, the waiting line, limits on time and idleness, and notices."""

from __future__ import annotations

import sqlalchemy as sa
from alembic import op

from nova_gpu.broker.db.migrations.columns import NAME, WORD, optional, table

revision = "004"
down_revision = "003"

_SETTINGS = sa.table("settings", *map(sa.column, ("name", "value", "expires_at")))


def upgrade() -> None:
    op.bulk_insert(_SETTINGS, [{"name": "reservations", "value": "", "expires_at": 0}])
    in_line = sa.Column("in_line", sa.Boolean, nullable=False, server_default=sa.false())
    for column in (in_line, *optional(host=WORD, place=sa.Integer, likely_at=sa.Double)):
        op.add_column("harvest_servers", column)
    table(
        "reservations",
        *optional(given_up_at=sa.Double),
        sa.PrimaryKeyConstraint("id"),
        sa.Index("reservations_project_id_idx", "project_id"),
        sa.Index("reservations_is_settled_idx", "is_settled"),
        **dict.fromkeys(("id", "project_id", "user_id"), WORD),
        **dict.fromkeys(("name", "flavor_id", "flavor"), NAME),
        **dict.fromkeys(("count", "used", "ready", "lacking"), sa.Integer),
        **dict.fromkeys(("gpus", "created_at", "starts_at", "ends_at", "unused_since"), sa.Double),
        **dict.fromkeys(("places", "bystanders", "told"), sa.JSON),
        is_settled=sa.Boolean,
    )
    table(
        "limit_rules",
        *optional(project_id=WORD, flavor=NAME, extensions=sa.Integer),
        *optional(max_hours=sa.Double, idle_hours=sa.Double),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name", name="uniq_limit_rules0name"),
        **dict.fromkeys(("id", "name"), WORD),
        **dict.fromkeys(("warning_hours", "created_at"), sa.Double),
    )
    table(
        "limited_servers",
        *optional(reservation_id=WORD, cause=WORD, extensions_left=sa.Integer),
        *optional(**dict.fromkeys(("ends_at", "asked_at", "park_at"), sa.Double)),
        sa.PrimaryKeyConstraint("id"),
        sa.Index("limited_servers_project_id_idx", "project_id"),
        **dict.fromkeys(("id", "project_id", "user_id", "phase"), WORD),
        **dict.fromkeys(("name", "flavor"), NAME),
        **dict.fromkeys(("changed_at", "seen_at", "kept_at", "needed_at", "retry_at"), sa.Double),
        **dict.fromkeys(("extensions", "failures"), sa.Integer),
    )
    table(
        "notices",
        sa.PrimaryKeyConstraint("id"),
        **dict.fromkeys(("id", "failures"), sa.Integer),
        **dict.fromkeys(("user_id", "project_id", "kind"), WORD),
        **dict.fromkeys(("at", "retry_at"), sa.Double),
        **dict.fromkeys(("is_mailed", "is_posted"), sa.Boolean),
        title=NAME,
        text=sa.Text,
        facts=sa.JSON,
    )
