"""Read the GPU settings in nova.conf as Nova does, without importing Nova."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, Mapping, Sequence

from oslo_config import cfg

from nova_gpu.errors import ConfigError
from nova_gpu.layout import conf_files, known_options, shape_record
from nova_gpu.layout.conf_files import Conf, File
from nova_gpu.model.card import Card
from nova_gpu.model.layout import CardShapes
from nova_gpu.model.release import NovaTarget
from nova_gpu.model.resource_names import MTTY_ADDRESS, MTTY_NAME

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
REPORT_IN_PLACEMENT = cfg.BoolOpt("report_in_placement", default=False)
PCI_IN_PLACEMENT = cfg.BoolOpt("pci_in_placement")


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
    "available_filters",
    default=list(SchedulerSettings.available_filters),
    deprecated_opts=_was("scheduler_available_filters"),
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
    """The options of nova-compute that say which GPUs it offers.

    Where the files do not set `pci_in_placement`, it is taken to follow `report_in_placement`.
    """

    device_specs: tuple[Mapping[str, Any], ...] = ()
    aliases: tuple[Mapping[str, Any], ...] = ()
    mdev_types: tuple[MdevType, ...] = ()
    remotefx: bool = False
    pci_in_placement: bool = False
    shapes: tuple[CardShapes, ...] = ()

    def shapes_of(self, card: Card) -> CardShapes | None:
        """Return the shapes that were rendered for this card, and not for one that it replaced."""
        key = card.address, f"{card.vendor_id}:{card.product_id}"
        return next((each for each in self.shapes if (each.address, each.ids) == key), None)

    @property
    def default_type(self) -> MdevType | None:
        """The type that Nova gives to every parent that no other type names."""
        return next((kind for kind in self.mdev_types if not kind.addresses), None)

    def type_of(self, address: str) -> MdevType | None:
        """Return the mdev type that Nova gives to the function at this address."""
        named = (kind for kind in self.mdev_types if address in kind.addresses)
        return next(named, self.default_type)

    def as_read_by(self, target: NovaTarget) -> ComputeSettings:
        """Return what that release would use. Old ones give the first type to every card."""
        types = self.mdev_types
        if not target.gives_every_card_the_first([bool(kind.addresses) for kind in types]):
            return self
        return replace(self, mdev_types=tuple(MdevType(kind.id) for kind in types[:1]))


def installed_release() -> int | None:
    """Return the major version of the Nova in this environment, if there is one."""
    try:
        major, _, rest = metadata.version("nova").partition(".")
        # pbr calls the master branch 33.1.0.devN on its way to 34, as under DevStack.
        return int(major) + rest.startswith("1.0.dev")
    except (metadata.PackageNotFoundError, ValueError):
        return None


def files_in(folder: Path) -> list[Path]:
    """Return the files that nova-compute reads when it is told of none, in its order."""
    found = [folder / "nova.conf", folder / "nova-compute.conf", folder / "nova.conf.d"]
    return [path for path in found if path.exists()]


def load(paths: Sequence[Path]) -> Conf:
    """Return the configuration in these files and folders, as the Nova here would read it."""
    files, release = conf_files.read(paths), installed_release()
    return readable(known_options.as_read_by(files, release) if release else files)


def readable(files: Sequence[File]) -> Conf:
    """Return the configuration in these files. Raise ConfigError if a service cannot read one."""
    for file in files:
        if file.problem:
            raise ConfigError(f"cannot read {file.path}: {file.problem}")
    return Conf(files)


def for_libraries(conf: Conf) -> cfg.ConfigOpts:
    """Return the same files for the libraries that register their own options, as keystoneauth."""
    options = cfg.ConfigOpts()
    # A draft that sets nothing is never written.
    arguments = [f"--config-file={file.path}" for file in conf.files if file.settings]
    options(arguments, default_config_files=[], default_config_dirs=[], use_env=False)
    return options


def scheduler_settings(conf: Conf) -> SchedulerSettings:
    options = AVAILABLE_FILTERS, ENABLED_FILTERS, WEIGHT_CLASSES
    available, enabled, weighers = (tuple(conf.get("filter_scheduler", each)) for each in options)
    return SchedulerSettings(available, enabled, weighers, conf.get("scheduler", MAX_RESULTS))


def compute_settings(conf: Conf) -> ComputeSettings:
    scheduled = conf.get("filter_scheduler", PCI_IN_PLACEMENT)
    type_ids = filter(None, conf.get("devices", MDEV_TYPES))
    return ComputeSettings(
        pci_in_placement=conf.get("pci", REPORT_IN_PLACEMENT) if scheduled is None else scheduled,
        remotefx=conf.get("hyperv", cfg.BoolOpt("enable_remotefx", default=False)),
        device_specs=json_objects("device_spec", conf.get("pci", DEVICE_SPEC)),
        aliases=json_objects("alias", conf.get("pci", ALIAS)),
        mdev_types=tuple(_mdev_type(conf, type_id) for type_id in type_ids),
        shapes=shape_record.read(conf),
    )


def device_addresses(type_id: str) -> cfg.Opt:
    """Return the option of `[mdev_TYPE]` that lists its devices."""
    return cfg.ListOpt("device_addresses", default=[], deprecated_group=f"vgpu_{type_id}")


def _mdev_type(conf: Conf, type_id: str) -> MdevType:
    listed = conf.get(f"mdev_{type_id}", device_addresses(type_id))
    resource_class = conf.get(f"mdev_{type_id}", cfg.StrOpt("mdev_class", default="VGPU"))
    addresses = tuple(MTTY_ADDRESS if each == MTTY_NAME else each for each in listed)
    # Nova ignores the class of a type that has no addresses.
    return MdevType(type_id, addresses, resource_class if addresses else "VGPU")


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
