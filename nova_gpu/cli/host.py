"""What the commands that change a GPU host, or its settings, share."""

from __future__ import annotations

import argparse
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from oslo_config import cfg

from nova_gpu.cli.base import Command
from nova_gpu.errors import ConfigError
from nova_gpu.layout import file, novaconf
from nova_gpu.layout.conf_files import Conf
from nova_gpu.model.guest import Claim
from nova_gpu.model.layout import Layout

if TYPE_CHECKING:
    from nova_gpu.placement.client import PlacementClient


class HostCommand(Command):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--layout",
            metavar="FILE",
            type=Path,
            help=f"Default: {file.DEFAULT_PATH} if it exists, or else the default layout.",
        )
        parser.add_argument(
            "--node-name",
            metavar="NAME",
            help="The name in `openstack hypervisor list`. Default: the host's own.",
        )

    def layout(self, arguments: argparse.Namespace) -> Layout:
        path = arguments.layout or (file.DEFAULT_PATH if file.DEFAULT_PATH.exists() else None)
        return file.load_layout(path) if path else Layout()

    def ask_placement(self, nova: Conf, name: str) -> list[Claim] | None:
        """Return the node's allocations, as Placement gives them.

        None if there are no credentials, or Placement knows no node of this name.
        """
        from nova_gpu.placement import allocations

        placement = self.placement(nova)
        known = [n for n in long_and_short(name) if placement and placement.providers(name=n)]
        if placement is None or not known:
            return None
        held = allocations.on_node(placement, known) + allocations.pooled_vgpus(placement, known[0])
        return [
            Claim(f"server {a.consumer}", a.address, None, a.resource_class, from_nova=True)
            for a in held
        ]

    def placement(self, nova: Conf) -> PlacementClient | None:
        """Return a client with --os-cloud's credentials or nova-compute's, if there are any."""
        from nova_gpu.clients.cloud import connect
        from nova_gpu.placement import client

        try:
            conf = novaconf.for_libraries(nova)
            client.register_options(conf)
            if self.app.options.os_cloud:
                return connect(self.app.options.os_cloud).placement
            return client.from_conf(conf) if conf.placement.auth_type else None
        except cfg.Error as error:
            raise ConfigError(f"[placement] in nova.conf: {error}") from error


def node_name(arguments: argparse.Namespace, reported: str | None) -> str:
    return arguments.node_name or reported or socket.getfqdn()


def long_and_short(name: str) -> Sequence[str]:
    return list(dict.fromkeys([name, name.partition(".")[0]]))
