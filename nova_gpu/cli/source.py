"""The options that say where cards are discovered."""

from __future__ import annotations

import argparse
import contextlib
import os
from pathlib import Path
from typing import Callable

from nova_gpu.cli.base import add_number, add_repeatable
from nova_gpu.discovery import Source, load_driver
from nova_gpu.discovery.machine import Machine, read_machines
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
    add_repeatable(
        group,
        "--extra-card VENDOR:PRODUCT",
        "Take such devices for GPUs, although they do not look like one. Repeatable.",
        str.lower,
    )
    group.add_argument(
        "--username", help=f"For a remote host. The password is read from ${PASSWORD_VARIABLE}."
    )
    group.add_argument("--ca-file", metavar="FILE", type=Path, help="Trust this authority.")
    group.add_argument("--insecure", action="store_true", help="Do not verify TLS.")
    add_number(group, "--timeout SECONDS", (1, 3600), "For each remote call.", default=30)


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


def one_machine(arguments: argparse.Namespace, note: Callable[[str], None]) -> Machine:
    """Return the host that the options name, or the member of a pool that --node-name does."""
    machines = read_machines(arguments.driver, of(arguments), note)
    for machine in machines:
        if len(machines) == 1 or machine.host.name == arguments.node_name:
            return machine
    names = ", ".join(sorted(str(machine.host.name) for machine in machines)) or "none is up"
    raise UsageError(f"choose one of the pool's hosts with --node-name: {names}")
