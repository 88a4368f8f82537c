"""The times of classes as people write them: one, or weekly through a term."""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Any, Mapping, NamedTuple

from nova_gpu.errors import UsageError
from nova_gpu.planner import timetable

MOST_BOOKINGS = 2000
AHEAD_DAYS = 731
LONGEST_DAYS = 7
TITLE_LENGTH = 200


class Occurrence(NamedTuple):
    """One class. Its times are seconds since 1970."""

    start: float
    end: float
    title: str
    seats: int


def day(text: str, name: str) -> date:
    """`name` is for the error."""
    try:
        found = date.fromisoformat(text.strip())
    except ValueError:
        found = date.min
    if not 1971 <= found.year < 2100:
        raise UsageError(f"{name} must be a date such as 2027-01-12, not {text!r}")
    return found


def moment(text: str, name: str, zone: tzinfo, on: date | None = None) -> datetime:
    """Return a time in the pool's zone, which is also the default. `on` dates a time of day."""
    written = re.sub(r"(^|[T ])(\d:)", r"\g<1>0\2", text.strip().upper())
    if on and re.fullmatch(r"\d\d:\d\d", written):
        written = f"{on + timedelta(days=1)}T00:00" if written == "24:00" else f"{on}T{written}"
    try:
        given = datetime.fromisoformat(written).replace(microsecond=0)
    except ValueError:
        given = datetime.min
    if ":" not in written or not 1971 <= given.year < 2100:
        raise UsageError(f"{name} must be a date and a time such as 2027-01-12T09:00, not {text!r}")
    if given.tzinfo:
        return given.astimezone(zone)
    given = given.replace(tzinfo=zone)
    if given.timestamp() != given.replace(fold=1).timestamp():
        raise UsageError(f"the clocks change at {text!r}; choose another time, or add its offset")
    return given


def midnight(on: date, zone: tzinfo) -> float:
    return datetime.combine(on, time(), zone).timestamp()


def local(seconds: float, zone: tzinfo) -> str:
    """Return a time for a message, such as `Tue 2027-01-12 09:00`."""
    return datetime.fromtimestamp(seconds, zone).strftime("%a %Y-%m-%d %H:%M")


def weekly(start: datetime, end: datetime, repeat: Mapping[str, Any]) -> list[tuple[float, float]]:
    """Return the start and the end of each class. They keep their hours when the clocks change."""
    first, last = start.date(), day(repeat["until"], "until")
    if last < first:
        raise UsageError(f"until, {last}, is before the first class")
    if (last - first).days > AHEAD_DAYS:
        raise UsageError(f"a series may last {AHEAD_DAYS} days at most; is the year right?")
    try:
        named = re.sub(r"\s*([,-])\s*|\s+", lambda m: m[1] or ",", repeat.get("days", "").strip())
        weekdays = set(timetable.weekdays(named.lower())) if named else {first.weekday()}
        skipped = [each for text in repeat.get("except", ()) for each in timetable.periods(text)]
    except ValueError as error:
        raise UsageError(str(error)) from None
    for since, until in skipped:
        if until < first or last < since:
            raise UsageError(f"the exception {since} is not between {first} and {last}")
    return [
        ((start + shift).timestamp(), (end + shift).timestamp())
        for shift in map(timedelta, range((last - first).days + 1))
        if (on := first + shift).weekday() in weekdays
        and (first.weekday() + shift.days) // 7 % repeat.get("every_weeks", 1) == 0
        and not any(since <= on <= until for since, until in skipped)
    ]


def check(each: Occurrence, zone: tzinfo, now: float) -> None:
    """Refuse a class whose times are beyond the limits."""
    if each.end <= each.start:
        fault = "it must end after it starts; use the 24-hour clock"
    elif each.end <= now:
        fault = "that time has passed"
    elif each.end - each.start > LONGEST_DAYS * 86400 + 3600:
        fault = f"a booking may last {LONGEST_DAYS} days at most"
    elif each.start > now + AHEAD_DAYS * 86400:
        fault = f"a booking may be {AHEAD_DAYS} days ahead at most"
    else:
        return
    raise UsageError(f"{each.title!r} on {local(each.start, zone)}: {fault}")
