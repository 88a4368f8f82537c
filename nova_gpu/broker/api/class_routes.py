"""The routes of pools' bookings and owners."""

from __future__ import annotations

from nova_gpu.broker.api import bookings, classes, pools, rights
from nova_gpu.broker.api.route import Route, many, one
from nova_gpu.broker.api.schemas import (
    FLAG,
    NUMBER,
    ONE_LINE,
    TEXT,
    TIME,
    WAITING_FOR,
    Schema,
    array,
    choice,
    count,
    or_null,
    record,
    reference,
    text,
)
from nova_gpu.broker.classes import ics_file, imports, repeats

_POOL = "/v1/pools/{pool}"
_BOOKINGS, _BOOKING = f"{_POOL}/bookings", f"{_POOL}/bookings/{{booking}}"
_SERIES = {"series": "`true` for the later bookings of its series too."}

_FIELDS = {
    "title": {**text("The class's name.", repeats.TITLE_LENGTH), **ONE_LINE},
    "seats": count("Desktops to have ready.", least=1),
    "start": text("Such as 2027-01-12T09:00. Without an offset, it is in the pool's zone.", 40),
    "end": text("Likewise, or a time on the same day, such as 11:00.", 40),
}
_REPEAT = record(
    {
        "until": text("The last day, such as 2027-03-23.", 40),
        "days": text("Such as `tue,thu` or `mon-fri`. Default: the start's.", 80),
        "every_weeks": count("2 for every other week.", least=1, most=52),
        "except": array(text("Days, such as 2027-03-02 or 2027-02-15..2027-02-19."), maxItems=100),
    },
    optional=("days", "every_weeks", "except"),
)
_NEW = record({**_FIELDS, "repeat": _REPEAT}, optional=("repeat",))
_CHANGES = record(_FIELDS, optional=tuple(_FIELDS))
_IMPORT = record(
    {
        "calendar": text("An .ics file of 1 MiB at most, in base64.", 2 * ics_file.MAX_BYTES, 0),
        "seats": count("For each event whose title or description has no `seats=N`.", least=1),
        "until": text("The last day to import. An event that repeats without end needs it.", 40),
        "replace": {**FLAG, "description": "Cancel what other files booked."},
        "dry_run": {**FLAG, "description": "Check it, and change nothing."},
    },
    optional=("until", "replace", "dry_run"),
)
_VIEW = {
    **dict.fromkeys(("id", "title", "booked_by"), TEXT),
    **dict.fromkeys(("start", "end"), TIME),
    "seats": NUMBER,
    "series": {**or_null(TEXT), "description": "Shared by those that were booked together."},
    "calendar": {**or_null(TEXT), "description": "Its calendar's name, if it was imported."},
}
_ATTENDANT = {
    "user_name": TEXT,
    "state": choice("Of their desktop.", *classes.STATES),
    "place": or_null(count("In the queue, from 1.")),
    "waiting_since": or_null(TIME),
}

COMPONENTS: dict[str, Schema] = {
    "rights": record(dict.fromkeys(("operator", "help_desk", "classes"), FLAG)),
    "booking": record(_VIEW),
    "import": record(
        {
            "dry_run": FLAG,
            "bookings": array(record({**_VIEW, "change": choice("Its fate.", *imports.CHANGES)})),
            "notes": array(TEXT),
        }
    ),
    "week": record(
        {
            **dict.fromkeys(("monday", "time_zone"), TEXT),
            "now": TIME,
            "bookings": array(reference("booking")),
            "timetable": array(
                record({"start": TIME, "end": TIME, "seats": NUMBER, "spares": NUMBER})
            ),
        }
    ),
    "attendance": record(
        {
            "classes": array(reference("booking")),
            **dict.fromkeys(("wanted", "in_use", "ready", "starting", "queued", "asleep"), NUMBER),
            "waiting_for": WAITING_FOR,
            "users": array(record(_ATTENDANT)),
        }
    ),
}

ROUTES: tuple[Route, ...] = (
    Route("GET", "/v1/rights", rights.show, "rights:read", 200, one("rights")),
    Route("POST", f"{_POOL}/reopen", pools.reopen, "pool:manage", 200, one("pool")),
    Route(
        "GET",
        _BOOKINGS,
        bookings.index,
        "pool:book",
        200,
        many("booking"),
        query={"since": "The first day, in the pool's zone.", "until": "The last day."},
    ),
    Route("POST", _BOOKINGS, bookings.create, "pool:book", 201, many("booking"), _NEW),
    Route("PATCH", _BOOKING, bookings.update, "pool:book", 200, many("booking"), _CHANGES, _SERIES),
    Route("DELETE", _BOOKING, bookings.delete, "pool:book", 204, query=_SERIES),
    Route(
        "POST",
        f"{_POOL}/calendar",
        bookings.import_calendar,
        "pool:book",
        200,
        one("import"),
        _IMPORT,
    ),
    Route(
        "GET",
        f"{_POOL}/week",
        classes.week,
        "pool:book",
        200,
        one("week"),
        query={"day": "Any day of the week. Default: today."},
    ),
    Route("GET", f"{_POOL}/attendance", classes.attendance, "pool:book", 200, one("attendance")),
)
