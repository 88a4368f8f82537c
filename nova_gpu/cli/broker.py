"""nova-gpu broker init, pause, resume, status and events, and nova-gpu portal fetch"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from cliff.lister import Lister
from cliff.show import ShowOne

from nova_gpu.broker.portal import libraries
from nova_gpu.cli.base import Command, add_number, add_repeatable
from nova_gpu.cli.brokered import BrokerCommand, many, one
from nova_gpu.errors import ConfigError


class InitBroker(Command):
    """Create the broker's key if there is none, and create or upgrade its database."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_repeatable(
            parser, "--config-file FILE", "Repeatable. Default: /etc/nova-gpu/broker.conf.", str
        )
        parser.add_argument(
            "--replace-lost-key",
            action="store_true",
            help="With the brokers stopped: make a new key, and read the desktops' passwords back "
            "from Nova.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        try:
            from nova_gpu.broker import config, setup
        except ImportError as error:
            raise ConfigError(f"this needs nova-gpu's `broker` extra: {error}") from error
        conf = config.load([f"--config-file={path}" for path in parsed_args.config_file])
        for note in setup.initialise(conf, parsed_args.replace_lost_key):
            self.note(note)
        self.note("The database is up to date.")


class FetchPortalClient(Command):
    """Fetch Guacamole's JavaScript client and noVNC, which the portal needs."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        packages = " ".join(each.package for each in libraries.ALL)
        parser.add_argument(
            "--from",
            dest="archives",
            action="append",
            metavar="FILE",
            type=Path,
            help=f"Without a network: a file from `npm pack {packages}`. Repeatable.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        for archive in parsed_args.archives or ():
            self.note(f"Installed {libraries.install(archive).package}.")
        for library in libraries.missing():
            if parsed_args.archives:
                self.note(f"The portal still lacks {library.package}.")
            else:
                libraries.fetch(library)
                self.note(f"Installed {library.package}.")


class ShowBroker(BrokerCommand, ShowOne):
    """Say where the broker is, and whether its automatic actions are paused."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return one({"url": self.broker.url, **self.broker.call("GET", "automation")})


class PauseBroker(BrokerCommand):
    """Pause every automatic action. Users can still take, open and release desktops."""

    paused = True

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.broker.call("PUT", "automation", body={"paused": self.paused})


class ResumeBroker(PauseBroker):
    """Resume the automatic actions."""

    paused = False


class ListEvents(BrokerCommand, Lister):
    """List what the broker and its users have done, and why, newest first."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--pool", metavar="NAME", help="Only this pool's.")
        parser.add_argument("--search", metavar="WORDS", help="Only those that have them all.")
        parser.add_argument("--until", metavar="TIME", help="None after this time, with its zone.")
        add_number(parser, "--limit N", (1, 1000), "Default: 100.")
        parser.add_argument("--before", metavar="ID", help="For the next page.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        names = ("pool", "search", "until", "limit", "before")
        given = {name: getattr(parsed_args, name) for name in names}
        events = self.broker.call("GET", "events", **{k: str(v) for k, v in given.items() if v})
        return many(("id", "at", "pool", "actor", "action", "subject", "reason"), events["events"])
