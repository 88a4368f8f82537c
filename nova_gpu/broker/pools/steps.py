"""The one call to the cloud that takes a server towards its stage. Each can be repeated."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import re
from typing import Callable, Iterator

from nova_gpu.broker import marks, stuck
from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Lease, Pool, Server, Stage
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import catalog, deletion, handover
from nova_gpu.broker.pools.state import lock_pool
from nova_gpu.broker.service import Broker
from nova_gpu.display import guacd
from nova_gpu.display.metadata import Display
from nova_gpu.errors import ApiError, DisplayError, NovaGpuError
from nova_gpu.model.protocols import Protocol

LOG = logging.getLogger(__name__)

PROBE_TIMEOUT_S = 15
SPARE_PROBE_S = 300
REPEAT_S = 30
# At these stages the only step is to try the display.
PROBED = (Stage.STARTING, Stage.READY, Stage.BROKEN)

_WAKERS = {
    "SHELVED": ("unshelve",),
    "SHELVED_OFFLOADED": ("unshelve",),
    "SHUTOFF": ("start",),
    "PAUSED": ("unpause",),
    "SUSPENDED": ("resume",),
}
_HARD_REBOOT = ("reboot", "HARD")
_CONFIRM_S = 120
# Nova's words for a refusal that holds only for the moment.
_PASSING = re.compile("while it is in|could not be found")


def display_failure(broker: Broker, server: Server) -> DisplayError | None:
    """Through guacd, since the broker itself need not have a route to the desktops."""

    async def try_it() -> None:
        connection, _ = await guacd.connect(*broker.route(server), guacd.Screen(), PROBE_TIMEOUT_S)
        connection.close()

    try:
        asyncio.run(try_it())
    except DisplayError as error:
        return error
    return None


def probe_is_due(server: Server, now: float) -> bool:
    """Often at first; a guest that is installing its packages takes minutes."""
    return now - server.probed_at >= min((now - server.changed_at) / 10, REPEAT_S)


class Steps:
    """One pool's steps. `is_due` keeps the time of work that is not worth a write."""

    def __init__(self, broker: Broker, pool: Pool, is_due: Callable[[str, float], bool]) -> None:
        self._is_due = is_due
        self._broker = broker
        self._pool = pool

    def next_for(
        self, server: Server, lease: Lease | None, nova_server: NovaServer | None, halted: bool
    ) -> Callable[[], None] | None:
        now, stage = self._broker.db.clock(), server.stage
        rested = server.asked_at is None or now - server.asked_at >= REPEAT_S
        step: Callable[[Server], None] | None = None
        if nova_server is None:
            if stage == Stage.BOOTING and server.nova_id is None and rested and not halted:
                step = self._create
        elif stage == Stage.DELETING:
            step = self._delete if rested else None
        elif stage == Stage.ASSIGNING and lease is not None:
            return functools.partial(handover.run, self._broker, self._pool, lease)
        elif nova_server.task is not None:
            if (
                lease
                and not halted
                and stuck.is_stuck(nova_server, now)
                and stuck.can_reset(nova_server)
            ):
                step = functools.partial(self._unstick, nova_server.task)
        elif stage in (Stage.SHELVING, Stage.WAKING) and nova_server.status == "VERIFY_RESIZE":
            step = self._confirm_resize
        elif stage == Stage.SHELVING and rested:
            step = functools.partial(self._ask, self._way_to_sleep(server, nova_server))
        elif stage == Stage.WAKING and server.asked_at is None:
            step = functools.partial(self._wake, _WAKERS.get(nova_server.status, _HARD_REBOOT))
        elif not nova_server.is_running:
            pass
        elif stage == Stage.STARTING or (stage == Stage.BROKEN and server.used):
            step = self._probe if probe_is_due(server, now) else None
        elif stage == Stage.READY and not server.used:
            # A host that is silent towards Nova may be dead, or only cut off from its queue.
            every_s = REPEAT_S if nova_server.is_out_of_reach else SPARE_PROBE_S
            is_due = now - server.probed_at >= every_s and self._is_due(server.id, every_s)
            step = self._probe if is_due else None
        return functools.partial(step, server) if step else None

    def _note_asking(self, server: Server) -> bool:
        """Before the call, so that a crash in it is taken for a call that may have arrived."""
        with lock_pool(self._broker.db, self._pool.id) as state:
            current = state.server(server.id)
            if current is None or (current.stage, current.asked_at) != (
                server.stage,
                server.asked_at,
            ):
                return False
            current.asked_at = state.now
            return True

    def _create(self, server: Server) -> None:
        broker, spec = self._broker, self._pool.spec
        network = broker.networks.get(spec.network)
        nova_id, refusal = None, None
        try:
            if network is None:
                raise ApiError(409, "refused", "its network is not in [gpu_broker] networks")
            groups = [broker.neutron.display_group(spec.project, network), *spec.security_groups]
            data = catalog.user_data(broker, spec, self._pool.windows, broker.password(server))
            metadata = Display(Protocol(server.protocol)).metadata()
            if not self._note_asking(server):
                return
            description = marks.describe_spare(broker.vault, server.id)
            nova_id = broker.nova.create(
                spec, broker.db.installation, server.id, metadata, data, groups, description
            )
        except NovaGpuError as error:
            refusal = error
        with lock_pool(broker.db, self._pool.id) as state:
            current = state.server(server.id)
            if current is None or current.nova_id is not None:
                return  # What we made, if anything, is a stray now, and is deleted as one.
            current.nova_id = nova_id
            if refusal is not None:
                state.record("notice", state.label(current), str(refusal))
                state.hold_off("over-quota" if refusal.code == "over-quota" else "boot-failed")
                state.forget(current)

    def _delete(self, server: Server) -> None:
        if self._note_asking(server):
            with self._noting_refusal("delete", server):
                deletion.carry_out(self._broker, server)

    def _way_to_sleep(self, server: Server, nova_server: NovaServer) -> str:
        if (
            server.sleeps_in_place
            and nova_server.is_running
            and not nova_server.would_lose_a_disk()
        ):
            return "pause"  # Starting a server with a vTPM takes a secret that is not ours.
        if nova_server.would_lose_a_disk(self._pool.spec.discard_ephemeral):
            return "stop"
        return "shelve_offload" if nova_server.status == "SHELVED" else "shelve"

    def _confirm_resize(self, server: Server) -> None:
        """Nova neither shelves nor reboots it before that. It refuses while it is confirming."""
        is_late = self._broker.db.clock() - server.changed_at >= _CONFIRM_S
        with (
            self._noting_refusal("confirm_resize", server)
            if is_late
            else contextlib.suppress(ApiError)
        ):
            self._broker.nova.act(str(server.nova_id), "confirm_resize")

    def _unstick(self, task: str, server: Server) -> None:
        self._broker.nova.act(str(server.nova_id), "reset_state", "active")
        # Nova may have switched the guest off, and shows that only minutes later.
        is_silent = display_failure(self._broker, server) is not None
        with lock_pool(self._broker.db, self._pool.id) as state:
            state.record("reset", state.label(server), f"Nova left it in the task {task}")
            current = state.server(server.id)
            lease = state.lease_of(current) if current else None
            if current is not None and lease is not None:
                current.move_to(Stage.BROKEN if is_silent else Stage.STARTING, state.now)
                lease.last_seen_at = state.now

    def _wake(self, call: tuple[str, ...], server: Server) -> None:
        self._ask(call[0], server, *call[1:])

    def _ask(self, action: str, server: Server, *arguments: str) -> None:
        assert server.nova_id is not None
        if self._note_asking(server):
            with self._noting_refusal(action, server):
                self._broker.nova.act(server.nova_id, action, *arguments)

    @contextlib.contextmanager
    def _noting_refusal(self, action: str, server: Server) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            with lock_pool(self._broker.db, self._pool.id) as state:
                state.record("notice", state.label(server), f"cannot {action} it: {error}")
                current = state.server(server.id)
                if current is None or current.stage not in (Stage.SHELVING, Stage.WAKING):
                    return
                # Nova never shelves a server with a vTPM, for one.
                if action == "shelve" and not _PASSING.search(str(error)):
                    current.sleeps_in_place, current.asked_at = True, None
                elif action in ("shelve", "stop", "pause", "confirm_resize"):
                    current.move_to(Stage.STARTING, state.now)

    def _probe(self, server: Server) -> None:
        failure = display_failure(self._broker, server)
        if failure is None and server.stage == Stage.READY:
            return
        with lock_pool(self._broker.db, self._pool.id) as state:
            current = state.server(server.id)
            if current is None or (current.stage, current.used) != (server.stage, server.used):
                return
            current.probed_at = state.now
            if failure is None and current.stage != Stage.READY:
                lease = state.lease_of(current)
                if lease is not None and current.stage == Stage.BROKEN and lease.queued_at:
                    return  # Its user has asked for a restart meanwhile.
                current.move_to(Stage.READY, state.now)
                if lease is None:
                    state.pool.failures, state.pool.retry_at = 0, 0
                    took_s = state.now - current.created_at
                    figures.measure(state.session, figures.BOOT_S, state.spec.name, took_s)
                else:
                    state.start_loan(lease)
                if state.counts().queued:
                    state.serve_queue()
                    self._broker.nudge.set()
            elif failure is not None and failure.hop == "guacd":
                # That says nothing of the guest, which must not be thrown away for it.
                current.changed_at = state.now - 10 * REPEAT_S
                LOG.warning("Cannot try the display of %s: %s", current.nova_id, failure)
            elif failure is not None and current.stage == Stage.READY:
                state.record("notice", state.label(current), f"its display is silent: {failure}")
                current.move_to(Stage.BROKEN, state.now)
