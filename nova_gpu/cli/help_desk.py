"""nova-gpu helpdesk search, show, restart, extend, wake, disconnect and message"""

from __future__ import annotations

import argparse
import textwrap
from typing import Any, Mapping, Sequence

from cliff.lister import Lister
from cliff.show import ShowOne

from nova_gpu.cli.base import Lines, add_number
from nova_gpu.cli.brokered import BrokerCommand, many, one
from nova_gpu.errors import ApiError, UsageError

_DESKTOPS = ("help-desk", "desktops")
_COLUMNS = ("id", "user_name", "title", "state", "server_name", "last_used_at", "ends_at")
_NAMES = ("id", "user_name", "user_id", "server_name", "server_id")
_OF_A_SERVER = ("status", "task", "fault", "host", "host_trouble", "cards")
_PAGE = 200
_WIDTH = 88


class SearchDesktops(BrokerCommand, Lister):
    """Search everyone's desktops by user, desktop or server."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "text",
            nargs="?",
            default="",
            help="Part of a user's name or a title, or the start of a server's name or an ID.",
        )
        add_number(parser, "--limit COUNT", (1, _PAGE), "How many to list.", 50)
        add_number(parser, "--offset COUNT", (0, 10**9), "How many to leave out.", 0)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        page = {"limit": str(parsed_args.limit), "offset": str(parsed_args.offset)}
        found = self.broker.call("GET", *_DESKTOPS, search=parsed_args.text, **page)
        end = parsed_args.offset + len(found["desktops"])
        if end < found["total"]:
            self.note(f"{found['total']} desktops match; --offset {end} lists the next.")
        return many(_COLUMNS, found["desktops"])


class _OnDesktop(BrokerCommand, ShowOne):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "desktop", help="Its ID, its server's name or ID, or its user if they have only one."
        )

    def find(self, name: str) -> Any:
        """Return the desktop that is named in full, so that a typing error hits nobody else."""
        name = name.strip()
        found = self.broker.call("GET", *_DESKTOPS, search=name, limit=str(_PAGE))["desktops"]
        named = [each for each in found if name in (each[key] for key in _NAMES)]
        named = [each for each in named if not each["ended"]] or named
        if len(named) != 1:
            trouble = f"{len(named)} desktops; give an ID" if named else "no desktop"
            raise UsageError(f"{name!r} names {trouble}; see `nova-gpu helpdesk search`")
        return named[0]

    def act(self, arguments: argparse.Namespace, action: str, **body: object) -> Any:
        path = *_DESKTOPS, self.find(arguments.desktop)["id"], action
        return one(_readable(self.broker.call("POST", *path, body=body)["desktop"]))


class ShowDesktop(_OnDesktop):
    """Show anyone's desktop with its host, card and history."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        add_number(parser, "--events COUNT", (0, 1000), "How much of its history to show.", 20)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        desktop = self.find(parsed_args.desktop)
        path = *_DESKTOPS, desktop["id"]
        events = self.broker.call("GET", *path, "events", limit=str(parsed_args.events))["events"]
        lines = [
            f"{each['at']} {each['action']} by {each['actor'] or 'the broker'}"
            + (f": {each['reason']}" if each["reason"] else "")
            for each in events
        ]
        return one(
            {**_readable(desktop), **self._server(*path), "history": _wrapped(events, lines)}
        )

    def _server(self, *path: str) -> dict[str, Any]:
        server = None
        try:
            server = self.broker.call("GET", *path, "server")["server"]
        except ApiError as error:
            if error.code != "unavailable":
                raise
            self.note("Nova does not answer, so its status, host and cards are left out.")
        if server and server["cards"] is None:
            self.note("Placement does not answer, so its cards are left out.")
        facts = {name: server and server[name] for name in _OF_A_SERVER}
        if facts["cards"]:
            lines = ["{model} at {address}: {state}".format(**card) for card in facts["cards"]]
            facts["cards"] = Lines(facts["cards"], lines)
        return facts


class RestartDesktop(_OnDesktop):
    """Reboot anyone's desktop. Its files are kept, but not unsaved work."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return self.act(parsed_args, "restart")


class WakeDesktop(_OnDesktop):
    """Bring back anyone's desktop that is shelved, stopped or broken."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return self.act(parsed_args, "wake")


class ExtendDesktop(_OnDesktop):
    """Extend anyone's loan, also when its user has no extension left."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        add_number(parser, "--minutes MINUTES", (1, 10080), "Default: the pool's extension.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        length = {"minutes": parsed_args.minutes} if parsed_args.minutes else {}
        return self.act(parsed_args, "extend", **length)


class DisconnectDesktop(_OnDesktop):
    """End the portal's connections to a desktop. It keeps running, and its user can reconnect."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return self.act(parsed_args, "disconnect")


class SendMessage(_OnDesktop):
    """Show a desktop's user a message in the portal, until they dismiss it."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("text", help="Up to 500 characters.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return self.act(parsed_args, "messages", text=parsed_args.text)


def _readable(desktop: Mapping[str, Any]) -> dict[str, Any]:
    lines = ["{at} from {sender}: {text}".format(**each) for each in desktop["messages"]]
    return {**desktop, "messages": _wrapped(desktop["messages"], lines)}


def _wrapped(data: object, lines: Sequence[str]) -> Lines:
    parts = (textwrap.wrap(line, _WIDTH, subsequent_indent="  ") for line in lines)
    return Lines(data, [part for each in parts for part in each])
