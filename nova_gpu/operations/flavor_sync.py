"""Bring the cloud's GPU flavors in line with its cards.

Nova makes a flavor in several calls and cannot resize one, so a sync that is killed leaves marks
by which the next one finishes its work.
"""

from __future__ import annotations

import contextlib
import uuid
from dataclasses import replace
from typing import Any, Callable, Iterable, Mapping

from novaclient import exceptions

from nova_gpu.capacity.shaped_hosts import in_each_shape
from nova_gpu.clients import broker
from nova_gpu.clients.cloud import Cloud
from nova_gpu.errors import CloudError
from nova_gpu.model.cloud import GpuHost
from nova_gpu.model.flavor import Access, Flavor, HostSize, Size
from nova_gpu.operations.flavor_design import design, handles_of
from nova_gpu.operations.flavor_steps import FlavorPlanner, FlavorStep, SyncOptions
from nova_gpu.placement.snapshot import SnapshotReader

# A flavor is ours if its ID is derived from its name under this. A copy made by hand keeps the
# extra specs, so a mark among those would not do.
_NAMESPACE = uuid.UUID("7b1f7a3e-5d0c-4b8e-9a57-6e0f2c4d9b11")
# A flavor's description until it has its extra specs and its access list.
_UNFINISHED = "Unfinished: do not use. `nova-gpu flavor sync` finishes it."
# Ends the name of the copy that keeps a flavor's specs and access list while it is replaced.
_BACKUP = ".backup"
_LEFT_OVER = "an earlier sync was cut short"


def flavor_id(name: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, name))


def plan(cloud: Cloud, options: SyncOptions) -> tuple[list[FlavorStep], list[str]]:
    """Return the steps, and notes on what the flavors leave out. This changes nothing."""
    snapshot = SnapshotReader(cloud.placement).read()
    if snapshot.unreadable:
        name, cause = min(snapshot.unreadable.items())
        raise CloudError(f"cannot read {name}: {cause}; upgrade nova-gpu here")
    if not snapshot.hosts:
        raise CloudError("no host has reported GPUs; start nova-gpu-agent on the GPU hosts")
    hosts, listed = list(snapshot.hosts.values()), cloud.flavors()
    stored = {flavor.name: _read(cloud, flavor) for flavor in listed}
    theirs = {flavor.name for flavor in listed if flavor.id != flavor_id(flavor.name)}
    ours = {name: flavor for name, flavor in stored.items() if name not in theirs}
    present = {**_finished(ours), **{name: stored[name] for name in theirs}}
    existing = {name: flavor.extra_specs for name, flavor in present.items() if name not in theirs}
    designed, notes = design(hosts, _host_sizes(cloud, hosts), existing, options.disk_gb)
    begun_private = {name for name in ours.keys() - present.keys() if not ours[name].access.public}
    has_broker = broker.is_in_catalogue(cloud)
    shaped = [each for host in hosts for each in in_each_shape(host)]
    planner = FlavorPlanner(present, set(existing), begun_private, shaped, has_broker, options)
    steps = [_resumed(step, stored.get(step.flavor.name)) for step in planner.steps(designed)]
    # Last, since a backup must outlast the making of its flavor.
    for name in sorted(ours.keys() - {step.flavor.name for step in steps}):
        steps.append(FlavorStep("delete", ours[name], _LEFT_OVER, ours[name]))
    return steps, notes


def apply(cloud: Cloud, step: FlavorStep, options: SyncOptions) -> None:
    """Carry out one step of a plan, unless this is a dry run."""
    if options.dry_run or step.action in ("keep", "skip"):
        return
    if step.action == "delete":
        _delete(cloud, step.flavor)
    elif step.action == "create" or step.present is None:
        if step.present is not None:
            _delete(cloud, step.present)
        _create(cloud, step.flavor)
    elif step.action == "update":
        _update(cloud, step.present, step.flavor)
    else:
        _replace(cloud, step.present, step.flavor)


def _finished(ours: Mapping[str, Flavor]) -> dict[str, Flavor]:
    """Return our whole flavors by name. A backup stands in for one that is gone or unfinished."""
    whole = {name: flavor for name, flavor in ours.items() if flavor.description != _UNFINISHED}
    for backup in [name for name in whole if name.endswith(_BACKUP)]:
        name = backup[: -len(_BACKUP)]
        whole.setdefault(name, replace(whole.pop(backup), name=name))
    return whole


