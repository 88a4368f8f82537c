"""The nova-gpu command."""

from __future__ import annotations

import argparse
import logging
import os
import sys
from importlib import metadata
from typing import Any, Sequence

from cliff.app import App
from cliff.commandmanager import CommandManager

import nova_gpu


class NovaGpu(App):
    CONSOLE_MESSAGE_FORMAT = "nova-gpu: %(message)s"

    def __init__(self) -> None:
        super().__init__(
            description=nova_gpu.__doc__,
            version=metadata.version("nova-gpu"),
            command_manager=CommandManager("nova_gpu.cli"),
            deferred_help=True,
        )

    def build_option_parser(self, *arguments: Any, **keywords: Any) -> Any:
        parser: argparse.ArgumentParser = super().build_option_parser(*arguments, **keywords)
        # An abbreviation here would swallow a command's own option, such as --l or --d.
        parser.allow_abbrev = False
        parser.add_argument(
            "--os-cloud",
            metavar="NAME",
            default=os.environ.get("OS_CLOUD"),
            help="The cloud in clouds.yaml. Default: $OS_CLOUD, or else the OS_* variables.",
        )
        return parser

    def configure_logging(self) -> None:
        super().configure_logging()
        if not self.options.debug:
            # The libraries log what they also raise, which would say everything twice.
            for name in ("keystoneauth", "novaclient", "openstack", "stevedore", "urllib3"):
                logging.getLogger(name).setLevel(logging.CRITICAL)
            for name in ("alembic", "openstack.config"):
                logging.getLogger(name).setLevel(logging.WARNING)


def main(argv: Sequence[str] | None = None) -> int:
    # With no command cliff would open a shell of its own.
    arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    return NovaGpu().run(arguments)
