"""Generate the settings of Nova and Placement for a planned host.

Each function returns file contents by their path under /etc.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from typing import Any, Collection, Dict, Iterable, List, Mapping, Sequence, Tuple

import yaml

from nova_gpu.errors import LayoutError
from nova_gpu.layout import shape_record
from nova_gpu.layout.dropins import HEADER
from nova_gpu.layout.novaconf import SchedulerSettings
from nova_gpu.model import resource_names
from nova_gpu.model.card import Hypervisor, Mode
from nova_gpu.model.layout import TYPED_MODES, Assignment, Layout, LayoutPlan

COMPUTE_FILE = "nova/nova.conf.d/60-nova-gpu-compute.conf"
CONTROLLER_FILE = "nova/nova.conf.d/60-nova-gpu-controller.conf"
ALIAS_FILE = "nova/nova.conf.d/60-nova-gpu-alias-{name}.conf"
PROVIDER_FILE = "nova/provider_config/nova-gpu.yaml"
PLACEMENT_FILE = "placement/placement.conf.d/60-nova-gpu.conf"

_MAX_CANDIDATES = "max_allocation_candidates"
# Without these Placement tries every order of a host's cards: 40,320 for 8 of 8.
PLACEMENT_DEFAULTS = {
    ("placement", _MAX_CANDIDATES): "1000",
    ("placement", "allocation_candidates_generation_strategy"): "breadth-first",
    # Placement retries a raced claim within its transaction, where MySQL's default isolation still
    # shows the old usage, and so overfills cards. Nova retries safely.
    ("placement", "allocation_conflict_retry_count"): "1",
    ("workarounds", "optimize_for_wide_provider_trees"): "true",
}

CANDIDATE_FILTERS = ("PciPassthroughFilter", "NUMATopologyFilter")
# A second mdev type, on no device, for a Nova that reads the types' sections only if it has two.
FILLER_TYPE = "nova-gpu-unused"
_FILLER_ADDRESS = "ffff:ff:1f.7"

Sections = Dict[str, List[Tuple[str, object]]]


def compute_files(
    plan: LayoutPlan,
    node_name: str,
    earlier_providers: Sequence[Mapping[str, Any]] = (),
    others_providers: Collection[str] = (),
) -> dict[str, str]:
    """Return nova-compute's files. Nova lets none repeat a name among `others_providers`."""
    pci = [a for a in plan.assignments if a.mode.is_pci]
    if not plan.pci_in_placement:
        _check_aliases_can_tell_apart(pci)
    specs = [spec for a in pci for spec in _device_specs(a, plan)]
    specs += [each.spec for each in plan.unmatched if each.spec]
    sections: Sections = {
        "pci": [(plan.target.device_spec_option, spec) for spec in sorted(specs)],
        **_type_sections(plan),
    }
    if plan.reports:
        sections["pci"].append(("report_in_placement", "true"))
    if any(assignment.mode is Mode.REMOTEFX for assignment in plan.assignments):
        sections["hyperv"] = [("enable_remotefx", "true")]
    sections[shape_record.GROUP] = [
        (shape_record.CARD.name, shape_record.encode(each)) for each in plan.shapes
    ]
    files = {COMPUTE_FILE: _ini(sections), **alias_files(plan)}
    if plan.target.has_provider_config and plan.target.hypervisor is Hypervisor.KVM:
        files[PROVIDER_FILE] = _provider_yaml(plan, node_name, earlier_providers, others_providers)
    return files


def is_empty(text: str) -> bool:
    """Return whether a generated file sets nothing."""
    return text == HEADER or text.endswith("providers: []\n")


def alias_files(plan: LayoutPlan) -> dict[str, str]:
    """Return one file an alias, because Nova rejects an alias that two hosts' files define."""
    files: dict[str, str] = {}
    for assignment in (*plan.assignments, *plan.possible):
        if not assignment.mode.is_pci:
            continue
        name = resource_names.alias_name(assignment.card, assignment.profile)
        alias = {
            "name": name,
            "vendor_id": assignment.card.vendor_id,
            "product_id": _product_id(assignment),
            "device_type": resource_names.device_type(assignment.card, assignment.mode),
        }
        if _has_class(assignment, plan):
            alias["resource_class"] = assignment.resource_class
        alias.update(_migration(assignment, plan))
        text = _ini({"pci": [("alias", json.dumps(alias))]})
        if files.setdefault(ALIAS_FILE.format(name=name), text) != text:
            raise LayoutError(f"the cards behind alias {name} need one and the same resource_class")
    return files


def controller_files(
    layout: Layout, plan: LayoutPlan, current: SchedulerSettings
) -> dict[str, str]:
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
        "scheduler": [
            ("max_placement_results", max(layout.max_candidates or 0, current.max_results))
        ],
    }
    wanted = layout.pci_in_placement
    in_placement = current.pci_in_placement if wanted is None else wanted
    if plan.target.has_pci_in_placement and in_placement is not None:
        sections["filter_scheduler"].append(("pci_in_placement", str(in_placement).lower()))
    return {CONTROLLER_FILE: _ini(sections), **alias_files(plan)}