def _resumed(step: FlavorStep, stored: Flavor | None) -> FlavorStep:
    """Return the step for a flavor that Nova may hold only in part, or only as a backup."""
    if stored == step.present or step.action == "delete":
        return step
    return FlavorStep("create", step.flavor, _LEFT_OVER, stored)


def _host_sizes(cloud: Cloud, hosts: Iterable[GpuHost]) -> dict[str, HostSize]:
    sizes = {}
    for host in hosts:
        usable = {
            name: int((stock["total"] - stock["reserved"]) * min(stock["allocation_ratio"], 1))
            for name, stock in cloud.placement.inventories(host.uuid).items()
        }
        sizes[host.uuid] = HostSize(
            vcpus=usable.get("VCPU") or usable.get("PCPU", 0),
            ram_mb=usable.get("MEMORY_MB", 0),
            disk_gb=usable.get("DISK_GB"),
            pinned="VCPU" not in usable and "PCPU" in usable,
        )
    return sizes


def _read(cloud: Cloud, stored: Any) -> Flavor:
    """Return a flavor of Nova's. Its access list costs a call, so is read only if it matters."""
    matters = stored.id == flavor_id(stored.name) or handles_of(stored.extra_specs)
    listed = (
        cloud.nova.flavor_access.list(flavor=stored) if matters and not stored.is_public else []
    )
    return Flavor(
        name=stored.name,
        size=Size(stored.vcpus, stored.ram, stored.disk),
        extra_specs=dict(stored.extra_specs),
        description=stored.description or "",
        ephemeral_gb=stored.ephemeral,
        swap_mb=stored.swap or 0,
        access=Access(stored.is_public, frozenset(entry.tenant_id for entry in listed)),
    )


def _replace(cloud: Cloud, present: Flavor, flavor: Flavor) -> None:
    """Delete the flavor and make it anew. Running servers keep their own copy of the old one."""
    backup = replace(present, name=present.name + _BACKUP)
    _delete(cloud, backup)
    _create(cloud, backup)
    _delete(cloud, present)
    try:
        _create(cloud, flavor)
    except Exception:
        _create(cloud, present)
        _delete(cloud, backup)
        raise
    _delete(cloud, backup)


def _create(cloud: Cloud, flavor: Flavor) -> None:
    cloud.nova.flavors.create(
        name=flavor.name,
        ram=flavor.size.ram_mb,
        vcpus=flavor.size.vcpus,
        disk=flavor.size.disk_gb,
        ephemeral=flavor.ephemeral_gb,
        swap=flavor.swap_mb,
        flavorid=flavor_id(flavor.name),
        is_public=flavor.access.public,
        description=_UNFINISHED,
    )
    empty = replace(flavor, extra_specs={}, description=_UNFINISHED, access=Access())
    try:
        _update(cloud, empty, flavor)
    except (Exception, KeyboardInterrupt):
        _delete(cloud, flavor)  # Without its extra specs it would boot servers that have no GPU.
        raise


def _update(cloud: Cloud, present: Flavor, flavor: Flavor) -> None:
    """Change a flavor. Projects are let in last, so a sync cut short opens nothing too wide."""
    stored, access = cloud.nova.flavors.get(flavor_id(flavor.name)), cloud.nova.flavor_access
    had, has = present.access.projects, flavor.access.projects
    _for_projects(access.remove_tenant_access, stored, had - has)
    # Nova validates each key that it is sent, and an old flavor can hold one that it would refuse.
    if changed := dict(flavor.extra_specs.items() - present.extra_specs.items()):
        stored.set_keys(changed)
    if stale := present.extra_specs.keys() - flavor.extra_specs.keys():
        stored.unset_keys(sorted(stale))
    _for_projects(access.add_tenant_access, stored, has - had)
    if flavor.description != present.description:
        stored.update(description=flavor.description or None)


def _for_projects(
    change: Callable[[Any, str], object], stored: Any, projects: Iterable[str]
) -> None:
    """Change each project's access, but for deleted projects, which Nova lists and then refuses."""
    for project in sorted(projects):
        try:
            change(stored, project)
        except exceptions.BadRequest as error:
            if "not a valid project" not in error.message:
                raise


def _delete(cloud: Cloud, flavor: Flavor) -> None:
    with contextlib.suppress(exceptions.NotFound):
        cloud.nova.flavors.delete(flavor_id(flavor.name))
