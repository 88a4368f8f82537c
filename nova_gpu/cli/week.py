"""nova-gpu simulate week"""

from __future__ import annotations

import argparse
import statistics
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import Command, whole_number
from nova_gpu.cli.simulate import seed_list
from nova_gpu.errors import UsageError
from nova_gpu.simulator import mixed, research, week
from nova_gpu.simulator.batch import Batch

_SCENARIOS: dict[str, Any] = {"desktops": week, "research": research, "mixed": mixed}
_POLICIES = {
    "desktops": week.POLICIES,
    "research": research.POLICIES,
    "mixed": (*mixed.POLICIES, mixed.NO_MOVES),
}
_ASSUMPTIONS = (
    ("disk_gb", 0, "The largest disk that a park uploads, or 0 for jobs on volumes."),
    ("park_s_per_gb", 0, "The seconds that each GB of a job's disk adds to a park."),
    ("resume_s_per_gb", 0, "The seconds that it adds to a resume."),
    ("checkpoint_minutes", 0, "How often a job saves its work, or 0 if it does at its notice."),
)


class SimulateWeek(Command, Lister):
    """Run the broker's planner over a synthetic week, with batch work beside it."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--scenario",
            choices=_SCENARIOS,
            default="desktops",
            help="Logins and classes; reservations and a waiting line; or logins and classes "
            "beside jobs that need whole cards. Default: %(default)s.",
        )
        parser.add_argument(
            "--policy",
            choices=dict.fromkeys(name for each in _POLICIES.values() for name in each),
            action="append",
            help=f"Repeatable. Default: all of the scenario's but {mixed.NO_MOVES}.",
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
                default=getattr(Batch, name),
                help=f"{text} Default: %(default)s.",
            )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        scenario, known = _SCENARIOS[parsed_args.scenario], _POLICIES[parsed_args.scenario]
        if not set(parsed_args.policy or ()) <= set(known):
            raise UsageError(f"this scenario's policies are {', '.join(known)}")
        self.note("This week is synthetic: no real cloud's users are in it.")
        rows = []
        batch = Batch(**{name: getattr(parsed_args, name) for name, *_ in _ASSUMPTIONS})
        for policy in dict.fromkeys(parsed_args.policy or scenario.POLICIES):
            runs = []
            for seed in parsed_args.seeds:
                runs.append(scenario.run(policy, seed, batch))
                self.note(f"{policy}, seed {seed}: {runs[-1]['useful_pct']:.2f}% useful")
            means = {key: round(statistics.mean(run[key] for run in runs), 2) for key in runs[0]}
            rows.append({"policy": policy, **means, "workload": "synthetic"})
        return tuple(rows[0]), [tuple(row.values()) for row in rows]
