"""An operator's orders to drain a host and to return it."""

from __future__ import annotations

import dataclasses
from typing import Mapping, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.drain_tables import Drain, DrainStage, MovePhase
from nova_gpu.broker.db.research_tables import Reservation
from nova_gpu.broker.drains import decide, readiness, reading
from nova_gpu.broker.drains.records import Records, add_move, describe, in_force, new_drain, opened
from nova_gpu.broker.drains.residents import Residents
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import PlannerInputs
from nova_gpu.broker.pools.state import read_all
from nova_gpu.broker.reservations import reading as reservations
from nova_gpu.broker.reservations.reading import Reading
from nova_gpu.broker.reservations.survey import Survey
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, CloudError
from nova_gpu.model.cloud import GpuHost
from nova_gpu.model.times import timestamp
from nova_gpu.planner import drains
from nova_gpu.planner.drains import Step, Way
from nova_gpu.planner.reservations import Bookings

# For how long one that is over is still shown.
SHOWN_S = 86400


class Order(NamedTuple):
    host: str
    reason: str | None = None
    empty_by: float | None = None
    may_break: bool = False
    is_dry: bool = False


def find(session: Session, name: str) -> Drain | None:
    """Return the host's latest drain."""
    named = (Drain.host == name) | (Drain.service == name)
    query = select(Drain).where(named, Drain.flavor.is_(None))
    return session.scalar(query.order_by(Drain.created_at.desc()).limit(1))


def not_drained(name: str) -> ApiError:
    message = (
        f"{name} is not drained; `nova-gpu host status` lists those that are. If Nova has it "
        f"disabled for `{reading.DISABLED_FOR}`, as after a restore, drain it and then return it"
    )
    return ApiError(404, "not-drained", message)


def drain(broker: Broker, survey: Survey, order: Order, actor: str) -> Drain:
    """Begin a drain, or change one and try again what it has left. A dry one is not stored."""
    node, service = _named(broker, order.host)
    servers, pools = broker.nova.on_host(service), read_all(broker.db).pools
    after = _without(broker, survey, node)
    with opened(broker.db) as records:
        now, session = records.now, records.session
        stored = find(session, node)
        stored = stored if stored is not None and stored.stage != DrainStage.OVER else None
        row = new_drain(node, service, actor, now) if order.is_dry or stored is None else stored
        if stored is None or not stored.is_on:
            row.cards = readiness.cards_in_service(_host(survey, node))
            row.empty_by, row.may_break, row.reason, row.note = None, False, "", ""
            row.actor, row.created_at = actor, now
            row.enter(DrainStage.ON, now)
        is_rescheduled = order.empty_by not in (None, row.empty_by)
        row.empty_by = order.empty_by or row.empty_by
        row.reason = row.reason if order.reason is None else order.reason
        known = Residents(broker, session, after.inputs, pools)
        steps, broken = _foresee(broker, session, survey.reading, after, known, servers)
        news = [text for text in broken if text not in row.broken or not row.may_break]
        if news and not (order.may_break or order.is_dry):
            raise ApiError(
                409,
                "breaks-reservation",
                f"draining {node} would break {'; and '.join(news)}. Have it changed, or go on "
                "with --break-reservations",
            )
        row.broken, row.may_break = broken, row.may_break or order.may_break
        gatherings = [] if order.is_dry else _call_off_gatherings(records, node, actor)
        taken = {move.server_id for each in gatherings for move in each.moves if move.is_on_host}
        for server in (each for each in servers if each.id not in taken):
            move = add_move(row, server, now)
            if move.is_unbegun:
                resident, step = known.of(server), steps[server.id]
                decide.name_owner(move, server, resident, known)
                describe(move, resident.kind, step)
                move.refusals, move.due_at = {}, None if is_rescheduled else move.due_at
                is_told = step.disturbs and move.due_at is not None
                phase = MovePhase.NOTICED if is_told else MovePhase.WAITING
                move.enter(MovePhase.LEFT if step.way is Way.STAY else phase, now)
        if order.is_dry:
            return row
        forget_old(records)
        session.add(row)
        by = f"to be empty by {timestamp(row.empty_by)}" if row.empty_by else ""
        told = filter(None, [row.reason, by, *(f"it breaks {text}" for text in broken)])
        records.event("drain", node, "; ".join(told), actor)
    _switch(broker, row)
    return row


def give_back(broker: Broker, name: str, is_forced: bool, actor: str) -> Drain:
    """End a drain. The loop then brings back what it has shelved."""
    with broker.db.reading() as session:
        read = find(session, name)
    if read is None:
        raise not_drained(name)
    if not read.is_on:
        return read
    service = broker.nova.services.service(read.service)
    faults = _faults(broker, read, is_up=service is not None and service.is_up)
    if faults and not is_forced:
        raise ApiError(
            409,
            "host-not-ready",
            f"{read.host} is not ready: {'; '.join(faults)}. Run `nova-gpu doctor` there, or "
            "return it as it is with --force",
        )
    why = service.disabled_for if service else None
    with opened(broker.db) as records:
        row = records.session.get_one(Drain, read.id)
        row.enter(DrainStage.RETURNING, records.now)
        if why is not None and not why.startswith(reading.DISABLED_FOR):
            row.note = (
                f"{row.host} stays disabled, since that was not the drain's doing"
                f"{f' ({why})' if why else ''}. To enable it, run `openstack compute service set "
                f"--enable {row.service} nova-compute`."
            )
        forced = f"in spite of: {'; '.join(faults)}" if faults else ""
        records.event("return", row.host, " ".join(filter(None, [forced, row.note])), actor)
    _switch(broker, row)
    return row


