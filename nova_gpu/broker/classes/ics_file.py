"""An iCalendar file's components, and the times and zones in them.

Only icalendar's parsers of lines and values are used. Its `Calendar` remembers zones by name for
the whole process, so one user's "Customized Time Zone" would decide the times of the next user's.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import re
from dataclasses import dataclass, field
from datetime import date, datetime, tzinfo
from typing import Any, Iterator, Mapping, NamedTuple, cast

import zoneinfo
from dateutil import rrule, tz
from icalendar import vDate, vDatetime, vRecur
from icalendar.parser import Contentline
from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

from nova_gpu.errors import UsageError

MAX_BYTES = 1 << 20
_DEEPEST = 8
_MOST_ZONE_RULES = 40
_NEEDED = re.compile(
    "(BEGIN|END|UID|SUMMARY|DESCRIPTION|STATUS|TRANSP|SEQUENCE|METHOD|DTSTART|DTEND|DURATION|RRULE"
    "|EXRULE|RDATE|EXDATE|RECURRENCE-ID|TZID|TZOFFSETFROM|TZOFFSETTO|X-WR-CALNAME|X-WR-TIMEZONE"
    r"|X-MICROSOFT-CDO-ALLDAYEVENT)\b(?!-)",
    re.IGNORECASE,
)
_BY_WEEK = {"FREQ", "INTERVAL", "WKST", "BYDAY", "BYMONTH", "BYHOUR", "BYMINUTE", "BYSECOND"}
_BY_MONTH = {*_BY_WEEK, "BYMONTHDAY", "BYSETPOS", "BYYEARDAY", "BYWEEKNO"}
_PARTS = {"DAILY": _BY_WEEK, "WEEKLY": _BY_WEEK, "MONTHLY": _BY_MONTH, "YEARLY": _BY_MONTH}
# dateutil looks for a rule's next day until the year 9999, whatever its end. The calendar repeats
# every 400 years, so starting this much later gives the same days and a short search.
_YEARS_LATER = 7600


class BadCalendar(UsageError):
    code = "bad-calendar"


class Property(NamedTuple):
    value: str
    parameters: Mapping[str, Any]


@dataclass
class Component:
    """`faults` are its lines that could not be read."""

    name: str
    properties: dict[str, list[Property]] = field(default_factory=dict)
    children: list[Component] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def all(self, name: str) -> list[Property]:
        return self.properties.get(name, [])

    def text(self, name: str) -> str:
        return next((each.value for each in self.all(name)), "")

    def named(self, name: str) -> list[Component]:
        return [each for each in self.children if each.name == name]

    @property
    def label(self) -> str:
        """What a message calls it."""
        if self.name != "VEVENT":
            return "the calendar"
        name = self.text("SUMMARY") or self.text("UID") or "without a title"
        begins = re.match(r"(\d{4})(\d\d)(\d\d)", self.text("DTSTART"))
        return f"the event {name[:100]!r}" + (f" of {'-'.join(begins.groups())}" if begins else "")


def calendars(data: bytes) -> list[Component]:
    """Return the VCALENDARs of a file."""
    stack = [Component("")]
    for line in _lines(data):
        if not _NEEDED.match(line):
            continue
        try:
            name, parameters, value = Contentline(line).parts()  # type: ignore[no-untyped-call]
        except ValueError:
            stack[-1].faults.append(line)
            continue
        name, value = name.upper(), value.strip()
        if name == "BEGIN":
            if len(stack) > _DEEPEST or stack[-1].name == value.upper():
                raise BadCalendar(f"{stack[-1].label} has no END:{stack[-1].name[:20]}")
            stack[-1].children.append(Component(value.upper()))
            stack.append(stack[-1].children[-1])
        elif name != "END":
            stack[-1].properties.setdefault(name, []).append(Property(value, parameters))
        elif len(stack) > 1 and stack[-1].name == value.upper():
            stack.pop()
        else:
            raise BadCalendar(f"{stack[-1].label} has an END:{value[:20]} that is out of place")
    if len(stack) > 1:
        events = [each for each in stack if each.name == "VEVENT"]
        raise BadCalendar(f"the file is cut short in {(events or stack)[-1].label}")
    if not (found := stack[0].named("VCALENDAR")):
        raise BadCalendar("it has no BEGIN:VCALENDAR; export the calendar as an .ics file")
    return found


def _lines(data: bytes) -> list[str]:
    if len(data) > MAX_BYTES:
        raise BadCalendar(f"it is over {MAX_BYTES >> 20} MiB; export fewer dates or details")
    if data.startswith(b"PK\x03\x04"):
        raise BadCalendar("it is a zip archive; unpack it, and import the .ics file in it")
    # A fold may stand in the middle of a character.
    unfolded = re.sub(rb"\n[ \t]", b"", re.sub(rb"[\r\n]+", b"\n", data))
    try:
        return unfolded.decode("utf-8-sig").replace("\ufeff", "").strip().split("\n")
    except UnicodeError:
        raise BadCalendar("it is not UTF-8 text; export it again, or save it as UTF-8") from None


def date_or_time(text: str) -> date:
    """Return a date, a time in UTC, or a time without a zone."""
    written = text.strip().upper()
    if re.fullmatch(r"\d{8}(T\d{6}Z?)?", written, re.ASCII):
        with contextlib.suppress(ValueError):
            kind: Any = vDatetime if "T" in written else vDate
            found: date = kind.from_ical(written)
            return found
    raise ValueError(f"{text[:40]!r} is no date or time such as 20270112T090000")


def rule_parts(text: str) -> dict[str, str]:
    """Return the parts of a rule, if it gives one time a day at most."""
    pairs = (part.partition("=") for part in text.upper().replace(" ", "").split(";") if part)
    parts = {name: value for name, _, value in pairs}
    frequency = parts.get("FREQ", "")
    several = any("," in parts.get(name, "") for name in ("BYHOUR", "BYMINUTE", "BYSECOND"))
    if several or frequency in ("SECONDLY", "MINUTELY", "HOURLY"):
        raise ValueError("it repeats more often than once a day")
    try:
        vRecur.from_ical(";".join(f"{k}={v}" for k, v in parts.items() if k != "UNTIL"))
        is_known = parts.keys() - {"UNTIL", "COUNT"} <= _PARTS[frequency] and len(text) < 300
        if is_known and 0 < int(parts.get("INTERVAL", 1)) < 400 and int(parts.get("COUNT", 1)) > 0:
            return parts
    except (KeyError, ValueError):
        pass
    raise ValueError(f"its rule {text[:100]!r} cannot be read")


def rule_times(parts: Mapping[str, str], start: datetime) -> Iterator[datetime]:
    """Yield a rule's wall-clock times from `start` on, without regard to its end."""
    text = ";".join(f"{k}={v}" for k, v in parts.items() if k not in ("UNTIL", "COUNT"))
    if start.year >= 2100:
        raise ValueError(f"it starts in the year {start.year}")
    later = start.replace(year=start.year + _YEARS_LATER, tzinfo=None)
    for each in rrule.rrulestr(text, dtstart=later):
        yield each.replace(year=each.year - _YEARS_LATER, tzinfo=start.tzinfo)


