"""Servers' owners and deletion dates, pools' clocks, delegations, and explicit timetables."""

from __future__ import annotations

import re

import sqlalchemy as sa
from alembic import op

from nova_gpu.broker.db.migrations.columns import NAME, WORD, optional, table

revision = "003"
down_revision = "002"

_SETTINGS = sa.table("settings", *map(sa.column, ("name", "value", "expires_at")))
_POOLS = sa.table(
    "pools", sa.column("settings", sa.JSON), *map(sa.column, ("id", "closing", "counted_at"))
)
_SERVERS = sa.table("servers", *map(sa.column, ("id", "stage", "used", "user_id", "delete_reason")))
_LEASES = sa.table(
    "leases",
    *map(sa.column, ("pool_id", "server_id", "user_id", "ends_at", "warned_at", "warned_of")),
)


def upgrade() -> None:
    words = dict.fromkeys(("user_id", "sleep_id", "delete_reason"), WORD)
    for column in optional(**words, delete_at=sa.Double, missing_since=sa.Double):
        op.add_column("servers", column)
    op.add_column("servers", sa.Column("renderer", sa.String(255)))
    op.add_column("pools", sa.Column("counted_at", sa.Double))
    flags = {"recovered": "pools", "has_users": "pools", "sleeps_in_place": "servers"}
    for name, owner_table in flags.items():
        op.add_column(
            owner_table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
        )
    op.bulk_insert(_SETTINGS, [{"name": "key_check", "value": "", "expires_at": 0}])
    over_quota = sa.Column("boots_over_quota", sa.Integer, nullable=False, server_default="0")
    op.add_column("harvest_servers", over_quota)
    _add_delegations()

    owner = sa.select(_LEASES.c.user_id).where(_LEASES.c.server_id == _SERVERS.c.id)
    op.execute(_SERVERS.update().values(user_id=owner.scalar_subquery()))
    reason = sa.case((_SERVERS.c.used == sa.true(), "destroyed"), else_="unused")
    op.execute(_SERVERS.update().where(_SERVERS.c.stage == "deleting").values(delete_reason=reason))
    # The time since a broker last led does not count against anyone.
    led = sa.select(_SETTINGS.c.expires_at).where(
        _SETTINGS.c.name == "leader", _SETTINGS.c.expires_at > 0
    )
    op.execute(_POOLS.update().values(counted_at=led.scalar_subquery()))
    op.execute(_LEASES.update().values(warned_at=None, warned_of=None))
    closing = sa.select(_POOLS.c.id).where(_POOLS.c.closing == sa.true())
    op.execute(_LEASES.update().where(_LEASES.c.pool_id.in_(closing)).values(ends_at=None))

    for pool_id, settings in op.get_bind().execute(sa.select(_POOLS.c.id, _POOLS.c.settings)).all():
        lines = list(map(_spelled_out, settings["timetable"]))
        if lines != settings["timetable"]:
            changed = _POOLS.update().where(_POOLS.c.id == pool_id)
            op.execute(changed.values(settings={**settings, "timetable": lines}))


def _add_delegations() -> None:
    """Each batch's trust becomes a delegation with the trust's own ID."""
    delegations = table(
        "delegations",
        *optional(trust_id=WORD, sealed_token=sa.Text, sign_in=NAME),
        sa.PrimaryKeyConstraint("id"),
        sa.Index("delegations_user_id_idx", "user_id"),
        **dict.fromkeys(("id", "user_id", "project_id", "rule", "validity"), WORD),
        **dict.fromkeys(("signed_in_until", "checked_at", "ends_at"), sa.Double),
    )
    batches = sa.table("harvest_batches", *map(sa.column, ("trust_id", "expires_at")))
    # Only a delegation that can be renewed is looked up by its user.
    same = {"user_id": "", "project_id": "", "signed_in_until": 0, "checked_at": 0}
    same.update(rule="harvest:submit", validity="valid")
    rows = [
        {**same, "id": trust_id, "trust_id": trust_id, "ends_at": expires_at + 86400}
        for trust_id, expires_at in op.get_bind().execute(sa.select(batches))
    ]
    op.bulk_insert(delegations, rows)


def _spelled_out(line: str) -> str:
    """Return a line that is still valid, and means what revision 002 took it to mean."""

    def with_next_day(hours: re.Match[str]) -> str:
        start, end = (int(hours[n]) * 60 + int(hours[n + 1]) for n in (1, 3))
        return f"{hours[0]}+1" if 0 < end < start < 13 * 60 else hours[0]

    line = re.sub(r"(\d+):(\d\d)\s*[-\u2013]\s*(\d+):(\d\d)", with_next_day, line)
    return re.sub(r"(?i)(seats|spares)\s*=\s*\d+\s+(?=\1)", "", line)
