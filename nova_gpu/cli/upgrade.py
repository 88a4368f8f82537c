"""nova-gpu upgrade check"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import Command, Lines, add_repeatable
from nova_gpu.operations import upgrade_checks


class CheckUpgrade(Command, Lister):
    """Check this machine's settings and data against the installed release. This changes nothing.

    Run it after installing a release and before restarting the services. Like `nova-status upgrade
    check` it exits 0 if all is well, 1 on a warning and 2 on a failure.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_repeatable(
            parser,
            "--nova-conf PATH",
            "A file or a folder, repeatable. Default: /etc/nova/nova.conf and nova.conf.d.",
        )
        parser.add_argument(
            "--layout",
            metavar="FILE",
            type=Path,
            help="Default: /etc/nova-gpu/layout.yaml, if it exists.",
        )
        add_repeatable(
            parser,
            "--config-file FILE",
            "The broker's, repeatable. Default: /etc/nova-gpu/broker.conf, if it exists.",
            str,
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        machine = upgrade_checks.Installation.find(
            parsed_args.nova_conf, parsed_args.layout, parsed_args.config_file
        )
        results = upgrade_checks.check(machine)
        self.exit_status = int(max(result.code for result in results.values()))
        return ("check", "result", "details"), [
            (name, result.code.name.lower(), Lines(result.details, result.details.splitlines()))
            for name, result in results.items()
        ]
