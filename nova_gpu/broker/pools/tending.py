"""Bring a pool's records up to date with Nova and the time. It changes nothing in the cloud."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Callable, Collection, NamedTuple

from nova_gpu.broker import marks
from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Pool, Stage
from nova_gpu.broker.notices import desktops
from nova_gpu.broker.pools import clocks, expiry, handover, hooks, observe, sizing
from nova_gpu.broker.pools.matching import MatchedServers
from nova_gpu.broker.pools.state import NotLocked, PoolState, lock_pool
from nova_gpu.broker.service import Broker


@dataclass(frozen=True)
class Findings:
    """What one pass has found of all pools. A step is under way for each of the `busy`."""

    found: MatchedServers
    busy: Collection[str]
    paused: bool
    users_can_connect: Callable[[Pool], bool]

    @property
    def halted_by(self) -> str | None:
        """Why the broker does nothing of its own accord."""
        return "paused" if self.paused else "cloud-outage" if self.found.is_outage else None


class Tended(NamedTuple):
    """The pool afterwards, and the warnings that it gave."""

    state: PoolState
    warnings: list[dict[str, Any]]


def unchanged(broker: Broker, state: PoolState, this: Findings) -> Tended | None:
    """Tend the pool as it was read. Return None if that would change anything.

    So an idle pool costs neither a lock nor a query.
    """
    with contextlib.suppress(NotLocked):
        tended = _tend(broker, state, this)
        if not state.is_modified():
            return tended
    return None


def under_lock(broker: Broker, pool_id: str, this: Findings) -> Tended:
    with lock_pool(broker.db, pool_id) as state:
        # The planner reads these once the lock is gone.
        state.readiness_figures = figures.details(state.session, figures.READINESS, state.spec.name)
        return _tend(broker, state, this)


def _tend(broker: Broker, state: PoolState, this: Findings) -> Tended:
    _observe(broker, state, this)
    state.serve_queue()
    warnings = _keep_time(broker, state, this)
    for warning in warnings if broker.conf.gpu_mail.host else ():
        desktops.store(state, warning)
    if this.halted_by is None:
        sizing.discard_unfit(state)
    if (state.pool.closing or state.pool.recovered) and not state.servers:
        _remove(state)
        return Tended(state, [])
    sizing.restart_in_place(state)
    sizing.note_wait(state, this.halted_by, lacks_gpus=state.pool.waiting_for == "no-gpu")
    return Tended(state, warnings)


def _observe(broker: Broker, state: PoolState, this: Findings) -> None:
    boot_timeout_s = broker.conf.gpu_broker.boot_timeout
    for server in [server for server in state.servers if server.id not in this.busy]:
        nova_server = this.found.nova_servers.get(server.id)
        if nova_server is not None and server.nova_id in (None, nova_server.id):
            hooks.note(server, nova_server)
            observe.seen(state, server, nova_server, boot_timeout_s)
        elif server.id in this.found.missing:
            observe.missing(state, server, this.paused)
        elif server.nova_id is None and server.stage == Stage.DELETING:
            observe.gone(state, server)


def _keep_time(broker: Broker, state: PoolState, this: Findings) -> list[dict[str, Any]]:
    """Run the clocks of the users who could act. Return the warnings that they were given."""
    is_open = this.halted_by is None and this.users_can_connect(state.pool)
    running, marked = [], set()
    for lease in state.leases:
        server = lease.server
        nova_server = this.found.nova_servers.get(server.id) if server else None
        if is_open and (server is None or (nova_server and not nova_server.is_out_of_reach)):
            running.append(lease)
        if not (server and server.sleep_id and nova_server) or nova_server.status == "UNKNOWN":
            continue
        if marks.read(broker.vault, nova_server) == handover.mark(broker, state.spec, lease):
            marked.add(lease)
        elif server.delete_at is not None:
            server.clear_date()
    stopped = set(state.leases).difference(running)
    clocks.advance(state, broker.conf.gpu_broker.interval, stopped)
    return expiry.run(state, running, this.found.nova_servers, marked)


def _remove(state: PoolState) -> None:
    state.record("remove-pool", state.pool.name, "it is closed and empty")
    for lease in state.leases:
        lease.pool_id = None
    figures.forget_pool(state.session, state.pool.name)
    state.session.flush()
    state.session.delete(state.pool)
