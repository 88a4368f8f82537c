"""nova-gpu upgrade check"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import Command, Lines


class CheckUpgrade(Command, Lister):
    """Check this machine's settings and data against the installed release. This changes nothing.

    Run it after installing a release and before restarting the services. Like `nova-status upgrade
    check` it exits 0 if all is well, 1 on a warning and 2 on a failure.
    """

    _worst = 0

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--nova-conf",
            metavar="PATH",
            type=Path,
            action="append",
            help="A file or a folder, repeatable. Default: /etc/nova/nova.conf and nova.conf.d.",
        )
        parser.add_argument(
            "--layout",
            metavar="FILE",
            type=Path,
            help="Default: /etc/nova-gpu/layout.yaml, if it exists.",
        )
        parser.add_argument(
            "--config-file",
            metavar="FILE",
            action="append",
            help="The broker's, repeatable. Default: /etc/nova-gpu/broker.conf, if it exists.",
        )

    def run(self, parsed_args: argparse.Namespace) -> int:
        return super().run(parsed_args) or self._worst

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        from nova_gpu.operations import upgrade_checks

        machine = upgrade_checks.Installation.find(
            parsed_args.nova_conf, parsed_args.layout, parsed_args.config_file
        )
        results = upgrade_checks.check(machine)
        self._worst = int(max(result.code for result in results.values()))
        return ("check", "result", "details"), [
            (name, result.code.name.lower(), Lines(result.details, result.details.splitlines()))
            for name, result in results.items()
        ]
