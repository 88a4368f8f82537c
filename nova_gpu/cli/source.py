"""The options that say where cards are discovered."""

from __future__ import annotations

import argparse
import contextlib
import os
from pathlib import Path
from typing import Callable

from nova_gpu.cli.base import whole_number
from nova_gpu.discovery import Source, load_driver
from nova_gpu.errors import UsageError
from nova_gpu.model.card import Host

PASSWORD_VARIABLE = "NOVA_GPU_PASSWORD"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("discovery")
    group.add_argument(
        "--driver",
        metavar="NAME",
        help="sysfs, libvirt, xenapi or hyperv. Default: libvirt with --uri, else sysfs.",
    )
    group.add_argument(
        "--sysfs-root", metavar="DIR", type=Path, help="The folder that plays the part of /sys."
    )
    group.add_argument("--uri", help="Where the driver connects, such as qemu:///system.")
    group.add_argument(
        "--extra-card",
        metavar="VENDOR:PRODUCT",
        action="append",
        default=[],
        type=str.lower,
        help="Take such devices for GPUs, although they do not look like one. Repeatable.",
    )
    group.add_argument(
        "--username", help=f"For a remote host. The password is read from ${PASSWORD_VARIABLE}."
    )
    group.add_argument("--ca-file", metavar="FILE", type=Path, help="Trust this authority.")
    group.add_argument("--insecure", action="store_true", help="Do not verify TLS.")
    group.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=whole_number(1, 3600),
        default=30,
        help="For each remote call. Default: %(default)s.",
    )


def of(arguments: argparse.Namespace) -> Source:
    return Source(
        sysfs_root=arguments.sysfs_root,
        uri=arguments.uri,
        extra_cards=tuple(arguments.extra_card),
        username=arguments.username,
        password=os.environ.get(PASSWORD_VARIABLE),
        ca_file=arguments.ca_file,
        insecure=arguments.insecure,
        timeout_s=arguments.timeout,
    )


def discover(arguments: argparse.Namespace, note: Callable[[str], None]) -> list[Host]:
    """Return the hosts that are up, and tell of whatever could not be read."""
    with contextlib.closing(load_driver(arguments.driver, of(arguments))) as driver:
        hosts = driver.discover()
    for host in hosts:
        if not host.reachable:
            note(f"{host.name} is down, and is left out")
        for problem in host.problems:
            note(f"Cannot read {problem.device}: {problem.message}")
    return [host for host in hosts if host.reachable]


def one_host(hosts: list[Host], name: str | None) -> Host:
    found = hosts if len(hosts) == 1 else [host for host in hosts if host.name == name]
    if not found:
        names = ", ".join(sorted(str(host.name) for host in hosts)) or "none is up"
        raise UsageError(f"choose one of the pool's hosts with --node-name: {names}")
    return found[0]
