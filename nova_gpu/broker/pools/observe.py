"""Bring our record of a server in line with what Nova shows. This changes nothing in the cloud."""

from __future__ import annotations

from nova_gpu.broker.db.tables import Server, Stage
from nova_gpu.broker.openstack.nova import Sighting
from nova_gpu.broker.pools import deletion
from nova_gpu.broker.pools.roster import Roster
from nova_gpu.compute.cloud import is_no_host
from nova_gpu.model.pool import PERSONAL

WAKE_RETRY_S = 60
# A server that returns later than this is recovered from its mark.
MISSING_S = 3600
_PERSONAL_MISSING_S = 86400

_COMING_UP = (Stage.BOOTING, Stage.STARTING)


def gone(roster: Roster, server: Server) -> None:
    if server.stage != Stage.DELETING:
        roster.record("notice", roster.label(server), "it has vanished from Nova")
    lease = roster.lease_of(server)
    if lease is not None and server.stage == Stage.ASSIGNING:
        lease.server = None
    elif lease is not None:
        roster.end(lease, "vanished")
    if roster.pool.waiting_for in ("no-gpu", "over-quota") and server.used:
        roster.pool.retry_at = 0
    roster.forget(server)


def missing(roster: Roster, server: Server, paused: bool) -> None:
    if server.stage == Stage.ASSIGNING:
        deletion.discard(roster, server, "Nova cannot find it")
    is_personal = roster.spec.kind == PERSONAL and roster.lease_of(server) is not None
    patience_s = _PERSONAL_MISSING_S if is_personal else MISSING_S
    if server.missing_since is None:
        server.missing_since = roster.now
        roster.record("notice", roster.label(server), "Nova cannot find it; waiting for it")
    elif roster.now - server.missing_since >= patience_s and not paused:
        gone(roster, server)


def seen(roster: Roster, server: Server, sighting: Sighting, boot_timeout_s: float) -> None:
    server.nova_id, server.missing_since = sighting.id, None
    stage = Stage(server.stage)
    if deletion.is_done(server, sighting):
        gone(roster, server)
    elif stage in (Stage.DELETING, Stage.ASSIGNING) or sighting.status == "UNKNOWN":
        pass
    elif sighting.status == "SOFT_DELETED":
        deletion.discard(roster, server, "it was deleted in Nova")
    elif stage is Stage.READY and not server.used and sighting.host_trouble:
        _broken(roster, server, "boot-failed", sighting.host_trouble)
    elif stage in _COMING_UP and roster.now - server.changed_at > boot_timeout_s:
        _broken(roster, server, "boot-failed", f"its display did not answer in {boot_timeout_s} s")
    elif sighting.task is None and not (stage is Stage.WAKING and server.asked_at is None):
        _settled(roster, server, sighting)


def _settled(roster: Roster, server: Server, sighting: Sighting) -> None:
    stage = Stage(server.stage)
    would_lose = sighting.would_lose_a_disk(roster.spec.discard_ephemeral)
    if sighting.status == "ERROR":
        if stage is not Stage.BROKEN:
            cause = "no-gpu" if is_no_host(sighting.fault) else "boot-failed"
            _broken(roster, server, cause, sighting.fault or "Nova shows it in ERROR")
    elif sighting.status == "SHELVED_OFFLOADED":
        if stage is Stage.WAKING:
            # Nova gives a failed unshelve no fault; the server is simply still shelved.
            roster.record("notice", roster.label(server), "it could not be unshelved; will retry")
            server.probed_at = roster.now + WAKE_RETRY_S
        _fall_asleep(roster, server, Stage.SHELVED)
    elif sighting.status == "SHELVED" and would_lose:
        if stage is Stage.WAKING:
            _stop_waiting(roster, server)
        _fall_asleep(roster, server, Stage.STOPPED)
    elif sighting.status == "SHELVED":
        _move(roster, server, Stage.SHELVING)
    elif stage is Stage.SHELVING:
        if _is_wanted(roster, server):
            _move(roster, server, Stage.STARTING if sighting.is_running else Stage.STOPPED)
        elif sighting.is_off and (would_lose or server.sleeps_in_place):
            why = "would wipe its ephemeral disk" if would_lose else "is refused"
            roster.record("notice", roster.label(server), f"it keeps its GPU, as shelving {why}")
            _fall_asleep(roster, server, Stage.STOPPED)
    elif sighting.is_off and stage is not Stage.STOPPED:
        roster.record("notice", roster.label(server), f"Nova shows it {sighting.status}")
        _stop_waiting(roster, server)
        _move(roster, server, Stage.STOPPED)
    elif sighting.is_running and stage not in (Stage.READY, Stage.BROKEN):
        _move(roster, server, Stage.STARTING)


def _fall_asleep(roster: Roster, server: Server, stage: Stage) -> None:
    lease = roster.lease_of(server)
    if lease is not None and server.stage != stage and not roster.spec.destroy_at_end:
        lease.ends_at = None  # The next click starts a new loan.
    _move(roster, server, stage)
    server.sleeps_in_place = stage is Stage.STOPPED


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
