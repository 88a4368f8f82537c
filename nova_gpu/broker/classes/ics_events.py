"""The classes that an iCalendar file's events stand for, from now on."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Iterator, NamedTuple, Sequence

from icalendar import vDuration

from nova_gpu.broker.classes import ics_file, repeats
from nova_gpu.broker.classes.ics_file import BadCalendar, Component, Zones
from nova_gpu.broker.classes.repeats import Occurrence

# With those that are past, which must be counted through.
_MOST_TIMES = 50_000
# Reading a rule is as much work as this many times, even if it gives none.
_TIMES_OF_A_RULE = 20
_SEATS = re.compile(r"\bseats ?[=:] ?(\d{1,5})\b", re.IGNORECASE | re.ASCII)


@dataclass
class Timetable:
    """A file's classes by their events' UIDs. An event that is cancelled or past has none."""

    name: str = ""
    events: dict[str, list[Occurrence]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class _Length(NamedTuple):
    """Days follow the wall clock, and seconds do not."""

    days: int
    seconds: float

    def after(self, start: datetime) -> float:
        return (start + timedelta(days=self.days)).timestamp() + self.seconds


def read(data: bytes, zone: tzinfo, seats: int, now: float, until: date | None = None) -> Timetable:
    """`seats` is for events that state none. Classes after the day `until` are left out."""
    reader = _Reader(zone, seats, now, until)
    calendars = ics_file.calendars(data)
    if not any(calendar.named("VEVENT") for calendar in calendars):
        raise BadCalendar("the calendar has no events")
    for calendar in calendars:
        reader.add(calendar)
    reader.found.name = _one_line(calendars[0].text("X-WR-CALNAME"))
    return reader.found


@contextlib.contextmanager
def _blaming(event: Component) -> Iterator[None]:
    try:
        if event.faults:
            raise ValueError(f"its line {event.faults[0][:80]!r} cannot be read")
        yield
    except (ValueError, OverflowError, IndexError) as error:
        raise BadCalendar(f"{event.label}: {error}") from None


class _Reader:
    _zones: Zones

    def __init__(self, zone: tzinfo, seats: int, now: float, until: date | None) -> None:
        self.found = Timetable()
        self._zone, self._seats, self._now = zone, seats, now
        self._last = repeats.midnight(until + timedelta(days=1), zone) - 1 if until else math.inf
        self._times, self._classes = itertools.count(1), itertools.count(1)

    def add(self, calendar: Component) -> None:
        self._zones = Zones(calendar, self._zone)
        by_uid: dict[str, list[Component]] = {}
        for event in calendar.named("VEVENT"):
            uid = event.text("UID") or f"{event.text('DTSTART')} {event.text('SUMMARY')}"
            by_uid.setdefault(uid, []).append(event)
        for uid, events in by_uid.items():
            is_cancelled = calendar.text("METHOD").upper() == "CANCEL"
            if is_cancelled and any(each.all("RECURRENCE-ID") for each in events):
                raise BadCalendar(f"{events[0].label} cancels one class; import the whole calendar")
            classes = () if is_cancelled else self._of_uid(_newest(events))
            self.found.events[uid] = sorted({*self.found.events.get(uid, ()), *classes})

    def _of_uid(self, events: Sequence[Component]) -> Iterator[Occurrence]:
        changes = [each for each in events if each.all("RECURRENCE-ID")]
        series = [each for each in events if not each.all("RECURRENCE-ID")]
        if series and all(map(_is_cancelled, series)):
            return
        if changes and len(series) > 1:
            raise BadCalendar(f"{changes[0].label} changes one of several events with its UID")
        for event in (each for each in series if not _is_cancelled(each)):
            with _blaming(event):
                starts = self._starts(event)
            for change in changes:
                with _blaming(change):
                    self._take_out(starts, change, self._start(event).tzinfo)
            with _blaming(event):
                yield from self._classes_of(event, event, list(starts.values()))
        for change in (each for each in changes if not _is_cancelled(each)):
            # Outlook leaves out what an exception shares with its series.
            parent = series[0] if series else change
            with _blaming(change):
                length = self._length(change) or self._length(parent)
                yield from self._classes_of(change, parent, [(self._start(change), length)])

    def _classes_of(
        self, event: Component, parent: Component, times: Sequence[tuple[datetime, _Length | None]]
    ) -> Iterator[Occurrence]:
        title = _one_line(event.text("SUMMARY") or parent.text("SUMMARY")) or "Class"
        texts = [each.text(name) for each in (event, parent) for name in ("SUMMARY", "DESCRIPTION")]
        stated = _SEATS.search("\n".join(texts))
        seats, left_out = int(stated[1]) if stated else self._seats, ""
        is_free = _is_all_day(event) and event.text("TRANSP").upper() == "TRANSPARENT"
        for start, length in times:
            since = start.timestamp()
            end = length.after(start) if length else since
            if end < since:
                raise ValueError("it ends before it starts")
            if end <= self._now or since > self._last:
                continue
            if is_free or end == since or not seats:
                left_out = "takes no time" if seats else "has no seats"
                left_out = "lasts all day and is marked as free" if is_free else left_out
            elif next(self._classes) > repeats.MOST_BOOKINGS:
                raise ValueError(f"with it, the file has over {repeats.MOST_BOOKINGS} classes")
            else:
                yield Occurrence(since, end, title, seats)
        if left_out:
            self.found.notes.append(f"Left out {event.label}, which {left_out}.")

    def _start(self, event: Component) -> datetime:
        if len(event.all("DTSTART")) != 1:
            raise ValueError("it must have one DTSTART")
        (given,) = event.all("DTSTART")
        start = self._zones.time(given.value, given)
        if isinstance(start, datetime):
            return start
        return datetime.combine(start, time(), self._zone)

    def _length(self, event: Component) -> _Length | None:
        start = self._start(event)
        for given in event.all("DTEND"):
            end = self._zones.time(given.value, given, start.tzinfo)
            if not isinstance(end, datetime):
                if not _is_all_day(event):
                    raise ValueError("it starts at a time, but its DTEND has none")
                return _Length((end - start.date()).days or 1, 0)
            if _is_all_day(event):
                return _Length((end.date() - start.date()).days or 1, 0)
            return _Length(0, end.timestamp() - start.timestamp())
        if event.text("DURATION"):
            return _duration(event.text("DURATION"))
        return _Length(1, 0) if _is_all_day(event) else None

    def _starts(self, event: Component) -> dict[float, tuple[datetime, _Length | None]]:
        """Return each start with its length, by its time in seconds."""
        first, length = self._start(event), self._length(event)
        if event.all("EXRULE"):
            raise ValueError("it has an EXRULE; give its exceptions as dates")
        by_rule = (at for rule in event.all("RRULE") for at in self._by_rule(rule.value, first))
        starts = {each.timestamp(): (each, length) for each in (first, *by_rule)}
        for given in event.all("RDATE"):
            for text in filter(None, given.value.split(",")):
                self._count()
                since, _, until = text.partition("/")
                at, own = self._zones.time(since, given, first.tzinfo), length
                at = at if isinstance(at, datetime) else datetime.combine(at, first.timetz())
                if "P" in until.upper():
                    own = _duration(until)
                elif until and isinstance(
                    end := self._zones.time(until, given, at.tzinfo), datetime
                ):
                    own = _Length(0, end.timestamp() - at.timestamp())
                starts[at.timestamp()] = at, own
        skipped: set[object] = set()
        for given in event.all("EXDATE"):
            for text in filter(None, given.value.split(",")):
                self._count()
                at = self._zones.time(text, given, first.tzinfo)
                if isinstance(at, datetime):
                    skipped.add(_day_of(at, first.tzinfo) if _is_all_day(event) else at.timestamp())
                else:
                    skipped.add(at)
        return {
            key: each for key, each in starts.items() if skipped.isdisjoint((key, each[0].date()))
        }

    def _by_rule(self, rule: str, first: datetime) -> Iterator[datetime]:
        self._count(_TIMES_OF_A_RULE)
        parts, last = ics_file.rule_parts(rule), self._last
        if "UNTIL" in parts:
            until = ics_file.date_or_time(parts["UNTIL"])
            until = until if isinstance(until, datetime) else datetime.combine(until, time.max)
            if until.year < 2100:
                last = min(last, until.replace(tzinfo=until.tzinfo or first.tzinfo).timestamp())
        if last == math.inf and "COUNT" not in parts:
            raise ValueError("it repeats without end; end it, or give the last day to import")
        # The first class counts, even where it is not on one of the rule's days.
        later = (each for each in ics_file.rule_times(parts, first) if each > first)
        for number, each in enumerate(later, 2):
            if each.timestamp() > last or number > int(parts.get("COUNT", number)):
                return
            if each.timestamp() > self._now + repeats.AHEAD_DAYS * 86400:
                limit = f"{repeats.AHEAD_DAYS} days ahead"
                raise ValueError(f"it repeats over {limit}; end it, or give the last day to import")
            self._count()
            yield each
        raise ValueError(f"its rule {rule!r} names days that never come")

    def _take_out(
        self,
        starts: dict[float, tuple[datetime, _Length | None]],
        change: Component,
        zone: tzinfo | None,
    ) -> None:
        """Remove the class that an exception stands in for."""
        given = change.all("RECURRENCE-ID")[0]
        if given.parameters.get("RANGE"):
            raise ValueError("it changes all later classes too; split the series in two")
        at = self._zones.time(given.value, given, zone)
        if isinstance(at, datetime) and at.timestamp() in starts:
            del starts[at.timestamp()]
            return
        # Outlook may give midnight, or the hour that the series once had.
        day = _day_of(at, zone) if isinstance(at, datetime) else at
        alike = [key for key, (start, _) in starts.items() if start.date() == day]
        self._count(len(starts) // 50)
        if len(alike) == 1:
            del starts[alike[0]]

    def _count(self, times: int = 1) -> None:
        if any(next(self._times) > _MOST_TIMES for _ in range(times)):
            raise ValueError(f"with it, the file has over {_MOST_TIMES} dates; export one term")


def _newest(events: Sequence[Component]) -> list[Component]:
    """Drop the versions of an event that a later one replaces."""

    def version(event: Component) -> int:
        text = event.text("SEQUENCE")
        return int(text) if re.fullmatch("[0-9]{1,12}", text) else 0

    newest = {each.text("RECURRENCE-ID"): version(each) for each in sorted(events, key=version)}
    return [each for each in events if version(each) == newest[each.text("RECURRENCE-ID")]]


def _duration(text: str) -> _Length:
    length = vDuration.from_ical(text.strip().upper())  # type: ignore[no-untyped-call]
    if not timedelta() <= length < timedelta(days=36500):
        raise ValueError(f"it cannot last {text[:20]}")
    days = length.days if re.search("[DW]", text.upper()) else 0
    return _Length(days, (length - timedelta(days=days)).total_seconds())


def _day_of(at: datetime, zone: tzinfo | None) -> date:
    """Midnight stands for its own day, in whatever zone it is written."""
    return at.date() if at.time() == time() else at.astimezone(zone).date()


def _is_all_day(event: Component) -> bool:
    is_marked = event.text("X-MICROSOFT-CDO-ALLDAYEVENT").upper() == "TRUE"
    return is_marked or "T" not in event.text("DTSTART").upper()


def _is_cancelled(event: Component) -> bool:
    return event.text("STATUS").upper() in ("CANCELLED", "CANCELED")


def _one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())[: repeats.TITLE_LENGTH]
