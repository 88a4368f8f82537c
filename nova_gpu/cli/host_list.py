"""nova-gpu host list"""

from __future__ import annotations

import argparse
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.brokered import BrokerCommand, many

_COLUMNS = (
    *("name", "state", "zone", "slots", "in_use", "free", "out_of_service"),
    *("servers_in_error", "agent_silent"),
)
_PAGE = 1000


class ListHosts(BrokerCommand, Lister):
    """List the GPU hosts with their slots, those in trouble first."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--search",
            metavar="WORDS",
            default="",
            help="Of a host, or its cards, servers or users.",
        )
        parser.add_argument("--trouble", action="store_true", help="Only those in trouble.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        query = {"search": parsed_args.search, "trouble": str(parsed_args.trouble)}
        first = self.broker.call("GET", "hosts", limit=str(_PAGE), **query)
        hosts = first["hosts"]
        for offset in range(_PAGE, first["found"], _PAGE):
            page = {"limit": str(_PAGE), "offset": str(offset), "max_age": "600"}
            hosts += self.broker.call("GET", "hosts", **page, **query)["hosts"]
        if first["stale"]:
            self.note(f"Placement or Nova does not answer. This is from {first['as_of']}.")
        return many(_COLUMNS, hosts)
