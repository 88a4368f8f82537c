"""nova-gpu layout render"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Sequence

from nova_gpu.cli import in_use, leftovers, source
from nova_gpu.cli.base import add_number, add_repeatable
from nova_gpu.cli.escaping import printable
from nova_gpu.cli.host import HostCommand, node_name
from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor import drafts
from nova_gpu.errors import ConfigError, LayoutError, UsageError
from nova_gpu.layout import conf_files, dropins, existing, novaconf, settings
from nova_gpu.layout.existing import NovaFiles
from nova_gpu.layout.planning import plan_host
from nova_gpu.model.card import Host
from nova_gpu.model.layout import Layout, LayoutPlan, Present
from nova_gpu.model.release import OLDEST, NovaTarget

_CONFIG_DIR = "is started with --config-file, add --config-dir /etc/nova/nova.conf.d after it"
_ROLES = ("compute", "controller", "placement")


class RenderLayout(HostCommand):
    """Generate Nova's and Placement's settings for this host's GPUs, and show the difference.

    Where the layout has no rule, what the host's settings offer stays as it is. While
    nova-compute is stopped, --write also deletes the idle providers that the settings do not name.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--role",
            choices=_ROLES,
            action="append",
            help="Whose settings to generate. Repeatable. Default: all three.",
        )
        add_repeatable(
            parser,
            "--nova-conf PATH",
            "The scheduler's or nova-compute's present configuration, where that is not under "
            "the output folder: a file or a folder, repeatable.",
        )
        add_number(
            parser,
            "--nova-release N",
            (OLDEST, 99),
            "Nova's major version, which decides the options' names. Default: that of the "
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
        layout, root = self.layout(parsed_args), parsed_args.output_dir
        roles = set(parsed_args.role or _ROLES)
        files: dict[str, str] = {}
        if roles - {"placement"}:
            files, nova, machine = self._nova_files(parsed_args, layout, roles)
        if "placement" in roles:
            files.update(_placement_files(layout, root, parsed_args.nova_conf))
        changes = dropins.compare(files, root)
        changes = [c for c in changes if c.old is not None or not settings.is_empty(c.new)]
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
        if parsed_args.write and "compute" in roles:
            target = _target(machine.host, parsed_args.nova_release)
            name = node_name(parsed_args, machine.host.name)
            leftovers.delete(self, nova, machine, name, target)

    def _nova_files(
        self, arguments: argparse.Namespace, layout: Layout, roles: set[str]
    ) -> tuple[dict[str, str], NovaFiles, Machine]:
        """Return the new texts once they pass every check, Nova's files with them, and the host."""
        root = arguments.output_dir
        local = conf_files.read(novaconf.files_in(root / "nova"))
        given = conf_files.read(arguments.nova_conf)
        if arguments.nova_conf and not given:
            raise UsageError(f"there is no *.conf file in {arguments.nova_conf[0]}")
        drafts.check_sources([*local, *given])
        for file in given:
            # It would pass for a scheduler with Nova's default filters, or a host with no cards.
            if file.path in arguments.nova_conf and not file.settings:
                raise UsageError(f"{file.path} sets nothing; copy the service's nova.conf again")

        machine = source.one_machine(arguments, self.note)
        for problem in machine.host.problems:
            self.note(f"Cannot read {problem.device}: {problem.message}")
        name = node_name(arguments, machine.host.name)
        target = _target(machine.host, arguments.nova_release)
        as_written = NovaFiles(root, local, given)
        nova = as_written.as_read_by(target.release)
        present = nova.compute(machine.host.cards, target)
        plan = plan_host(layout, machine.host.cards, name, target, present)
        for note in plan.notes:
            self.note(note)
        files = {}
        if "compute" in roles:
            files.update(self._compute_files(nova, plan, present, name))
        if "controller" in roles:
            files.update(self._controller_files(arguments, nova, layout, plan))
        # Nova refuses an alias that is defined twice.
        for alias in nova.aliases_by_hand():
            if not nova.ours(settings.ALIAS_FILE.format(name=alias)):
                files.pop(settings.ALIAS_FILE.format(name=alias), None)

        drafted = nova.with_drafts(files)
        hardware = machine if "compute" in roles else None
        before, after = as_written.conf.files, as_written.with_drafts(files).conf.files
        for finding in drafts.check(before, after, hardware, target.release):
            self.note(printable(f"The doctor finds {finding.code.value}: {finding.message}"))
        if "compute" in roles and arguments.write:
            in_use.refuse_orphans(
                machine,
                present,
                drafted.compute(machine.host.cards, target),
                plan.changed,
                lambda: self.ask_placement(nova.conf, name),
                has_nova_conf=bool(nova.conf.files),
            )
        return files, drafted, machine

    def _compute_files(
        self, nova: NovaFiles, plan: LayoutPlan, present: Present, name: str
    ) -> dict[str, str]:
        if not (plan.assignments or present.has_gpu_settings):
            self.note("This host offers no GPU.")
        files = settings.compute_files(plan, name, *nova.providers())
        later = nova.overrider(files[settings.COMPUTE_FILE]) if plan.changed else None
        if later is not None:
            raise LayoutError(
                f"{later} is read after {Path(settings.COMPUTE_FILE).name}, and would undo it; "
                "give it a name that sorts before that, such as one that starts with 50-"
            )
        if plan.replaces_types:
            self.note(f"Our vGPU types replace nova.conf's. If nova-compute {_CONFIG_DIR}.")
        return files

    def _controller_files(
        self, arguments: argparse.Namespace, nova: NovaFiles, layout: Layout, plan: LayoutPlan
    ) -> dict[str, str]:
        current = nova.scheduler(layout, insisted=bool(arguments.role))
        if current is None:
            problem = (
                "no file here says which filters the scheduler has; name the scheduler's "
                "nova.conf with --role controller --nova-conf PATH"
            )
            if arguments.role:
                raise UsageError(problem)
            self.note(f"The controller's file is left out, because {problem}.")
            return {}
        if nova.sets_scheduler_options():
            self.note(
                f"nova.conf sets scheduler options too. If nova-scheduler {_CONFIG_DIR}, "
                "or those win."
            )
        return settings.controller_files(layout, plan, current)


def _placement_files(layout: Layout, root: Path, nova_conf: Sequence[Path]) -> dict[str, str]:
    folder = root / "placement"
    paths = [folder / "placement.conf", folder / "placement.conf.d"]
    read = conf_files.read([path for path in paths if path.exists()])
    for file in (file for file in read if file.problem):
        raise ConfigError(f"Placement cannot read {file.path}: {file.problem}")
    present = existing.placement_options(conf_files.Conf(read))
    nova = novaconf.load([*novaconf.files_in(root / "nova"), *nova_conf])
    return settings.placement_files(layout, present, novaconf.scheduler_settings(nova).max_results)


def _target(host: Host, release: int | None) -> NovaTarget:
    newest = NovaTarget.newest_for(host.hypervisor)
    target = NovaTarget(host.hypervisor, release or novaconf.installed_release() or newest.release)
    if target.why_unsupported:
        raise UsageError(
            f"{target.why_unsupported}. If the cloud runs that, add --nova-release {newest.release}"
        )
    return target
