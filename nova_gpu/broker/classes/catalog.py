"""Add, move and cancel a pool's bookings. One is accepted only if the cloud can seat it."""

from __future__ import annotations

import contextlib
import dataclasses
from datetime import datetime
from typing import Any, Iterator, Mapping, Sequence

import zoneinfo
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from nova_gpu.broker.classes import repeats
from nova_gpu.broker.classes.repeats import Occurrence
from nova_gpu.broker.classes.seating import Seating
from nova_gpu.broker.db.booking_tables import Booking
from nova_gpu.broker.db.tables import Pool, new_id
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools.catalog import check_open
from nova_gpu.broker.pools.state import read_in
from nova_gpu.broker.reservations import reading
from nova_gpu.broker.reservations.survey import Survey
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, UsageError
from nova_gpu.planner import booked

# The planner compares today's logins with yesterday's timetable.
_COUNTED_S = 2 * 86400
_KEPT_S = 366 * 86400


def occurrence(row: Booking) -> Occurrence:
    return Occurrence(row.starts_at, row.ends_at, row.title, row.seats)


class Diary:
    """A pool's recent and coming bookings, locked. No change holds until it is saved."""

    def __init__(self, broker: Broker, session: Session, caller: Caller, pool_id: str) -> None:
        self._broker, self._session, self._caller = broker, session, caller
        # Their lock also keeps two pools from booking the same cards.
        self._reservations = reading.locked(session)
        pool = session.get(Pool, pool_id, with_for_update=True)
        if pool is None:
            raise ApiError(404, "no-such-pool", "the pool has just been removed")
        self.pool, self.now = pool, broker.db.clock()
        self.zone = zoneinfo.ZoneInfo(pool.spec.time_zone)
        recent = Booking.pool_id == pool.id, Booking.ends_at > self.now - _COUNTED_S
        self.rows = list(
            session.scalars(select(Booking).where(*recent).order_by(Booking.starts_at))
        )
        self._stored = {row: occurrence(row) for row in self.rows}

    def coming(self) -> list[Booking]:
        return [row for row in self.rows if row.ends_at > self.now]

    def find(self, booking_id: str, series: bool) -> list[Booking]:
        """Return it, and with `series` also the later ones of its series."""
        first = self._session.get(Booking, booking_id)
        if first is None or first.pool_id != self.pool.id:
            raise ApiError(404, "no-such-booking", f"{self.pool.name} has no such booking")
        if first.ends_at <= self.now:
            raise ApiError(409, "ended", "that class is over; make a new booking")
        later = (row for row in self.rows if row is not first and row.starts_at >= first.starts_at)
        return [first, *(r for r in later if series and first.series and r.series == first.series)]

    def add(self, each: Occurrence, series: str | None, calendar: str | None = None) -> Booking:
        row = Booking(id=new_id(), pool_id=self.pool.id, series=series, calendar=calendar)
        self.change(row, each)
        self.rows.append(row)
        return row

    def change(self, row: Booking, each: Occurrence) -> None:
        repeats.check(each, self.zone, self.now)
        row.starts_at, row.ends_at, row.title, row.seats = each
        row.booked_by = self._caller.user_name

    def save(self, survey: Survey | None, action: str, subject: str, reason: str) -> None:
        """Without a survey, no booking may have grown."""
        if len(self.coming()) > repeats.MOST_BOOKINGS:
            limit = f"a pool may have {repeats.MOST_BOOKINGS} bookings to come"
            raise ApiError(409, "over-limit", f"{limit}; book one term at a time")
        text = booked.as_text((row.starts_at, row.ends_at, row.seats) for row in self.rows)
        if survey is not None:
            self._check(survey, text)
        session, pool = self._session, self.pool
        for row in self._stored.keys() - set(self.rows):
            session.delete(row)
        session.add_all(self.rows)
        old = Booking.pool_id == pool.id, Booking.ends_at < self.now - _KEPT_S
        session.execute(delete(Booking).where(*old))
        pool.settings = {**pool.settings, "booked": text}
        self._broker.db.record(session, pool.name, action, subject, reason, self._caller.user_name)

    def describe(self, rows: Sequence[Booking]) -> str:
        first, more = rows[0], len(rows) - 1
        times = (repeats.local(at, self.zone) for at in (first.starts_at, first.ends_at))
        last = repeats.local(rows[-1].starts_at, self.zone)
        text = f"{first.seats} seats from {' to '.join(times)}"
        return f"{text}, and {more} more until {last}" if more else text

    def _check(self, survey: Survey, text: str) -> None:
        check_open(self.pool)
        changed = [occurrence(row) for row in self.rows if occurrence(row) != self._stored.get(row)]
        session, read, spec = self._session, survey.reading, self.pool.spec
        reserved = read.bookings(self._reservations, reading.members(session))
        pools = read_in(self._broker.db, session).pools
        seating = Seating(read, reserved, reading.settings_of(self._broker), pools, spec)
        seating.check(dataclasses.replace(spec, booked=text), changed)


