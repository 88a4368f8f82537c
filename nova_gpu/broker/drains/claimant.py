"""The part in a plan of drains and gatherings: who yields, the room elsewhere, and the moves."""

from __future__ import annotations

import dataclasses
import logging
from typing import Iterator

from sqlalchemy import select

from nova_gpu.broker.db.drain_tables import Drain, DrainStage, Move, MovePhase
from nova_gpu.broker.drains import decide, desktops, follow, reading, tracked
from nova_gpu.broker.drains.reading import Seen
from nova_gpu.broker.drains.records import IS_IN_FORCE, Records, cause_of, in_force, opened
from nova_gpu.broker.drains.residents import Residents
from nova_gpu.broker.executor import machine
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import Claimant, Pass, PlannerInputs
from nova_gpu.broker.service import Broker
from nova_gpu.errors import CloudError
from nova_gpu.model.cloud import ChangeStage
from nova_gpu.planner import drains, emptying, gathering
from nova_gpu.planner.claims import Claim, Plan, Rank, Reason, State, Verb, Yields
from nova_gpu.planner.drains import Kind, Resident, Way
from nova_gpu.planner.inventory import Footprint

LOG = logging.getLogger(__name__)

_RESTING_EVERY_S = 120
_CHANGE_S = 600


class DrainClaimant(Claimant):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._looked_at = self._resting_at = float("-inf")
        self._asked_in: Pass | None = None
        self._has_any = False
        self._seen: dict[str, Seen] = {}
        self._short_since: dict[str, float] = {}
        # Of the plan that is being made.
        self._known: Residents | None = None
        self._leaving: dict[str, Resident] = {}
        self._read: dict[tuple[str, str], Move] = {}

    def is_due(self, this: Pass) -> bool:
        waited_s = abs(self.broker.db.clock() - self._looked_at)
        return waited_s >= self.broker.conf.gpu_harvest.interval and self._any(this)

    def look(self, this: Pass) -> None:
        broker, seen = self.broker, {}
        self._looked_at = now = broker.db.clock()
        if self._any(this):
            with broker.db.reading() as session:
                found = in_force(session)
            with_resting = abs(now - self._resting_at) >= _RESTING_EVERY_S
            self._resting_at = now if with_resting else self._resting_at
            for drain in found:
                try:
                    # While it is halted, its records may be from a backup.
                    may_switch = not this.halted_by
                    seen[drain.id] = reading.read(broker.nova, drain, now, with_resting, may_switch)
                except CloudError as error:
                    LOG.warning("Will retry the drain of %s: %s", drain.host, error)
        self._seen = seen

    def claims(self, inputs: PlannerInputs) -> list[Claim]:
        self._known, self._leaving, self._read = None, {}, {}
        if not self._seen:
            return []
        with opened(self.broker.db) as records:
            everyone = in_force(records.session)
            known = Residents(self.broker, records.session, inputs, inputs.this.pools)
            found = list(filter(self._was_seen, everyone))
            for drain in found:
                others = {
                    m.server_id for d in everyone if d is not drain for m in d.moves if m.is_on_host
                }
                follow.run(records, drain, self._seen[drain.id], known, others)
            by_name = inputs.cloud.by_name
            closed = {by_name.get(d.host, "") for d in everyone if d.is_on and d.flavor is None}
            if _may_act(inputs):
                self._decide(records, found, known, closed)
            for drain in found:
                if drain.flavor is None:
                    decide.settle_drain(records, drain, self._seen[drain.id].is_listed_whole)
                elif inputs.is_whole:
                    fits = gathering.host_with_room(_wanted(inputs, drain), inputs.inventory)
                    is_used, is_lent = _is_used(inputs, drain), _is_lent(inputs, drain)
                    decide.settle_gathering(records, drain, fits is not None, is_used, is_lent)
            moves = {m.server_id: m for drain in everyone for m in drain.moves if m.is_on_host}
            decide.show_notices(records, moves, known)
        self._known = known
        self._read = {(d.id, m.server_id): m for d in found for m in d.moves if not m.is_over}
        if not _may_act(inputs):
            return []
        self._end_harvest(found, known)
        return [claim for drain in found for claim in self._claims(drain, known, closed)]

    def record(self, inputs: PlannerInputs, plan: Plan) -> list[Tracked]:
        known, due, spares = self._known, list[Tracked](), []
        if known is None or not self._read or inputs.this.halted_by:
            return []
        started = {action.claim.id for action in plan.actions if action.verb is Verb.START}
        short = {claim.id for claim in plan.short}
        self._short_since = {key: at for key, at in self._short_since.items() if key in short}
        with opened(self.broker.db) as records:
            for drain in filter(self._was_seen, in_force(records.session)):
                for move, server in self._unchanged(drain):
                    if inputs.is_whole:
                        self._advance(records, drain, move, server, known, started, short)
                    is_due = move.phase in (MovePhase.MOVING, MovePhase.RETURNING)
                    if is_due and tracked.key_of(move, known) not in inputs.this.busy:
                        due.append(tracked.TrackedMove(self.broker, drain, move, server, known))
                    elif move.way == Way.DELETE and server.id in self._leaving:
                        spares.append((known.pooled[server.id], cause_of(drain)))
        for spare, why in spares:
            if not spare.row.used and spare.row.delete_reason is None:
                desktops.discard(self.broker.db, spare, why)
        return due

    def _any(self, this: Pass) -> bool:
        """This costs an idle pass one statement."""
        if this is not self._asked_in:
            with self.broker.db.reading() as session:
                found = session.scalar(select(Drain.id).where(IS_IN_FORCE).limit(1))
            self._asked_in, self._has_any = this, found is not None
        return self._has_any

    def _was_seen(self, drain: Drain) -> bool:
        return drain.id in self._seen and self._seen[drain.id].was_on == drain.is_on

    def _servers(self, drain: Drain) -> Iterator[tuple[Move, NovaServer]]:
        servers = self._seen[drain.id].servers
        for move in (each for each in drain.moves if not each.is_over):
            server = servers.get(move.server_id)
            if server is not None and server.status != "UNKNOWN":
                yield move, server

    def _unchanged(self, drain: Drain) -> list[tuple[Move, NovaServer]]:
        """Return the moves that are as the plan saw them, the most urgent first."""

        def facts(move: Move | None) -> object:
            return move and (move.phase, move.way, move.changed_at, move.due_at, move.asked_at)

        places = {key: place for place, key in enumerate(self._leaving)}
        pairs = sorted(self._servers(drain), key=lambda pair: places.get(pair[1].id, 0))
        return [(m, s) for m, s in pairs if facts(m) == facts(self._read.get((drain.id, s.id)))]

    def _decide(
        self, records: Records, found: list[Drain], known: Residents, closed: set[str]
    ) -> None:
        unbegun = {
            server.id: (drain, move, server, known.of(server, move, drain.may_break))
            for drain in found
            for move, server in self._servers(drain)
            if move.is_unbegun
        }
        drained = [resident for drain, *_, resident in unbegun.values() if drain.flavor is None]
        lent = [
            claim
            for claim in known.inputs.claims
            if claim.rank is Rank.HARVEST
            and (claim.yields is Yields.BY_SHELVING or claim.state is State.LEAVING)
        ]
        steps = drains.steps(drained, known.inputs.inventory, closed, lent) if drained else {}
        for key in dict.fromkeys([*steps, *unbegun]):
            drain, move, server, resident = unbegun[key]
            step = steps.get(key) or decide.step_of_gathering(move, resident)
            decide.name_owner(move, server, resident, known)
            decide.set_step(records, drain, move, server, step, known)
            self._leaving[key] = resident

    def _end_harvest(self, found: list[Drain], known: Residents) -> None:
        """Give the claims of the harvest servers that must leave an end, at which they yield."""
        inputs, ends = known.inputs, {}
        for drain in (each for each in found if each.is_on):
            if drain.flavor is None:
                at = drains.harvest_ends_at(drain.empty_by, inputs.now)
            else:
                # Last, or it would be woken again in the room that it has left.
                at = inputs.now if _only_parks_remain(drain) else float("inf")
            reason = Reason("drain", "its host is needed for maintenance or for a larger server")
            for move in (m for m in drain.moves if m.is_unbegun and m.way == Way.PARK):
                if job := known.jobs.get(move.server_id):
                    ends[job.id] = at, reason
        for number, claim in enumerate(inputs.claims if ends else ()):
            if claim.id in ends and ends[claim.id][0] < claim.end:
                at, reason = ends[claim.id]
                inputs.claims[number] = dataclasses.replace(claim, end=at, reason=reason)

    def _claims(self, drain: Drain, known: Residents, closed: set[str]) -> Iterator[Claim]:
        inputs, places = known.inputs, {key: place for place, key in enumerate(self._leaving)}
        is_gathering = drain.flavor is not None and drain.stage == DrainStage.ON
        busy_hosts = {drain.host} if is_gathering else set()
        for move, server in self._servers(drain):
            is_moving = move.phase == MovePhase.MOVING and move.way in (Way.LIVE, Way.COLD)
            if is_moving and not move.is_stuck:
                busy_hosts.update(filter(None, (drain.host, move.target)))
            # Soon after Nova has been asked, Placement shows the room as taken.
            is_coming = (is_moving or move.phase == MovePhase.RETURNING) and (
                move.asked_at is None or inputs.now - move.asked_at < machine.ARRIVAL_S
            )
            if is_coming or _needs_room(drain, move, known):
                footprint = _room_for(inputs, move, known.footprint(server), closed)
                is_noticed = move.phase == MovePhase.NOTICED
                due_at = (move.due_at or 0) if is_noticed else move.retry_at
                is_desktop = move.kind == Kind.DESKTOP
                place = places.get(server.id, len(places) + (not is_desktop))
                in_use = is_desktop and drain.is_on and move.way != Way.SHELVE
                yield drains.room_claim(move.key, in_use, footprint, place, due_at, is_coming)
        yield from (emptying.under_way(inputs.cloud.by_name.get(name, "")) for name in busy_hosts)
        if drain.flavor is not None and drain.is_on and _only_parks_remain(drain):
            yield gathering.kept_room(f"gather {drain.id}", _wanted(inputs, drain))

    def _advance(
        self,
        records: Records,
        drain: Drain,
        move: Move,
        server: NovaServer,
        known: Residents,
        started: set[str],
        short: set[str],
    ) -> None:
        now, resident = records.now, self._leaving.get(server.id)
        is_due = now >= ((move.due_at or 0) if move.phase == MovePhase.NOTICED else move.retry_at)
        if not is_due or known.is_busy(server) or _is_restarting(known.inputs, drain):
            return
        if move.key in short:
            since = self._short_since.setdefault(move.key, now)
            if drains.has_waited_for_room(since, drain.empty_by, now):
                _stop_waiting(drain, move, resident)
        under_way = (MovePhase.MOVING, MovePhase.RETURNING)
        if (
            sum(m.phase in under_way and not m.is_stuck for m in drain.moves)
            >= drains.MOVES_AT_ONCE
        ):
            return
        if move.phase == MovePhase.SHELVED and move.key in started:
            move.enter(MovePhase.RETURNING, now)
            why = (
                "it has been shelved to change its card" if drain.is_on else "there is room for it"
            )
            records.event("unshelve", move.label, why)
        elif move.is_unbegun and resident is not None:
            is_shelved = move.way in (Way.SHELVE, Way.RESEAT)
            if is_shelved or move.key in started:
                # Only Nova knows for sure whether it can move live, and asking does no harm.
                if not is_shelved and Way.LIVE not in resident.obstacles:
                    move.way = Way.LIVE.value
                move.enter(MovePhase.MOVING, now)
                move.was_off, move.launched_at = resident.is_off, server.launched_at
                why = cause_of(drain) if is_shelved else f"{move.way}; {cause_of(drain)}"
                records.event("shelve" if is_shelved else "move", move.label, why)


