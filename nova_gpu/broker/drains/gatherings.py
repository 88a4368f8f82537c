"""An operator's order to gather room for a flavor."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, Sequence

from nova_gpu.broker.db.drain_tables import Drain, DrainStage
from nova_gpu.broker.drains import decide, orders
from nova_gpu.broker.drains.records import add_move, describe, in_force, new_drain, opened
from nova_gpu.broker.drains.residents import Residents
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.pools.state import read_all
from nova_gpu.broker.reservations.survey import Survey, ordinary_footprint
from nova_gpu.broker.service import Broker
from nova_gpu.clients import cloud_state
from nova_gpu.errors import ApiError
from nova_gpu.planner import gathering
from nova_gpu.planner.drains import Resident
from nova_gpu.planner.inventory import Amounts, Inventory


class Needless(NamedTuple):
    """The flavor fits on a `host` as it is, or else no moves would help."""

    host: str | None
    why: str


def gather(
    broker: Broker, survey: Survey, flavor: Any, empty_by: float | None, actor: str | None
) -> Drain | Needless:
    """Return the gathering, which is begun only if it has an `actor`."""
    footprint, inputs = ordinary_footprint(survey, flavor), survey.reading.inputs
    pools = read_all(broker.db).pools
    with broker.db.reading() as session:
        others, known = in_force(session), Residents(broker, session, inputs, pools)
        firm = orders.bookings_of(broker, session, survey.reading).firm()
    for each in others:
        if each.flavor_id == flavor.id and each.stage == DrainStage.ON:
            return each
    inventory = dataclasses.replace(inputs.inventory, firm=firm)
    if host := gathering.host_with_room(footprint, inventory):
        name = inputs.cloud.hosts[host].name
        return Needless(name, f"{flavor.name} fits on {name} as it is.")
    free = sum(gathering.free_slots(footprint, inventory, host) for host in footprint.cards)
    if free < footprint.slots:
        text = f"{flavor.name} needs {footprint.slots} slot(s), and only {free} are free in all."
        return Needless(None, text)
    search = _Search(broker, survey, known, others)
    found = search.run(flavor, inventory)
    if found is None:
        text = f"{free} slot(s) are free, but no moves would make room for {flavor.name}"
        return Needless(None, f"{text}: what is in the way cannot move, or the room is reserved.")
    row = search.as_drain(found, actor or "")
    row.flavor, row.flavor_id, row.empty_by = flavor.name, flavor.id, empty_by
    if actor is not None:
        with opened(broker.db) as records:
            if {each.id for each in in_force(records.session)} - {each.id for each in others}:
                raise ApiError(409, "changed", "a drain or a gathering has just begun; ask again")
            orders.forget_old(records)
            records.session.add(row)
            records.event("gather", flavor.name, f"{len(row.moves)} move(s) on {row.host}", actor)
    return row


class _Search:
    def __init__(
        self, broker: Broker, survey: Survey, known: Residents, others: Sequence[Drain]
    ) -> None:
        self._broker, self._survey, self._known = broker, survey, known
        self._cloud = survey.reading.inputs.cloud
        self._busy_hosts = {each.host for each in others if each.stage == DrainStage.ON}
        self._moving = {m.server_id for each in others for m in each.moves if not m.is_over}
        self._servers: dict[str, NovaServer] = {}

    def run(self, flavor: Any, inventory: Inventory) -> gathering.Gathering | None:
        nodes = {node.host.uuid: node for node in self._survey.state.nodes}
        needs, inputs = cloud_state.demand_of(flavor.to_dict()), self._known.inputs

        def fits(host: str, free: Amounts) -> bool:
            return gathering.fits_with(self._cloud, nodes[host], needs, free)

        sizes = (self._known.footprint(each).slots for each in (inputs.servers or {}).values())
        footprint, largest = inputs.footprint(flavor.id), max(sizes, default=0)
        kept = self._survey.state.reserved(needs, now=inputs.now)
        unkept = {
            host: {k: n - kept[host].get(k, 0) for k, n in self._cloud.free_by_class(host).items()}
            for host in kept.keys() & nodes.keys()
        }
        residents_of = self._residents_of
        return gathering.fewest_moves(footprint, inventory, residents_of, fits, largest, unkept)

    def as_drain(self, found: gathering.Gathering, actor: str) -> Drain:
        now, name = self._broker.db.clock(), self._cloud.hosts[found.host].name
        row = new_drain(name, self._service(found.host), actor, now)
        for key, step in found.steps.items():
            server = self._servers[key]
            move, resident = add_move(row, server, now), self._known.of(server)
            decide.name_owner(move, server, resident, self._known)
            describe(move, resident.kind, step)
            if step.target is not None:
                move.target = self._cloud.hosts[step.target].name
                move.target_service = self._service(step.target)
        return row

    def _service(self, host: str) -> str:
        name = self._cloud.hosts[host].name
        return self._survey.state.services.get(name, name)

    def _residents_of(self, host: str) -> list[Resident]:
        """A reservation's servers are left alone, and so is a host that another order has."""
        known, found = self._known, []
        is_free = self._cloud.hosts[host].name not in self._busy_hosts
        for server in self._broker.nova.on_host(self._service(host)) if is_free else ():
            needs = known.inputs.needs_of(server)
            is_spoken_for = server.id in self._moving or server.id in known.reserved
            if needs is not None and not is_spoken_for and not known.is_busy(server):
                takes = self._cloud.takes(host, needs, self._broker.supply.allocations(server.id))
                found.append(dataclasses.replace(known.of(server), host=host, takes=takes))
                self._servers[server.id] = server
        return found
