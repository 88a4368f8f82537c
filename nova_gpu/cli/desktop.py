"""nova-gpu desktop request, list, show, connect, start, restart, extend, release and destroy"""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path
from typing import Any

from cliff.lister import Lister
from cliff.show import ShowOne

from nova_gpu.cli.base import add_number
from nova_gpu.cli.brokered import BrokerCommand, many, one
from nova_gpu.errors import LaunchError, UsageError

_COLUMNS = (
    "id",
    "title",
    "user_name",
    "state",
    "place",
    "ends_at",
    "notice",
    "server_id",
    "delete_at",
    "renderer",
)
_POLL_S = 1


class _OnDesktop(BrokerCommand):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("desktop", help="Its ID, or its title if you have only one such.")

    def desktop_id(self, arguments: argparse.Namespace) -> str:
        own = self.broker.call("GET", "desktops")["desktops"]
        titled = [each["id"] for each in own if each["title"] == arguments.desktop]
        if len(titled) > 1:
            raise UsageError(f"you have several desktops titled {arguments.desktop}; give an ID")
        return str(titled[0] if titled else arguments.desktop)


class RequestDesktop(BrokerCommand, ShowOne):
    """Get a desktop of a pool, or a place in its queue."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("pool", help="Name or ID.")
        add_number(parser, "--wait SECONDS", (0, 86400), "Until it is ready.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        desktop = self.broker.call("POST", "desktops", body={"pool": parsed_args.pool})["desktop"]
        deadline, said = time.monotonic() + (parsed_args.wait or 0), None
        while parsed_args.wait and desktop["state"] != "ready":
            if desktop["hook"] == "failed":
                raise LaunchError(
                    f"your files could not be connected; run `desktop start {desktop['id']}` with "
                    "--hook retry, or with --hook skip to go on without them"
                )
            state = (
                f"number {desktop['place']} in the queue" if desktop["place"] else desktop["state"]
            )
            if desktop["state"] in ("ended", "broken") or time.monotonic() > deadline:
                raise LaunchError(f"desktop {desktop['id']} is not ready: it is {state}")
            if state != said:
                self.note(f"{desktop['title']}: {state}")
            said = state
            time.sleep(_POLL_S)
            desktop = self.broker.call("GET", "desktops", desktop["id"])["desktop"]
        return one({**desktop, "url": f"{self.broker.url}/#/desktop/{desktop['id']}"})


class ListDesktops(BrokerCommand, Lister):
    """List your desktops."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--all", action="store_true", help="Everyone's, for an operator.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return many(
            _COLUMNS, self.broker.call("GET", "desktops", all=str(parsed_args.all))["desktops"]
        )


class ShowDesktop(_OnDesktop, ShowOne):
    """Show a desktop, with its place in the queue, any warning, and the help desk's messages."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--dismiss", action="store_true", help="Mark its messages as read.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        desktop = self.broker.call("GET", "desktops", self.desktop_id(parsed_args))["desktop"]
        for message in desktop["messages"] if parsed_args.dismiss else ():
            self.broker.call("DELETE", "desktops", desktop["id"], "messages", message["id"])
        return one(desktop)


class _Action(_OnDesktop, ShowOne):
    action: str

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        path = "desktops", self.desktop_id(parsed_args), self.action
        return one(self.broker.call("POST", *path)["desktop"])


class StartDesktop(_Action):
    """Bring back a desktop that is shelved, stopped or broken. An operator can start anyone's."""

    action = "start"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--hook",
            choices=("retry", "skip"),
            help="If your files could not be connected: try again, or go on without them.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        if parsed_args.hook is None:
            return super().take_action(parsed_args)
        path = "desktops", self.desktop_id(parsed_args), "hook"
        return one(self.broker.call("POST", *path, body={"choice": parsed_args.hook})["desktop"])


class RestartDesktop(_Action):
    """Reboot a desktop that no longer answers. An operator can restart anyone's."""

    action = "restart"


class ExtendDesktop(_Action):
    """Extend a desktop's loan. An operator can extend anyone's."""

    action = "extend"


class ReleaseDesktop(_OnDesktop):
    """Destroy a floating desktop that is up. Put any other to sleep, or leave the queue."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.broker.call("DELETE", "desktops", self.desktop_id(parsed_args))


class DestroyDesktop(_OnDesktop):
    """Destroy a desktop with all its files. An operator can destroy anyone's."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--yes", action="store_true", help="Do not ask first.")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        desktop = self.broker.call("GET", "desktops", self.desktop_id(parsed_args))["desktop"]
        if not parsed_args.yes:
            whose = f"{desktop['user_name']}'s desktop {desktop['title']}"
            if not sys.stdin.isatty():
                raise UsageError(f"this destroys {whose} with all its files; add --yes to do that")
            self.note(f"Destroy {whose} with all its files? Type yes.")
            if sys.stdin.readline().strip().lower() != "yes":
                raise UsageError("nothing was destroyed")
        self.broker.call("POST", "desktops", desktop["id"], "destroy")


class ConnectDesktop(_OnDesktop, ShowOne):
    """Print a way into a desktop."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--via",
            choices=("portal", "guacamole", "rdp", "console"),
            default="portal",
            help="Default: %(default)s.",
        )
        parser.add_argument("--file", type=Path, help="With `--via rdp`, write the .rdp file here.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        desktop = self.broker.call("GET", "desktops", self.desktop_id(parsed_args))["desktop"]["id"]
        if parsed_args.via == "portal":
            return one({"kind": "portal", "url": f"{self.broker.url}/#/desktop/{desktop}"})
        body = {"kind": parsed_args.via}
        answer = self.broker.call("POST", "desktops", desktop, "connections", body=body)
        found = answer["connection"]
        if parsed_args.file and "file" in found:
            try:
                parsed_args.file.write_bytes(found.pop("file").encode())
            except OSError as error:
                raise UsageError(f"cannot write {parsed_args.file}: {error.strerror}") from error
        return one(found)