def _may_act(inputs: PlannerInputs) -> bool:
    return inputs.is_whole and not inputs.this.halted_by


def _is_restarting(inputs: PlannerInputs, drain: Drain) -> bool:
    """A card's change stops nova-compute, and a way that failed then would not be tried again."""
    host = inputs.cloud.hosts.get(inputs.cloud.by_name.get(drain.host, ""))
    changes = [card.change for card in host.cards.values() if card.change] if host else []
    return any(c.stage is ChangeStage.STARTED and inputs.now - c.since < _CHANGE_S for c in changes)


def _only_parks_remain(drain: Drain) -> bool:
    return all(move.is_over or move.way == Way.PARK for move in drain.moves)


def _needs_room(drain: Drain, move: Move, known: Residents) -> bool:
    if move.is_unbegun:
        return move.way in (Way.LIVE, Way.COLD)
    pooled = known.pooled.get(move.server_id)
    if move.phase != MovePhase.SHELVED or (pooled is not None and not pooled.may_wake):
        return False
    # One that changes its card comes back when the others have left, and so finds the fullest.
    has_all_left = not any(each.is_on_host and each.way != Way.PARK for each in drain.moves)
    return not drain.is_on or (
        drain.stage == DrainStage.ON and move.way == Way.RESEAT and has_all_left
    )


