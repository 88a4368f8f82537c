"""nova-gpu usage"""

from __future__ import annotations

import argparse
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.brokered import BrokerCommand, many
from nova_gpu.errors import CloudError

_COLUMNS = ("project", "project_id", "priority", "gpu_hours", "slot_hours")
_HOURS = ("held_hours", "measured_hours", "busy_hours")
_COLUMNS_BY = {
    "project": ("project", "project_id", *_HOURS),
    "user": ("user", "user_id", *_HOURS),
    "server": ("server", "server_id", "project", "project_id", "user", "user_id", "model", *_HOURS),
    "model": ("model", *_HOURS),
}


class ShowUsage(BrokerCommand, Lister):
    """Report GPU-hours by project and priority, or the hours held and busy."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--since", metavar="DATE", help="The first day in UTC, as 2027-01-31.")
        parser.add_argument("--until", metavar="DATE", help="The last day.")
        parser.add_argument(
            "--by",
            choices=list(_COLUMNS_BY),
            help="Give the hours held and busy, for each of these.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        given = {name: getattr(parsed_args, name) for name in ("since", "until", "by")}
        query = {name: value for name, value in given.items() if value}
        rows = self.broker.call("GET", "usage", **query)["usages"]
        if parsed_args.by and rows and "held_hours" not in rows[0]:
            raise CloudError("this broker is too old for --by; upgrade it, or leave --by out")
        return many(_COLUMNS_BY.get(parsed_args.by, _COLUMNS), rows)
