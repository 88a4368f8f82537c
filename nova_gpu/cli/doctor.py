"""nova-gpu doctor"""

from __future__ import annotations

import argparse
import dataclasses
import os
import socket
import time
from pathlib import Path
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli import source
from nova_gpu.cli.base import CloudCommand, add_number, add_repeatable, wrapped
from nova_gpu.clients.cloud import explained
from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor import audit, installed, paths
from nova_gpu.doctor.examine import DoctorInputs, examine
from nova_gpu.doctor.finding import Code, Finding, Severity, error
from nova_gpu.doctor.limits import is_placements
from nova_gpu.doctor.release import NovaRelease, built_in
from nova_gpu.errors import CloudError, UsageError
from nova_gpu.hardware import processes, tools
from nova_gpu.layout import conf_files, novaconf
from nova_gpu.model.release import NEWEST, OLDEST, NovaTarget

_COLUMNS = ("code", "severity", "message", "remedy")
_PLACEMENT = (Path("/etc/placement/placement.conf"), Path("/etc/placement/placement.conf.d"))
_HOST = ("DEFAULT", "host")
_IN_SERVICE = (novaconf.FOLDER, Path("/etc/placement"), Path("/etc/kolla"))


class Doctor(CloudCommand, Lister):
    """Cross-check the hardware, nova.conf, libvirt's domains, Placement and the flavors.

    It checks whatever it is given, and this host if it is given nothing. With an admin's
    credentials it checks the cloud too. It changes nothing, and exits with 1 if it finds an error.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        for service in ("Nova", "Placement"):
            add_repeatable(
                parser,
                f"--{service.lower()}-conf PATH",
                f"A file or folder of {service}'s. Repeatable, in the service's own order.",
            )
        parser.add_argument(
            "--node-name",
            metavar="NAME",
            help="The examined host in `openstack hypervisor list`. Default: the host's own name.",
        )
        add_number(
            parser,
            "--nova-release N",
            (OLDEST, 99),
            "The major version of the Nova that reads the files. Default: that of the Nova "
            "installed here, or else the newest that drives this hypervisor.",
        )
        source.add_arguments(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        inputs = self._on_site(parsed_args)
        findings: list[Finding] = []
        if self._has_cloud():
            try:
                with explained():
                    cloud = self.connect()
                    found, broker = audit.read(cloud), paths.read(cloud)
                inputs = dataclasses.replace(inputs, audit=found, broker=broker, now=time.time())
            except CloudError as problem:
                remedy = "use an admin's credentials, or none to check only files and hardware"
                findings.append(error(Code.CLOUD_UNREADABLE, str(problem), remedy))
        findings += examine(inputs)
        self.exit_status = int(any(finding.severity is Severity.ERROR for finding in findings))
        self._summarise(inputs, findings)
        return _COLUMNS, [
            (each.code.value, each.severity.value, wrapped(each.message), wrapped(each.remedy, 40))
            for each in findings
        ]

    def _has_cloud(self) -> bool:
        if self.cloud is not None or hasattr(self.app, "client_manager"):
            return True
        return bool(self.app.options.os_cloud or os.environ.get("OS_AUTH_URL"))

    def _on_site(self, arguments: argparse.Namespace) -> DoctorInputs:
        nova, placement = arguments.nova_conf, arguments.placement_conf
        has_host = bool(arguments.sysfs_root or arguments.uri or arguments.driver)
        if not (nova or placement or has_host):
            nova = novaconf.files_in(novaconf.FOLDER)
            placement = [path for path in _PLACEMENT if path.exists()]
            # An operator's own laptop is no part of the cloud.
            has_host = bool(nova) or not self._has_cloud()
        given, own = conf_files.read(nova), conf_files.read(placement)
        if (nova or placement) and not (given or own):
            raise UsageError(f"there is no *.conf file in {(nova or placement)[0]}")
        live = [f for f in (*given, *own) if set(_IN_SERVICE) & set(f.path.absolute().parents)]
        machine = source.one_machine(arguments, self.note) if has_host else None
        root = machine.root if machine else None
        is_here = root is not None and tools.is_kernels(root)
        names = [arguments.node_name]
        if arguments.node_name is None:
            names = [machine.host.name] if machine and machine.host.name else []
            names += [s.text for f in given for s in f.settings if (s.section, s.key) == _HOST]
            names += [socket.getfqdn(), socket.gethostname()] if is_here else []
        proc = processes.proc_beside(root) if root else Path("/proc") if live else None
        return DoctorInputs(
            nova_files=[file for file in given if not is_placements(file)],
            placement_files=[*filter(is_placements, given), *own],
            commands=processes.command_lines(proc) if proc else (),
            machine=machine,
            node_names=names,
            release=self._release(arguments.nova_release, machine, bool(given)),
        )

    def _release(self, named: int | None, machine: Machine | None, has_files: bool) -> NovaRelease:
        here = novaconf.installed_release()
        newest = NovaTarget.newest_for(machine.host.hypervisor).release if machine else NEWEST
        # The Nova here may be a controller's, and too new to drive this host.
        number = named or (here if here and (here <= newest or newest == NEWEST) else newest)
        if has_files and number == here:
            try:
                return installed.ask(number)
            except Exception as problem:
                self.note(f"Going on without the installed Nova, which does not load: {problem!r}")
        return built_in(number)

    def _summarise(self, inputs: DoctorInputs, findings: list[Finding]) -> None:
        machine = inputs.machine
        parts = {
            "nova.conf": bool(inputs.nova_files),
            "placement.conf": bool(inputs.placement_files),
            "hardware": machine is not None,
            "libvirt's domains": machine is not None and machine.domains is not None,
            "the cloud": inputs.audit is not None,
        }
        if machine is not None and inputs.audit is not None:
            parts["this host's allocations (see --node-name)"] = inputs.node is not None
        counts = [sum(f.severity is severity for f in findings) for severity in Severity]
        left = ", ".join(name for name, given in parts.items() if not given)
        self.note(
            "{} error(s), {} warning(s), {} note(s).".format(*counts)
            + (f" Judged as Nova {inputs.release.number} would." if inputs.nova_files else "")
            + (f" Not checked: {left}." if left else "")
        )
