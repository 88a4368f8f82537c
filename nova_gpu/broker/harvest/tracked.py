"""A harvest server as the executor sees it: its intent, and what each answer of Nova's means."""

from __future__ import annotations

import json

from nova_gpu.broker import delegation
from nova_gpu.broker.db.tables import Batch, Harvested
from nova_gpu.broker.executor import stuck
from nova_gpu.broker.executor.machine import Call, Goal, Intent
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.harvest.records import opened
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import ORDER
from nova_gpu.clients.cloud import is_no_host, is_over_quota
from nova_gpu.errors import ApiError, CloudError, ConfigError, NovaGpuError
from nova_gpu.planner.claims import Reason
from nova_gpu.planner.jobs import JobSpec, Phase

OWNERS_SHELVE = Reason("owner", "the broker did not shelve it, so it does not resume it")

# A resized server holds two slots until it is confirmed. Its owner has this long to revert.
_RESIZE_S = 600
_GOALS = {
    Phase.STARTING.value: Goal.BOOT,
    Phase.NOTICED.value: Goal.NOTICE,
    Phase.PARKING.value: Goal.SHELVE,
    Phase.RESUMING.value: Goal.WAKE,
}


def found_no_room(row: Harvested, server: NovaServer) -> bool:
    """Return whether the broker's own boot of a queued job ended for want of a host or of quota.

    Such a server has no disk, and is the only kind of harvest server that is ever deleted.
    """
    is_our_boot = row.phase == Phase.STARTING and row.batch_id and server.row_id == row.tag
    is_unplaced = server.status == "ERROR" and not server.node and not server.has_run
    # Nova says no more than this of a build that met the quota of ports on every host.
    has_run_out = server.fault.startswith("Exceeded maximum number of retries")
    lacks_room = has_run_out or is_no_host(server.fault) or is_over_quota(server.fault)
    return bool(is_our_boot) and is_unplaced and lacks_room


def intent_of(row: Harvested, server: NovaServer | None, now: float) -> Intent:
    goal, asked_at = _GOALS.get(row.phase, Goal.KEEP), row.asked_at
    if server is None:
        return Intent(goal, row.changed_at, asked_at)
    if found_no_room(row, server):
        return Intent(Goal.DELETE, row.changed_at, asked_at, repeats=True)
    is_running = row.phase == Phase.RUNNING
    is_resized = server.status == "VERIFY_RESIZE" and now - (server.updated_at or now) >= _RESIZE_S
    is_left_off = is_running and server.status == "SHUTOFF" and row.maybe_off
    if is_left_off or (is_resized and goal is Goal.KEEP):
        goal, asked_at = Goal.WAKE, None
    elif goal is Goal.NOTICE and row.park_at is None:
        asked_at = None  # A notice can safely be given twice.
    may_reset = is_running and bool(row.failures) and server.task in stuck.SHELVING
    return Intent(goal, row.changed_at, asked_at, may_reset=may_reset, must_yield=True)


class TrackedJob(Tracked):
    def __init__(
        self, broker: Broker, row: Harvested, server: NovaServer | None, batch: Batch | None
    ) -> None:
        intent = intent_of(row, server, broker.db.clock())
        super().__init__(broker, row.id, "harvest", intent, server)
        self._row, self._batch = row, batch

    def begin(self, call: Call) -> bool:
        nova, nova_id = self.broker.nova, str(self._row.nova_id)
        if call.action == "reset_state" and not nova.we_shelved(nova_id):
            return False
        # Somebody may have unshelved it and shelved it again since we last looked.
        is_foreign = call.action == "unshelve" and not nova.we_shelved(nova_id)
        with opened(self.broker.db) as records:
            row = records.unchanged(self._row)
            if row is None or row.asked_at != self._row.asked_at:
                return False
            if is_foreign:
                records.act("leave-shelved", row, Phase.SHELVED, OWNERS_SHELVE)
            elif not call.clears_way:
                row.asked_at = records.now
            return not is_foreign

    def create(self) -> None:
        assert self._batch is not None
        order = self.broker.vault.open(ORDER, self._batch.sealed_order)
        if order is None:
            raise ConfigError("no key in key_file opens a queued server's order; restore the file")
        spec, row = JobSpec(**json.loads(order)), self._row
        granted = delegation.stored(self.broker, self._batch.delegation_id)
        with delegation.acting(self.broker, granted) as cloud:
            made = self.broker.nova.create_for(cloud, spec, row.name, row.tag)
        self._set(nova_id=made, asked_at=None)

    def delete(self) -> None:
        server = self.broker.nova.find(str(self._row.nova_id))
        if server is not None and found_no_room(self._row, server):
            self.broker.nova.act(server.id, "delete")

    def ended(self, action: str, error: NovaGpuError | None) -> None:
        is_refused = isinstance(error, ApiError)
        # Filling a server's metadata must not exempt it.
        if action == "notify" and (error is None or error.code == "over-quota"):
            self._set(park_at=self.broker.db.clock() + self.broker.conf.gpu_harvest.notice)
        elif error is None:
            if action == "start":
                self._set(maybe_off=False)
        elif action in ("notify", "shelve") and (is_refused or isinstance(error, CloudError)):
            self._fail(Phase.RUNNING, action, error)
        elif action == "create" and is_refused:
            # Servers end and leave quota, and users sign in again; nothing else mends itself.
            can_wait = error.code in ("over-quota", delegation.SUSPENDED)
            self._fail(Phase.QUEUED if can_wait else Phase.FAILED, "boot", error)
        elif action == "unshelve" and is_refused:
            self._fail(Phase.PARKED, action, error)
        elif not (is_refused and action in ("confirm_resize", "unrescue", "withdraw")):
            raise error

    def _fail(self, phase: Phase, code: str, error: NovaGpuError) -> None:
        with opened(self.broker.db) as records:
            if (row := records.unchanged(self._row)) is not None:
                records.fail(row, phase, Reason(code, f"cannot {code} it: {error}"))

    def _set(self, **columns: object) -> None:
        with opened(self.broker.db) as records:
            row = records.unchanged(self._row)
            for name, value in columns.items() if row is not None else ():
                setattr(row, name, value)
