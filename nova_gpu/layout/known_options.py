"""The options that each release of Nova reads in the sections that concern GPUs."""

from __future__ import annotations

import dataclasses
import re
from typing import Iterator, Sequence

from oslo_config import cfg

from nova_gpu.layout.conf_files import ConfLine, File
from nova_gpu.model.release import OLDEST

# What stands for each type's own section.
MDEV_SECTION, VGPU_SECTION = "mdev_TYPE", "vgpu_TYPE"
MDEV_CLASS = cfg.StrOpt(
    "mdev_class", default="VGPU", regex="^(VGPU|CUSTOM_[A-Z0-9_]+)$", max_length=255
)
MAX_INSTANCES = cfg.IntOpt("max_instances", min=1)
_LATEST = 99


@dataclasses.dataclass(frozen=True)
class KnownOption:
    """An option, and the first and last releases that read it."""

    section: str
    option: cfg.Opt
    since: int = OLDEST
    until: int = _LATEST

    def is_in(self, release: int) -> bool:
        return self.since <= release <= self.until


def _each(
    section: str, kind: type[cfg.Opt], names: str, since: int = OLDEST, until: int = _LATEST
) -> Iterator[KnownOption]:
    return (KnownOption(section, kind(name), since, until) for name in names.split())


_FILTERS = "filter_scheduler"
OPTIONS = (
    *_each("pci", cfg.MultiStrOpt, "alias passthrough_whitelist"),
    *_each("pci", cfg.MultiStrOpt, "device_spec", since=26),
    *_each("pci", cfg.BoolOpt, "report_in_placement", since=26),
    *_each("DEFAULT", cfg.MultiStrOpt, "pci_alias pci_passthrough_whitelist"),
    *_each("DEFAULT", cfg.MultiStrOpt, "scheduler_available_filters", until=23),
    *_each("DEFAULT", cfg.ListOpt, "scheduler_default_filters scheduler_weight_classes", until=23),
    *_each("devices", cfg.ListOpt, "enabled_vgpu_types"),
    *_each("devices", cfg.ListOpt, "enabled_mdev_types", since=24),
    *_each(VGPU_SECTION, cfg.ListOpt, "device_addresses"),
    *_each(MDEV_SECTION, cfg.ListOpt, "device_addresses", since=24),
    KnownOption(MDEV_SECTION, MDEV_CLASS, since=24),
    KnownOption(MDEV_SECTION, MAX_INSTANCES, since=29),
    *_each(_FILTERS, cfg.MultiStrOpt, "available_filters"),
    *_each(_FILTERS, cfg.ListOpt, "enabled_filters weight_classes isolated_images isolated_hosts"),
    *_each(_FILTERS, cfg.BoolOpt, "pci_in_placement", since=27),
    KnownOption(_FILTERS, cfg.IntOpt("host_subset_size", min=1)),
    KnownOption(_FILTERS, cfg.IntOpt("max_instances_per_host", min=1)),
    KnownOption(_FILTERS, cfg.IntOpt("max_io_ops_per_host"), until=22),
    KnownOption(_FILTERS, cfg.IntOpt("max_io_ops_per_host", min=0), since=23),
    *_each(
        _FILTERS,
        cfg.BoolOpt,
        "track_instance_changes shuffle_best_same_weighed_hosts "
        "restrict_isolated_hosts_to_isolated_images",
    ),
    *_each(
        _FILTERS,
        cfg.StrOpt,
        "image_properties_default_architecture aggregate_image_properties_isolation_namespace "
        "aggregate_image_properties_isolation_separator",
    ),
    *(
        KnownOption(_FILTERS, cfg.FloatOpt(f"{name}_weight_multiplier", min=least), since)
        for names, least, since in (
            ("ram cpu disk io_ops build_failure cross_cell_move", None, OLDEST),
            ("pci soft_affinity soft_anti_affinity", 0, OLDEST),
            ("hypervisor_version num_instances", None, 28),
            ("image_props", None, 31),
        )
        for name in names.split()
    ),
    *_each(_FILTERS, cfg.ListOpt, "image_props_weight_setting", since=31),
    KnownOption("scheduler", cfg.IntOpt("max_attempts", min=1)),
    KnownOption("scheduler", cfg.IntOpt("max_placement_results", min=1)),
    KnownOption("scheduler", cfg.IntOpt("discover_hosts_in_cells_interval", min=-1)),
    KnownOption("scheduler", cfg.IntOpt("workers", min=0)),
    *_each(
        "scheduler",
        cfg.BoolOpt,
        "limit_tenants_to_placement_aggregate placement_aggregate_required_for_tenants "
        "query_placement_for_image_type_support enable_isolated_aggregate_filtering "
        "image_metadata_prefilter",
    ),
    *_each("scheduler", cfg.BoolOpt, "query_placement_for_routed_network_aggregates", since=23),
    *_each("scheduler", cfg.BoolOpt, "query_placement_for_availability_zone", until=27),
    *_each("scheduler", cfg.StrOpt, "driver", until=22),
    *_each("scheduler", cfg.IntOpt, "periodic_task_interval", until=22),
)
_BY_NAME: dict[tuple[str, str], list[KnownOption]] = {}
for _known in OPTIONS:
    _BY_NAME.setdefault((_known.section, _known.option.name), []).append(_known)


def section_of(setting: ConfLine) -> str:
    """Return the line's section, with TYPE for the name of an mdev type."""
    return re.sub("^(mdev|vgpu)_.*", r"\1_TYPE", setting.section)


def of_other_releases(setting: ConfLine, release: int) -> KnownOption | None:
    """Return the option that the line sets, if only other releases have it."""
    known = _BY_NAME.get((section_of(setting), setting.key), [])
    return None if any(each.is_in(release) for each in known) else next(iter(known), None)


def as_read_by(files: Sequence[File], release: int) -> list[File]:
    """Return the files without the lines that only other releases read."""

    def is_read(setting: ConfLine) -> bool:
        return of_other_releases(setting, release) is None

    return [dataclasses.replace(f, settings=tuple(filter(is_read, f.settings))) for f in files]
