"""nova-gpu launch"""

from __future__ import annotations

import argparse
from typing import Any

from cliff.show import ShowOne

from nova_gpu.cli.base import CloudCommand, Lines, add_number
from nova_gpu.cli.guest import add_server_arguments, add_software_argument, software_of
from nova_gpu.display import userdata
from nova_gpu.display.metadata import DEFAULT_USER
from nova_gpu.errors import CloudError
from nova_gpu.model.protocols import NAMES, Protocol, served_by
from nova_gpu.operations import launch


class Launch(CloudCommand, ShowOne):
    """Boot a GPU desktop, wait for it, and say how to connect."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("name", help="The server's name.")
        parser.add_argument("--flavor", required=True, help="Name or ID.")
        parser.add_argument(
            "--image",
            required=True,
            help="Name or ID of an image with cloud-init or cloudbase-init.",
        )
        parser.add_argument(
            "--display",
            choices=NAMES,
            type=str.lower,
            help="How the guest serves its desktop. Default: "
            f"{served_by(windows=False)[0].value}, or {served_by(windows=True)[0].value} "
            "for Windows.",
        )
        parser.add_argument(
            "--windows",
            action="store_true",
            help="The image is Windows, although its os_type property does not say so.",
        )
        add_software_argument(parser)
        parser.add_argument(
            "--user", default=DEFAULT_USER, help="The account in the guest. Default: %(default)s."
        )
        add_server_arguments(parser)
        parser.add_argument("--availability-zone", metavar="ZONE")
        add_number(
            parser, "--timeout SECONDS", (0, 86400), "How long to wait for ACTIVE.", default=900
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        options = launch.LaunchOptions(
            name=parsed_args.name,
            flavor=parsed_args.flavor,
            image=parsed_args.image,
            protocol=Protocol(parsed_args.display) if parsed_args.display else None,
            user=parsed_args.user,
            windows=parsed_args.windows,
            software=software_of(parsed_args),
            user_data=userdata.read(parsed_args.user_data) if parsed_args.user_data else b"",
            networks=parsed_args.network,
            security_groups=parsed_args.security_group,
            key_name=parsed_args.key_name,
            availability_zone=parsed_args.availability_zone,
        )
        cloud = self.connect()
        server_id, display, password = launch.boot(cloud, options)
        # The password is nowhere else that its owner can read, so it is shown whatever happens.
        try:
            desktop = launch.wait(
                cloud, server_id, parsed_args.timeout, lambda s: self.note(f"{options.name}: {s}")
            )
        except (CloudError, KeyboardInterrupt) as error:
            self.note(f"Stopped waiting: {str(error) or 'interrupted'}")
            desktop = launch.LaunchedDesktop(server_id, "UNKNOWN")
        if desktop.status != "ACTIVE":
            self.exit_status = 1
            self.note(f"It is not up yet; follow it with `openstack server show {server_id}`.")
        else:
            ports = "".join(
                f" (or {fallback.port} for {fallback.name})"
                for fallback in display.protocol.with_fallback[1:]
            )
            self.note(
                "The desktop answers once cloud-init has set it up, and a security group admits "
                f"TCP port {display.protocol.port}{ports}. The password is shown only this once."
            )
        facts: dict[str, object] = {
            "id": server_id,
            "name": options.name,
            "status": desktop.status,
            "display": display.protocol.value,
            "address": desktop.address,
            "port": display.protocol.port,
            "user": display.user,
            "password": password,
            "connect": desktop.address and display.client_command(desktop.address),
        }
        if desktop.host:
            facts.update(host=desktop.host, cards=Lines(list(desktop.cards)))
        return list(facts), list(facts.values())
