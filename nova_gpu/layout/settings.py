"""Generate the settings of Nova and Placement for a planned host.

Each function returns file contents by their path under /etc.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from typing import Dict, Iterable, List, Sequence, Tuple

import yaml

from nova_gpu.errors import LayoutError
from nova_gpu.layout.dropins import HEADER
from nova_gpu.layout.novaconf import SchedulerSettings
from nova_gpu.model import naming
from nova_gpu.model.card import Hypervisor, Mode
from nova_gpu.model.layout import Assignment, Layout, Plan
from nova_gpu.model.release import Target

COMPUTE_FILE = "nova/nova.conf.d/60-nova-gpu-compute.conf"
CONTROLLER_FILE = "nova/nova.conf.d/60-nova-gpu-controller.conf"
ALIAS_FILE = "nova/nova.conf.d/60-nova-gpu-alias-{name}.conf"
PROVIDER_FILE = "nova/provider_config/nova-gpu.yaml"
PLACEMENT_FILE = "placement/placement.conf.d/60-nova-gpu.conf"

CANDIDATE_FILTERS = ("PciPassthroughFilter", "NUMATopologyFilter")
# A second mdev type, on no device, for a Nova that reads the types' sections only if it has two.
FILLER_TYPE = "nova-gpu-unused"
_FILLER_ADDRESS = "ffff:ff:1f.7"

Sections = Dict[str, List[Tuple[str, object]]]


def compute_files(plan: Plan, node_name: str) -> dict[str, str]:
    pci = [a for a in plan.assignments if a.mode.is_pci]
    mdev = [a for a in plan.assignments if a.mode in (Mode.MDEV, Mode.SRIOV_MDEV)]
    sections: Sections = {}
    if pci:
        if not plan.pci_in_placement:
            _check_aliases_can_tell_apart(pci)
        option = plan.target.device_spec_option
        sections["pci"] = [(option, spec) for a in pci for spec in _device_specs(a, plan)]
    if plan.pci_in_placement:
        # Nova refuses to start once this has been on and is off again, so it outlives the cards.
        sections.setdefault("pci", []).append(("report_in_placement", "true"))
    sections.update(_mdev_sections(mdev, plan.target))
    for assignment in plan.assignments:
        if assignment.mode is Mode.REMOTEFX:
            sections["hyperv"] = [("enable_remotefx", "true")]
        elif assignment.mode is Mode.XENSERVER_VGPU and assignment.profile is not None:
            sections["devices"] = [("enabled_vgpu_types", _checked(assignment.profile.id))]
    files = {COMPUTE_FILE: _ini(sections), **alias_files(plan)}
    if plan.target.has_provider_config and plan.target.hypervisor is Hypervisor.KVM:
        files[PROVIDER_FILE] = _provider_yaml(mdev, node_name)
    return files


def alias_files(plan: Plan) -> dict[str, str]:
    """One file an alias, because Nova rejects an alias that two hosts' files both define."""
    files: dict[str, str] = {}
    for assignment in plan.assignments:
        if not assignment.mode.is_pci:
            continue
        name = naming.alias_name(assignment.card, assignment.profile)
        alias = {
            "name": name,
            "vendor_id": assignment.card.vendor_id,
            "product_id": _product_id(assignment),
            "device_type": naming.device_type(assignment.card, assignment.mode),
        }
        if plan.pci_in_placement:
            alias["resource_class"] = assignment.resource_class
        text = _ini({"pci": [("alias", json.dumps(alias))]})
        if files.setdefault(ALIAS_FILE.format(name=name), text) != text:
            raise LayoutError(f"the cards behind alias {name} need one and the same resource_class")
    return files


def controller_files(layout: Layout, plan: Plan, current: SchedulerSettings) -> dict[str, str]:
    filters = [name for name in current.enabled_filters if name != "GpuFilter"]
    if "PciPassthroughFilter" not in filters:
        filters.append("PciPassthroughFilter")
    first = min(filters.index(name) for name in CANDIDATE_FILTERS if name in filters)
    filters.insert(first, "GpuFilter")
    available = dict.fromkeys([*current.available_filters, "nova_gpu.scheduler.all_filters"])
    weighers = dict.fromkeys([*current.weight_classes, "nova_gpu.scheduler.all_weighers"])
    sections: Sections = {
        "filter_scheduler": [
            *(("available_filters", path) for path in available),
            ("enabled_filters", ",".join(filters)),
            ("weight_classes", ",".join(weighers)),
        ],
        "scheduler": [("max_placement_results", max(layout.max_candidates, current.max_results))],
    }
    if plan.target.has_pci_in_placement:
        sections["filter_scheduler"].append(
            ("pci_in_placement", str(plan.pci_in_placement).lower())
        )
    return {CONTROLLER_FILE: _ini(sections), **alias_files(plan)}