def _stop_waiting(drain: Drain, move: Move, resident: Resident | None) -> None:
    """One that could not be shelved instead goes on waiting."""
    if move.phase == MovePhase.SHELVED:
        move.target = move.target_service = None
    elif drain.flavor is not None or (resident and Way.SHELVE not in resident.obstacles):
        closed = dict.fromkeys((Way.LIVE.value, Way.COLD.value), drains.NO_ROOM)
        move.refusals = {**move.refusals, **closed}


def _room_for(inputs: PlannerInputs, move: Move, own: Footprint, closed: set[str]) -> Footprint:
    target = inputs.cloud.by_name.get(move.target or "", "")
    return own.only(target) if target in own.cards else drains.away_from(own, closed)


def _is_used(inputs: PlannerInputs, gathering: Drain) -> bool:
    """Return whether a server of its flavor has come to its host since it began."""
    return any(
        (server.node, server.flavor.get("original_name")) == (gathering.host, gathering.flavor)
        and (server.hosted_since(inputs.now) or 0) >= gathering.created_at
        for server in (inputs.servers or {}).values()
    )


def _is_lent(inputs: PlannerInputs, gathering: Drain) -> bool:
    host = inputs.cloud.by_name.get(gathering.host, "")
    return any(claim.rank is Rank.HARVEST and claim.host == host for claim in inputs.claims)


def _wanted(inputs: PlannerInputs, gathering: Drain) -> Footprint:
    footprint = inputs.footprint(str(gathering.flavor_id))
    return drains.away_from(
        footprint, footprint.cards.keys() - {inputs.cloud.by_name.get(gathering.host)}
    )