@contextlib.contextmanager
def diary(broker: Broker, caller: Caller, pool: Pool, dry_run: bool = False) -> Iterator[Diary]:
    with broker.db.transaction() as session:
        yield Diary(broker, session, caller, pool.id)
        if dry_run:
            session.flush()
            session.expunge_all()
            session.rollback()


def create(own: Diary, survey: Survey, body: Mapping[str, Any]) -> list[Booking]:
    """The classes of a series that are already over are left out."""
    start = repeats.moment(body["start"], "start", own.zone)
    end = repeats.moment(body["end"], "end", own.zone, start.date())
    times = [(start.timestamp(), end.timestamp())]
    if "repeat" in body:
        times = [each for each in repeats.weekly(start, end, body["repeat"]) if each[1] > own.now]
        if not times:
            raise UsageError("none of those days is still to come; check the dates")
    wanted = [Occurrence(*each, body["title"], body["seats"]) for each in times]
    present = {occurrence(row)[:3] for row in own.rows}
    for each in (each for each in wanted if each[:3] in present):
        what = f"{each.title!r} on {repeats.local(each.start, own.zone)}"
        raise ApiError(409, "already-booked", f"{what} is booked already; change that booking")
    series = new_id() if len(wanted) > 1 else None
    rows = [own.add(each, series) for each in wanted]
    own.save(survey, "book", body["title"], own.describe(rows))
    return rows


def change(
    own: Diary, survey: Survey, rows: Sequence[Booking], body: Mapping[str, Any]
) -> Sequence[Booking]:
    """The others get the first one's new hours, and move by as many days as it does."""
    was, before = own.describe(rows), occurrence(rows[0])
    old_start = start = datetime.fromtimestamp(before.start, own.zone)
    if "start" in body:
        start = repeats.moment(body["start"], "start", own.zone, start.date())
    end = datetime.fromtimestamp(start.timestamp() + before.end - before.start, own.zone)
    if "end" in body:
        end = repeats.moment(body["end"], "end", own.zone, start.date())
    for row in rows:
        times = row.starts_at, row.ends_at
        if row is rows[0]:
            times = start.timestamp(), end.timestamp()
        elif (start.timestamp(), end.timestamp()) != before[:2]:
            shift = datetime.fromtimestamp(row.starts_at, own.zone).date() - old_start.date()
            times = (start + shift).timestamp(), (end + shift).timestamp()
        title, seats = body.get("title", row.title), body.get("seats", row.seats)
        own.change(row, Occurrence(*times, title, seats))
    own.save(survey, "change-booking", rows[0].title, f"{own.describe(rows)}; it was {was}")
    return rows


def cancel(own: Diary, rows: Sequence[Booking]) -> None:
    """Desktops in use stay with their users."""
    own.rows = [row for row in own.rows if row not in rows]
    own.save(None, "cancel-booking", rows[0].title, own.describe(rows))
