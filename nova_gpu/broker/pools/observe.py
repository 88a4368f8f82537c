"""Bring our record of a server in line with what Nova shows. This changes nothing in the cloud."""

from __future__ import annotations

from nova_gpu.broker.db.tables import Server, Stage
from nova_gpu.broker.executor import machine, stuck
from nova_gpu.broker.executor.machine import Cause, Failure
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import deletion
from nova_gpu.broker.pools.state import PoolState
from nova_gpu.broker.pools.tracked import intent_of
from nova_gpu.clients.cloud import is_no_host, is_over_quota
from nova_gpu.planner.pool_spec import PERSONAL

WAKE_RETRY_S = 60
# A server that returns later than this is recovered from its mark.
MISSING_S = 3600
_PERSONAL_MISSING_S = 86400

_COMING_UP = (Stage.BOOTING, Stage.STARTING)


def gone(state: PoolState, server: Server) -> None:
    if server.stage != Stage.DELETING:
        state.record("notice", state.label(server), "it has vanished from Nova")
    lease = state.lease_of(server)
    if lease is not None and server.stage == Stage.ASSIGNING:
        lease.server = None
    elif lease is not None:
        state.end(lease, "vanished")
    if state.pool.waiting_for in ("no-gpu", "over-quota") and server.used:
        state.pool.retry_at = 0
    state.forget(server)


def missing(state: PoolState, server: Server, paused: bool) -> None:
    if server.stage == Stage.ASSIGNING:
        deletion.discard(state, server, "Nova cannot find it")
    is_personal = state.spec.kind == PERSONAL and state.lease_of(server) is not None
    patience_s = _PERSONAL_MISSING_S if is_personal else MISSING_S
    if server.missing_since is None:
        server.missing_since = state.now
        state.record("notice", state.label(server), "Nova cannot find it; waiting for it")
    elif state.now - server.missing_since >= patience_s and not paused:
        gone(state, server)


def seen(state: PoolState, server: Server, nova_server: NovaServer, boot_timeout_s: float) -> None:
    server.nova_id, server.missing_since = nova_server.id, None
    stage = Stage(server.stage)
    if deletion.is_done(server, nova_server):
        gone(state, server)
    elif stage in (Stage.DELETING, Stage.ASSIGNING) or nova_server.status == "UNKNOWN":
        pass
    elif nova_server.status == "SOFT_DELETED":
        deletion.discard(state, server, "it was deleted in Nova")
    elif stage is Stage.READY and not server.used and nova_server.host_trouble:
        _broken(state, server, "boot-failed", nova_server.host_trouble)
    elif stage is Stage.READY and nova_server.status == "ACTIVE":
        pass
    elif failure := machine.failure(
        intent_of(state, server, boot_timeout_s), nova_server, state.now
    ):
        _failed(state, server, nova_server, failure)
    elif nova_server.task is None and not (stage is Stage.WAKING and server.asked_at is None):
        _settled(state, server, nova_server)


def _failed(state: PoolState, server: Server, nova_server: NovaServer, failure: Failure) -> None:
    if failure.cause is Cause.STUCK:
        # A reset is the executor's way out. Without one, its user must not wait for ever.
        if server.stage == Stage.WAKING and not stuck.can_reset(nova_server):
            _broken(state, server, "boot-failed", failure.text)
    elif failure.cause is not Cause.NO_EFFECT:
        if server.stage != Stage.BROKEN:
            cause = "no-gpu" if is_no_host(failure.text) else "boot-failed"
            cause = "over-quota" if is_over_quota(failure.text) else cause
            _broken(state, server, cause, failure.text)
    elif server.stage == Stage.WAKING:
        state.record("notice", state.label(server), failure.text)
        server.probed_at = state.now + WAKE_RETRY_S
        _fall_asleep(state, server, Stage.SHELVED)
    else:
        _settled(state, server, nova_server)
        if server.stage == Stage.SHELVING:
            state.record("notice", state.label(server), failure.text)
            _move(state, server, Stage.STARTING if nova_server.is_running else Stage.STOPPED)


def _settled(state: PoolState, server: Server, nova_server: NovaServer) -> None:
    stage = Stage(server.stage)
    would_lose = nova_server.would_lose_a_disk(state.spec.discard_ephemeral)
    if nova_server.status == "SHELVED_OFFLOADED":
        _fall_asleep(state, server, Stage.SHELVED)
    elif nova_server.status == "SHELVED" and would_lose:
        if stage is Stage.WAKING:
            _stop_waiting(state, server)
        _fall_asleep(state, server, Stage.STOPPED)
    elif nova_server.status == "SHELVED":
        _move(state, server, Stage.SHELVING)
    elif stage is Stage.SHELVING:
        if _is_wanted(state, server):
            _move(state, server, Stage.STARTING if nova_server.is_running else Stage.STOPPED)
        elif nova_server.is_off and (would_lose or server.sleeps_in_place):
            why = "would wipe its ephemeral disk" if would_lose else "is refused"
            state.record("notice", state.label(server), f"it keeps its GPU, as shelving {why}")
            _fall_asleep(state, server, Stage.STOPPED)
    elif nova_server.is_off and stage is not Stage.STOPPED:
        state.record("notice", state.label(server), f"Nova shows it {nova_server.status}")
        _stop_waiting(state, server)
        _move(state, server, Stage.STOPPED)
    elif nova_server.is_running and stage not in (Stage.READY, Stage.BROKEN):
        _move(state, server, Stage.STARTING)


def _fall_asleep(state: PoolState, server: Server, stage: Stage) -> None:
    lease = state.lease_of(server)
    if lease is not None and server.stage != stage and not state.spec.destroy_at_end:
        lease.ends_at = None  # The next click starts a new loan.
    _move(state, server, stage)
    server.sleeps_in_place = stage is Stage.STOPPED


def _is_wanted(state: PoolState, server: Server) -> bool:
    lease = state.lease_of(server)
    return lease is not None and lease.queued_at is not None


def _move(state: PoolState, server: Server, stage: Stage) -> None:
    if server.stage != stage:
        server.move_to(stage, state.now)


def _broken(state: PoolState, server: Server, cause: str, reason: str) -> None:
    state.record("notice", state.label(server), reason)
    if not server.used and server.stage in _COMING_UP:
        state.hold_off(cause)
    _stop_waiting(state, server)
    server.move_to(Stage.BROKEN, state.now)


def _stop_waiting(state: PoolState, server: Server) -> None:
    """Or a desktop that cannot start would be restarted for ever."""
    lease = state.lease_of(server)
    if lease is not None:
        lease.queued_at = None
