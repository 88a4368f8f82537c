"""Who did not get a GPU. Each refusal is an event, so the log explains what the charts show."""

from __future__ import annotations

import contextlib
from typing import Iterator

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Event
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.service import Broker
from nova_gpu.capacity import fitting
from nova_gpu.clients import cloud_state
from nova_gpu.clients.cloud import is_no_host
from nova_gpu.errors import ApiError, ExtraSpecError

_SERVER, _RESERVATION = "refuse-server", "refuse-reservation"
_NO_ROOM = "no-room"
# Deleting a refused server lists it once more. After this long it would count again.
_REMEMBERED_S = 30 * 86400
_IS = {
    "refused_servers": Event.action == _SERVER,
    "refused_reservations": Event.action == _RESERVATION,
    # The release of a desktop that has a server is worded otherwise.
    "left_queue": (Event.action == "unqueue")
    | ((Event.action == "release") & Event.reason.startswith("it was ")),
}


@contextlib.contextmanager
def of_request(db: Database, subject: str, actor: str) -> Iterator[None]:
    """Record it if the block refuses a reservation or a booking for want of room."""
    try:
        yield
    except ApiError as error:
        if error.code == _NO_ROOM:
            with db.transaction() as session:
                db.record(session, None, _RESERVATION, subject, str(error), actor)
        raise


def find_servers(broker: Broker, since: float) -> list[NovaServer]:
    """Return the users' own GPU servers that have changed since, and that Nova had no host for."""
    # The broker's own boots are tried again, and count as waits.
    failed = [s for s in broker.nova.changed(since) if is_no_host(s.fault) and not s.row_id]
    failed = [server for server in failed if not server.has_run]
    if not failed:
        return []
    handles = fitting.handles_of([node.host for node in broker.supply.survey().nodes])

    def wants_gpus(server: NovaServer) -> bool:
        try:
            needs = cloud_state.demand_of(server.flavor)
        except ExtraSpecError:
            return False
        return cloud_state.asks_for_gpus(needs, handles) and not needs.is_harvest

    return list(filter(wants_gpus, failed))


def record_servers(db: Database, session: Session, servers: list[NovaServer]) -> None:
    """Record each of them once."""
    if not servers:
        return
    recent = Event.at > db.clock() - _REMEMBERED_S
    known = set(session.scalars(select(Event.subject).where(Event.action == _SERVER, recent)))
    for server in (each for each in servers if each.id not in known):
        what = f"{server.name} ({server.flavor['original_name']}) of project {server.project_id}"
        db.record(session, None, _SERVER, server.id, f"Nova found no host for {what}")


def count(session: Session, after_id: int, last_id: int) -> dict[str, int]:
    """Count those among these events, by kind."""
    among = select(func.count()).where(Event.id > after_id, Event.id <= last_id)
    return {kind: session.scalar(among.where(is_one)) or 0 for kind, is_one in _IS.items()}
