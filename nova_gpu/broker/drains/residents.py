"""A host's servers in the planner's terms: what each is, and which ways are closed to it."""

from __future__ import annotations

from typing import Iterator, Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.drain_tables import Move
from nova_gpu.broker.db.research_tables import LimitedServer, Reservation
from nova_gpu.broker.db.tables import Harvested, Stage
from nova_gpu.broker.drains.desktops import Pooled
from nova_gpu.broker.executor import stuck
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import PlannerInputs
from nova_gpu.broker.pools.state import PoolState
from nova_gpu.broker.service import Broker
from nova_gpu.model.request import Policy, is_harvest
from nova_gpu.planner.claims import Claim, Rank
from nova_gpu.planner.drains import Kind, Resident, Way
from nova_gpu.planner.inventory import UNKNOWN, Footprint

_LIVE_MIGRATABLE = "HW_PCI_LIVE_MIGRATABLE"
# The states in which Nova accepts each call.
_STATUSES = {
    Way.LIVE: ("ACTIVE", "PAUSED"),
    Way.COLD: ("ACTIVE", "SHUTOFF"),
    Way.SHELVE: ("ACTIVE", "SHUTOFF", "PAUSED", "SUSPENDED", "SHELVED"),
}
_UNTOUCHED = {
    "ERROR": "it is in ERROR; repair or delete it",
    "RESCUE": "it is in rescue; unrescue it",
    "VERIFY_RESIZE": "its resize awaits its owner; confirm or revert it",
}


class Residents:
    """Reads the database when it is made, and never calls the cloud."""

    def __init__(
        self, broker: Broker, session: Session, inputs: PlannerInputs, pools: Sequence[PoolState]
    ) -> None:
        self.inputs = inputs
        self.pooled: dict[str | None, Pooled] = {}
        for state in pools:
            leases = {lease.server_id: lease for lease in state.leases}
            self.pooled.update(
                {r.nova_id: Pooled(state, r, leases.get(r.id)) for r in state.servers}
            )
        lent = select(Harvested).where(~Harvested.in_line, Harvested.nova_id.is_not(None))
        self.jobs = {row.nova_id: row for row in session.scalars(lent)}
        members = select(LimitedServer.id, Reservation.name).where(
            LimitedServer.reservation_id == Reservation.id, Reservation.ends_at > inputs.now
        )
        self.reserved = {row.id: row.name for row in session.execute(members)}
        self._parks = not broker.conf.gpu_harvest.dry_run

    def of(self, server: NovaServer, move: Move | None = None, may_break: bool = False) -> Resident:
        """Unless a reservation `may_break`, no server of one is shelved."""
        refusals = {Way(way): text for way, text in (move.refusals if move else {}).items()}
        obstacles = {**refusals, **self._obstacles(server)}
        if server.id in self.reserved and not may_break:
            name = self.reserved[server.id]
            obstacles.setdefault(Way.SHELVE, f"shelving it would break the reservation {name}")
        return Resident(
            id=server.id,
            kind=self._kind(server),
            footprint=self.footprint(server),
            host=self.inputs.host_of(server),
            obstacles=obstacles,
            likely_live=self._is_likely_live(server),
            is_off=server.status in ("SHUTOFF", "SHELVED"),
        )

    def footprint(self, server: NovaServer) -> Footprint:
        needs = self.inputs.needs_of(server)
        return self.inputs.cloud.footprint(needs) if needs else UNKNOWN

    def lent(self) -> Iterator[Claim]:
        """Yield the harvest servers that could be parked, as if each were on its first card."""
        for server in (self.inputs.servers or {}).values():
            host = self.inputs.host_of(server)
            if host and self._kind(server) is Kind.HARVEST:
                own = self.footprint(server)
                yield Claim(server.id, "", own, Rank.HARVEST, host=host, takes=own.on(host))

    def gives_up_ephemeral(self, server: NovaServer) -> bool:
        pooled = self.pooled.get(server.id)
        return pooled is not None and pooled.state.spec.discard_ephemeral

    def is_busy(self, server: NovaServer) -> bool:
        pooled = self.pooled.get(server.id)
        is_assigning = pooled is not None and pooled.row.stage == Stage.ASSIGNING
        return is_assigning or server.task is not None or server.status == "BUILD"

    def _kind(self, server: NovaServer) -> Kind:
        if pooled := self.pooled.get(server.id):
            return Kind.SPARE if pooled.is_spare else Kind.DESKTOP
        is_lent = self._parks and is_harvest(server.extra_specs) and server.can_be_shelved
        is_sound = server.status != "ERROR" and not server.is_out_of_reach
        if is_lent and is_sound and self.footprint(server) is not UNKNOWN:
            return Kind.HARVEST
        return Kind.SERVER

    def _obstacles(self, server: NovaServer) -> Mapping[Way, str]:
        if (why := self._why_untouched(server)) is not None:
            return dict.fromkeys(_STATUSES, why)
        status = "ACTIVE" if self.is_busy(server) else server.status
        found = {way: f"it is {status}" for way, own in _STATUSES.items() if status not in own}
        if server.has_vtpm:
            found[Way.COLD] = "only its owner's token opens its vTPM on another host"
        if why := server.why_not_shelved(self.gives_up_ephemeral(server)):
            found[Way.SHELVE] = why
        needs = self.inputs.needs_of(server)
        if needs is not None and needs.constraints.policy is Policy.SPREAD:
            found[Way.RESEAT] = "its flavor asks for the emptiest card"
        return found

    def _why_untouched(self, server: NovaServer) -> str | None:
        if server.is_out_of_reach:
            return "its host is down, so it can only be evacuated"
        if stuck.is_stuck(server, self.inputs.now):
            return f"Nova has left it in the task {server.task}"
        # Nova would let an admin past the lock.
        if server.is_locked:
            return "it is locked; unlock it"
        return None if server.task else _UNTOUCHED.get(server.status)

    def _is_likely_live(self, server: NovaServer) -> bool:
        """A PCI device moves live only if Nova's settings said that it can."""
        needs, host = self.inputs.needs_of(server), self.inputs.host_of(server)
        if needs is None or not any(want.by_alias for want in needs.wants):
            return True
        providers = self.inputs.cloud.hosts[host].providers.values() if host else ()
        return any(_LIVE_MIGRATABLE in provider.traits for provider in providers)
