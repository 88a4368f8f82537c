"""nova-gpu guest script and vendordata"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from nova_gpu.cli.base import Command, add_repeatable
from nova_gpu.display import guest, software, userdata
from nova_gpu.display.software import Software
from nova_gpu.errors import UsageError
from nova_gpu.model.protocols import NAMES, Protocol, served_by


class PrintScript(Command):
    """Print the script that prepares a golden image. Run it as root in a fresh server."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--display",
            choices=NAMES,
            type=str.lower,
            action="append",
            help="Install only this server. Repeatable. Default: all that the system can serve but "
            "h264, which needs a Python package index.",
        )
        parser.add_argument("--windows", action="store_true", help="Print PowerShell for Windows.")
        add_software_argument(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        served = served_by(parsed_args.windows)
        protocols: list[Protocol] = [each for each in served if each is not Protocol.H264]
        if parsed_args.display:
            protocols = [Protocol(name) for name in parsed_args.display]
        script = guest.golden_script(protocols, software_of(parsed_args), parsed_args.windows)
        self.app.stdout.write(script)


class PrintVendorData(Command):
    """Print Nova's static vendordata, with which a server asks again if the broker was away."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--keep", metavar="FILE", type=Path, help="The cloud's own static vendordata, as JSON."
        )
        parser.add_argument(
            "--metadata-url",
            metavar="URL",
            default="",
            help="The metadata service, for servers that boot from a config drive. The others ask "
            "where cloud-init did.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        try:
            own = json.loads(userdata.read(parsed_args.keep)) if parsed_args.keep else None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{parsed_args.keep} is not JSON: {error}") from error
        print(
            json.dumps(guest.static_vendor_data(own, parsed_args.metadata_url)),
            file=self.app.stdout,
        )


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `launch` and `harvest submit` pass on to Nova."""
    parser.add_argument(
        "--user-data", metavar="FILE", type=Path, help="Your own cloud-init user data."
    )
    default = "Default: the project's only internal network."
    add_repeatable(parser, "--network NETWORK", f"Name or ID. Repeatable. {default}", str)
    text = "Repeatable. For a desktop, one must admit the display's port from you."
    add_repeatable(parser, "--security-group GROUP", text, str)
    parser.add_argument("--key-name", metavar="KEY", help="The SSH key pair.")


def add_software_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--guest-config",
        metavar="FILE",
        type=Path,
        help="A file whose [gpu_guest] section names the driver, VirtualGL, CUDA and the licence.",
    )


def software_of(parsed_args: argparse.Namespace) -> Software:
    path = parsed_args.guest_config
    return software.from_file(path) if path else software.Software()
