"""Make, change and delete reservations. One is accepted only if it can be kept."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.research_tables import Reservation
from nova_gpu.broker.db.tables import new_id
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.reservations import reading
from nova_gpu.broker.reservations.survey import Survey, flavor_of, ordinary_footprint
from nova_gpu.broker.service import Broker
from nova_gpu.errors import ApiError, UsageError
from nova_gpu.model.request import discards_ephemeral
from nova_gpu.model.times import timestamp, zoned_seconds
from nova_gpu.planner.reservations import Bookings

# For a form that was filled in a while ago, or a clock that is behind.
_LATE_S = 3600
_MOST_OF_A_PROJECT = 200


def create(
    broker: Broker, survey: Survey, caller: Caller, body: Mapping[str, Any], unlimited: bool
) -> Reservation:
    flavor = flavor_of(broker, survey, caller, body["flavor"])
    footprint, specs = ordinary_footprint(survey, flavor), flavor.extra_specs
    if "hw:tpm_version" in specs or (flavor.ephemeral and not discards_ephemeral(specs)):
        raise UsageError(
            f"{flavor.name} has a vTPM or an ephemeral disk, so its servers could not be shelved "
            "at the end; choose another flavor"
        )
    if not footprint.bookable:
        raise UsageError(
            f"{flavor.name} can use only some of each host's like GPUs; choose another"
        )
    host, now = footprint.bookable[0], broker.db.clock()
    card = survey.reading.inputs.cloud.slots_of(host, footprint.cards[host][0])
    row = Reservation(
        id=new_id(),
        name=body["name"],
        project_id=caller.project_id,
        user_id=caller.user_id,
        flavor_id=flavor.id,
        flavor=flavor.name,
        count=body.get("count", 1),
        gpus=footprint.slots / card.total,
        created_at=now,
        starts_at=_start(body["start"], now),
        ends_at=zoned_seconds(body["end"], "end"),
        places={},
        unused_since=0,
    )
    # A server that was started before this moment is no part of it.
    row.bystanders = [
        server.id
        for server in survey.reading.servers.values()
        if server.project_id == row.project_id and server.hosted_since(now)
    ]
    with broker.db.transaction() as session:
        others = reading.locked(session)
        _accept(broker, session, survey, row, None, others, unlimited)
        session.add(row)
        _record(broker, session, caller, "reserve", row)
    return row


def change(
    broker: Broker,
    survey: Survey,
    caller: Caller,
    key: str,
    body: Mapping[str, Any],
    unlimited: bool,
) -> Reservation:
    now = broker.db.clock()
    with broker.db.transaction() as session:
        rows = reading.locked(session)
        row = find(session, caller, key, unlimited)
        if row.ends_at <= now or row.given_up_at:
            raise ApiError(409, "ended", "the reservation has ended; make a new one")
        count, start, end = row.count, row.starts_at, row.ends_at
        if "start" in body and zoned_seconds(body["start"], "start") != start:
            if start <= now:
                raise ApiError(409, "begun", "the reservation has begun, so its start cannot move")
            row.starts_at = _start(body["start"], now)
        row.ends_at = zoned_seconds(body["end"], "end") if "end" in body else end
        row.name, row.count = body.get("name", row.name), body.get("count", count)
        if row.count < row.used:
            raise ApiError(409, "in-use", f"it has {row.used} servers; shelve or delete some first")
        _check_times(row, now)
        # What only gives room back needs no check, and is allowed beyond the limits too.
        if row.count > count or row.starts_at < start or row.ends_at > end:
            others = [each for each in rows if each is not row]
            _accept(broker, session, survey, row, end, others, unlimited)
        if body.get("recall"):
            row.unused_since = now
        _record(broker, session, caller, "change-reservation", row)
    return row


def delete(broker: Broker, caller: Caller, key: str, anyones: bool) -> None:
    """One that has begun ends now, and its servers are shelved after their notice."""
    now = broker.db.clock()
    with broker.db.transaction() as session:
        reading.locked(session)
        row = find(session, caller, key, anyones)
        _record(broker, session, caller, "delete-reservation", row)
        if row.is_settled or now < row.starts_at:
            session.delete(row)
        elif row.given_up_at is None:
            notice_s = broker.conf.gpu_reservations.notice_minutes * 60
            row.given_up_at, row.ends_at = now, min(row.ends_at, math.ceil(now + notice_s))


def find(session: Session, caller: Caller, key: str, anyones: bool) -> Reservation:
    """By its ID, or by its name in the caller's project. Of several so named, the newest."""
    row = session.get(Reservation, key)
    if row is None:
        named = select(Reservation).filter_by(project_id=caller.project_id, name=key)
        row = session.scalar(named.order_by(Reservation.created_at.desc()).limit(1))
    if row is None or not (anyones or row.project_id == caller.project_id):
        raise ApiError(404, "no-such-reservation", "your project has no such reservation")
    return row


