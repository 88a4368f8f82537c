"""nova-gpu simulate week"""

from __future__ import annotations

import argparse
import statistics
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import Command
from nova_gpu.cli.simulate import seed_list
from nova_gpu.simulator import week


class SimulateWeek(Command, Lister):
    """Run the harvesting policy over a synthetic week of logins, classes and batch work."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--policy", choices=week.POLICIES, action="append", help="Repeatable. Default: all."
        )
        parser.add_argument(
            "--seeds",
            metavar="LIST",
            type=seed_list,
            default="42",
            help="Such as 42, 42-51 or 1,5-7. Results are means over them. Default: %(default)s.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        self.note("This week is synthetic: no real cloud's logins are in it.")
        rows = []
        for policy in dict.fromkeys(parsed_args.policy or week.POLICIES):
            runs = []
            for seed in parsed_args.seeds:
                runs.append(week.run(policy, seed))
                result = "{useful_pct:.2f}% useful, {instant_login_pct:.2f}% instant logins"
                self.note(f"{policy}, seed {seed}: {result.format(**runs[-1])}")
            means = {key: round(statistics.mean(run[key] for run in runs), 2) for key in runs[0]}
            rows.append({"policy": policy, **means, "workload": "synthetic"})
        return tuple(rows[0]), [tuple(row.values()) for row in rows]
