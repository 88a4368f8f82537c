"""What one pass knows, and what a kind of claim must provide to take part in its plan."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Collection, Iterable, Mapping, NamedTuple

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Harvested
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools.state import PoolState
from nova_gpu.broker.service import Broker
from nova_gpu.broker.shapes import cards
from nova_gpu.capacity.fitting import FlavorNeeds
from nova_gpu.clients import cloud_state
from nova_gpu.errors import ExtraSpecError
from nova_gpu.planner.claims import Claim, Plan, PlanSettings, Rank
from nova_gpu.planner.cloud_inventory import CloudInventory
from nova_gpu.planner.inventory import UNKNOWN, Footprint, Inventory, MeasuredDurations


@dataclass(frozen=True)
class Pass:
    """What the loop has read. The pools' `nova_servers` are by the ID of our row.

    A step was under way for each of the `busy` rows, so what Nova showed of them may be old.
    `halted_by` says why the broker does nothing of its own accord.
    """

    nova_servers: Mapping[str, NovaServer]
    busy: Collection[str]
    halted_by: str | None
    pools: list[PoolState] = field(default_factory=list)


class Waiting(NamedTuple):
    """A server in the waiting line, which Nova has not yet given a host."""

    row: Harvested
    footprint: Footprint
    flavor_id: str


class Claimant:
    """One kind of claim in the broker. `planning.CLAIMANTS` lists them, and each is made once."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker

    def is_due(self, this: Pass) -> bool:
        """Return whether it needs a plan in this pass. This must be quick."""
        return False

    def look(self, this: Pass) -> None:
        """Read its own servers from Nova. While this is slow or fails, the others are planned."""

    def claims(self, inputs: PlannerInputs) -> Iterable[Claim]:
        """Return its claims, with IDs that no other kind uses."""
        raise NotImplementedError

    def record(self, inputs: PlannerInputs, plan: Plan) -> Iterable[Tracked]:
        """Store the plan's actions on its own claims, and return the servers to act on."""
        return ()


class PlannerInputs:
    """The inventory and the claims of one plan. Unless it `is_whole`, some of them are missing.

    Harvesting adds everyone's GPU `servers`, and those in the waiting `line`.

    Nova is read before Placement. In that order a server that changes meanwhile can keep a slot
    idle for a pass, but never has another one parked.
    """

    def __init__(
        self,
        broker: Broker,
        this: Pass,
        state: cloud_state.CloudState,
        previous: CloudInventory | None,
        is_whole: bool,
    ) -> None:
        self.this = this
        self.is_whole = is_whole
        self.published_holds = state.holds
        self.now = broker.db.clock()
        self.published_floors = state.floors
        self.services = state.services
        self.claims: list[Claim] = []
        self.servers: Mapping[str, NovaServer] | None = None
        self.line: list[Waiting] = []
        self.cloud = CloudInventory(state.nodes, previous)
        conf = broker.conf.gpu_harvest
        self.settings = PlanSettings(
            conf.notice, conf.min_run_minutes * 60, conf.turn_minutes * 60, conf.reserve_percent
        )
        with broker.db.reading() as session:
            self._took_s = figures.durations(session)
            self.shapes = cards.records(session) if self.cloud.has_shapes else {}
        is_halted = this.halted_by is not None or conf.dry_run
        changeable = list(cards.changeable(self.cloud, self.shapes, is_halted, self.now))
        park_s = self._took_s.get((figures.PARK_S, ""), MeasuredDurations.park_s)
        durations = MeasuredDurations(
            park_s,
            parallel_boots=broker.conf.gpu_broker.parallel_boots,
            change_s=self._took_s.get((figures.CHANGE_S, ""), cards.CHANGE_S) if changeable else 0,
        )
        self.inventory = Inventory(self.cloud.free, self.cloud.slots, durations, {}, changeable)
        self._flavors = {flavor.id: flavor for flavor in state.flavors}
        self._needs: dict[object, FlavorNeeds | None] = {}
        self._copies: dict[object, list[tuple[Mapping[str, Any], FlavorNeeds | None]]] = {}

    @property
    def lent_kinds(self) -> set[str]:
        """The kinds of slot that the harvest servers among the claims so far have or want."""
        lent = {claim.footprint for claim in self.claims if claim.rank is Rank.HARVEST}
        return {footprint.kind for footprint in lent if footprint is not UNKNOWN}

    def durations_of(self, pool: str) -> MeasuredDurations:
        boot_s = self._took_s.get((figures.BOOT_S, pool)) or MeasuredDurations.boot_s
        return dataclasses.replace(self.inventory.durations, boot_s=boot_s)

    def footprint(self, flavor_id: str, from_volume: bool = False) -> Footprint:
        """Return what a server of the flavor takes. It is UNKNOWN if no agent reports its GPUs."""
        key = flavor_id, from_volume
        if key not in self._needs:
            flavor = self._flavors.get(flavor_id)
            self._needs[key] = _needs(flavor.to_dict(), from_volume) if flavor else None
        needs = self._needs[key]
        return self.cloud.footprint(needs) if needs else UNKNOWN

    def needs_of(self, server: NovaServer) -> FlavorNeeds | None:
        """Return what the server's own copy of its flavor asks for. Most share it with many."""
        flavor, from_volume = server.flavor, not server.image_id
        known = self._copies.setdefault((flavor.get("original_name"), from_volume), [])
        for copy, needs in known:
            if copy == flavor:
                return needs
        known.append((flavor, _needs(flavor, from_volume) if "vcpus" in flavor else None))
        return known[-1][1]

    def host_of(self, server: NovaServer | None) -> str | None:
        """Nova sometimes goes on naming the last node of a server that it has offloaded."""
        if server is None or server.hosted_since(self.now) is None:
            return None
        return self.cloud.by_name.get(server.node or "")


def _needs(flavor: Mapping[str, Any], from_volume: bool) -> FlavorNeeds | None:
    try:
        return cloud_state.demand_of(flavor, from_volume)
    except ExtraSpecError:
        return None