def placement_files(layout: Layout) -> dict[str, str]:
    """Without these Placement tries every order of a host's cards: 40,320 for 8 of 8."""
    sections: Sections = {
        "placement": [
            ("max_allocation_candidates", layout.max_candidates),
            ("allocation_candidates_generation_strategy", "breadth-first"),
            # Placement retries a raced claim within its transaction, where MySQL's default
            # isolation still shows the old usage, and so overfills cards. Nova retries safely.
            ("allocation_conflict_retry_count", 1),
        ],
        "workarounds": [("optimize_for_wide_provider_trees", "true")],
    }
    return {PLACEMENT_FILE: _ini(sections)}


def _product_id(assignment: Assignment) -> str:
    if assignment.mode is Mode.PASSTHROUGH:
        return assignment.card.product_id
    return assignment.card.vfs[0].product_id


def _device_specs(assignment: Assignment, plan: Plan) -> Iterable[str]:
    tags = {}
    if assignment.mode is Mode.VENDOR_VFIO:
        tags["managed"] = "no"  # Rebinding such a VF to vfio-pci breaks it.
    if plan.pci_in_placement:
        tags["resource_class"] = assignment.resource_class
        tags["traits"] = ",".join(naming.descriptive_traits(assignment.card))
    ids = {"vendor_id": assignment.card.vendor_id, "product_id": _product_id(assignment)}
    hypervisor = plan.target.hypervisor
    if hypervisor is Hypervisor.HYPERV:
        ids = {}  # That driver reports them in upper case, which no spec can match.
    return (
        json.dumps({"address": naming.nova_address(address, hypervisor), **ids, **tags})
        for address in assignment.functions
    )


def _check_aliases_can_tell_apart(assignments: Sequence[Assignment]) -> None:
    seen: dict[tuple[str, str], str] = {}
    for assignment in assignments:
        if assignment.profile is not None:
            name = assignment.profile.name
            other = seen.setdefault((assignment.card.vendor_id, _product_id(assignment)), name)
            if other != name:
                raise LayoutError(
                    f"without pci_in_placement Nova cannot tell {other} from {name} on one host; "
                    "turn it on, or give these cards one profile"
                )


def _mdev_sections(assignments: Sequence[Assignment], target: Target) -> Sections:
    by_type = defaultdict(list)
    for assignment in assignments:
        if assignment.profile is not None:
            by_type[_checked(assignment.profile.id)].append(assignment)
    if not by_type:
        return {}
    word = "mdev" if target.has_mdev_classes else "vgpu"
    if not target.reads_mdev_sections:
        return {"devices": [(f"enabled_{word}_types", ",".join(by_type))]}
    fillers = [FILLER_TYPE] if len(by_type) == 1 and not target.reads_a_lone_mdev_type else []
    sections: Sections = {"devices": [(f"enabled_{word}_types", ",".join([*by_type, *fillers]))]}
    for type_id, group in by_type.items():
        if len({assignment.resource_class for assignment in group}) > 1:
            raise LayoutError(f"all of a host's {type_id} cards need the same resource_class")
        addresses = ",".join(address for a in group for address in a.functions)
        addresses = addresses.replace(naming.MTTY_ADDRESS, naming.MTTY_NAME)
        sections[f"{word}_{type_id}"] = [("device_addresses", addresses)]
        if target.has_mdev_classes:
            sections[f"{word}_{type_id}"].append(("mdev_class", group[0].resource_class))
    for type_id in fillers:
        sections[f"{word}_{type_id}"] = [("device_addresses", _FILLER_ADDRESS)]
    return sections


def _checked(type_id: str) -> str:
    if not re.fullmatch(r"[\w.-]+( [\w.()/-]+)*", type_id, re.ASCII):
        raise LayoutError(f"vGPU type {type_id!r} cannot be named in nova.conf")
    return type_id


def _provider_yaml(assignments: Sequence[Assignment], node_name: str) -> str:
    providers = [
        {
            "identification": {"name": f"{node_name}_{naming.device_name(address)}"},
            "traits": {"additional": naming.descriptive_traits(assignment.card)},
        }
        for assignment in assignments
        for address in assignment.functions
    ]
    document = {"meta": {"schema_version": "1.0"}, "providers": providers}
    return HEADER + yaml.safe_dump(document, sort_keys=False)


def _ini(sections: Sections) -> str:
    blocks = [
        f"\n[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in options)
        for name, options in sections.items()
    ]
    return HEADER + "".join(blocks)
