"""nova-gpu simulate trace, and nova-gpu simulate cloud"""

from __future__ import annotations

import argparse
import re
import time
from pathlib import Path
from typing import Any, Sequence

from cliff.lister import Lister

from nova_gpu.cli.base import CloudCommand, Command, Lines, whole_number
from nova_gpu.errors import UsageError
from nova_gpu.simulator import chart, replay, trace, workload

_MOST_SEEDS = 1000


class SimulateTrace(Command, Lister):
    """Replay a list of tasks on a list of hosts, and compare placement policies."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--nodes",
            metavar="CSV",
            type=Path,
            required=True,
            help="The hosts, with columns cpu_milli, memory_mib, gpu and optionally model.",
        )
        parser.add_argument(
            "--tasks",
            metavar="CSV",
            type=Path,
            required=True,
            help="The tasks, with columns cpu_milli, memory_mib, num_gpu, gpu_milli and "
            "optionally gpu_spec.",
        )
        _add_comparison(parser, "default")
        parser.add_argument(
            "--variant",
            choices=workload.VARIANTS,
            default="paper",
            help="paper: any share of a card, and no task leaves. profiles: vGPU profiles, one a "
            "card, and tasks leave. fixed-profiles: the same, but no card ever changes its "
            "profile. Default: %(default)s.",
        )
        parser.add_argument(
            "--load",
            metavar="PERCENT",
            type=whole_number(1, 1000),
            help="GPU demand over capacity. Default: 130 for paper, and 100 for the others.",
        )
        parser.add_argument(
            "--plot", metavar="SVG", type=Path, help="Draw the curves in this file."
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        plot: Path | None = parsed_args.plot
        if plot is not None and (plot.suffix.lower() != ".svg" or not plot.parent.is_dir()):
            raise UsageError(f"cannot draw in {plot}; name an .svg file in a folder that exists")
        listed = trace.read(parsed_args.nodes, parsed_args.tasks)
        for note in listed.notes:
            self.note(note)
        load = parsed_args.load and parsed_args.load / 100
        outcomes: dict[str, list[replay.ReplayResult]] = {p: [] for p in _policies(parsed_args)}
        for number, seed in enumerate(parsed_args.seeds, 1):
            events = workload.build(listed, parsed_args.variant, seed, load)
            for policy, done in outcomes.items():
                began = time.monotonic()
                done.append(replay.run(events, policy, seed))
                self.note(
                    f"[{number}/{len(parsed_args.seeds)}] {policy}, seed {seed}: "
                    f"{done[-1].allocated_pct:.2f}% allocated ({time.monotonic() - began:.1f} s)"
                )
        if plot is not None:
            curves = {policy: [each.curve for each in done] for policy, done in outcomes.items()}
            try:
                plot.write_text(chart.draw(curves))
            except OSError as error:
                raise UsageError(f"cannot write {plot}: {error.strerror}") from error
        return _table([replay.summary(policy, done) for policy, done in outcomes.items()])


class SimulateCloud(CloudCommand, Lister):
    """Replay this cloud's own servers under each policy. It only reads, and needs the admin role.

    The first columns describe today's servers. The rest describe growth with more of the same,
    until demand is 130% of the GPUs.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        _add_comparison(parser, "default, and stock-nova where Nova is installed")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        from importlib.util import find_spec

        from nova_gpu.simulator import live, whatif

        policies = _policies(parsed_args)
        if not parsed_args.policy and find_spec("nova"):
            policies.append("stock-nova")
        census = live.read(self.connect(), self.note)
        gpus = sum(len(room.cards) for room in census.now)
        self.note(
            f"Replaying {len(census.servers)} servers on {len(census.now)} hosts, {gpus} GPUs"
        )
        rows = []
        for policy in (whatif.AS_IT_IS, *policies):
            runs = [whatif.run(census, policy, seed) for seed in parsed_args.seeds]
            rows.append(whatif.summary(policy, runs))
            self.note(f"{policy}: {rows[-1]['allocated_pct']:.2f}% allocated when full")
        return _table(rows)


def _add_comparison(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--policy",
        metavar="NAME",
        type=_policy_names,
        action="append",
        help=f"{', '.join(replay.POLICIES)} or all. Repeat it, or join names by commas. "
        f"Default: {default}.",
    )
    parser.add_argument(
        "--seeds",
        metavar="LIST",
        type=seed_list,
        default="42-51",
        help="Such as 42, 42-51 or 1,5-7. Results are means over them. Default: %(default)s.",
    )


def _policy_names(text: str) -> Sequence[str]:
    names = replay.POLICIES if text == "all" else [name.strip() for name in text.split(",")]
    for name in names:
        if name not in replay.POLICIES:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(replay.POLICIES)}")
    return names


def _policies(parsed_args: argparse.Namespace) -> list[str]:
    return list(dict.fromkeys(n for names in parsed_args.policy or [["default"]] for n in names))


def seed_list(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r" *([0-9]{1,18})(?:-([0-9]{1,18}))? *", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= _MOST_SEEDS - len(seeds):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a list of up to {_MOST_SEEDS} seeds, such as 42-51 or 1,5-7"
            )
        seeds += span
    return list(dict.fromkeys(seeds))


def _table(rows: Sequence[dict[str, Any]]) -> Any:
    def cell(value: Any) -> Any:
        if isinstance(value, dict):
            return Lines(value, [f"{size}: {percent:g}" for size, percent in value.items()])
        return value

    return tuple(rows[0]), [tuple(map(cell, row.values())) for row in rows]
