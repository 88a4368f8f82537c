"""The waiting line's records: its order, and each server's place and likely time."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.research_tables import LimitedServer
from nova_gpu.broker.db.tables import Harvested, Usage
from nova_gpu.broker.harvest.accounts import ORDINARY
from nova_gpu.broker.planning.inputs import PlannerInputs
from nova_gpu.model.request import is_harvest
from nova_gpu.model.times import timestamp
from nova_gpu.planner import line
from nova_gpu.planner.inventory import Footprint
from nova_gpu.planner.jobs import Phase
from nova_gpu.planner.line import Entry, Turn

_RECENT_S = 7 * 86400
# A guess is stored anew only when it has moved by so much.
_GUESS_STEP_S = 600


def eligible(inputs: PlannerInputs) -> list[Entry]:
    """Return those that may start. A project whose boots fail tries only one, after a pause."""
    # What Nova refused of one, such as for quota, it would refuse of its project's next.
    refused: dict[str, float] = {}
    for row in (each.row for each in inputs.line if each.row.failures):
        refused[row.project_id] = max(refused.get(row.project_id, 0), row.retry_at)
    probes = {
        project: min(
            (e.row for e in inputs.line if e.row.project_id == project), key=lambda r: r.since
        ).id
        for project, retry_at in refused.items()
        if retry_at <= inputs.now
    }
    return [
        Entry(row.id, row.project_id, footprint, row.since, row.host, row.phase != Phase.QUEUED)
        for row, footprint, _ in inputs.line
        if footprint.slots
        if row.phase != Phase.QUEUED or row.project_id not in refused or row.id in probes.values()
    ]


def ordered(session: Session, inputs: PlannerInputs) -> list[Entry]:
    entries = eligible(inputs)
    owners = {entry.owner for entry in entries}
    recent = Usage.day >= timestamp(inputs.now - _RECENT_S)[:10], Usage.priority == ORDINARY
    query = select(Usage.project_id, func.sum(Usage.slot_seconds)).where(*recent)
    used_s = {row[0]: row[1] for row in session.execute(query.group_by(Usage.project_id))}
    hours = {owner: used_s.get(owner, 0) / 3600 for owner in owners}
    for server in (inputs.servers or {}).values():
        if (
            server.project_id in owners
            and inputs.host_of(server)
            and not is_harvest(server.extra_specs)
        ):
            needs = inputs.needs_of(server)
            slots = inputs.cloud.footprint(needs).slots if needs else 0
            hours[server.project_id] += slots * line.SLOT_HOURS
    return line.in_order(entries, hours)


class Guesses:
    """When slots of each kind are likely to come free."""

    def __init__(self, session: Session, inputs: PlannerInputs) -> None:
        self._now = inputs.now
        self._every_s = figures.subjects(session, figures.SLOT_EVERY_S)
        self._ends: dict[str, list[tuple[float, int]]] = {}
        query = select(LimitedServer.id, LimitedServer.ends_at)
        for server_id, ends_at in session.execute(query.where(LimitedServer.ends_at.is_not(None))):
            server = (inputs.servers or {}).get(server_id)
            if ends_at and server and (needs := inputs.needs_of(server)):
                footprint = inputs.cloud.footprint(needs)
                self._ends.setdefault(footprint.kind, []).append((ends_at, footprint.slots))

    def at(self, footprint: Footprint, slots_ahead: int) -> float | None:
        every_s = self._every_s.get(footprint.kind, {}).get("")
        ends = self._ends.get(footprint.kind, ())
        return line.likely_at(slots_ahead + footprint.slots, ends, every_s, self._now)


def store(
    session: Session, inputs: PlannerInputs, entries: Sequence[Entry], turns: Sequence[Turn]
) -> None:
    """Note each one's host, place and likely time. The lock on harvesting must be held."""
    rows = {row.id: row for row in session.scalars(select(Harvested).where(Harvested.in_line))}
    guesses, given = Guesses(session, inputs), {turn.entry.id: turn for turn in turns}
    places: Counter[str] = Counter()
    ahead: Counter[str] = Counter()
    ready_at = inputs.now + inputs.settings.reclaim_s(inputs.inventory.durations)
    for entry in (each for each in entries if not each.is_starting):
        row, turn, kind = rows.pop(entry.id, None), given.get(entry.id), entry.footprint.kind
        if row is None or row.phase != Phase.QUEUED:
            continue
        places[kind] += 1
        row.place, row.host = places[kind], turn.host if turn else None
        likely_at: float | None = ready_at
        if not (turn and turn.has_room):
            likely_at = guesses.at(entry.footprint, ahead[kind])
            ahead[kind] += entry.footprint.slots
        if abs((likely_at or 0) - (row.likely_at or 0)) >= _GUESS_STEP_S:
            row.likely_at = likely_at
    for row in rows.values():
        row.place = row.likely_at = None


def count_start(session: Session, entry: Entry, now: float) -> None:
    """Measure the line's pace by one that has had to wait."""
    kind = entry.footprint.kind
    waited_s = now - max(figures.get(session, figures.TURN_AT, kind) or 0, entry.since)
    figures.put(session, figures.TURN_AT, now, kind)
    if now - entry.since >= _GUESS_STEP_S:
        figures.measure(session, figures.SLOT_EVERY_S, kind, waited_s / entry.footprint.slots)
