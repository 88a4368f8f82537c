"""Read the GPU settings in nova.conf as Nova does, without importing Nova."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Mapping, Sequence

from oslo_config import cfg

from nova_gpu.errors import ConfigError
from nova_gpu.layout import conf_files
from nova_gpu.model import resource_names
from nova_gpu.model.release import NovaTarget

FOLDER = Path("/etc/nova")

DEVICE_SPEC = cfg.MultiStrOpt(
    "device_spec",
    default=[],
    deprecated_opts=[
        cfg.DeprecatedOpt("passthrough_whitelist", "pci"),
        cfg.DeprecatedOpt("pci_passthrough_whitelist", "DEFAULT"),
    ],
)
ALIAS = cfg.MultiStrOpt(
    "alias", default=[], deprecated_opts=[cfg.DeprecatedOpt("pci_alias", "DEFAULT")]
)
MDEV_TYPES = cfg.ListOpt("enabled_mdev_types", default=[], deprecated_name="enabled_vgpu_types")


@dataclass(frozen=True)
class SchedulerSettings:
    """The options of nova-scheduler that concern GPUs, with Nova's defaults."""

    available_filters: tuple[str, ...] = ("nova.scheduler.filters.all_filters",)
    enabled_filters: tuple[str, ...] = (
        "ComputeFilter",
        "ComputeCapabilitiesFilter",
        "ImagePropertiesFilter",
        "ServerGroupAntiAffinityFilter",
        "ServerGroupAffinityFilter",
    )
    weight_classes: tuple[str, ...] = ("nova.scheduler.weights.all_weighers",)
    max_results: int = 1000
    pci_in_placement: bool | None = None


def _was(name: str) -> list[cfg.DeprecatedOpt]:
    return [cfg.DeprecatedOpt(name, "DEFAULT")]


AVAILABLE_FILTERS = cfg.MultiStrOpt(
    "available_filters", deprecated_opts=_was("scheduler_available_filters")
)
ENABLED_FILTERS = cfg.ListOpt(
    "enabled_filters",
    default=list(SchedulerSettings.enabled_filters),
    deprecated_opts=_was("scheduler_default_filters"),
)
WEIGHT_CLASSES = cfg.ListOpt(
    "weight_classes",
    default=list(SchedulerSettings.weight_classes),
    deprecated_opts=_was("scheduler_weight_classes"),
)
MAX_RESULTS = cfg.IntOpt("max_placement_results", default=SchedulerSettings().max_results, min=1)


@dataclass(frozen=True)
class MdevType:
    """An enabled mdev type. With no addresses, it goes to each parent that no other type names."""

    id: str
    addresses: tuple[str, ...] = ()
    resource_class: str = "VGPU"


@dataclass(frozen=True)
class ComputeSettings:
    device_specs: tuple[Mapping[str, Any], ...] = ()
    aliases: tuple[Mapping[str, Any], ...] = ()
    mdev_types: tuple[MdevType, ...] = ()
    remotefx: bool = False

    def as_read_by(self, target: NovaTarget) -> ComputeSettings:
        """Return what that release would use. Old ones give the first type to every card."""
        types = self.mdev_types
        if target.reads_mdev_sections and (len(types) > 1 or target.reads_a_lone_mdev_type):
            return self
        return replace(self, mdev_types=tuple(MdevType(kind.id) for kind in types[:1]))


def installed_release() -> int | None:
    """Return the major version of the Nova in this environment, if there is one."""
    try:
        return int(metadata.version("nova").partition(".")[0])
    except (metadata.PackageNotFoundError, ValueError):
        return None


def files_in(folder: Path) -> list[Path]:
    """Return the files that nova-compute reads when it is told of none, in its order."""
    found = [folder / "nova.conf", folder / "nova-compute.conf", folder / "nova.conf.d"]
    return [path for path in found if path.exists()]


def load(paths: Sequence[Path]) -> cfg.ConfigOpts:
    """Return the configuration in these files and folders, and none from the default places."""
    files = conf_files.read(paths)
    for file in files:
        if file.problem:
            raise ConfigError(f"cannot read {file.path}: {file.problem}")
    conf = cfg.ConfigOpts()
    arguments = [f"--config-file={file.path}" for file in files]
    try:
        conf(arguments, default_config_files=[], default_config_dirs=[], use_env=False)
    except (cfg.Error, UnicodeError, OSError) as error:
        raise ConfigError(f"cannot read {', '.join(map(str, paths))}: {error}") from error
    return conf


def scheduler_settings(conf: cfg.ConfigOpts) -> SchedulerSettings:
    options = AVAILABLE_FILTERS, ENABLED_FILTERS, WEIGHT_CLASSES
    available, enabled, weighers = _read(conf, "filter_scheduler", *options)
    (limit,) = _read(conf, "scheduler", MAX_RESULTS)
    available = available or SchedulerSettings.available_filters
    return SchedulerSettings(tuple(available), tuple(enabled), tuple(weighers), limit)


def compute_settings(conf: cfg.ConfigOpts) -> ComputeSettings:
    specs, aliases = _read(conf, "pci", DEVICE_SPEC, ALIAS)
    (type_ids,) = _read(conf, "devices", MDEV_TYPES)
    (remotefx,) = _read(conf, "hyperv", cfg.BoolOpt("enable_remotefx", default=False))
    return ComputeSettings(
        remotefx=remotefx,
        device_specs=json_objects("device_spec", specs),
        aliases=json_objects("alias", aliases),
        mdev_types=tuple(_mdev_type(conf, type_id) for type_id in type_ids),
    )


def device_addresses(type_id: str) -> cfg.Opt:
    """Return the option of `[mdev_TYPE]` that lists its devices."""
    return cfg.ListOpt("device_addresses", default=[], deprecated_group=f"vgpu_{type_id}")


def _mdev_type(conf: cfg.ConfigOpts, type_id: str) -> MdevType:
    addresses, resource_class = _read(
        conf,
        f"mdev_{type_id}",
        device_addresses(type_id),
        cfg.StrOpt("mdev_class", default="VGPU"),
    )
    addresses = [
        resource_names.MTTY_ADDRESS if each == resource_names.MTTY_NAME else each
        for each in addresses
    ]
    # Nova ignores the class of a type that has no addresses.
    return MdevType(type_id, tuple(addresses), resource_class if addresses else "VGPU")


def value(conf: cfg.ConfigOpts, group: str, option: cfg.Opt) -> Any:
    return _read(conf, group, option)[0]


def _read(conf: cfg.ConfigOpts, group: str, *options: cfg.Opt) -> list[Any]:
    try:
        conf.register_opts(options, group=None if group == "DEFAULT" else group)
        section = conf if group == "DEFAULT" else conf[group]
        return [section[option.dest] for option in options]
    except cfg.Error as error:
        raise ConfigError(f"[{group}] in nova.conf: {error}") from error


def json_objects(option: str, lines: Sequence[str]) -> tuple[Mapping[str, Any], ...]:
    objects = []
    for line in filter(None, lines):
        try:
            parsed = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"[pci] {option} = {line[:200]} is not JSON: {error}") from error
        objects += parsed if isinstance(parsed, list) else [parsed]
    for item in objects:
        if not isinstance(item, dict):
            raise ConfigError(f"[pci] {option} holds {item!r}, where Nova expects a JSON object")
    return tuple(objects)
