"""nova-gpu smoke"""

from __future__ import annotations

import argparse
import signal
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import CloudCommand, Lines, add_number
from nova_gpu.operations import smoke


class Smoke(CloudCommand, Lister):
    """Try the agents, the scheduler and the broker of a cloud, and remove what that created.

    It takes one GPU slot for as long as a server needs to boot. It exits 1 if a check fails.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--flavor", help="Name or ID. Default: the smallest GPU flavor that can start."
        )
        parser.add_argument("--image", help="Name or ID. Default: the smallest that suits it.")
        parser.add_argument("--pool", help="Also take a desktop of this pool, and release it.")
        add_number(
            parser, "--timeout SECONDS", (1, 86400), "For each boot and deletion.", default=300
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        options = smoke.SmokeOptions(
            parsed_args.flavor, parsed_args.image, parsed_args.pool, parsed_args.timeout
        )
        test, rows = smoke.SmokeTest(self.connect(), options), []

        def report(outcome: smoke.CheckResult) -> None:
            failed = outcome.result == smoke.FAILED
            self.exit_status |= failed
            why = f": {outcome.detail}" if failed else ""
            self.note(f"{outcome.check} {outcome.result}{why}")
            rows.append((outcome.check, outcome.result, Lines(outcome.detail, [outcome.detail])))

        # A CI job's time limit must not leave a server on a GPU.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        test.run(report)
        return ("check", "result", "detail"), rows
