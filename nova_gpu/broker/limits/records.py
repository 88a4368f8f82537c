"""The records of servers that have an end."""

from __future__ import annotations

from sqlalchemy.orm import Session

from nova_gpu.broker.db.research_tables import LimitedServer
from nova_gpu.broker.db.tables import Setting
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError
from nova_gpu.planner import limits
from nova_gpu.planner.jobs import Phase


def lock(session: Session) -> None:
    session.get_one(Setting, "reservations", with_for_update=True)


def new(server: NovaServer, now: float) -> LimitedServer:
    counts = dict.fromkeys(("seen_at", "kept_at", "needed_at", "extensions", "failures"), 0)
    whose = {"project_id": server.project_id, "user_id": server.user_id}
    flavor = server.flavor.get("original_name", "")
    row = LimitedServer(id=server.id, name=server.name, flavor=flavor, **whose, **counts)
    move(row, Phase.RUNNING, now)
    return row


def of_server(session: Session, server: NovaServer, now: float) -> LimitedServer:
    row = session.get(LimitedServer, server.id) or new(server, now)
    session.add(row)
    return row


def move(row: LimitedServer, phase: Phase, now: float) -> None:
    row.phase, row.changed_at, row.asked_at, row.retry_at = phase.value, now, None, 0
    if phase is Phase.RUNNING:
        row.park_at = None


def label(row: LimitedServer) -> str:
    return f"{row.name[:200]} ({row.id})"


def why_not_kept(row: LimitedServer) -> str | None:
    if row.reservation_id is not None:
        return "it ends with its reservation; extend that with `nova-gpu reservation set --end`"
    if row.phase == Phase.PARKING and not row.failures:
        return "it is being shelved; unshelve it when that is done"
    if row.cause == limits.TIME and row.extensions_left == 0:
        return "its time has been extended as often as the cloud's limit allows"
    return None


def keep(broker: Broker, caller: Caller, key: str, anyones: bool) -> LimitedServer:
    """Start the server's idle time anew, and its time limit too if that is what ends it."""
    now = broker.db.clock()
    with broker.db.transaction() as session:
        lock(session)
        named = session.query(LimitedServer).filter_by(project_id=caller.project_id, name=key).all()
        if len(named) > 1:
            raise ApiError(409, "ambiguous", f"{len(named)} servers are named so; give the ID")
        row = session.get(LimitedServer, key) or next(iter(named), None)
        if row is None or not (anyones or row.project_id == caller.project_id):
            raise ApiError(404, "no-such-server", "your project has no such server with a limit")
        if refusal := why_not_kept(row):
            raise ApiError(409, "cannot-keep", refusal)
        if row.cause == limits.TIME:
            row.kept_at, row.extensions = now, row.extensions + 1
            row.extensions_left = row.extensions_left and row.extensions_left - 1
        row.needed_at, row.cause, row.ends_at, row.failures = now, None, None, 0
        move(row, Phase.RUNNING, now)
        broker.db.record(session, None, "keep", label(row), "it is still needed", caller.user_name)
    return row
