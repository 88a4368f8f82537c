"""nova-gpu reservation create, list, show, set, delete and calendar"""

from __future__ import annotations

import argparse
import itertools
import time
from typing import Any

import iso8601
from cliff.lister import Lister
from cliff.show import ShowOne

from nova_gpu.cli.base import add_number
from nova_gpu.cli.brokered import BrokerCommand, many, one
from nova_gpu.model.times import timestamp

_COLUMNS = ("id", "name", "flavor", "count", "start", "end", "state", "used", "ready", "lacking")
_FORMS = "now, 2027-01-31T09:00+01:00, or without a zone in this machine's"


def moment(text: str) -> str:
    """Return a time in UTC."""
    if text.strip().lower() == "now":
        return timestamp(time.time())
    try:
        given = iso8601.parse_date(text.strip().upper(), default_timezone=None)
        if given.replace(fold=0).timestamp() == given.replace(fold=1).timestamp():
            return timestamp(given.timestamp())
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is no time such as {_FORMS}") from None
    raise argparse.ArgumentTypeError(f"the clocks change at {text!r}; add its zone, such as +01:00")


def _add_size(parser: argparse.ArgumentParser, required: bool) -> None:
    add_number(parser, "--count N", (1, 1000), "How many servers.", default=1 if required else None)
    for name in ("start", "end"):
        text = f"Such as {_FORMS}."
        parser.add_argument(f"--{name}", metavar="TIME", type=moment, required=required, help=text)


def _body(arguments: argparse.Namespace, *more: str) -> dict[str, Any]:
    names = ("name", "count", "start", "end", *more)
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name)}


class CreateReservation(BrokerCommand, ShowOne):
    """Book GPUs for your project. From the start, boot the flavor as usual.

    At the end its servers are shelved, after notice.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("name", help="The reservation's name.")
        parser.add_argument("--flavor", required=True, help="Name or ID of a GPU flavor.")
        _add_size(parser, required=True)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        body = _body(parsed_args, "flavor")
        return one(self.broker.call("POST", "reservations", body=body)["reservation"])


class ListReservations(BrokerCommand, Lister):
    """List your project's reservations."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--all", action="store_true", help="Every project's.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        rows = self.broker.call("GET", "reservations", all=str(parsed_args.all))["reservations"]
        return many((*_COLUMNS, "project_id") if parsed_args.all else _COLUMNS, rows)


class _OfOne(BrokerCommand):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("reservation", help="Its name or ID.")


class ShowReservation(_OfOne, ShowOne):
    """Show a reservation, with its servers."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return one(self.broker.call("GET", "reservations", parsed_args.reservation)["reservation"])


class SetReservation(_OfOne, ShowOne):
    """Change a reservation. A change that cannot be kept leaves it as it was."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--name", help="A new name.")
        _add_size(parser, required=False)
        parser.add_argument(
            "--recall", action="store_true", help="Take back its GPUs that are lent to batch work."
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        where, body = ("reservations", parsed_args.reservation), _body(parsed_args, "recall")
        return one(self.broker.call("PATCH", *where, body=body)["reservation"])


class DeleteReservation(_OfOne):
    """Give a reservation up. If it has servers, they are shelved after their notice."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.broker.call("DELETE", "reservations", parsed_args.reservation)


class ShowCalendar(BrokerCommand, Lister):
    """Show how many servers of a flavor can be reserved. Each row holds until the next."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("flavor", help="Its name or ID.")
        parser.add_argument("--start", metavar="TIME", type=moment, help="Default: this hour.")
        add_number(parser, "--days N", (1, 14), "How far to look.", default=7)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        query = {"flavor": parsed_args.flavor, "hours": str(24 * parsed_args.days)}
        query.update({"start": parsed_args.start} if parsed_args.start else {})
        hours = self.broker.call("GET", "capacity", "calendar", **query)["hours"]
        steps = itertools.groupby(hours, lambda hour: hour["count"])
        return many(("start", "count"), [next(alike) for _, alike in steps])
