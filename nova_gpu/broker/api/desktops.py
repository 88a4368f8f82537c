"""/v1/desktops"""

from __future__ import annotations

from typing import Any, Mapping, Sequence

from sqlalchemy import ColumnElement, false, select
from sqlalchemy.orm import joinedload

from nova_gpu.broker.api import connections, pools, schemas
from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.shape_tables import DesktopMove
from nova_gpu.broker.db.tables import Lease, Pool, Stage
from nova_gpu.broker.help_desk import acts
from nova_gpu.broker.pools import expiry, handover, hooks, leases, waits
from nova_gpu.broker.pools.state import read_in
from nova_gpu.model.times import timestamp

_STARTING = (Stage.BOOTING, Stage.WAKING)
_ASLEEP = (Stage.SHELVING, Stage.SHELVED, Stage.STOPPED)

_HELD = "How many desktops of the pool you know of. If you have more, you get your latest again."
_SEEN_END = "The end that you know of. If the loan now ends later, it is not extended again."
REQUEST = schemas.record({"pool": schemas.NAME, "held": schemas.count(_HELD)}, ("held",))
EXTENSION = schemas.record({"ends_at": schemas.text(_SEEN_END, 64)}, ("ends_at",))


def index(call: Call) -> Any:
    """List your desktops."""
    if call.flag("all"):
        with call.broker.db.reading() as session:
            every_pool = session.scalars(select(Pool)).all()
        ids = [pool.id for pool in every_pool if call.may_in(pool.spec, "desktop:manage")]
        if not ids:
            call.require("desktop:manage")
        unpooled = Lease.pool_id.is_(None) if call.may("desktop:manage") else false()
        return {"desktops": views(call, Lease.pool_id.in_(ids) | unpooled)}
    return {"desktops": views(call, Lease.user_id == call.caller.user_id)}


def show(call: Call) -> Any:
    """Show a desktop, with its place in the queue and any warning."""
    return _answer(call, _find(call, or_anyones=True).id)


def request(call: Call) -> Any:
    """Get a desktop of a pool, or a place in its queue. At your limit you get yours again."""
    pool = pools.find(call, call.body["pool"])
    most_abandoned = call.broker.conf.gpu_broker.abandoned_per_user
    lease_id = leases.request(
        call.broker.db, call.caller, pool.id, most_abandoned, call.body.get("held")
    )
    handover.hurry(call.broker, pool, lease_id)
    return _answer(call, lease_id)


def release(call: Call) -> None:
    """Destroy a floating desktop that is up. Put any other to sleep, or leave the queue."""
    lease = _find(call, or_anyones=True)
    leases.release(call.broker.db, call.caller, lease, _manages(call, lease))


def destroy(call: Call) -> None:
    """Destroy a desktop with its files."""
    lease = _find(call, or_anyones=True)
    leases.release(call.broker.db, call.caller, lease, _manages(call, lease), destroy=True)


def start(call: Call) -> Any:
    """Bring back a desktop that is shelved, stopped or broken, and count it as in use."""
    lease = _find(call, or_anyones=True)
    if lease.user_id == call.caller.user_id:
        leases.start(call.broker.db, call.caller, lease)
    else:
        acts.wake(call.broker.db, call.caller, lease)
    return _answer(call, lease.id)


def restart(call: Call) -> Any:
    """Reboot a desktop that no longer answers."""
    lease = _find(call, or_anyones=True)
    if lease.user_id == call.caller.user_id:
        leases.start(call.broker.db, call.caller, lease, restart=True)
    else:
        acts.restart(call.broker.db, call.caller, lease)
    return _answer(call, lease.id)


def extend(call: Call) -> Any:
    """Extend the loan."""
    lease = _find(call, or_anyones=True)
    if lease.user_id == call.caller.user_id:
        leases.extend(call.broker.db, call.caller, lease, (call.body or {}).get("ends_at"))
    else:
        acts.extend(call.broker.db, call.caller, lease)
    return _answer(call, lease.id)


def connect(call: Call) -> Any:
    """Get a way in. A gateway ticket opens one WebSocket to /tunnel?ticket=..."""
    kind = call.body.get("kind", "gateway")
    return {"connection": {"kind": kind, **connections.open_one(call, _find(call), kind)}}


