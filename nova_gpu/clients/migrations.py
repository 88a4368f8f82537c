"""The migrations that hold a moving server's old allocation in Placement."""

from __future__ import annotations

from typing import Collection

from nova_gpu.clients.cloud import Cloud
from nova_gpu.clients.paging import by_marker

_OVER = ("completed", "confirmed", "reverted", "done", "error", "failed", "cancelled")


def moving_servers(cloud: Cloud, consumers: Collection[str]) -> dict[str, str]:
    """Return the server's ID for each of these consumers that is a migration under way."""
    unseen, found = set(consumers), {}
    # Nova lists the newest first, so the rest of a long history is seldom read.
    listed = by_marker(cloud.nova.migrations.list, "uuid")
    while unseen and (migration := next(listed, None)) is not None:
        if migration.uuid in unseen and migration.status not in _OVER:
            found[migration.uuid] = migration.instance_uuid
        unseen.discard(migration.uuid)
    return found
