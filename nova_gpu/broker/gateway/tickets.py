"""Short-lived tickets, each of which opens one connection through any broker."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import secrets
from dataclasses import dataclass

from sqlalchemy import delete

from nova_gpu.broker.db.tables import Lease, Pool, Server, Stage, Ticket
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools import leases
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, DisplayError
from nova_gpu.model.transfer_rules import UNRESTRICTED, TransferRules

_PURPOSE = "ticket"


@dataclass(frozen=True)
class Grant:
    lease_id: str
    caller: Caller


def issue(broker: Broker, grant: Grant) -> str:
    ticket = secrets.token_urlsafe(32)
    row = Ticket(
        digest=_digest(ticket),
        sealed_grant=broker.vault.seal(_PURPOSE, json.dumps(dataclasses.asdict(grant))),
        expires_at=broker.db.clock() + broker.conf.gpu_broker.ticket_lifetime,
    )
    with broker.db.transaction() as session:
        session.add(row)
    return ticket


def redeem(broker: Broker, ticket: str) -> Grant:
    with broker.db.transaction() as session:
        row = session.get(Ticket, _digest(ticket))
        # Of two who have both read it, only one deletes it.
        spend = delete(Ticket).where(Ticket.digest == _digest(ticket))
        first = row is not None and session.connection().execute(spend).rowcount == 1
    if row is not None and first and broker.db.clock() <= row.expires_at:
        text = broker.vault.open(_PURPOSE, row.sealed_grant)
        if text is not None:
            grant = json.loads(text)
            return Grant(grant["lease_id"], Caller(**grant["caller"]))
    raise DisplayError("gateway", "the ticket has been used or has expired; connect again")


def admit(caller: Caller, lease: Lease | None, pool: Pool | None) -> tuple[Server, TransferRules]:
    """Return the server and its pool's rules, if this user may be connected to it now."""
    if lease is None or lease.server is None:
        raise ApiError(409, "not-ready", "the desktop is gone, or has not been assigned yet")
    leases.check_access(caller, lease, pool)
    if lease.server.stage != Stage.READY:
        raise ApiError(409, "not-ready", f"the desktop is {lease.server.stage}")
    return lease.server, pool.spec.transfer_rules if pool else UNRESTRICTED


def _digest(ticket: str) -> str:
    return hashlib.sha256(ticket.encode(errors="replace")).hexdigest()
