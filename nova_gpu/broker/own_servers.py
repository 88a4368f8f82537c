"""Servers that their owners boot from a flavor with `gpu:display`. We never stop or delete one."""

from __future__ import annotations

import contextlib

from oslo_db import exception as db_errors
from sqlalchemy import delete, select

from nova_gpu.broker.db.tables import Lease, Server, Stage, new_id
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import probes
from nova_gpu.broker.pools.observe import MISSING_S
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import PASSWORD
from nova_gpu.display import guest
from nova_gpu.display.metadata import PROTOCOL_KEY, Display
from nova_gpu.errors import ApiError
from nova_gpu.model.protocols import Protocol

# With these on the server, its record can be made again from Nova.
_TAG = "nova-gpu:own-display"
_PASSWORD_KEY = "nova-gpu:sealed-password"
_AT_REST_CHECK_S = 30
_STAGES = {
    "BUILD": Stage.BOOTING,
    "ERROR": Stage.BROKEN,
    "SHUTOFF": Stage.STOPPED,
    "PAUSED": Stage.STOPPED,
    "SUSPENDED": Stage.STOPPED,
    "SHELVED": Stage.SHELVED,
    "SHELVED_OFFLOADED": Stage.SHELVED,
}


def vendor_data(broker: Broker, server_id: str) -> str | None:
    """Nova's request does not name the flavor or the user, so only the ID is taken from it."""
    found = broker.nova.find(server_id)
    protocol = _protocol(found) if found else None
    if found is None or protocol is None:
        return None
    # A pool's server, and one from `launch`, has its set-up in its user data.
    if _row(broker, server_id) is None and PROTOCOL_KEY not in found.metadata:
        _register(broker, found, protocol, guest.new_password(protocol))
    row = _row(broker, server_id)
    if row is None or row.pool_id is not None:
        return None
    windows = bool(found.image_id) and broker.nova.is_windows(found.image_id)
    display = Display(Protocol(row.protocol))
    return guest.vendor_data(display, broker.password(row), broker.software, windows)


def recover(broker: Broker) -> None:
    """Record again those that the database has lost."""
    with broker.db.transaction() as session:
        known = set(session.scalars(select(Server.nova_id)))
    for found in (each for each in broker.nova.tagged(_TAG) if each.id not in known):
        password = broker.vault.open_short(found.id, found.metadata.get(_PASSWORD_KEY, ""))
        protocol = _protocol(found)
        if password is not None and protocol is not None and not found.is_going:
            _register(broker, found, protocol, password)


def is_due(row: Server, now: float) -> bool:
    if row.stage in (Stage.BOOTING, Stage.STARTING):
        return probes.is_due(row, now)
    return now - row.probed_at >= _AT_REST_CHECK_S


def follow(broker: Broker, row: Server, halted: bool) -> None:
    assert row.nova_id is not None
    found = broker.nova.find(row.nova_id)
    if found is None:
        _missing(broker, row, broker.nova.was_deleted(row.nova_id), halted)
        return
    stage = _STAGES.get(found.status, Stage(row.stage))
    if found.status == "ACTIVE" and found.task is None and not halted:
        _leave_password(broker, row, found)
    if found.is_running and found.task is None and stage is not Stage.READY:
        if row.network_id is None and not halted:
            row.network_id = _open_up(broker, row, found)
        if row.network_id is None:
            stage = Stage.STARTING if halted else Stage.BROKEN
        else:
            stage = Stage.STARTING if probes.display_failure(broker, row) else Stage.READY
        if stage is Stage.READY:
            row.renderer = probes.renderer_of(broker, row)
    with broker.db.transaction() as session:
        current = session.get_one(Server, row.id)
        current.network_id, current.probed_at = row.network_id, broker.db.clock()
        current.missing_since, current.renderer = None, row.renderer
        if current.stage != stage:
            current.move_to(stage, current.probed_at)


def _missing(broker: Broker, row: Server, is_deleted: bool, halted: bool) -> None:
    now = broker.db.clock()
    since = row.missing_since or now
    with broker.db.transaction() as session:
        if is_deleted or (now - since >= MISSING_S and not halted):
            session.execute(delete(Lease).where(Lease.server_id == row.id))
            session.execute(delete(Server).where(Server.id == row.id))
        else:
            current = session.get_one(Server, row.id)
            current.missing_since, current.probed_at = since, now


def _leave_password(broker: Broker, row: Server, found: NovaServer) -> None:
    sealed = broker.vault.seal_short(found.id, broker.password(row))
    if found.metadata.get(_PASSWORD_KEY) != sealed:
        with contextlib.suppress(ApiError):  # Its owner may have filled its metadata.
            broker.nova.act(found.id, "add_tag", _TAG)
            broker.nova.act(found.id, "set_meta", {_PASSWORD_KEY: sealed})


def _protocol(server: NovaServer) -> Protocol | None:
    wanted = server.extra_specs.get("gpu:display", "").strip().lower()
    return Protocol(wanted) if wanted in tuple(Protocol) else None


def _row(broker: Broker, server_id: str) -> Server | None:
    with broker.db.transaction() as session:
        return session.scalar(select(Server).where(Server.nova_id == server_id))


def _register(broker: Broker, found: NovaServer, protocol: Protocol, password: str) -> None:
    now = broker.db.clock()
    server = Server(
        id=new_id(),
        nova_id=found.id,
        project_id=found.project_id,
        protocol=protocol.value,
        sealed_password=broker.vault.seal(PASSWORD, password),
        created_at=now,
        used=True,
    )
    server.move_to(Stage.BOOTING, now)
    lease = Lease(
        server=server,
        title=found.name,
        user_id=found.user_id,
        user_name=broker.keystone.user_name(found.user_id),
        project_id=found.project_id,
        created_at=now,
        last_seen_at=now,
    )
    # Nova asks several times in a boot, and may ask two brokers at once.
    with contextlib.suppress(db_errors.DBDuplicateEntry), broker.db.transaction() as session:
        session.add(lease)
        broker.db.record(session, None, "adopt", found.id, "its flavor has gpu:display")


def _open_up(broker: Broker, row: Server, found: NovaServer) -> str | None:
    """Nova takes no metadata while a server builds. Return the network that we reach it on."""
    if PROTOCOL_KEY not in found.metadata:
        broker.nova.act(found.id, "set_meta", Display(Protocol(row.protocol)).metadata())
    for network in broker.networks.values():
        if broker.neutron.address(found.id, row.project_id, network.id):
            broker.neutron.admit_gateway(found.id, row.project_id, network)
            with broker.db.transaction() as session:
                reason = "the gateway must reach its display"
                broker.db.record(session, None, "admit", found.id, reason)
            return network.id
    return None
