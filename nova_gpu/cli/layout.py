"""nova-gpu layout render"""

from __future__ import annotations

import argparse
from pathlib import Path

from nova_gpu.cli import source
from nova_gpu.cli.base import whole_number
from nova_gpu.cli.host import HostCommand, node_name
from nova_gpu.discovery.machine import Machine, read_machines
from nova_gpu.errors import LayoutError, UsageError
from nova_gpu.layout import dropins, matching, novaconf, settings
from nova_gpu.model.card import Host, Hypervisor
from nova_gpu.model.layout import Plan
from nova_gpu.model.release import OLDEST, Target
from nova_gpu.policy.layout import plan_host
from nova_gpu.policy.orphans import orphaned

_ROLES = ("compute", "controller", "placement")


class RenderLayout(HostCommand):
    """Generate Nova's and Placement's settings for this host's GPUs, and show the difference."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--role",
            choices=_ROLES,
            action="append",
            help="Whose settings to generate. Repeatable. Default: all three.",
        )
        parser.add_argument(
            "--nova-conf",
            metavar="PATH",
            type=Path,
            action="append",
            help="The scheduler's present configuration, whose filters and weighers are kept: "
            "a file or a folder, repeatable. Default: that under the output folder.",
        )
        parser.add_argument(
            "--nova-release",
            metavar="N",
            type=whole_number(OLDEST, 99),
            help="Nova's major version, which decides the options' names. Default: that of the "
            "Nova installed here, or else the newest that drives this hypervisor.",
        )
        parser.add_argument(
            "--output-dir",
            metavar="DIR",
            type=Path,
            default=Path("/etc"),
            help="The folder that plays the part of /etc. Default: %(default)s.",
        )
        parser.add_argument("--write", action="store_true", help="Write the files, too.")
        source.add_arguments(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        changes = dropins.compare(self._files(parsed_args), parsed_args.output_dir)
        self.app.stdout.write("".join(change.diff() for change in changes))
        self.app.stdout.flush()
        if not changes:
            self.note("The files are up to date.")
        elif parsed_args.write:
            for change in changes:
                dropins.write(change)
            self.note(f"Wrote {len(changes)} file(s). Restart the services that read them.")
        else:
            self.note(f"Nothing was written. Add --write to change {len(changes)} file(s).")

    def _files(self, arguments: argparse.Namespace) -> dict[str, str]:
        layout = self.layout(arguments)
        roles = arguments.role or _ROLES
        files = settings.placement_files(layout) if "placement" in roles else {}
        if set(roles) == {"placement"}:
            return files
        host = source.one_host(source.discover(arguments, self.note), arguments.node_name)
        name = node_name(arguments, host.name)
        plan = plan_host(layout, host.cards, name, _target(host, arguments.nova_release))
        for note in plan.notes:
            self.note(note)
        if "compute" in roles:
            if not plan.assignments:
                self.note("This host offers no GPU.")
            files.update(settings.compute_files(plan, name))
            ours = {settings.COMPUTE_FILE: files[settings.COMPUTE_FILE]}
            if arguments.write and dropins.compare(ours, arguments.output_dir):
                self._refuse_orphans(arguments, host, plan, name)
        if "controller" in roles:
            files.update(settings.controller_files(layout, plan, self._scheduler(arguments)))
        return files

    def _refuse_orphans(
        self, arguments: argparse.Namespace, host: Host, plan: Plan, name: str
    ) -> None:
        machine = Machine(host)
        if host.hypervisor in (Hypervisor.KVM, Hypervisor.XEN):
            machine = read_machines(arguments.driver, source.of(arguments), self.note)[0]
        allocated = self.allocations(novaconf.files_in(arguments.output_dir / "nova"), name)
        before = _offered(arguments.output_dir / settings.COMPUTE_FILE)
        claims = [*machine.claims(), *(allocated or ())]
        lost = sorted(
            {f"{c.holder} on {c.address}" for c in orphaned(claims, plan, host.cards, before)}
        )
        if lost:
            raise LayoutError(
                f"nothing was written, because these settings would orphan {', '.join(lost)}; "
                "shelve, migrate or delete each first, or keep its card's mode, profile and "
                "resource_class in the layout"
            )
        if before and allocated is None and machine.domains is None:
            self.note("Neither libvirt nor Placement was asked whether a server has these cards.")

    def _scheduler(self, arguments: argparse.Namespace) -> novaconf.SchedulerSettings:
        nova = arguments.output_dir / "nova"
        found = [nova / "nova.conf", *sorted(nova.glob("nova.conf.d/*.conf"))]
        # Our own file would hide a filter that the operator has enabled since it was written.
        ours = arguments.output_dir / settings.CONTROLLER_FILE
        paths = arguments.nova_conf or [path for path in found if path.exists() and path != ours]
        if not paths:
            self.note(
                "The controller's file starts from Nova's default filters. "
                "To keep the cloud's own, name its nova.conf with --nova-conf."
            )
        current = novaconf.scheduler_settings(novaconf.load(paths))
        if current != novaconf.SchedulerSettings():
            self.note(
                "nova.conf sets scheduler options too. If nova-scheduler is started with "
                "--config-file, add --config-dir /etc/nova/nova.conf.d after it, or those win."
            )
        return current


def _offered(path: Path) -> set[str]:
    """The functions that a file of ours names."""
    before = novaconf.compute_settings(novaconf.load([path] if path.exists() else []))
    named = {address for mdev_type in before.mdev_types for address in mdev_type.addresses}
    return named | set(filter(None, map(matching.exact_address, before.device_specs)))


def _target(host: Host, release: int | None) -> Target:
    newest = Target.newest_for(host.hypervisor)
    target = Target(host.hypervisor, release or novaconf.installed_release() or newest.release)
    if target.why_unsupported:
        raise UsageError(
            f"{target.why_unsupported}. If the cloud runs that, add --nova-release {newest.release}"
        )
    return target