def _find(call: Call, or_anyones: bool = False) -> Lease:
    with call.broker.db.reading() as session:
        lease = session.get(Lease, call.path["desktop"])
    if lease is None or not (
        lease.user_id == call.caller.user_id or (or_anyones and _manages(call, lease))
    ):
        raise leases.not_found()
    return lease


def _manages(call: Call, lease: Lease) -> bool:
    # A token that has expired still serves its user's own desktop, and no other.
    if 0 < call.caller.token_expires_at <= call.broker.db.clock():
        return False
    pool = call.pool_named(lease.pool_id) if lease.pool_id else None
    return call.may_in(pool.spec if pool else None, "desktop:manage")


def _answer(call: Call, lease_id: str) -> Any:
    for view in views(call, Lease.id == lease_id):
        return {"desktop": view}
    raise leases.not_found()


def views(call: Call, which: ColumnElement[bool]) -> Sequence[dict[str, Any]]:
    db = call.broker.db
    with db.reading() as session:
        found = session.scalars(
            select(Lease).options(joinedload(Lease.server)).where(which).order_by(Lease.created_at)
        ).all()
        wanted = select(Pool).where(Pool.id.in_({lease.pool_id for lease in found}))
        by_id = {pool.id: pool for pool in session.scalars(wanted)}
        # Only a place in the queue needs the others who wait.
        ids = {str(lease.pool_id) for lease in found if lease.queued_at is not None}
        states = read_in(db, session, only_waiting=True, ids=ids).pools if ids else []
        waiting = {key: wait for state in states for key, wait in waits.of(session, state).items()}
        under_way = select(DesktopMove.server_id, DesktopMove.began_at).filter_by(result=None)
        moving = {row.server_id: row.began_at for row in session.execute(under_way)}
    for lease in found:
        if lease.queued_at is not None and lease.user_id == call.caller.user_id:
            db.note_seen(lease, db.clock())
    return [
        _view(
            call, lease, by_id.get(lease.pool_id or ""), waiting.get(lease.id, waits.Wait()), moving
        )
        for lease in found
    ]


def _view(
    call: Call,
    lease: Lease,
    pool: Pool | None,
    wait: waits.Wait,
    moving: Mapping[str | None, float],
) -> dict[str, Any]:
    server, spec = lease.server, pool.spec if pool else None
    if lease.ended:
        state = "ended"
    elif wait.place or server is None:
        state = "queued"
    else:
        state = "starting" if lease.queued_at or server.stage in _STARTING else server.stage
    notice = expiry.notice(pool, lease) if pool else None
    if server and server.move_at and (notice is None or server.move_at < notice["at"]):
        notice = {"reason": "maintenance", "action": "move", "at": server.move_at}
    if server and notice is None and server.nova_id in moving:
        notice = {"reason": "empty-card", "action": "pause", "at": moving[server.nova_id]}
    can_extend = spec is not None and lease.ends_at is not None and not lease.ended
    return {
        **{
            name: getattr(lease, name)
            for name in ("id", "title", "user_id", "user_name", "project_id")
        },
        "pool": pool.name if pool else None,
        "kind": spec.kind if spec else None,
        "protocol": server.protocol if server else spec and spec.protocol,
        "server_id": server.nova_id if server and server.stage != Stage.ASSIGNING else None,
        "renderer": server.renderer if server else None,
        "state": state,
        "hook": hooks.shown(server),
        "ended": lease.ended,
        "messages": lease.messages or [],
        "place": wait.place,
        "waiting_for": wait.reason,
        "wait_minutes": wait.minutes,
        "slept_for": lease.slept_for if state in _ASLEEP else None,
        "ends_at": timestamp(lease.ends_at),
        "delete_at": timestamp(server.delete_at) if server else None,
        "keep_days": spec.keep_days if spec else None,
        "destroy_at_end": bool(spec and spec.destroy_at_end),
        "idle_minutes": spec.idle_minutes if spec else 0,
        "extensions_left": max(spec.extensions - lease.extensions, 0) if spec and can_extend else 0,
        "notice": notice and {**notice, "at": timestamp(notice["at"])},
        **connections.of_gateway(call.broker, server, pool),
        "connections": connections.kinds(call.broker, server, pool),
    }