def forget_old(records: Records) -> None:
    is_old = Drain.stage == DrainStage.OVER.value, Drain.changed_at < records.now - SHOWN_S
    for row in records.session.scalars(select(Drain).where(*is_old)).all():
        records.session.delete(row)


def _switch(broker: Broker, row: Drain) -> None:
    """The order stands even if Nova cannot be reached, since the loop does this too.

    The note of that is for the answer alone, and is not stored.
    """
    try:
        reading.keep_switched(broker.nova, row)
    except CloudError as error:
        verb = "disabled" if row.is_on else "enabled"
        row.note = f"{row.host} is not {verb} yet, and the broker goes on trying: {error}"


def _named(broker: Broker, name: str) -> tuple[str, str]:
    known = broker.nova.services.services_by_node()
    found = [pair for pair in known.items() if name == pair[0]]
    found = found or [
        pair for pair in known.items() if name in (pair[1], pair[0].partition(".")[0])
    ]
    if len(found) != 1:
        what = "several compute hosts are" if found else "no compute host is"
        message = f"{what} called {name!r}; give a name from `openstack hypervisor list`"
        raise ApiError(404, "no-such-host", message)
    if list(known.values()).count(found[0][1]) > 1:
        message = f"the nova-compute of {name} has other nodes, and would be disabled for them all"
        raise ApiError(409, "shared-service", message)
    return found[0]


def _host(survey: Survey, node: str) -> GpuHost | None:
    return next((each.host for each in survey.state.nodes if each.host.name == node), None)


def _faults(broker: Broker, row: Drain, is_up: bool) -> list[str]:
    found = {} if is_up else {"its nova-compute is down": "host-down"}
    try:
        nodes = broker.supply.survey().nodes
    except CloudError as error:
        found[f"its cards cannot be read: {error}"] = "cloud-unreadable"
    else:
        host = next((each.host for each in nodes if each.host.name == row.host), None)
        found.update(readiness.faults(host, row.cards, broker.db.clock()))
    return [f"{text} ({code})" for text, code in found.items()]


def _without(broker: Broker, survey: Survey, node: str) -> Reading:
    """Return the cloud as it will be once the host is disabled."""
    before = survey.reading.inputs
    nodes = [
        dataclasses.replace(each, barred="host-disabled") if each.host.name == node else each
        for each in survey.state.nodes
    ]
    state = dataclasses.replace(survey.state, nodes=nodes)
    inputs = PlannerInputs(broker, before.this, state, before.cloud, True)
    inputs.servers = before.servers
    return Reading(broker, inputs)


def bookings_of(broker: Broker, session: Session, read: Reading) -> Bookings:
    stored = read.bookings(reservations.unsettled(session), reservations.members(session))
    return Bookings(read.stock, stored, reservations.settings_of(broker), read.inputs.now)


def _foresee(
    broker: Broker,
    session: Session,
    before: Reading,
    after: Reading,
    known: Residents,
    servers: list[NovaServer],
) -> tuple[Mapping[str, Step], list[str]]:
    """Return each server's step, and a description of each reservation that would be broken."""
    was, will_be = bookings_of(broker, session, before), bookings_of(broker, session, after)
    inventory = dataclasses.replace(after.inputs.inventory, firm=will_be.firm())
    residents = [known.of(server) for server in servers]
    steps = drains.steps(residents, inventory, (), list(known.lent()))
    # Those that only their reservation keeps on the host are shelved if the operator says so.
    shelved = {
        server.id
        for server in servers
        if steps[server.id].way is Way.STAY
        and Way.SHELVE not in known.of(server, None, True).obstacles
    }
    for resident in (each for each in residents if each.id in shelved):
        steps[resident.id] = resident.step(Way.SHELVE, drains.NO_ROOM)
    members, broken = reservations.members(session), []
    for old, new in zip(was.all, will_be.all):
        lost = max(new.lacking - old.lacking, 0) + len(
            shelved.intersection(members.get(old.id, ()))
        )
        if lost and new.end > will_be.now:
            row = session.get_one(Reservation, old.id)
            broken.append(
                f"the reservation {row.name} ({row.id}) of project {row.project_id}, which would "
                f"lose {lost} of its {row.count} {row.flavor} from {timestamp(row.starts_at)} to "
                f"{timestamp(row.ends_at)}"
            )
    return steps, broken


def _call_off_gatherings(records: Records, node: str, actor: str) -> list[Drain]:
    found = [each for each in in_force(records.session) if each.flavor and each.host == node]
    for each in (each for each in found if each.is_on):
        decide.give_up(records, each, f"{node} is being drained", actor)
    return found
