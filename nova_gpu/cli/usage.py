"""nova-gpu usage"""

from __future__ import annotations

import argparse
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.brokered import BrokerCommand, many

_COLUMNS = ("project", "project_id", "priority", "gpu_hours", "slot_hours")


class ShowUsage(BrokerCommand, Lister):
    """Report GPU-hours by project and priority."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--since", metavar="DATE", help="The first day in UTC, as 2027-01-31.")
        parser.add_argument("--until", metavar="DATE", help="The last day.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        days = {name: day for name in ("since", "until") if (day := getattr(parsed_args, name))}
        rows = self.broker.call("GET", "usage", **days)["usages"]
        return many(_COLUMNS, rows)
