"""What the cloud and the database show in one pass, in the terms that the policy takes."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Mapping

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Batch, Event, Harvested, Server, Stage
from nova_gpu.broker.harvest import follow
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools import sizing
from nova_gpu.broker.pools.state import PoolState, read_in
from nova_gpu.broker.service import Broker
from nova_gpu.capacity.fitting import FlavorNeeds
from nova_gpu.clients import cloud_state
from nova_gpu.errors import ExtraSpecError
from nova_gpu.planner import lookahead
from nova_gpu.planner.inventory import Inventory
from nova_gpu.planner.jobs import Footprint, HarvestSettings, Job, Phase, SlotShortfall
from nova_gpu.planner.lookahead import MeasuredDurations, Readiness

_CAN_SHELVE = ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED", "VERIFY_RESIZE", "RESCUE")
# After these, a slot that should be coming free is no longer counted on.
_PARK_PATIENCE_S = 900
_DELETE_PATIENCE_S = 60


class PlannerInputs:
    """The servers must have been read before the survey, and the pools are read after it.

    In that order a server that changes meanwhile can keep a slot idle for a pass, but never has
    another one parked.
    """

    def __init__(
        self,
        broker: Broker,
        seen: Mapping[str, NovaServer],
        surveyed: cloud_state.CloudState,
        previous: PlannerInputs | None,
    ) -> None:
        self.seen = seen
        self.inventory: Inventory = Inventory(
            surveyed.nodes, previous.inventory if previous else None
        )
        self.now = broker.db.clock()
        conf = broker.conf.gpu_harvest
        self.terms = HarvestSettings(
            conf.notice, conf.min_run_minutes * 60, conf.turn_minutes * 60, conf.reserve_percent
        )
        self._broker = broker
        with broker.db.reading() as session:
            self._park_s = figures.get(session, figures.PARK_S) or MeasuredDurations.park_s
        self._patience_s = max(_PARK_PATIENCE_S, 3 * self._park_s)
        self._needs: dict[object, FlavorNeeds | None] = {}
        self._flavors = {flavor.id: flavor for flavor in surveyed.flavors}

    def demand_of(self, server: NovaServer) -> FlavorNeeds | None:
        """Return what the server takes. Most servers share their copy of a flavor with many."""
        key = repr(server.flavor), not server.image_id
        if key not in self._needs:
            self._needs[key] = _demand(server.flavor, key[1]) if "vcpus" in server.flavor else None
        return self._needs[key]

    def host_of(self, server: NovaServer | None) -> str | None:
        return self.inventory.by_name.get(server.node or "") if server else None

    def queued(
        self, row: Harvested, batch: Batch | None, refused_until: float | None
    ) -> Job | None:
        footprint = batch and self._footprint(batch.flavor_id, batch.volume_backed)
        if not footprint:
            return None
        job = Job(row.id, row.project_id, Phase(row.phase), row.since, footprint)
        if refused_until is None:
            return job
        return dataclasses.replace(job, retry_at=refused_until, in_doubt=True)

    def job(self, row: Harvested, server: NovaServer, allocations: Mapping[str, Any]) -> Job | None:
        demand, host, phase = self.demand_of(server), self.host_of(server), Phase(row.phase)
        footprint = demand and self.inventory.footprint(demand)
        if not demand or not footprint or (phase is Phase.SHELVED and not host):
            return None
        if phase is Phase.SHELVED:
            # Nova has not offloaded it, so it keeps its slot as a stopped server does.
            phase = Phase.PARKING if server.task == "shelving_offloading" else Phase.RUNNING
        if phase is Phase.PARKED and server.task is not None:
            phase = Phase.RESUMING  # By its owner.
        if row.phase == Phase.PARKING and self.now - row.changed_at > self._patience_s:
            return None
        finish_s = self._broker.conf.gpu_harvest.finish_minutes * 60
        # Nobody is parked again and again for a server that Nova cannot place.
        unplaceable = phase is Phase.PARKED and row.failures > 1
        return Job(
            id=row.id,
            project=row.project_id,
            phase=phase,
            since=row.changed_at if unplaceable else row.since,
            footprint=footprint,
            host=host,
            takes=self.inventory.takes(host, demand, allocations) if host else {},
            volume_backed=not server.image_id,
            stopped=is_stopped(row, server),
            can_shelve=server.status in _CAN_SHELVE
            and server.task is None
            and not server.would_lose_a_disk()
            and "hw:tpm_version" not in server.extra_specs,
            nearly_done=follow.is_nearly_done(row, server, finish_s, self.now),
            retry_at=row.retry_at,
            in_doubt=unplaceable,
        )

    def needs(
        self, session: Session, kinds: set[str]
    ) -> tuple[list[SlotShortfall], dict[str, Readiness]]:
        """A pool gets ready sooner only if its slots are of one of the `kinds` that are lent."""
        needs, readiness = [], {}
        boot_s = figures.subjects(session, figures.BOOT_S)
        all_logins = functools.cache(functools.partial(_logins, session))

        def logins_of(pool: str, since: float, until: float) -> list[float]:
            return all_logins(since, until).get(pool, [])

        states = read_in(self._broker.db, session).pools
        for pool_state in (each for each in states if not each.pool.closing):
            spec, timetable = pool_state.spec, sizing.timetable_of(pool_state.spec)
            footprint = self._footprint(spec.flavor, bool(spec.boot_volume_gb))
            if footprint is None:
                continue
            pace, ready = self._pace(boot_s.get(spec.name, {}).get("")), Readiness()
            if footprint.kind in kinds:
                logins = functools.partial(logins_of, spec.name)
                ready = lookahead.readiness(timetable, logins, pace, self.terms, self.now)
                readiness[spec.name] = ready
            demand = functools.partial(lookahead.demand, spec, timetable, ready, self.now)
            need = lookahead.need(spec, footprint, pool_state.counts(), demand, pace, self.terms)
            needs.append(self._corrected(need, pool_state))
        return needs, readiness

    def _corrected(self, need: SlotShortfall, pool_state: PoolState) -> SlotShortfall:
        most = max(need.waiting + need.soon - sum(map(self._is_leaving, pool_state.servers)), 0)
        if pool_state.pool.failures:
            most = min(most, 1)  # One boot shows whether the trouble is over.
        waiting = min(need.waiting, most)
        later = need.waiting + need.soon + need.later - most
        later = 0 if pool_state.pool.failures else later
        unplaced = sum(
            server.stage in (Stage.BOOTING, Stage.WAKING) and not self._is_placed(server)
            for server in pool_state.servers
        )
        return dataclasses.replace(
            need, waiting=waiting, soon=most - waiting, later=later + unplaced
        )

    def _is_placed(self, server: Server) -> bool:
        return self.host_of(self.seen.get(server.nova_id or "")) is not None

    def _is_leaving(self, server: Server) -> bool:
        recently = self.now - server.changed_at < _DELETE_PATIENCE_S
        return server.stage == Stage.DELETING and recently and self._is_placed(server)

    def _footprint(self, flavor_id: str, from_volume: bool) -> Footprint | None:
        flavor = self._flavors.get(flavor_id)
        demand = _demand(flavor.to_dict(), from_volume) if flavor else None
        return self.inventory.footprint(demand) if demand else None

    def _pace(self, boot_s: float | None) -> MeasuredDurations:
        return MeasuredDurations(
            self._park_s,
            boot_s or MeasuredDurations.boot_s,
            self._broker.conf.gpu_broker.parallel_boots,
        )


def is_stopped(row: Harvested, server: NovaServer) -> bool:
    """By its owner's will."""
    return row.phase == Phase.SHELVED or (server.status == "SHUTOFF" and not row.maybe_off)


def _logins(session: Session, since: float, until: float) -> dict[str, list[float]]:
    """Return the times of each pool's logins, oldest first.

    Each user counts once, or one who asks again and again would empty the cloud.
    """
    asked = Event.action == "request", Event.at.between(since, until)
    latest = select(Event.pool, func.max(Event.at)).where(*asked).group_by(Event.pool, Event.actor)
    found: dict[str, list[float]] = {}
    for pool, at in sorted(session.execute(latest), key=lambda row: row[1]):
        found.setdefault(str(pool), []).append(at)
    return found


def _demand(flavor: Mapping[str, Any], from_volume: bool) -> FlavorNeeds | None:
    try:
        return cloud_state.demand_of(flavor, from_volume)
    except ExtraSpecError:
        return None
