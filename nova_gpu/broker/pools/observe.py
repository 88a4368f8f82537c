"""Bring our record of a server in line with what Nova shows. This changes nothing in the cloud."""

from __future__ import annotations

from nova_gpu.broker.db.tables import Server, Stage
from nova_gpu.broker.openstack.nova import Sighting
from nova_gpu.broker.pools.roster import Roster
from nova_gpu.compute.cloud import is_no_host

WAKE_RETRY_S = 60

_COMING_UP = (Stage.BOOTING, Stage.STARTING)
_OFF = ("SHUTOFF", "PAUSED", "SUSPENDED")


def gone(roster: Roster, server: Server) -> None:
    if server.stage != Stage.DELETING:
        roster.record("notice", roster.label(server), "it has vanished from Nova")
        lease = roster.lease_of(server)
        if lease is not None:
            roster.end(lease, "vanished")
    if roster.pool.waiting_for in ("no-gpu", "over-quota") and server.used:
        roster.pool.retry_at = 0
    roster.forget(server)


def seen(roster: Roster, server: Server, sighting: Sighting, boot_timeout_s: float) -> None:
    server.nova_id = sighting.id
    stage = Stage(server.stage)
    if stage is Stage.DELETING or sighting.status == "UNKNOWN":
        return
    if stage in _COMING_UP and roster.now - server.changed_at > boot_timeout_s:
        _broken(roster, server, "boot-failed", f"its display did not answer in {boot_timeout_s} s")
    elif sighting.task is not None or (stage is Stage.WAKING and server.asked_at is None):
        return
    elif sighting.status == "ERROR":
        if stage is not Stage.BROKEN:
            cause = "no-gpu" if is_no_host(sighting.fault) else "boot-failed"
            _broken(roster, server, cause, sighting.fault or "Nova shows it in ERROR")
    elif sighting.status == "SHELVED_OFFLOADED":
        if stage is Stage.WAKING:
            # Nova gives a failed unshelve no fault; the server is simply still shelved.
            roster.record("notice", roster.label(server), "it could not be unshelved; will retry")
            server.probed_at = roster.now + WAKE_RETRY_S
        _move(roster, server, Stage.SHELVED)
    elif stage is Stage.SHELVING and sighting.status != "SHELVED" and _is_wanted(roster, server):
        _move(roster, server, Stage.STARTING if sighting.status == "ACTIVE" else Stage.STOPPED)
    elif sighting.status == "SHELVED":
        _move(roster, server, Stage.SHELVING)
    elif sighting.status in _OFF and stage not in (Stage.SHELVING, Stage.STOPPED):
        roster.record("notice", roster.label(server), f"Nova shows it {sighting.status}")
        _stop_waiting(roster, server)
        _move(roster, server, Stage.STOPPED)
    elif sighting.status == "ACTIVE" and stage not in (Stage.READY, Stage.SHELVING, Stage.BROKEN):
        _move(roster, server, Stage.STARTING)


def _is_wanted(roster: Roster, server: Server) -> bool:
    lease = roster.lease_of(server)
    return lease is not None and lease.queued_at is not None


def _move(roster: Roster, server: Server, stage: Stage) -> None:
    if server.stage != stage:
        server.move_to(stage, roster.now)


def _broken(roster: Roster, server: Server, cause: str, reason: str) -> None:
    roster.record("notice", roster.label(server), reason)
    if not server.used and server.stage in _COMING_UP:
        roster.hold_off(cause)
    _stop_waiting(roster, server)
    server.move_to(Stage.BROKEN, roster.now)


def _stop_waiting(roster: Roster, server: Server) -> None:
    """Or a desktop that cannot start would be restarted for ever."""
    lease = roster.lease_of(server)
    if lease is not None:
        lease.queued_at = None
