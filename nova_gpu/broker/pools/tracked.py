"""A pool's server as the executor sees it: its intent, and what each answer of Nova's means."""

from __future__ import annotations

import re

from nova_gpu.broker import marks
from nova_gpu.broker.db.tables import Server, Stage
from nova_gpu.broker.executor.machine import Call, Goal, Intent
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import catalog, deletion, hooks, probes
from nova_gpu.broker.pools.state import PoolState, lock_pool
from nova_gpu.broker.service import Broker
from nova_gpu.display.metadata import Display
from nova_gpu.errors import ApiError, NovaGpuError
from nova_gpu.model.protocols import Protocol

_GOALS = {
    Stage.BOOTING.value: Goal.BOOT,
    Stage.STARTING.value: Goal.BOOT,
    Stage.SHELVING.value: Goal.SHELVE,
    Stage.WAKING.value: Goal.WAKE,
    Stage.DELETING.value: Goal.DELETE,
}
_CONFIRM_S = 120
# Nova's words for a refusal that holds only for the moment.
_PASSING = re.compile("while it is in|could not be found")


def intent_of(state: PoolState, row: Server, boot_limit_s: float, halted: bool = True) -> Intent:
    return Intent(
        goal=_GOALS.get(row.stage, Goal.KEEP),
        since=row.changed_at,
        asked_at=row.asked_at,
        repeats=row.stage != Stage.WAKING,
        boot_limit_s=boot_limit_s,
        may_reset=row.used and not halted,
        discards_ephemeral=state.spec.discard_ephemeral,
        cannot_shelve=row.sleeps_in_place,
    )


class TrackedDesktop(Tracked):
    def __init__(
        self, broker: Broker, state: PoolState, row: Server, server: NovaServer | None, halted: bool
    ) -> None:
        intent = intent_of(state, row, broker.conf.gpu_broker.boot_timeout, halted)
        super().__init__(broker, row.id, state.pool.id, intent, server)
        self._pool, self._row = state.pool, row

    def begin(self, call: Call) -> bool:
        if call.clears_way:
            return True
        with lock_pool(self.broker.db, self._pool.id) as state:
            row, read = state.server(self.key), self._row
            if row is None or (row.stage, row.asked_at) != (read.stage, read.asked_at):
                return False
            row.asked_at = state.now
            return True

    def create(self) -> None:
        broker, spec, row = self.broker, self._pool.spec, self._row
        network = broker.networks.get(spec.network)
        if network is None:
            raise ApiError(409, "refused", "its network is not in [gpu_broker] networks")
        groups = [broker.neutron.display_group(spec.project, network), *spec.security_groups]
        groups += hooks.groups(broker, spec, network)
        data = catalog.user_data(broker, spec, self._pool.windows, broker.password(row))
        metadata = {**Display(Protocol(row.protocol)).metadata(), **hooks.metadata(spec)}
        description = marks.describe_spare(broker.vault, row.id)
        nova_id = broker.nova.create(
            spec, broker.db.installation, row.id, metadata, data, groups, description
        )
        with lock_pool(broker.db, self._pool.id) as state:
            current = state.server(row.id)
            # Else what we made is a stray now, and is deleted as one.
            if current is not None and current.nova_id is None:
                current.nova_id = nova_id

    def delete(self) -> None:
        deletion.carry_out(self.broker, self._row)

    def ended(self, action: str, error: NovaGpuError | None) -> None:
        if error is None:
            if action == "reset_state":
                self._was_reset()
        elif action == "create":
            self._was_not_created(error)
        elif not isinstance(error, ApiError) or action in ("reset_state", "withdraw"):
            raise error
        # Nova refuses to confirm a resize while it is confirming it.
        elif action != "confirm_resize" or self.broker.db.clock() - self.intent.since >= _CONFIRM_S:
            self._was_refused(action, error)

    def _was_not_created(self, error: NovaGpuError) -> None:
        with lock_pool(self.broker.db, self._pool.id) as state:
            row = state.server(self.key)
            if row is not None and row.nova_id is None:
                state.record("notice", state.label(row), str(error))
                state.hold_off("over-quota" if error.code == "over-quota" else "boot-failed")
                state.forget(row)

    def _was_reset(self) -> None:
        assert self.server is not None
        # Nova may have switched the guest off, and shows that only minutes later.
        is_silent = probes.display_failure(self.broker, self._row) is not None
        with lock_pool(self.broker.db, self._pool.id) as state:
            why = f"Nova left it in the task {self.server.task}"
            state.record("reset", state.label(self._row), why)
            row = state.server(self.key)
            lease = state.lease_of(row) if row else None
            if row is not None and lease is not None:
                row.move_to(Stage.BROKEN if is_silent else Stage.STARTING, state.now)
                lease.last_seen_at = state.now

    def _was_refused(self, action: str, error: ApiError) -> None:
        with lock_pool(self.broker.db, self._pool.id) as state:
            state.record("notice", state.label(self._row), f"cannot {action} it: {error}")
            row = state.server(self.key)
            if row is None or row.stage not in (Stage.SHELVING, Stage.WAKING):
                return
            # Nova never shelves a server with a vTPM, for one.
            if action == "shelve" and not _PASSING.search(str(error)):
                row.sleeps_in_place, row.asked_at = True, None
            elif action in ("shelve", "stop", "pause", "confirm_resize"):
                row.move_to(Stage.STARTING, state.now)
