"""The part in a plan of reservations and the waiting line: their claims, and the floors."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Iterable, Mapping, Sequence

from sqlalchemy import select

from nova_gpu.broker.db.research_tables import Reservation
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.harvest.records import opened
from nova_gpu.broker.planning.inputs import Claimant, Pass, PlannerInputs
from nova_gpu.broker.reservations import follow, reading, waiting
from nova_gpu.broker.reservations.reading import Reading
from nova_gpu.broker.service import Broker
from nova_gpu.model.floors import Floor, key_of
from nova_gpu.planner import floors, line
from nova_gpu.planner.calendar import Calendar
from nova_gpu.planner.claims import Claim, Plan, Rank, State, Verb
from nova_gpu.planner.line import Turn
from nova_gpu.planner.reservations import Booking, Bookings, Near

# Placement shows a boot a little before Nova does, and until then a reservation seems to lack room.
_DOUBT_S = 60


class ReservationClaimant(Claimant):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._looked_at = 0.0
        self._has_any = False
        self._short_since: dict[str, float] = {}
        self._turns: Sequence[Turn] = ()
        self._calendars: tuple[Bookings, list[Near], Calendar] | None = None

    def is_due(self, this: Pass) -> bool:
        waited_s = abs(self.broker.db.clock() - self._looked_at)
        return waited_s >= self.broker.conf.gpu_harvest.interval and (self._has_any or self._any())

    def look(self, this: Pass) -> None:
        self._looked_at, self._has_any = self.broker.db.clock(), self._any()

    def claims(self, inputs: PlannerInputs) -> list[Claim]:
        self._turns, self._calendars = (), None
        if inputs.servers is None or not (inputs.cloud.hosts and (self._has_any or inputs.line)):
            return []
        read = Reading(self.broker, inputs)
        bookings, near = self._follow(read)
        pins = bookings.calendar.changes
        cards = [
            dataclasses.replace(card, pinned=pins[card]) if card in pins else card
            for card in inputs.inventory.changeable
        ]
        firm = bookings.firm()
        inputs.inventory = dataclasses.replace(inputs.inventory, firm=firm, changeable=cards)
        calendar = bookings.calendar.copy()
        if inputs.line:
            with opened(self.broker.db) as records:
                entries = waiting.ordered(records.session, inputs)
                # While nothing is started, no room is kept for it either.
                is_still = inputs.this.halted_by or self.broker.conf.gpu_harvest.dry_run
                moving = () if is_still else entries
                self._turns = line.turns(calendar, read.stock.free, moving, inputs.now)
                waiting.store(records.session, inputs, entries, self._turns)
        self._calendars = bookings, near, calendar
        return [*bookings.claims(near), *line.claims(self._turns)]

    def record(self, inputs: PlannerInputs, plan: Plan) -> Iterable[Tracked]:
        if inputs.servers is None or not inputs.cloud.hosts:
            return ()
        was_whole, inputs.is_whole = inputs.is_whole, False  # No turn starts without its floor.
        started = {action.claim.id for action in plan.actions if action.verb is Verb.START}
        of_hosts: Mapping[str, Sequence[Floor]] = {}
        if self._calendars is not None:
            arriving = Counter(
                each.footprint
                for each in inputs.claims
                if each.rank is Rank.HARVEST and not each.host
                if each.id in started or each.state is State.COMING
            )
            of_hosts = floors.of_hosts(*self._calendars, self._planned(inputs), arriving)
        for host in inputs.published_floors.keys() | of_hosts.keys():
            wanted = tuple(of_hosts.get(host, ()))
            if tuple(inputs.published_floors.get(host, ())) != wanted:
                self.broker.supply.set_floors(inputs.cloud.hosts[host], wanted)
        inputs.is_whole = was_whole
        for turn in (each for each in self._turns if was_whole and each.entry.id in started):
            with opened(self.broker.db) as records:
                waiting.count_start(records.session, turn.entry, inputs.now)
        return ()

    def _any(self) -> bool:
        with self.broker.db.reading() as session:
            query = select(Reservation.id).where(~Reservation.is_settled)
            return session.scalar(query.limit(1)) is not None

    def _follow(self, read: Reading) -> tuple[Bookings, list[Near]]:
        db = self.broker.db
        with db.transaction() as session:
            rows, members = reading.locked(session), reading.members(session)
            follow.adopt(session, rows, members, read)
            bookings = self._settle(read, read.bookings(rows, members))
            near = bookings.near(read.inputs.inventory.durations, read.inputs.settings)
            ready = {each.booking.id: sum(each.ready.values()) for each in near}
            for row, booking in zip(rows, bookings.all):
                row.ready = ready.get(row.id, 0) if row.starts_at <= bookings.now else 0
                follow.update(db, session, row, booking, members[row.id], bookings.settings, read)
        return bookings, near

    def _settle(self, read: Reading, stored: Sequence[Booking]) -> Bookings:
        """One that loses a place on a sound host is moved only if that lasts."""
        now, settings = read.inputs.now, reading.settings_of(self.broker)
        bookings = Bookings(read.stock, stored, settings, now)
        short = [
            before.id
            for before, after in zip(stored, bookings.all)
            if (lost := before.unused - after.unused)
            and now < before.end
            and (after.lacking > before.lacking or after.unused - before.unused)
            and read.ailing.isdisjoint(lost)
        ]
        self._short_since = {key: self._short_since.get(key, now) for key in short}
        unmoved = {key for key, since in self._short_since.items() if now - since < _DOUBT_S}
        return Bookings(read.stock, stored, settings, now, unmoved) if unmoved else bookings

    def _planned(self, inputs: PlannerInputs) -> dict[str, set[int]]:
        keys: dict[str, set[int]] = {}
        for spec in (state.spec for state in inputs.this.pools):
            for host in inputs.footprint(spec.flavor, bool(spec.boot_volume_gb)).cards:
                keys.setdefault(host, set()).add(key_of(spec.project, spec.flavor))
        flavors = {each.row.id: each.flavor_id for each in inputs.line}
        for entry, host, has_room in self._turns:
            if has_room:
                keys.setdefault(host, set()).add(key_of(entry.owner, flavors[entry.id]))
        return keys
