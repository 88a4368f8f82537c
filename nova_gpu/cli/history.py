"""nova-gpu broker history"""

from __future__ import annotations

import argparse
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.brokered import BrokerCommand, many

_COLUMNS = {
    "use": ("slots", "ordinary", "desktops", "spares", "harvest", "most_in_use"),
    "waits": (
        *("logins_at_once", "logins_in_a_minute", "logins_later", "mean_wait_seconds"),
        *("most_queued", "most_in_line"),
    ),
    "refusals": ("refused_servers", "refused_reservations", "left_queue"),
}


class ShowHistory(BrokerCommand, Lister):
    """Report use, waits and refusals over a day, a week or a term, as the portal charts them."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("subject", nargs="?", choices=list(_COLUMNS), help="Default: all.")
        parser.add_argument(
            "--period",
            choices=("day", "week", "term"),
            default="day",
            help="By the half hour, by three hours, or 18 weeks by the day. Default: day.",
        )
        parser.add_argument("--until", metavar="TIME", help="With its zone. Default: now.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        until = {"until": parsed_args.until} if parsed_args.until else {}
        rows = self.broker.call("GET", "history", period=parsed_args.period, **until)["history"]
        subjects = [parsed_args.subject] if parsed_args.subject else list(_COLUMNS)
        names = ["start", *(name for subject in subjects for name in _COLUMNS[subject])]
        return many(names, [row for row in rows if row["left_queue"] is not None])
