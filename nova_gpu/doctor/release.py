"""What the doctor knows of one release of Nova: its options, filters and weighers."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Mapping

from nova_gpu import options as our_options
from nova_gpu.layout import known_options, shape_record
from nova_gpu.layout.known_options import KnownOption
from nova_gpu.model.release import OLDEST

# By module of nova.scheduler.filters and nova.scheduler.weights.
_FILTERS = {
    "affinity_filter": "DifferentHostFilter SameHostFilter SimpleCIDRAffinityFilter "
    "ServerGroupAffinityFilter ServerGroupAntiAffinityFilter",
    "aggregate_image_properties_isolation": "AggregateImagePropertiesIsolation",
    "aggregate_instance_extra_specs": "AggregateInstanceExtraSpecsFilter",
    "aggregate_multitenancy_isolation": "AggregateMultiTenancyIsolation",
    "all_hosts_filter": "AllHostsFilter",
    "availability_zone_filter": "AvailabilityZoneFilter",
    "compute_capabilities_filter": "ComputeCapabilitiesFilter",
    "compute_filter": "ComputeFilter",
    "core_filter": "AggregateCoreFilter",
    "disk_filter": "AggregateDiskFilter",
    "image_props_filter": "ImagePropertiesFilter",
    "io_ops_filter": "IoOpsFilter AggregateIoOpsFilter",
    "isolated_hosts_filter": "IsolatedHostsFilter",
    "json_filter": "JsonFilter",
    "metrics_filter": "MetricsFilter",
    "num_instances_filter": "NumInstancesFilter AggregateNumInstancesFilter",
    "numa_topology_filter": "NUMATopologyFilter",
    "pci_passthrough_filter": "PciPassthroughFilter",
    "ram_filter": "AggregateRamFilter",
    "retry_filter": "RetryFilter",
    "type_filter": "AggregateTypeAffinityFilter",
}
_WEIGHERS = {
    "affinity": "ServerGroupSoftAffinityWeigher ServerGroupSoftAntiAffinityWeigher",
    "compute": "BuildFailureWeigher",
    "cpu": "CPUWeigher",
    "cross_cell": "CrossCellWeigher",
    "disk": "DiskWeigher",
    "hypervisor_version": "HypervisorVersionWeigher",
    "image_props": "ImagePropertiesWeigher",
    "io_ops": "IoOpsWeigher",
    "metrics": "MetricsWeigher",
    "num_instances": "NumInstancesWeigher",
    "pci": "PCIWeigher",
    "ram": "RAMWeigher",
}
_SINCE = {"HypervisorVersionWeigher": 28, "NumInstancesWeigher": 28, "ImagePropertiesWeigher": 31}
LAST_WITH_FILTER = {
    **dict.fromkeys(("CoreFilter", "DiskFilter", "RamFilter"), 19),
    **dict.fromkeys(("AggregateCoreFilter", "AggregateDiskFilter", "AggregateRamFilter"), 21),
    "RetryFilter": 21,
    "AvailabilityZoneFilter": 27,
}


@dataclass(frozen=True)
class NovaRelease:
    """A release by its major version. Its `filters` and `weighers` give each class's path.

    `options` are by section and key. They are all that there are only in the `whole_sections`.
    """

    number: int
    filters: Mapping[str, str]
    weighers: Mapping[str, str]
    options: Mapping[tuple[str, str], KnownOption]
    whole_sections: frozenset[str]


@functools.lru_cache(maxsize=None)
def built_in(number: int) -> NovaRelease:
    """Return what we have recorded of a release, which is only what concerns GPUs."""

    def paths(package: str, modules: Mapping[str, str]) -> dict[str, str]:
        return {
            name: f"nova.scheduler.{package}.{module}.{name}"
            for module, names in modules.items()
            for name in names.split()
            if _SINCE.get(name, OLDEST) <= number <= LAST_WITH_FILTER.get(name, number)
        }

    source = our_options.SOURCE_GROUP.format(name="NAME"), our_options.SOURCE_OPTIONS
    ours = [KnownOption(g, o) for g, group in (*our_options.list_opts(), source) for o in group]
    known = [*known_options.OPTIONS, *ours, KnownOption(shape_record.GROUP, shape_record.CARD)]
    return NovaRelease(
        number,
        paths("filters", _FILTERS),
        paths("weights", _WEIGHERS),
        {(each.section, each.option.dest): each for each in known if each.is_in(number)},
        frozenset(each.section for each in known) - {"DEFAULT"},
    )
