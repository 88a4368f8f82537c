"""Bring the cloud's GPU flavors in line with its cards."""

from __future__ import annotations

import uuid
from dataclasses import dataclass
from typing import Any, Iterable, Mapping

from nova_gpu.compute.cloud import Cloud
from nova_gpu.errors import CloudError
from nova_gpu.model.cloud import GpuHost
from nova_gpu.model.flavor import Flavor, HostSize, Size
from nova_gpu.model.naming import MDEV_CLASS
from nova_gpu.placement.snapshot import SnapshotReader
from nova_gpu.policy import flavors as policy

# A flavor is ours if its ID is derived from its name under this. A copy made by hand keeps the
# extra specs, so a mark among those would not do.
_NAMESPACE = uuid.UUID("7b1f7a3e-5d0c-4b8e-9a57-6e0f2c4d9b11")
_REQUEST_KEYS = ("resources:", "pci_passthrough:alias")


@dataclass(frozen=True)
class Wishes:
    disk_gb: int = policy.DEFAULT_DISK_GB
    public: bool = True
    replace: bool = False
    prune: bool = False
    harvest: bool = True
    desktop_shares: int | None = None
    harvest_shares: int | None = None


@dataclass(frozen=True)
class Step:
    """`action` is create, update, replace, delete, keep or skip.

    `present` is Nova's flavor of that name, or for a twin that is to be created, its original.
    """

    action: str
    flavor: Flavor
    reason: str = ""
    present: Any = None


def flavor_id(name: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, name))


def plan(cloud: Cloud, wishes: Wishes) -> tuple[list[Step], list[str]]:
    """Return the steps, and notes on cards that get no flavor. This changes nothing."""
    snapshot = SnapshotReader(cloud.placement).read()
    if snapshot.unreadable:
        name, cause = min(snapshot.unreadable.items())
        raise CloudError(f"cannot read {name}: {cause}; upgrade nova-gpu here")
    if not snapshot.hosts:
        raise CloudError("no host has reported GPUs; start nova-gpu-agent on the GPU hosts")
    present = {flavor.name: flavor for flavor in cloud.flavors()}
    ours = {name: flavor for name, flavor in present.items() if flavor.id == flavor_id(name)}
    existing = {name: flavor.extra_specs for name, flavor in ours.items()}
    sizes = _host_sizes(cloud, snapshot.hosts.values())
    wanted, notes = policy.design(snapshot.hosts.values(), sizes, existing, wishes.disk_gb)
    if wishes.harvest:
        wanted = policy.with_twins(wanted, existing, wishes.desktop_shares, wishes.harvest_shares)
    steps = [_step(flavor, present, wishes) for flavor in wanted]
    for name in sorted(ours.keys() - {flavor.name for flavor in wanted}):
        unwanted = not wishes.harvest and name.endswith(policy.HARVEST_SUFFIX)
        reason = "it is for harvesting" if unwanted else "no card offers it"
        reason += "" if wishes.prune else "; --prune deletes it"
        action = "delete" if wishes.prune else "keep"
        steps.append(Step(action, _as_flavor(ours[name]), reason, ours[name]))
    return steps, notes


def apply(cloud: Cloud, step: Step, wishes: Wishes) -> None:
    if step.action == "create":
        # A twin is open to those who may have the flavor that it is a twin of.
        public = wishes.public and (step.present is None or step.present.is_public)
        _create(cloud, step.flavor, public, _projects(cloud, step.present) if step.present else ())
    elif step.action == "update":
        step.present.set_keys(dict(step.flavor.extra_specs))
        stale = step.present.extra_specs.keys() - step.flavor.extra_specs.keys()
        if stale:
            step.present.unset_keys(sorted(stale))
    elif step.action == "replace":
        _replace(cloud, step.present, step.flavor)
    elif step.action == "delete":
        step.present.delete()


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


def _step(wanted: Flavor, flavors: Mapping[str, Any], wishes: Wishes) -> Step:
    present = flavors.get(wanted.name)
    if present is None:
        is_twin = wanted.name.endswith(policy.HARVEST_SUFFIX)
        original = flavors.get(wanted.name[: -len(policy.HARVEST_SUFFIX)]) if is_twin else None
        if original is None:
            return Step("create", wanted)
        # The operator may have confined the original, by a trait or an aggregate.
        specs = {**_operators_specs(original.extra_specs, wanted), **wanted.extra_specs}
        specs.pop("gpu:display", None)
        return Step(
            "create", Flavor(wanted.name, wanted.size, specs, wanted.description), "", original
        )
    now = _as_flavor(present)
    if present.id != flavor_id(wanted.name):
        return Step("skip", now, "a flavor that nova-gpu did not make has this name")
    specs = {**_operators_specs(now.extra_specs, wanted), **wanted.extra_specs}
    if now.size != wanted.size and wishes.replace:
        merged = Flavor(wanted.name, wanted.size, specs, now.description)
        return Step("replace", merged, f"it was {now.size}", present)
    kept = Flavor(now.name, now.size, specs, now.description)
    reason = "" if now.size == wanted.size else f"--replace makes it {wanted.size}"
    return Step("keep" if specs == now.extra_specs else "update", kept, reason, present)


def _operators_specs(specs: Mapping[str, str], wanted: Flavor) -> dict[str, str]:
    """All but a request for GPUs that are now offered under another class or alias."""
    if any(key in specs for key in wanted.extra_specs if key.startswith(_REQUEST_KEYS)):
        return dict(specs)
    return {key: value for key, value in specs.items() if not _asks_for_gpus(key)}


def _asks_for_gpus(key: str) -> bool:
    return key.startswith(("pci_passthrough:alias", "resources:VGPU", f"resources:{MDEV_CLASS}"))


def _as_flavor(present: Any) -> Flavor:
    size = Size(present.vcpus, present.ram, present.disk)
    return Flavor(present.name, size, dict(present.extra_specs), present.description or "")


def _projects(cloud: Cloud, present: Any) -> list[str]:
    access = [] if present.is_public else cloud.nova.flavor_access.list(flavor=present)
    return [entry.tenant_id for entry in access]


def _replace(cloud: Cloud, present: Any, flavor: Flavor) -> None:
    """Nova cannot resize a flavor. Running servers keep their own copy of the old one."""
    projects = _projects(cloud, present)
    present.delete()
    try:
        _create(cloud, flavor, present.is_public, projects)
    except Exception:
        _create(cloud, _as_flavor(present), present.is_public, projects)
        raise


def _create(cloud: Cloud, flavor: Flavor, public: bool, projects: Iterable[str]) -> None:
    created = cloud.nova.flavors.create(
        name=flavor.name,
        ram=flavor.size.ram_mb,
        vcpus=flavor.size.vcpus,
        disk=flavor.size.disk_gb,
        flavorid=flavor_id(flavor.name),
        is_public=public,
        description=flavor.description or None,
    )
    try:
        created.set_keys(dict(flavor.extra_specs))
        for project in projects:
            cloud.nova.flavor_access.add_tenant_access(created, project)
    except Exception:
        created.delete()  # Without its extra specs it would boot servers that have no GPU.
        raise
