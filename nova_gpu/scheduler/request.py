"""What Nova's request asks of GPUs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Mapping, Sequence

from nova_gpu.capacity.flavor_wants import Traits, Want, traits_of, wants_of
from nova_gpu.errors import ExtraSpecError
from nova_gpu.model.request import (
    SPECS,
    Constraints,
    Policy,
    RemoteFxRequest,
    discards_ephemeral,
    is_harvest,
    parse_remotefx,
    valid_constraints,
)


@dataclass(frozen=True)
class GpuRequest:
    """The size, devices and `gpu:` specs of one request.

    `resources` and `pci` may turn out to be other devices; only a host's cards can tell. A request
    `is_choosy` if its `gpu:` specs can rule a card out. `owner` is its project and flavor.
    """

    cpus: int
    ram_mb: int
    constraints: Constraints
    policy: Policy
    resources: Mapping[str, int]
    pci: Sequence[Any]
    remotefx: RemoteFxRequest | None = None
    is_move: bool = False
    has_run_before: bool = False
    is_choosy: bool = False
    topology: Any = None
    is_one_vgpu: bool = False
    wants: Sequence[Want] = ()
    traits: Traits = field(default_factory=Traits)
    is_harvest: bool = False
    can_be_parked: bool = False
    disk_gb: int = 0
    owner: tuple[str, str] = ("", "")

    @property
    def has_topology(self) -> bool:
        return self.topology is not None

    @property
    def wants_device(self) -> bool:
        return bool(self.resources or self.pci or self.remotefx)

    @property
    def lacks_its_gpu(self) -> bool:
        """Whether it describes a card and asks for none. A key that is not ours describes none."""
        if self.wants_device or not self.is_choosy:
            return False
        ours = tuple(key for key in self.constraints.invalid if key in SPECS)
        return replace(self.constraints, invalid=ours).limits_cards


def read_request(spec: Any, default_policy: Policy, warn: Callable[[str], None]) -> GpuRequest:
    def report(error: ExtraSpecError) -> None:
        warn(f"Flavor {spec.flavor.name} has a bad extra spec: {error}")

    wants = wants_of(spec.flavor.extra_specs)
    resources: Counter[str] = Counter()
    for want in wants:
        resources[want.handle] += 0 if want.by_alias else want.slots
    constraints = valid_constraints(spec.flavor.extra_specs, report)
    try:
        remotefx = parse_remotefx(spec.flavor.extra_specs)
    except ExtraSpecError as error:
        report(error)
        remotefx = RemoteFxRequest(spec.flavor.extra_specs["os:resolution"])
    pci = spec.pci_requests.requests if "pci_requests" in spec and spec.pci_requests else ()
    destination = _given(spec, "requested_destination", None)
    return GpuRequest(
        cpus=spec.flavor.vcpus,
        ram_mb=spec.flavor.memory_mb,
        constraints=constraints,
        is_choosy=constraints.limits_cards,
        topology=spec.numa_topology if "numa_topology" in spec else None,
        is_one_vgpu=sum(want.slots for want in wants) == 1 and not pci,
        is_harvest=is_harvest(spec.flavor.extra_specs),
        can_be_parked=_can_be_parked(spec.flavor),
        disk_gb=_disk_gb(spec),
        owner=(_given(spec, "project_id", ""), _given(spec.flavor, "flavorid", "")),
        wants=wants,
        traits=traits_of(spec.flavor.extra_specs),
        policy=constraints.policy or default_policy,
        resources=+resources,
        remotefx=remotefx,
        # Only a resize, a migration or an evacuation sets this, if only to an empty list.
        is_move="ignore_hosts" in spec and spec.ignore_hosts is not None,
        # A move or an unshelve is kept to the server's cell.
        has_run_before=bool(destination and _given(destination, "cell", None)),
        # Those without an alias are Neutron's ports.
        pci=[request for request in pci if "alias_name" in request and request.alias_name],
    )


def _given(record: Any, name: str, default: Any) -> Any:
    """Nova's objects raise an error for a field that is not set."""
    return (getattr(record, name) if name in record else None) or default


def _can_be_parked(flavor: Any) -> bool:
    specs = flavor.extra_specs
    keeps_a_disk = _given(flavor, "ephemeral_gb", 0) and not discards_ephemeral(specs)
    return is_harvest(specs) and not keeps_a_disk and "hw:tpm_version" not in specs


def _disk_gb(spec: Any) -> int:
    root_gb, other_gb, swap_mb = (
        _given(spec.flavor, name, 0) for name in ("root_gb", "ephemeral_gb", "swap")
    )
    return int((0 if _given(spec, "is_bfv", False) else root_gb) + other_gb - swap_mb // -1024)
