"""nova-gpu booking create, list, set, delete and import, and pool attendance"""

from __future__ import annotations

import argparse
import base64
from pathlib import Path
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import add_number, add_repeatable, whole_number
from nova_gpu.cli.brokered import BrokerCommand, many
from nova_gpu.errors import UsageError
from nova_gpu.model.files import read_limited

_COLUMNS = ("id", "title", "start", "end", "seats", "booked_by")
_CALENDAR_BYTES = 1 << 20
_SEATS = 1, 100_000


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name)}


def _add_class(parser: argparse.ArgumentParser, required: bool) -> None:
    for flag, metavar, kind, text in (
        ("--start", "TIME", str, "Such as 2027-01-12T09:00, in the pool's time zone."),
        ("--end", "TIME", str, "Likewise, or a time on the same day, such as 11:00."),
        ("--seats", "N", whole_number(*_SEATS), "Desktops to have ready."),
    ):
        parser.add_argument(flag, metavar=metavar, type=kind, required=required, help=text)


class _OfPool(BrokerCommand):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("pool", help="The pool's name or ID.")


class _OfBooking(_OfPool):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("booking", help="Its ID, from `booking list`.")
        parser.add_argument(
            "--series", action="store_true", help="The later bookings of its series too."
        )

    def send(self, method: str, arguments: argparse.Namespace, body: object = None) -> Any:
        where = "pools", arguments.pool, "bookings", arguments.booking
        return self.broker.call(method, *where, body=body, series=str(arguments.series))


class CreateBooking(_OfPool, Lister):
    """Book desktops for a class, once or every week. If one cannot be seated, none is booked."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("title", help="The class's name.")
        _add_class(parser, required=True)
        parser.add_argument("--until", metavar="DATE", help="Repeat it weekly until this day.")
        parser.add_argument("--days", help="Such as tue,thu or mon-fri. Default: the start's day.")
        add_number(parser, "--every-weeks N", (1, 52), "2 for every other week.")
        text = "Leave out a day, or days such as 2027-02-15..2027-02-19. Repeatable."
        add_repeatable(parser, "--except DATES", text, str)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        body = _given(parsed_args, "title", "start", "end", "seats")
        if repeat := _given(parsed_args, "until", "days", "every_weeks", "except"):
            if "until" not in repeat:
                raise UsageError("a class that repeats needs --until, its last day")
            body["repeat"] = repeat
        answer = self.broker.call("POST", "pools", parsed_args.pool, "bookings", body=body)
        return many(_COLUMNS, answer["bookings"])


class ListBookings(_OfPool, Lister):
    """List a pool's bookings, by default those that have not ended."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--since", metavar="DATE", help="The first day.")
        parser.add_argument("--until", metavar="DATE", help="The last day.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        query = _given(parsed_args, "since", "until")
        answer = self.broker.call("GET", "pools", parsed_args.pool, "bookings", **query)
        return many(_COLUMNS, answer["bookings"])


class SetBooking(_OfBooking, Lister):
    """Move or change a booking. With only a new start, it keeps its length."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--title", help="A new name.")
        _add_class(parser, required=False)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        if not (body := _given(parsed_args, "title", "start", "end", "seats")):
            raise UsageError("give a new --title, --start, --end or --seats")
        return many(_COLUMNS, self.send("PATCH", parsed_args, body)["bookings"])


class DeleteBooking(_OfBooking):
    """Cancel a booking. Desktops in use stay with their users."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.send("DELETE", parsed_args)


class ImportBookings(_OfPool, Lister):
    """Book the classes of an .ics file, all or none. A second import updates them."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("file", type=Path, help="The calendar.")
        parser.add_argument(
            "--seats",
            metavar="N",
            type=whole_number(*_SEATS),
            required=True,
            help="For each event whose title or description has no seats=N.",
        )
        parser.add_argument("--until", metavar="DATE", help="The last day to import.")
        parser.add_argument(
            "--replace", action="store_true", help="Cancel what other files booked."
        )
        parser.add_argument("--dry-run", action="store_true", help="Only show what would change.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        body = _given(parsed_args, "seats", "until", "replace", "dry_run")
        data = read_limited(parsed_args.file, _CALENDAR_BYTES, UsageError)
        body["calendar"] = base64.b64encode(data).decode()
        done = self.broker.call("POST", "pools", parsed_args.pool, "calendar", body=body)["import"]
        for note in done["notes"] + ["Nothing was changed."] * done["dry_run"]:
            self.note(note)
        return many(("change", "title", "start", "end", "seats"), done["bookings"])


class ShowAttendance(_OfPool, Lister):
    """List who has a desktop of a pool, and who waits."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        found = self.broker.call("GET", "pools", parsed_args.pool, "attendance")["attendance"]
        for each in found["classes"]:
            self.note(f"{each['title']} has {each['seats']} seats until {each['end'][11:16]}.")
        counts = "{wanted} wanted: {in_use} in use, {ready} ready, {starting} starting"
        why = f" ({found['waiting_for']})" if found["waiting_for"] else ""
        self.note(f"{counts.format(**found)}{why}.")
        return many(("user_name", "state", "place", "waiting_since"), found["users"])
