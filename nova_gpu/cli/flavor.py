"""nova-gpu flavor sync"""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.base import CloudCommand, Lines, add_number
from nova_gpu.errors import UsageError
from nova_gpu.model.flavor import Access
from nova_gpu.operations import flavor_sync
from nova_gpu.operations.flavor_design import DEFAULT_DISK_GB
from nova_gpu.operations.flavor_steps import FlavorStep, SyncOptions

_COLUMNS = ("name", "action", "vcpus", "ram_mb", "disk_gb", "extra_specs", "reason", "access")


class SyncFlavors(CloudCommand, Lister):
    """Create a flavor for each kind of GPU slot in the cloud. Others' flavors are left alone."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="Only show what would be done.")
        add_number(
            parser,
            "--disk-gb GB",
            (0, 1_000_000),
            "The largest root disk; 0 for boot from volume.",
            default=DEFAULT_DISK_GB,
        )
        access = parser.add_mutually_exclusive_group()
        access.add_argument(
            "--public",
            action="store_const",
            const=True,
            help="Make a new flavor public if no other asks for its class or alias. Default: it "
            "takes the narrowest access of those that do, and is private if there are none.",
        )
        access.add_argument(
            "--private",
            dest="public",
            action="store_const",
            const=False,
            help="Make new flavors private, even beside public ones.",
        )
        parser.add_argument(
            "--replace",
            action="store_true",
            help="Recreate flavors whose size or alias no longer suits the hosts, keeping their "
            "other extra specs and access.",
        )
        parser.add_argument(
            "--prune", action="store_true", help="Delete our flavors that no card offers."
        )
        parser.add_argument(
            "--no-harvest",
            action="store_true",
            help="Make no harvest twins, and take CPU shares off flavors of one slot.",
        )
        parser.add_argument(
            "--no-cpu-shares", action="store_true", help="Take CPU shares off our flavors."
        )
        # The range is what both versions of cgroups accept.
        for name in ("desktop", "harvest"):
            add_number(
                parser,
                f"--{name}-cpu-shares N",
                (2, 10_000),
                f"The CPU weight of {name} flavors. Default: what each has, or none.",
            )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        shares = parsed_args.desktop_cpu_shares or parsed_args.harvest_cpu_shares
        if shares and parsed_args.no_cpu_shares:
            raise UsageError("give either CPU shares or --no-cpu-shares")
        cloud = self.connect()
        options = SyncOptions(
            disk_gb=parsed_args.disk_gb,
            public=parsed_args.public,
            replace=parsed_args.replace,
            prune=parsed_args.prune,
            harvest=not parsed_args.no_harvest,
            desktop_shares=parsed_args.desktop_cpu_shares,
            harvest_shares=parsed_args.harvest_cpu_shares,
            remove_shares=parsed_args.no_cpu_shares,
            dry_run=parsed_args.dry_run,
        )
        steps, notes = flavor_sync.plan(cloud, options)
        for note in notes:
            self.note(note)
        for step in steps:
            flavor_sync.apply(cloud, step, options)
        if any(step.action == "create" and step.flavor.access == Access() for step in steps):
            self.note(
                "Only admins can use a private flavor that lists no project. Let a project in "
                "with `openstack flavor set --project PROJECT FLAVOR`; the next sync brings the "
                "flavor's twin in line."
            )
        if parsed_args.dry_run:
            self.note("This was a dry run; nothing was changed.")
        return _COLUMNS, [_row(step) for step in sorted(steps, key=lambda step: step.flavor.name)]


def _row(step: FlavorStep) -> tuple[Any, ...]:
    size, specs, access = step.flavor.size, dict(step.flavor.extra_specs), step.flavor.access
    projects, who = sorted(access.projects), "public" if access.public else "private"
    return (
        step.flavor.name,
        step.action,
        *dataclasses.astuple(size),
        Lines(specs, [f"{key}={value}" for key, value in sorted(specs.items())]),
        step.reason,
        Lines({"public": access.public, "projects": projects}, [who, *projects]),
    )
