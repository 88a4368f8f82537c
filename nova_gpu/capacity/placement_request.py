"""What Nova asks of Placement for a flavor, with an image that sets no property."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from typing import Iterator, Mapping

from nova_gpu.capacity import guest_topology
from nova_gpu.capacity.flavor_wants import HOST_CLASSES
from nova_gpu.capacity.request_groups import RequestGroup, groups_of
from nova_gpu.capacity.spec_values import choice, is_true
from nova_gpu.errors import ExtraSpecError
from nova_gpu.model.flavor import Flavor

_ADDRESS_SPACES = {"passthrough": "PASSTHROUGH", "emulate": "EMULATED"}


def request_of(flavor: Flavor, by_policy: bool = True) -> dict[str, RequestGroup]:
    """Return the groups by suffix, with what Nova adds to the specs, but for PCI aliases.

    For a dedicated flavor Nova asks a second time, with its CPUs not counted `by_policy`.
    """
    specs, size = flavor.extra_specs, flavor.size
    groups = groups_of(specs)
    plain = groups.setdefault("", RequestGroup())
    # A flavor that Nova refuses has no request, and is shown by its size.
    with contextlib.suppress(ExtraSpecError):
        plain.resources.update(_cpus_by_policy(flavor) if by_policy else {})
    named = {name for group in groups.values() for name in group.resources}
    if named.isdisjoint(("VCPU", "PCPU")):
        plain.resources["VCPU"] = size.vcpus
    if "MEMORY_MB" not in named:
        plain.resources["MEMORY_MB"] = size.ram_mb
    if "DISK_GB" not in named:
        swap_gb = math.ceil(flavor.swap_mb / 1024)
        plain.resources["DISK_GB"] = size.disk_gb + flavor.ephemeral_gb + swap_gb
    if is_true(specs, "hw:mem_encryption"):
        plain.resources["MEM_ENCRYPTION_CONTEXT"] = 1
    labels = (f"CUSTOM_PMEM_NAMESPACE_{label}" for label in guest_topology.pmem_labels(specs))
    plain.resources.update(Counter(re.sub("[^0-9A-Za-z]+", "_", each).upper() for each in labels))
    for group in groups.values():
        group.resources = {name: amount for name, amount in group.resources.items() if amount}
    return groups


def amounts_of(groups: Mapping[str, RequestGroup]) -> dict[str, int]:
    """Return the amount of each resource class, over all the groups."""
    return dict(sum((Counter(group.resources) for group in groups.values()), Counter()))


def own_amounts(groups: Mapping[str, RequestGroup]) -> dict[str, int]:
    """Return the amounts that are the compute node's own."""
    return {name: amount for name, amount in amounts_of(groups).items() if name in HOST_CLASSES}


def implied_traits(specs: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    """Yield the traits that the specs require of a host, with the first Nova that asks for each."""
    if version := choice(specs, "hw:tpm_version"):
        model = choice(specs, "hw:tpm_model") or "tpm-tis"
        if (model, version) == ("tpm-crb", "1.2"):
            raise ExtraSpecError("hw:tpm_model=tpm-crb needs hw:tpm_version=2.0")
        security = choice(specs, "hw:tpm_secret_security") or "user"
        yield f"COMPUTE_SECURITY_TPM_{version.replace('.', '_')}", 22
        yield f"COMPUTE_SECURITY_TPM_{model[-3:].upper()}", 30
        yield f"COMPUTE_SECURITY_TPM_SECRET_SECURITY_{security.upper()}", 33
    if choice(specs, "os:secure_boot") == "required":
        yield "COMPUTE_SECURITY_UEFI_SECURE_BOOT", 23
    if choice(specs, "hw:pci_numa_affinity_policy") == "socket":
        yield "COMPUTE_SOCKET_PCI_NUMA_AFFINITY", 23
    if is_true(specs, "hw:ephemeral_encryption"):
        yield "COMPUTE_EPHEMERAL_ENCRYPTION", 26
        if disk_format := choice(specs, "hw:ephemeral_encryption_format"):
            yield f"COMPUTE_EPHEMERAL_ENCRYPTION_{disk_format.upper()}", 26
    if mode := choice(specs, "hw:maxphysaddr_mode"):
        yield f"COMPUTE_ADDRESS_SPACE_{_ADDRESS_SPACES[mode]}", 29
    if is_true(specs, "hw:virtio_packed_ring"):
        yield "COMPUTE_NET_VIRTIO_PACKED", 29
    if choice(specs, "hw:sound_model") == "virtio":
        yield "COMPUTE_SOUND_MODEL_VIRTIO", 32


def _cpus_by_policy(flavor: Flavor) -> dict[str, int]:
    policy = choice(flavor.extra_specs, "hw:cpu_policy") or "shared"
    if policy == "shared":
        return {}
    pinned = len(guest_topology.pinned_cpus(flavor, policy))
    shared = {"VCPU": flavor.size.vcpus - pinned} if policy == "mixed" else {}
    return {**shared, "PCPU": pinned + guest_topology.emulator_cpus(flavor.extra_specs)}
