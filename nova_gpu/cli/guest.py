"""nova-gpu guest script"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from nova_gpu.cli.base import Command
from nova_gpu.model.protocols import NAMES, Protocol, served_by

if TYPE_CHECKING:
    from nova_gpu.display.software import Software


class PrintScript(Command):
    """Print the script that prepares a golden image. Run it as root in a fresh server."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--display",
            choices=NAMES,
            type=str.lower,
            help="Install only this server. Default: all that the system can serve.",
        )
        parser.add_argument("--windows", action="store_true", help="Print PowerShell for Windows.")
        add_software_argument(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from nova_gpu.display import guest

        protocols = served_by(parsed_args.windows)
        if parsed_args.display:
            protocols = [Protocol(parsed_args.display)]
        script = guest.golden_script(protocols, software_of(parsed_args), parsed_args.windows)
        self.app.stdout.write(script)


def add_software_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--guest-config",
        metavar="FILE",
        type=Path,
        help="A file whose [gpu_guest] section names the driver, VirtualGL, CUDA and the licence.",
    )


def software_of(parsed_args: argparse.Namespace) -> Software:
    from nova_gpu.display import software

    path = parsed_args.guest_config
    return software.from_file(path) if path else software.Software()