class Zones:
    """A calendar's zones. A time that names none is in the calendar's own, or else the pool's."""

    def __init__(self, calendar: Component, pools: tzinfo) -> None:
        self._defined = {each.text("TZID"): each for each in calendar.named("VTIMEZONE")}
        self._known: dict[str, tzinfo] = {}
        self._rules = itertools.count(1)
        self.default = _standard(calendar.text("X-WR-TIMEZONE")) or pools

    def time(self, text: str, of: Property, floating: tzinfo | None = None) -> date:
        """Return a date, or a time with its zone."""
        found = date_or_time(text)
        # A file's own zone is worked out year by year.
        if not 1900 <= found.year < 2100:
            raise ValueError(f"it names a day in the year {found.year}")
        if not isinstance(found, datetime) or found.tzinfo:
            return found
        name = of.parameters.get("TZID", "")
        # Outlook leaves a name such as "Amsterdam, Berlin, Rome" unquoted.
        name = (name if isinstance(name, str) else ",".join(name)).strip()
        return found.replace(tzinfo=self._zone(name) if name else floating or self.default)

    def _zone(self, name: str) -> tzinfo:
        if name not in self._known:
            bare = name.replace(" ", "")
            own = (each for key, each in self._defined.items() if key.replace(" ", "") == bare)
            zone = _standard(name) or next(map(self._built, own), None)
            zone = zone or _standard(WINDOWS_TO_OLSON.get(name, ""))
            if zone is None:
                raise ValueError(f"its time zone {name[:60]!r} is unknown, and not in the file")
            self._known[name] = zone
        return self._known[name]

    def _built(self, zone: Component) -> tzinfo:
        lines = ["BEGIN:VTIMEZONE", "TZID:own"]
        try:
            for part in zone.children:
                lines += [f"BEGIN:{part.name}", *self._observance(part), f"END:{part.name}"]
            built: Any = tz.tzical(io.StringIO("\n".join([*lines, "END:VTIMEZONE"]))).get()
        except (ValueError, IndexError) as error:
            raise ValueError(f"its time zone {zone.text('TZID')[:60]!r}: {error}") from None
        return cast(tzinfo, built)

    def _observance(self, part: Component) -> Iterator[str]:
        if next(self._rules) > _MOST_ZONE_RULES or len(part.all("RDATE")) > 200:
            raise ValueError("the file's own zones have too many rules")
        # Outlook's rules start in 1601.
        begins = max(part.text("DTSTART")[:15].upper(), "19700101" + part.text("DTSTART")[8:15])
        start = datetime.fromisoformat(date_or_time(begins).isoformat())
        yield f"DTSTART:{start:%Y%m%dT%H%M%S}"
        for name in ("TZOFFSETFROM", "TZOFFSETTO"):
            if not re.fullmatch(r"[+-][01]\d[0-5]\d(\d\d)?", part.text(name)):
                raise ValueError(f"its {name} is no offset such as +0100")
            yield f"{name}:{part.text(name)}"
        for each in part.all("RDATE"):
            yield from (f"RDATE:{date_or_time(t):%Y%m%dT%H%M%S}" for t in each.value.split(",")[:9])
        if part.text("RRULE"):
            parts = rule_parts("".join(part.text("RRULE").split()))
            times = list(itertools.islice(rule_times(parts, start), 3))
            if parts["FREQ"] != "YEARLY" or len(times) < 3 or times[0].year == times[1].year:
                raise ValueError("its clocks do not change once a year")
            yield "RRULE:" + ";".join(f"{name}={value}" for name, value in parts.items())


def _standard(name: str) -> tzinfo | None:
    """Return the IANA zone of this name, which some programs write after a prefix of their own."""
    words = name.strip("/").split("/")
    for count in (3, 2, 1) if name.startswith("/") else (len(words),):
        with contextlib.suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            return zoneinfo.ZoneInfo("/".join(words[-count:]))
    return None