def placement_files(
    layout: Layout, present: Mapping[str, str | None] | None = None, max_results: int = 0
) -> dict[str, str]:
    """Return Placement's file.

    `present` has the options that are set already, with None for one that the operator set.
    `max_results` is how many candidates the scheduler asks for, which a new limit must not cut.
    """
    usual = int(PLACEMENT_DEFAULTS["placement", _MAX_CANDIDATES])
    values: dict[str, object] = {_MAX_CANDIDATES: max(usual, max_results), **(present or {})}
    if layout.max_candidates is not None:
        values[_MAX_CANDIDATES] = layout.max_candidates
    sections: Sections = defaultdict(list)
    for (group, name), default in PLACEMENT_DEFAULTS.items():
        if values.get(name, default) is not None:
            sections[group].append((name, values.get(name, default)))
    return {PLACEMENT_FILE: _ini(sections)}


def _has_class(assignment: Assignment, plan: LayoutPlan) -> bool:
    """Return whether a spec names its class. A VF's always does, to tell `apply` its profile."""
    is_vf = assignment.profile is not None
    return plan.pci_in_placement or (is_vf and plan.target.has_pci_in_placement)


def _migration(assignment: Assignment, plan: LayoutPlan) -> dict[str, str]:
    """Return what Nova needs in both the alias and the spec to live-migrate a VF."""
    migrates = plan.live_migration and assignment.mode is Mode.VENDOR_VFIO
    return {"live_migratable": "yes"} if migrates else {}


def _product_id(assignment: Assignment) -> str:
    if assignment.mode is Mode.PASSTHROUGH:
        return assignment.card.product_id
    return assignment.card.vfs[0].product_id


def _device_specs(assignment: Assignment, plan: LayoutPlan) -> Iterable[str]:
    tags = {}
    if assignment.mode is Mode.VENDOR_VFIO:
        tags["managed"] = "no"  # Rebinding such a VF to vfio-pci breaks it.
    tags.update(_migration(assignment, plan))
    if _has_class(assignment, plan):
        tags["resource_class"] = assignment.resource_class
    if plan.pci_in_placement:
        tags["traits"] = ",".join(resource_names.descriptive_traits(assignment.card))
    ids = {"vendor_id": assignment.card.vendor_id, "product_id": _product_id(assignment)}
    hypervisor = plan.target.hypervisor
    if hypervisor is Hypervisor.HYPERV:
        ids = {}  # That driver reports them in upper case, which no spec can match.
    return (
        json.dumps({"address": resource_names.nova_address(address, hypervisor), **ids, **tags})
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


def _type_sections(plan: LayoutPlan) -> Sections:
    target = plan.target
    addresses: dict[str, list[str]] = defaultdict(list)
    classes: dict[str, str] = {}
    for each in plan.assignments:
        if each.mode in TYPED_MODES and each.profile is not None:
            type_id = _checked(each.profile.id)
            addresses[type_id] += each.functions
            if classes.setdefault(type_id, each.resource_class) != each.resource_class:
                raise LayoutError(f"all of a host's {type_id} cards need the same resource_class")
    for kept in plan.unmatched if target.reads_mdev_sections or not addresses else ():
        if kept.type_id is not None:
            addresses[kept.type_id] += filter(None, [kept.address])
            classes.setdefault(kept.type_id, kept.resource_class)
    if not (addresses or plan.replaces_types):
        return {}
    if len(addresses) == 1 and target.reads_mdev_sections and not target.reads_a_lone_mdev_type:
        addresses[FILLER_TYPE] = [_FILLER_ADDRESS]
    order = sorted(addresses, key=lambda type_id: min(addresses[type_id], default=""))
    word = "mdev" if target.has_mdev_classes else "vgpu"
    sections: Sections = {"devices": [(f"enabled_{word}_types", ",".join(order))]}
    for type_id in order:
        if target.reads_mdev_sections and addresses[type_id]:
            listed = ",".join(sorted(addresses[type_id]))
            listed = listed.replace(resource_names.MTTY_ADDRESS, resource_names.MTTY_NAME)
            section = sections[f"{word}_{type_id}"] = [("device_addresses", listed)]
            if target.has_mdev_classes and type_id in classes:
                section.append(("mdev_class", classes[type_id]))
    return sections


def _checked(type_id: str) -> str:
    if not re.fullmatch(r"[\w.-]+( [\w.()/-]+)*", type_id, re.ASCII):
        raise LayoutError(f"vGPU type {type_id!r} cannot be named in nova.conf")
    return type_id


def _provider_yaml(
    plan: LayoutPlan, node_name: str, earlier: Sequence[Mapping[str, Any]], others: Collection[str]
) -> str:
    absent = {each.address for each in plan.unmatched if each.type_id and each.address}
    named = ((str(each["identification"].get("name")), each) for each in earlier)
    by_name = {name: each for name, each in named if resource_names.named_address(name) in absent}
    for assignment in (a for a in plan.assignments if a.mode in TYPED_MODES):
        for address in assignment.functions:
            name = f"{node_name}_{resource_names.device_name(address)}"
            traits = {"additional": resource_names.descriptive_traits(assignment.card)}
            by_name[name] = {"identification": {"name": name}, "traits": traits}
    providers = [by_name[name] for name in sorted(by_name) if name not in others]
    document = {"meta": {"schema_version": "1.0"}, "providers": providers}
    return HEADER + yaml.safe_dump(document, sort_keys=False)


def _ini(sections: Sections) -> str:
    blocks = [
        f"\n[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in options)
        for name, options in sections.items()
        if options
    ]
    return HEADER + "".join(blocks)
