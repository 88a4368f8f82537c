"""Offers a plan the desktops that could leave their cards, and moves those that it chooses."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from typing import Any, Iterator, Mapping, Sequence

from sqlalchemy import delete, select

from nova_gpu.broker.db.shape_tables import DesktopMove
from nova_gpu.broker.db.tables import Stage
from nova_gpu.broker.drains import desktops
from nova_gpu.broker.drains.desktops import Pooled
from nova_gpu.broker.drains.records import Records, opened
from nova_gpu.broker.drains.residents import Residents
from nova_gpu.broker.executor import stuck
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.planning.inputs import Claimant, Pass, PlannerInputs
from nova_gpu.broker.pools import sizing
from nova_gpu.broker.service import Broker
from nova_gpu.broker.shapes import moves
from nova_gpu.model.cloud import ChangeStage, GpuHost
from nova_gpu.planner import drains, emptying
from nova_gpu.planner.claims import Action, Claim, Plan, Rank, State, Verb
from nova_gpu.planner.drains import Way

# Placement is asked for the cards of so many desktops before each plan.
_READ_AT_ONCE = 20
_KEPT_S = 2 * moves.LONGEST_PAUSE_S
_UNDER_WAY = select(DesktopMove).filter_by(result=None)


class EmptyingClaimant(Claimant):
    """No desktop is offered while any of its moves is under way."""

    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._offered_at = -math.inf
        self._spare_left_at: dict[str, float] = {}
        self._unread: list[NovaServer] = []
        self._allocations: dict[str, tuple[object, Mapping[str, Any]]] = {}
        # Of the plan that is being made.
        self._is_following = False
        self._offered: dict[str, tuple[Pooled, NovaServer]] = {}
        self._of_pool: dict[str, list[DesktopMove]] = {}

    def look(self, this: Pass) -> None:
        present = {server.id for server in this.nova_servers.values()}
        self._allocations = {key: v for key, v in self._allocations.items() if key in present}
        now, self._unread = self._unread[:_READ_AT_ONCE], self._unread[_READ_AT_ONCE:]
        for server in now:
            self._allocations[server.id] = _stay(server), self.broker.supply.allocations(server.id)

    def claims(self, inputs: PlannerInputs) -> list[Claim]:
        conf, self._offered = self.broker.conf.gpu_harvest, {}
        self._is_following = False
        if not inputs.cloud.has_shapes:
            return []
        with self.broker.db.reading() as session:
            names = {n for m in session.scalars(_UNDER_WAY) for n in (m.source, m.target)}
        self._is_following = bool(names)
        # Nova also shows those that an operator moves, or that a restored database lacks.
        names.update(s.node or "" for s in (inputs.servers or {}).values() if _is_moving(inputs, s))
        busy = [emptying.under_way(inputs.cloud.by_name.get(name, "")) for name in names]
        may_act = inputs.is_whole and not (conf.dry_run or inputs.this.halted_by)
        is_due = abs(inputs.now - self._offered_at) >= emptying.EVERY_S
        if self._is_following or not (conf.move_desktops and may_act and is_due):
            return busy
        if not _is_any_wanted(inputs):
            return busy
        self._offered_at, self._unread, self._of_pool = inputs.now, [], defaultdict(list)
        with self.broker.db.reading() as session:
            known = Residents(self.broker, session, inputs, inputs.this.pools)
            recent = select(DesktopMove).where(DesktopMove.began_at >= inputs.now - _KEPT_S)
            for move in session.scalars(recent.order_by(DesktopMove.began_at)):
                self._of_pool[move.pool_id].append(move)
        return [*busy, *self._movable(inputs, known)]

    def record(self, inputs: PlannerInputs, plan: Plan) -> list[Tracked]:
        chosen = [each for each in plan.actions if each.verb is Verb.MOVE and inputs.is_whole]
        if not (chosen or self._is_following):
            return []
        of_spares = [each for each in chosen if self._offered[each.claim.id][0].is_spare]
        with opened(self.broker.db) as records:
            self._begin(records, inputs, [each for each in chosen if each not in of_spares])
            due = list(self._follow(records, inputs))
        for action in of_spares:
            self._spare_left_at[str(action.claim.host)] = inputs.now
            desktops.discard(self.broker.db, self._offered[action.claim.id][0], action.reason.text)
        return due

    def _begin(self, records: Records, inputs: PlannerInputs, actions: Sequence[Action]) -> None:
        tried = set()
        for action in actions:
            desktop, server = self._offered[action.claim.id]
            pool_id = desktop.state.pool.id
            # One move shows whether Nova can move this pool's desktops at all.
            if pool_id in tried and not moves.is_proven(self._of_pool[pool_id]):
                continue
            tried.add(pool_id)
            target = inputs.cloud.hosts[str(next(iter(action.hosts)))].name
            move = DesktopMove(
                server_id=server.id,
                pool_id=pool_id,
                label=f"{server.name[:200]} ({server.id})",
                source=server.node,
                target=target,
                target_service=inputs.services.get(target, target),
                began_at=records.now,
            )
            records.session.add(move)
            records.event("move", move.label, f"live; {action.reason.text}")
        if actions:
            is_old = DesktopMove.began_at < records.now - _KEPT_S
            records.session.execute(delete(DesktopMove).where(is_old))

    def _follow(self, records: Records, inputs: PlannerInputs) -> Iterator[Tracked]:
        this = inputs.this
        ours = {server.id: (key, server) for key, server in this.nova_servers.items()}
        for move in records.session.scalars(_UNDER_WAY).all():
            key, server = ours.get(move.server_id, ("", None))
            if key not in this.busy:
                moves.follow(records, move, server, _has_room(inputs, move, server))
                if server and move.result is None and not this.halted_by:
                    yield moves.TrackedLiveMove(self.broker, key, move, server)

    def _movable(self, inputs: PlannerInputs, known: Residents) -> Iterator[Claim]:
        cloud = inputs.cloud
        restarting = {key for key, host in cloud.hosts.items() if _has_open_change(host)}
        sources = {card.host for card in inputs.inventory.changeable} - restarting
        away_from = functools.cache(drains.away_from)
        for state in inputs.this.pools:
            earlier, pool = self._of_pool[state.pool.id], state.pool
            if pool.closing or pool.failures or sizing.demand(state).seats:
                continue
            is_paused = moves.paused_until(earlier) > inputs.now
            moved_at = {m.server_id: m.ended_at for m in earlier if m.asked_at is not None}
            # Two hosts may differ in their cell or their CPU, which only Nova can tell.
            failed = {(m.source, cloud.by_name.get(m.target)) for m in earlier if m.has_failed}
            for row in (row for row in state.servers if row.stage == Stage.READY):
                server = inputs.this.nova_servers.get(row.id)
                host = inputs.host_of(server) or ""
                if not server or host not in sources or row.id in inputs.this.busy or row.move_at:
                    continue
                needs = inputs.needs_of(server)
                if needs is None or (row.used and is_paused) or not _can_leave(known, server):
                    continue
                stay, held = self._allocations.get(server.id, (None, {}))
                if stay != _stay(server):
                    self._unread.append(server)
                    continue
                since = moved_at.get(server.id) if row.used else self._spare_left_at.get(host)
                barred = restarting | {to for source, to in failed if source == server.node and to}
                footprint = away_from(cloud.footprint(needs), frozenset(barred))
                where = footprint, host, cloud.takes(host, needs, held)
                claim = emptying.movable(
                    row.id, pool.name, *where, not row.used, since or -math.inf
                )
                self._offered[claim.id] = known.pooled[server.id], server
                yield claim


def _has_room(inputs: PlannerInputs, move: DesktopMove, server: NovaServer | None) -> bool:
    host = inputs.cloud.by_name.get(move.target)
    needs = inputs.needs_of(server) if server else None
    return bool(host and needs and inputs.cloud.fit(host, needs).count)


def _has_open_change(host: GpuHost) -> bool:
    changes = (card.change for card in host.cards.values())
    return any(change and change.stage is not ChangeStage.FAILED for change in changes)


def _is_moving(inputs: PlannerInputs, server: NovaServer) -> bool:
    return server.task == "migrating" and not stuck.is_stuck(server, inputs.now)


def _stay(server: NovaServer) -> object:
    """A server keeps its card for as long as this is the same."""
    return server.node, server.launched_at


def _is_any_wanted(inputs: PlannerInputs) -> bool:
    return bool(inputs.inventory.changeable) and any(
        claim.rank in (Rank.WAITING, Rank.HARVEST)
        and claim.state in (State.WANTED, State.PARKED)
        and claim.footprint.may_change
        for claim in inputs.claims
    )


def _can_leave(known: Residents, server: NovaServer) -> bool:
    """One whose flavor asks for the emptiest card would only take another card's place."""
    resident, is_spare = known.of(server), known.pooled[server.id].is_spare
    if server.status != "ACTIVE" or server.task or Way.RESEAT in resident.obstacles:
        return False
    return Way.LIVE not in resident.obstacles and (is_spare or resident.way_to_move is Way.LIVE)
