"""nova-gpu flavor sync"""

from __future__ import annotations

import argparse
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import CloudCommand, Lines, whole_number
from nova_gpu.policy.flavors import DEFAULT_DISK_GB, DESKTOP_SHARES, HARVEST_SHARES

_COLUMNS = ("name", "action", "vcpus", "ram_mb", "disk_gb", "extra_specs", "reason")


class SyncFlavors(CloudCommand, Lister):
    """Create a flavor for each kind of GPU slot in the cloud. Others' flavors are left alone."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="Only show what would be done.")
        parser.add_argument(
            "--disk-gb",
            metavar="GB",
            type=whole_number(0, 1_000_000),
            default=DEFAULT_DISK_GB,
            help="The largest root disk; 0 for boot from volume. Default: %(default)s.",
        )
        parser.add_argument("--private", action="store_true", help="Make new flavors private.")
        parser.add_argument(
            "--replace",
            action="store_true",
            help="Recreate flavors whose size no longer divides the hosts, keeping their "
            "extra specs and access.",
        )
        parser.add_argument(
            "--prune", action="store_true", help="Delete our flavors that no card offers."
        )
        parser.add_argument(
            "--no-harvest", action="store_true", help="Make no harvest twins, and set no shares."
        )
        for name, usual in (("desktop", DESKTOP_SHARES), ("harvest", HARVEST_SHARES)):
            parser.add_argument(
                f"--{name}-cpu-shares",
                metavar="N",
                # What both versions of cgroups accept.
                type=whole_number(2, 10_000),
                help=f"The CPU weight of {name} flavors. Default: what each has, or else {usual}.",
            )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        from nova_gpu.compute import flavors

        cloud = self.connect()
        wishes = flavors.Wishes(
            disk_gb=parsed_args.disk_gb,
            public=not parsed_args.private,
            replace=parsed_args.replace,
            prune=parsed_args.prune,
            harvest=not parsed_args.no_harvest,
            desktop_shares=parsed_args.desktop_cpu_shares,
            harvest_shares=parsed_args.harvest_cpu_shares,
        )
        steps, notes = flavors.plan(cloud, wishes)
        for note in notes:
            self.note(f"No flavor for {note}")
        rows = []
        for step in steps:
            if not parsed_args.dry_run:
                flavors.apply(cloud, step, wishes)
            size, specs = step.flavor.size, dict(step.flavor.extra_specs)
            lines = Lines(specs, [f"{key}={value}" for key, value in sorted(specs.items())])
            rows.append(
                (
                    step.flavor.name,
                    step.action,
                    size.vcpus,
                    size.ram_mb,
                    size.disk_gb,
                    lines,
                    step.reason,
                )
            )
        if parsed_args.dry_run:
            self.note("This was a dry run; nothing was changed.")
        return _COLUMNS, rows