def _start(text: str, now: float) -> float:
    start = zoned_seconds(text, "start")
    if start < now - _LATE_S:
        raise UsageError(f"the start, {timestamp(start)}, has passed")
    return max(start, math.floor(now))


def _check_times(row: Reservation, now: float) -> None:
    if row.ends_at <= max(row.starts_at, now):
        raise UsageError("the end must be after the start, and still to come")


def _accept(
    broker: Broker,
    session: Session,
    survey: Survey,
    row: Reservation,
    end_before: float | None,
    others: Sequence[Reservation],
    unlimited: bool,
) -> None:
    now, read, conf = broker.db.clock(), survey.reading, broker.conf.gpu_reservations
    _check_times(row, now)
    own = [each for each in others if each.project_id == row.project_id and each.ends_at > now]
    own = [each for each in own if not each.given_up_at]
    if any(each.name == row.name for each in own):
        raise ApiError(409, "name-taken", f"your project has a reservation {row.name!r} already")
    _check_limits(conf, row, own, now, unlimited)
    members = reading.members(session)
    wanted, stored = read.booking(row, members.get(row.id, ())), read.bookings(others, members)
    if end_before is not None:
        stored.append(dataclasses.replace(wanted, count=0, places={}, end=end_before))
    bookings = Bookings(read.stock, stored, reading.settings_of(broker), now)
    placed = bookings.admit(wanted, survey.timetables)
    if placed is not None:
        row.places = dict(placed.places)
        return
    latest = math.inf if unlimited else now + conf.ahead_days * 86400
    at = (
        None
        if row.starts_at <= now and end_before
        else bookings.earliest(wanted, survey.timetables, latest)
    )
    advice = "ask for fewer or for less time, or wait in line with `nova-gpu queue submit`"
    advice = advice if at is None else f"the earliest start that would work is {timestamp(at)}"
    message = f"there is no room for {row.count} of {row.flavor} for all of that time; {advice}"
    raise ApiError(409, "no-room", message, earliest_start=timestamp(at))


def _check_limits(
    conf: Any, row: Reservation, own: Sequence[Reservation], now: float, unlimited: bool
) -> None:
    def hours(each: Reservation) -> float:
        return each.count * each.gpus * (each.ends_at - max(each.starts_at, now)) / 3600

    def gpus(at: float) -> float:
        return sum(r.count * r.gpus for r in (row, *own) if r.starts_at <= at < r.ends_at)

    starts = [r.starts_at for r in (row, *own) if row.starts_at <= r.starts_at < row.ends_at]
    asked = {
        "hours in one reservation": ((row.ends_at - row.starts_at) / 3600, conf.longest_hours),
        "days ahead": ((row.starts_at - now) / 86400, conf.ahead_days),
        "GPU-hours reserved and to come": (sum(map(hours, (row, *own))), conf.project_gpu_hours),
        "GPUs reserved at once": (max(map(gpus, starts)), conf.project_gpus),
        "reservations": (len(own) + 1, _MOST_OF_A_PROJECT),
    }
    if unlimited:
        # Placement's numbers cannot hold a time that is decades away.
        asked = {"days ahead": ((row.ends_at - now) / 86400, 3660)}
    for what, (amount, most) in asked.items():
        if amount > most:
            message = f"that would be {amount:.4g} {what}, and a project may have {most}"
            raise ApiError(409, "over-limit", message)


def _record(
    broker: Broker, session: Session, caller: Caller, action: str, row: Reservation
) -> None:
    times = f"from {timestamp(row.starts_at)} to {timestamp(row.ends_at)}"
    label, reason = f"{row.name[:200]} ({row.id})", f"{row.count} of {row.flavor} {times}"
    broker.db.record(session, None, action, label, reason, caller.user_name)
