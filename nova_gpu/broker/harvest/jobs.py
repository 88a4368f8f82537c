"""Each harvest server, or wish for one, as a claim."""

from __future__ import annotations

import math
from typing import Any, Iterator, Mapping, Sequence

from nova_gpu.broker.db.tables import Batch, Harvested
from nova_gpu.broker.executor import stuck
from nova_gpu.broker.harvest import follow
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import PlannerInputs, Waiting
from nova_gpu.broker.service import Broker
from nova_gpu.planner.claims import Claim, Rank, State, Yields
from nova_gpu.planner.inventory import UNKNOWN, unmeasured_park_s
from nova_gpu.planner.jobs import Phase

_CAN_SHELVE = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED", "VERIFY_RESIZE", "RESCUE")
# After this, a slot that should be coming free is no longer counted on.
_PARK_PATIENCE_S = 900
_STATES = {
    Phase.QUEUED.value: State.WANTED,
    Phase.STARTING.value: State.COMING,
    Phase.RUNNING.value: State.RUNNING,
    Phase.NOTICED.value: State.NOTICED,
    Phase.PARKING.value: State.LEAVING,
    Phase.PARKED.value: State.PARKED,
    Phase.RESUMING.value: State.COMING,
}


class JobClaims:
    """Makes the claims. It asks Placement what a server holds only when that may have changed."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._allocations: dict[str, tuple[object, Mapping[str, Any]]] = {}
        self._providers: dict[str, set[str]] = {}
        self._reshaped: set[str] = set()
        self._finish_s = 0.0

    def read_allocations(self, rows: Sequence[Harvested], seen: Mapping[str, NovaServer]) -> None:
        known = self._allocations = {k: each for k, each in self._allocations.items() if k in seen}
        for row in rows:
            server = seen.get(row.nova_id or "")
            if server is not None and server.node:
                facts = server.node, server.status, server.updated_at, row.since
                before, held = known.get(server.id, (None, {}))
                # One that is being parked may have lost its slot at any moment.
                if before != facts or not held or server.task is not None:
                    known[server.id] = facts, self._broker.supply.allocations(server.id)

    def of(
        self,
        inputs: PlannerInputs,
        rows: Sequence[Harvested],
        seen: Mapping[str, NovaServer],
        batches: Mapping[str, Batch],
    ) -> Iterator[Claim]:
        self._finish_s = self._broker.conf.gpu_harvest.finish_minutes * 60
        # Nova moves allocations to new providers when it reshapes a host's inventory.
        before = self._providers
        self._providers = {k: set(host.providers) for k, host in inputs.cloud.hosts.items()}
        self._reshaped = {k for k, each in self._providers.items() if before.get(k, each) != each}
        # What Nova refused of one queued job, such as for quota, it would refuse of the next.
        refused: dict[str, float] = {}
        rows = [row for row in rows if not row.in_line]
        for row in (row for row in rows if row.phase == Phase.QUEUED and row.failures):
            refused[row.project_id] = max(refused.get(row.project_id, 0), row.retry_at)
        for row in rows:
            server, batch = seen.get(row.nova_id or ""), batches.get(row.batch_id or "")
            if server is not None:
                if claim := self._of_server(inputs, row, server):
                    yield claim
            elif batch and row.phase in (Phase.QUEUED, Phase.STARTING):
                yield Claim(
                    id=row.id,
                    owner=row.project_id,
                    footprint=inputs.footprint(batch.flavor_id, batch.volume_backed),
                    rank=Rank.HARVEST,
                    state=_STATES[row.phase],
                    since=row.since,
                    start=refused.get(row.project_id, 0),
                    in_doubt=row.project_id in refused,
                )

    def _of_server(self, inputs: PlannerInputs, row: Harvested, server: NovaServer) -> Claim | None:
        needs, host, now = inputs.needs_of(server), inputs.host_of(server), inputs.now
        footprint = inputs.cloud.footprint(needs) if needs else UNKNOWN
        state = _state(inputs, row, server, host)
        if needs is None or footprint is UNKNOWN or state is None:
            return None
        # Nobody is parked again and again for a server that Nova cannot place.
        unplaceable = state is State.PARKED and row.failures > 1
        can_shelve = server.status in _CAN_SHELVE and server.task is None and server.can_be_shelved
        held = self._allocations[server.id][1] if host else {}
        usual_s = inputs.inventory.durations.park_s
        if host in self._reshaped:
            self._allocations[server.id] = None, held
        return Claim(
            id=row.id,
            owner=row.project_id,
            footprint=footprint,
            rank=Rank.HARVEST,
            since=row.changed_at if unplaceable else row.since,
            start=row.retry_at,
            state=state,
            yields=Yields.BY_SHELVING if can_shelve else Yields.NEVER,
            host=host,
            takes=inputs.cloud.takes(host, needs, held) if host else {},
            notice_ends_at=math.inf if row.park_at is None else row.park_at,
            # Until it has been measured: one on a volume has no disk to upload.
            park_s=row.park_s or (unmeasured_park_s(usual_s) if server.image_id else 0),
            stopped=is_stopped(row, server),
            nearly_done=follow.is_nearly_done(row, server, self._finish_s, now),
            in_doubt=unplaceable,
        )


def waiting(
    inputs: PlannerInputs,
    rows: Sequence[Harvested],
    seen: Mapping[str, NovaServer],
    batches: Mapping[str, Batch],
) -> Iterator[Waiting]:
    """Yield those of the waiting line that could boot, or are booting, and have no host yet."""
    for row in (row for row in rows if row.in_line and row.batch_id in batches):
        server, batch = seen.get(row.nova_id or ""), batches[str(row.batch_id)]
        if row.phase != Phase.FAILED and not (server and server.node):
            yield Waiting(
                row, inputs.footprint(batch.flavor_id, batch.volume_backed), batch.flavor_id
            )


def is_stopped(row: Harvested, server: NovaServer) -> bool:
    """Return whether its owner, and not the broker, stopped or shelved it."""
    return row.phase == Phase.SHELVED or (server.status == "SHUTOFF" and not row.maybe_off)


def _state(
    inputs: PlannerInputs, row: Harvested, server: NovaServer, host: str | None
) -> State | None:
    """Return None for a server that the plan can neither count on nor act on."""
    state = _STATES.get(row.phase)
    if row.phase == Phase.SHELVED and host:
        # Nova has not offloaded it, so it keeps its slot as a stopped server does.
        return State.LEAVING if server.task == "shelving_offloading" else State.RUNNING
    if state is State.LEAVING:
        patience_s = max(_PARK_PATIENCE_S, 3 * inputs.inventory.durations.park_s)
        return state if inputs.now - row.changed_at <= patience_s else None
    if state is State.PARKED and server.task is not None:
        state = State.COMING  # Its owner is unshelving it.
    if state is State.COMING and (server.status == "ERROR" or stuck.is_stuck(server, inputs.now)):
        return None
    return state
