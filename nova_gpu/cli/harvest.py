"""nova-gpu harvest submit, list, cancel and status"""

from __future__ import annotations

import argparse
import base64
from typing import Any

from cliff.lister import Lister
from cliff.show import ShowOne

from nova_gpu.cli.base import Lines, add_number
from nova_gpu.cli.brokered import BrokerCommand, many, one
from nova_gpu.cli.guest import add_server_arguments
from nova_gpu.display import userdata
from nova_gpu.operations.launch import find_network
from nova_gpu.planner.jobs import TERMS

_COLUMNS = ("id", "name", "state", "since", "flavor", "server_id", "park_at", "reason")


class SubmitJobs(BrokerCommand, Lister):
    """Queue batch servers, which boot in your project as slots come free."""

    flavor_help = "Name or ID of a harvest flavor."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("name", help="The server's name.")
        parser.add_argument("--flavor", required=True, help=self.flavor_help)
        parser.add_argument("--image", required=True, help="Name or ID.")
        add_number(
            parser,
            "--count N",
            (1, 1000),
            "How many. Their names then end in -1, -2 and so on.",
            default=1,
        )
        add_number(
            parser,
            "--boot-volume-gb GB",
            (0, 100_000),
            "Boot from a new volume of this size, which makes parking quick.",
            default=0,
        )
        add_server_arguments(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        data = userdata.read(parsed_args.user_data) if parsed_args.user_data else b""
        encoded = base64.b64encode(userdata.alone(data)).decode()
        names = ("name", "flavor", "image", "count", "boot_volume_gb", "key_name")
        body = {name: getattr(parsed_args, name) for name in names}
        body.update(
            user_data=encoded,
            security_groups=parsed_args.security_group,
            networks=[find_network(self.connect(), name) for name in parsed_args.network],
        )
        given = {name: value for name, value in body.items() if value is not None}
        return many(_COLUMNS[:3], self.submit(given))

    def submit(self, body: dict[str, Any]) -> Any:
        return self.broker.call("POST", "harvest", "jobs", body=body)["jobs"]


class ListJobs(BrokerCommand, Lister):
    """List your project's harvest servers: queued, running and parked."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--all", action="store_true", help="Every project's.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        jobs = self.broker.call("GET", "harvest", "jobs", all=str(parsed_args.all))["jobs"]
        return many((*_COLUMNS, "project_id") if parsed_args.all else _COLUMNS, jobs)


class CancelJob(BrokerCommand):
    """Take queued or failed jobs off the list. Delete one that has a server through Nova."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("job", nargs="+", help="Its ID, from `harvest list`.")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        for job in parsed_args.job:
            self.broker.call("DELETE", "harvest", "jobs", job)


class ShowHarvest(BrokerCommand, ShowOne):
    """Show who holds each kind of slot, the latest actions, and the GPU-hours recovered."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_number(parser, "--limit N", (0, 1000), "How many actions.", default=20)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        facts = self.broker.call("GET", "harvest", limit=str(parsed_args.limit))["harvest"]
        sums = [
            f"{row['kind']}: {' + '.join(f'{row[term]} {term}' for term in TERMS)} = {row['slots']}"
            for row in facts["rule"]
        ]
        actions = ["{at} {action} {subject}: {reason}".format(**row) for row in facts["actions"]]
        counts = ", ".join(f"{n} {state}" for state, n in facts["servers"].items() if n)
        return one(
            {
                **facts,
                "rule": Lines(facts["rule"], sums),
                "servers": Lines(facts["servers"], [counts or "none"]),
                "actions": Lines(facts["actions"], actions),
            }
        )
