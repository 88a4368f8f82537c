"""Match the servers that Nova shows with our records of them."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Collection

from sqlalchemy import select

from nova_gpu.broker.db.tables import Server, Stage
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools.observe import MISSING_S
from nova_gpu.broker.service import Broker
from nova_gpu.errors import CloudError


@dataclass
class MatchedServers:
    """`sightings` and `missing` go by our ID; a row in neither could not be asked for.

    A server that Nova has a record of deleting is sighted as DELETED. Of the `missing` it only
    says 404, as it does of every server while a cell's mapping is wrong. The `unknown` have no row.
    """

    rows: list[Server]
    nova_servers: dict[str, NovaServer] = field(default_factory=dict)
    missing: set[str] = field(default_factory=set)
    unknown: list[NovaServer] = field(default_factory=list)
    is_outage: bool = False


def take(broker: Broker, busy: Collection[str]) -> MatchedServers:
    # Nova first: a server's record is written before it is created, so it cannot be missed.
    listed = broker.nova.ours()
    with broker.db.transaction() as session:
        found = MatchedServers(list(session.scalars(select(Server))))
    pooled = [row for row in found.rows if row.pool_id]
    by_nova_id = {row.nova_id: row.id for row in pooled}
    unborn = {row.id for row in pooled if row.nova_id is None}
    for each in listed:
        if each.id in by_nova_id:
            found.nova_servers[by_nova_id[each.id]] = each
        elif each.row_id in unborn and each.row_id not in found.nova_servers:
            found.nova_servers[each.row_id] = each
        else:
            found.unknown.append(each)
    for row in pooled:
        # A list leaves out the servers of a cell that is down.
        if row.nova_id is not None and row.id not in found.nova_servers and row.id not in busy:
            with contextlib.suppress(CloudError):
                _ask_for(broker, row, row.nova_id, found)
    # Those that stay away may be gone for good, and must not halt the pools for ever.
    now = broker.db.clock()
    recent = [row for row in pooled if now - (row.missing_since or now) < MISSING_S]
    found.is_outage = sum(row.id in found.missing for row in recent) > max(
        len(found.nova_servers), 1
    )
    return found


def _ask_for(broker: Broker, row: Server, nova_id: str, found: MatchedServers) -> None:
    nova_server = broker.nova.find(nova_id)
    asked_to_delete = row.stage == Stage.DELETING and row.asked_at is not None
    if nova_server is not None:
        found.nova_servers[row.id] = nova_server
    elif asked_to_delete or broker.nova.was_deleted(nova_id):
        found.nova_servers[row.id] = NovaServer(nova_id, "DELETED")
    else:
        found.missing.add(row.id)
