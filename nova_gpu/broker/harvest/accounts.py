"""Who holds the slots: the terms of the rule now, and the hours over time."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from typing import Iterator, Mapping, NamedTuple, Sequence

from sqlalchemy import select

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Usage
from nova_gpu.broker.db.usage_tables import DAY
from nova_gpu.broker.harvest.records import HarvestRecords
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import PlannerInputs
from nova_gpu.broker.service import Broker
from nova_gpu.broker.usage import charges
from nova_gpu.broker.usage.charges import Charge
from nova_gpu.errors import CloudError
from nova_gpu.model.request import HARVEST
from nova_gpu.model.times import timestamp
from nova_gpu.placement.activity import Activity
from nova_gpu.planner.inventory import Amounts
from nova_gpu.planner.jobs import TERMS

LOG = logging.getLogger(__name__)

ORDINARY, DESKTOP, SPARE = "ordinary", "desktop", "spare"

_TERM_OF = {DESKTOP: "desktops", SPARE: "spares", HARVEST: "harvest"}
# What ran while no broker did is not known, and nobody is charged for it.
_LONGEST_GAP_S = 900


class _Holder(NamedTuple):
    project_id: str
    priority: str
    kind: str
    slots: int
    gpus: float
    working: bool
    model: str
    servers: Sequence[NovaServer]


def read_activity(broker: Broker, seen: Mapping[str, NovaServer]) -> Mapping[str, Activity]:
    """Return how busy the servers are. If Placement fails, their hours count as unmeasured."""
    try:
        return broker.supply.activity(seen, broker.db.clock()) if seen else {}
    except CloudError as error:
        LOG.warning("Cannot read how busy the GPUs are: %s", error)
        return {}


def update(
    records: HarvestRecords,
    inputs: PlannerInputs,
    seen: Mapping[str, NovaServer],
    holds: Mapping[str, Amounts],
    every_s: float,
    activities: Mapping[str, Activity] | None = None,
) -> None:
    """Store the terms of the rule, and every so often charge the hours since the last time."""
    holders = list(_holders(inputs, seen))
    figures.replace(records.session, figures.RULE, _rule(inputs, holders, holds))
    figures.put(records.session, figures.PLANNED_AT, records.now)
    counted_at = figures.get(records.session, figures.COUNTED_AT)
    if counted_at is None or not 0 <= records.now - counted_at < every_s:
        figures.put(records.session, figures.COUNTED_AT, records.now)
        if counted_at is not None and counted_at < records.now:
            seconds = min(records.now - counted_at, _LONGEST_GAP_S)
            _charge(records, holders, seconds)
            by_server = _server_charges(inputs, holders, activities or {}, seconds)
            charges.add(records.session, DAY, timestamp(records.now)[:10], by_server)


def _holders(inputs: PlannerInputs, seen: Mapping[str, NovaServer]) -> Iterator[_Holder]:
    users: dict[str | None, str | None] = {}
    for state in inputs.this.pools:
        users.update(dict.fromkeys(row.nova_id for row in state.servers))
        users.update((each.server.nova_id, each.project_id) for each in state.leases if each.server)
    alike: dict[tuple[str, int, str, str, bool], list[NovaServer]] = defaultdict(list)
    all_needs = {}
    for server in seen.values():
        host, needs = inputs.host_of(server), inputs.needs_of(server)
        if not (host and needs) or server.status == "DELETED":
            continue
        if server.id in users:
            priority = DESKTOP if users[server.id] else SPARE
        else:
            priority = HARVEST if needs.is_harvest else ORDINARY
        project_id, all_needs[id(needs)] = users.get(server.id) or server.project_id, needs
        working = server.status == "ACTIVE" and server.task is None
        alike[host, id(needs), project_id, priority, working].append(server)
    for (host, key, project_id, priority, working), servers in alike.items():
        slots = len(servers) * inputs.cloud.footprint(all_needs[key]).slots
        for name in inputs.cloud.reached(host, all_needs[key])[:1]:
            card = inputs.cloud.cards[host][name]
            gpus, model = slots / card.total, inputs.cloud.hosts[host].cards[card.address].model
            yield _Holder(project_id, priority, card.kind, slots, gpus, working, model, servers)


def _rule(
    inputs: PlannerInputs, holders: list[_Holder], holds: Mapping[str, Amounts]
) -> dict[str, dict[str, float]]:
    terms: dict[str, Counter[str]] = defaultdict(Counter)
    for host, cards in inputs.cloud.cards.items():
        for key, card in cards.items():
            free = card.total - card.used if card.in_service else 0
            held = min(holds.get(host, {}).get(key, 0), free)
            terms[card.kind].update(ordinary=card.used, reserve=held, free=free - held)
    for holder in holders:
        if holder.priority != ORDINARY:
            # Placement was read after Nova, and has the last word on what is in use.
            slots = min(holder.slots, terms[holder.kind]["ordinary"])
            terms[holder.kind].update({"ordinary": -slots, _TERM_OF[holder.priority]: slots})
    return {kind: {term: counts[term] for term in TERMS} for kind, counts in terms.items()}


def _charge(records: HarvestRecords, holders: list[_Holder], seconds: float) -> None:
    day = timestamp(records.now)[:10]
    today = records.session.scalars(select(Usage).where(Usage.day == day))
    rows = {(row.project_id, row.priority): row for row in today}
    for project_id, priority, _, slots, gpus, *_ in holders:
        if (project_id, priority) not in rows:
            row = Usage(day=day, project_id=project_id, priority=priority)
            row.gpu_seconds = row.slot_seconds = 0
            records.session.add(row)
            rows[project_id, priority] = row
        rows[project_id, priority].gpu_seconds += gpus * seconds
        rows[project_id, priority].slot_seconds += slots * seconds
    recovered = sum(each.gpus for each in holders if each.priority == HARVEST and each.working)
    figures.add(records.session, figures.RECOVERED_GPU_S, recovered * seconds)


def _server_charges(
    inputs: PlannerInputs,
    holders: list[_Holder],
    activities: Mapping[str, Activity],
    seconds: float,
) -> Iterator[Charge]:
    leases = (lease for state in inputs.this.pools for lease in state.leases)
    users = {each.server.nova_id: (each.user_id, each.user_name) for each in leases if each.server}
    for holder in holders:
        held_s = holder.gpus * seconds / len(holder.servers)
        for server in holder.servers:
            owner = "" if holder.priority == SPARE else server.user_id
            user_id, user_name = users.get(server.id, (owner, ""))
            activity = activities.get(server.id)
            yield Charge(
                holder.project_id,
                user_id,
                server.id,
                holder.model[:64],
                server.name[:255],
                user_name,
                held_s,
                held_s if activity else 0,
                held_s * activity.busy_ratio if activity else 0,
            )
