"""The nova-gpu-changer command."""

from __future__ import annotations

import argparse
import logging
import signal
import sys
from importlib import metadata
from pathlib import Path
from typing import Callable, Sequence

from oslo_config import cfg

from nova_gpu.changer import options
from nova_gpu.changer.change import Changer, Timing
from nova_gpu.changer.compute import ComputeService
from nova_gpu.changer.host import LocalHost
from nova_gpu.changer.journal import JournalFile
from nova_gpu.changer.node import Node
from nova_gpu.changer.service import Service
from nova_gpu.errors import ConfigError, NovaGpuError
from nova_gpu.hardware.tools import Tools
from nova_gpu.layout import file, novaconf
from nova_gpu.layout.conf_files import Conf
from nova_gpu.model.layout import Layout
from nova_gpu.placement import client
from nova_gpu.placement.client import PlacementClient


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="nova-gpu-changer",
        description="Change this host's cards among the shapes that its layout file allows.",
    )
    parser.add_argument(
        "--config-file", type=Path, help=f"Default: {options.DEFAULT_PATH}, if it exists."
    )
    parser.add_argument("--version", action="version", version=metadata.version("nova-gpu"))
    arguments = parser.parse_args(argv)
    # Not oslo.log with nova.conf, whose log_config_append would run nova's code as root.
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        own = options.load(arguments.config_file)
        changer = build(own)
    except NovaGpuError as error:
        print(f"nova-gpu-changer: {error}", file=sys.stderr)
        return 1
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: changer.timing.stop.set())
    Service(changer, lambda: trusted_layout(Path(own.layout))).run(own.poll_interval)
    return 0


def trusted_layout(path: Path) -> Layout:
    """Return the layout in this file. Without the file no card has a shape."""
    if not path.exists():
        return Layout()
    options.check_trusted(path)
    return file.load_layout(path)


def novas_placement(nova: Conf) -> PlacementClient:
    """Return a client with nova-compute's credentials."""
    try:
        conf = novaconf.for_libraries(nova)
        client.register_options(conf)
        if not conf.placement.auth_type:
            raise ConfigError(
                "nova-compute's files have no credentials in [placement]; if they are not in "
                "/etc/nova, set [gpu_changer] nova_conf"
            )
        return client.from_conf(conf)
    except cfg.Error as error:
        raise ConfigError(f"[placement] in nova.conf: {error}") from error


def build(
    own: cfg.ConfigOpts.GroupAttr,
    placement: Callable[[Conf], PlacementClient] = novas_placement,
    node_name: str | None = None,
    tools: Callable[[Path], Tools] = Tools,
) -> Changer:
    host = LocalHost(
        tools(Path(own.sysfs_root)), Path(own.etc_dir), list(map(Path, own.nova_conf)), own.uri
    )
    return Changer(
        host,
        Node(placement(host.nova().conf), lambda: [node_name] if node_name else host.names()),
        ComputeService(own.stop_command, own.start_command, own.status_command, own.step_timeout),
        JournalFile(Path(own.state_dir)),
        Timing(own.scheduler_lag, own.build_wait, own.step_timeout),
    )
