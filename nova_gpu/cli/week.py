"""nova-gpu simulate week"""

from __future__ import annotations

import argparse
import statistics
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import Command, whole_number
from nova_gpu.cli.simulate import seed_list
from nova_gpu.simulator import week

_ASSUMPTIONS = (
    ("disk_gb", 0, "The largest disk that a park uploads, or 0 for jobs on volumes."),
    ("park_s_per_gb", 0, "The seconds that each GB of a job's disk adds to a park."),
    ("resume_s_per_gb", 0, "The seconds that it adds to a resume."),
    ("checkpoint_minutes", 0, "How often a job saves its work, or 0 if it does at its notice."),
)


class SimulateWeek(Command, Lister):
    """Run the broker's planner over a synthetic week of logins, classes and batch work."""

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
        for name, least, text in _ASSUMPTIONS:
            parser.add_argument(
                "--" + name.replace("_", "-"),
                metavar="N",
                type=whole_number(least, 100_000),
                default=getattr(week.Batch, name),
                help=f"{text} Default: %(default)s.",
            )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        self.note("This week is synthetic: no real cloud's logins are in it.")
        rows = []
        batch = week.Batch(**{name: getattr(parsed_args, name) for name, *_ in _ASSUMPTIONS})
        for policy in dict.fromkeys(parsed_args.policy or week.POLICIES):
            runs = []
            for seed in parsed_args.seeds:
                runs.append(week.run(policy, seed, batch))
                result = "{useful_pct:.2f}% useful, {instant_login_pct:.2f}% instant logins"
                self.note(f"{policy}, seed {seed}: {result.format(**runs[-1])}")
            means = {key: round(statistics.mean(run[key] for run in runs), 2) for key in runs[0]}
            rows.append({"policy": policy, **means, "workload": "synthetic"})
        return tuple(rows[0]), [tuple(row.values()) for row in rows]
