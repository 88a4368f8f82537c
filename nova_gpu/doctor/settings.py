"""The GPU settings of a configuration, less those with which Nova would not start."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Callable, Iterator, Mapping

from oslo_config import cfg
from oslo_utils import strutils

from nova_gpu.doctor.finding import Code, Finding, error, info, warning
from nova_gpu.errors import ConfigError
from nova_gpu.hardware import catalog
from nova_gpu.layout import matching, novaconf
from nova_gpu.layout.conf_files import Conf, ConfLine, odd_character
from nova_gpu.layout.settings import FILLER_TYPE
from nova_gpu.model import resource_names

_MDEV_CLASS = cfg.StrOpt("mdev_class", default="VGPU", regex="^(VGPU|CUSTOM_[A-Z0-9_]+)$")
_CPU_MODE = cfg.StrOpt("cpu_mode")
_ADDRESS = re.compile(r"[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]")
_VIRTUAL_PARENT = re.compile(r"(?!pci_)[a-z][\w-]*_[\w-]+")
_ALIAS_KEYS = {
    "name": "(?s).{1,256}",
    "vendor_id": "[0-9a-fA-F]{4}",
    "product_id": "[0-9a-fA-F]{4}",
    "device_type": "type-PCI|type-PF|type-VF",
    "numa_policy": "required|legacy|preferred|socket",
    "capability_type": "pci",
    "resource_class": ".*",
    "traits": ".*",
    "live_migratable": ".*",
}
_MOST = {"device_spec": 2048, "alias": 256, "enabled_mdev_types": 256}
_SPEC_KEYS = ("vendor_id", "product_id", "address")
_RESTART = "correct it; Nova fails on it at its next start or request"


@dataclass(frozen=True)
class PciSetting:
    """One device spec or alias."""

    fields: Mapping[str, Any]
    setting: ConfLine

    @property
    def name(self) -> str:
        return str(self.fields["name"]).strip()

    @property
    def may_be_gpu(self) -> bool:
        """Return whether it could name a GPU. Intel also makes NICs and accelerators."""
        vendor_id, product_id = matching.ids_of(self.fields)
        if "physical_network" in self.fields or "devname" in self.fields:
            return False
        if vendor_id and product_id and catalog.is_listed(vendor_id, product_id):
            return True
        return vendor_id in (None, "10de", "1002")


@dataclass(frozen=True)
class MdevSection:
    id: str
    setting: ConfLine
    addresses: tuple[str, ...]
    max_instances: int | None


@dataclass(frozen=True)
class NovaSettings:
    """The GPU settings that Nova would use. `pci_in_placement` is None where no file sets it."""

    specs: tuple[PciSetting, ...] = ()
    aliases: tuple[PciSetting, ...] = ()
    mdev_types: tuple[MdevSection, ...] = ()
    report_in_placement: bool = False
    pci_in_placement: bool | None = None
    host_address_bits: bool = False

    @property
    def is_compute(self) -> bool:
        return bool(self.specs or self.mdev_types)

    def mdev_type_of(self, address: str) -> MdevSection | None:
        named = (kind for kind in self.mdev_types if address in kind.addresses)
        return next(named, None) or next((k for k in self.mdev_types if not k.addresses), None)


def read(conf: Conf) -> tuple[NovaSettings, list[Finding]]:
    found: list[Finding] = []
    reported = conf.value("pci", novaconf.REPORT_IN_PLACEMENT)
    settings = NovaSettings(
        specs=tuple(_entries(conf, novaconf.DEVICE_SPEC, _check_spec, found)),
        aliases=tuple(_entries(conf, novaconf.ALIAS, _check_alias, found)),
        mdev_types=tuple(_mdev_types(conf, found)),
        report_in_placement=reported,
        pci_in_placement=conf.value("filter_scheduler", novaconf.PCI_IN_PLACEMENT),
        host_address_bits=conf.value("libvirt", _CPU_MODE) in ("host-passthrough", "maximum"),
    )
    _check_count("device_spec", len(settings.specs))
    _check_count("alias", len(settings.aliases))
    for spec in settings.specs:
        found += _unusable_tags(spec, reported)
    for section, option in (
        ("pci", novaconf.DEVICE_SPEC),
        ("pci", novaconf.ALIAS),
        ("devices", novaconf.MDEV_TYPES),
    ):
        found += renamed(conf, section, option)
    return settings, found


def _check_count(option: str, count: int) -> None:
    if count > _MOST[option]:
        raise ConfigError(f"{option} has {count} entries, over the limit of {_MOST[option]}")


def renamed(conf: Conf, section: str, option: cfg.Opt) -> Iterator[Finding]:
    for setting in [s for s in conf.every(section, option) if s.key != option.name][:1]:
        yield info(
            Code.OPTION_RENAMED,
            f"{setting} is an old name",
            f"once your Nova knows it, write [{section}] {option.name}",
        )


def _entries(
    conf: Conf, option: cfg.Opt, check: Callable[[Mapping[str, Any]], None], found: list[Finding]
) -> Iterator[PciSetting]:
    for setting in conf.every("pci", option):
        text = conf.text(setting)
        if not text:
            found.append(error(Code.OPTION_INVALID, f"{setting} is empty", "remove the line"))
        try:
            objects = novaconf.json_objects(option.name, [text])
        except ConfigError as problem:
            causes = "; ".join(filter(None, (str(problem), odd_character(text))))
            found.append(error(Code.OPTION_INVALID, f"{setting.where}: {causes}", _RESTART))
            continue
        if option is novaconf.ALIAS and text.lstrip().startswith("["):
            found.append(
                error(
                    Code.OPTION_INVALID,
                    f"{setting} is a JSON list, which Nova takes only for device_spec",
                    "repeat the option, with one alias each",
                )
            )
        for fields in objects:
            try:
                check(fields)
            except ConfigError as problem:
                found.append(error(Code.OPTION_INVALID, f"{setting}: {problem}", _RESTART))
            else:
                yield PciSetting(fields, setting)


def _check_spec(spec: Mapping[str, Any]) -> None:
    for key in ("vendor_id", "product_id"):
        if not isinstance(spec.get(key, ""), str):
            raise ConfigError(f"{key} must be in quotes")
    if "" in (spec.get("vendor_id"), spec.get("product_id")) or not all(
        re.fullmatch("[0-9a-f]{4}", each or "0000") for each in matching.ids_of(spec)
    ):
        raise ConfigError("vendor_id and product_id have four hex digits")
    if spec.get("address") and spec.get("devname"):
        raise ConfigError("it has both address and devname")
    matching.check_address(spec)
    _check_answers(spec)


def _check_answers(entry: Mapping[str, Any]) -> None:
    for key in ("managed", "live_migratable", "one_time_use"):
        answer = entry.get(key)
        if answer is not None and not strutils.is_valid_boolstr(str(answer).strip()):
            raise ConfigError(f"{key} is {str(answer)[:40]!r}, and must be yes or no")


def _check_alias(alias: Mapping[str, Any]) -> None:
    if "name" not in alias:
        raise ConfigError("it has no name")
    for key, value in alias.items():
        if key not in _ALIAS_KEYS:
            raise ConfigError(f"an alias has no key {key[:40]!r}, only {', '.join(_ALIAS_KEYS)}")
        if not isinstance(value, str) or not re.fullmatch(_ALIAS_KEYS[key], value):
            shown = repr(value[:40]) if isinstance(value, str) else "not in quotes"
            raise ConfigError(f"{key} is {shown}, and must match {_ALIAS_KEYS[key]}")
    _check_answers(alias)
    if not (all(matching.ids_of(alias)) or "resource_class" in alias):
        raise ConfigError("it has neither both ids nor a resource_class, which recent Nova needs")


def _unusable_tags(spec: PciSetting, reported: bool) -> Iterator[Finding]:
    if reported and spec.fields.get("devname"):
        yield error(
            Code.OPTION_INVALID,
            f"{spec.setting} uses devname, with which report_in_placement stops nova-compute",
            "name the device by its address",
        )
    if not reported and matching.is_true(spec.fields.get("one_time_use")):
        yield error(
            Code.OPTION_INVALID,
            f"{spec.setting} has one_time_use, which stops nova-compute unless PCI is in Placement",
            "set [pci] report_in_placement = true",
        )
    if not any(spec.fields.get(key) for key in (*_SPEC_KEYS, "devname")):
        yield warning(
            Code.OPTION_IGNORED,
            f"{spec.setting} has none of {', '.join(_SPEC_KEYS)}, and so offers every device",
            "correct its keys; Nova takes an unknown one for a tag",
        )


def _mdev_types(conf: Conf, found: list[Finding]) -> Iterator[MdevSection]:
    enabled = conf.setting("devices", novaconf.MDEV_TYPES)
    if enabled is None:
        return
    owners: dict[str, str] = {}
    default = None
    type_ids = dict.fromkeys(conf.value("devices", novaconf.MDEV_TYPES))
    _check_count(novaconf.MDEV_TYPES.name, len(type_ids))
    for type_id in type_ids:
        if type_id in ("", FILLER_TYPE):
            continue
        section, option = f"mdev_{type_id}", novaconf.device_addresses(type_id)
        listed, setting = conf.value(section, option), conf.setting(section, option) or enabled
        resource_class = conf.value(section, _MDEV_CLASS)
        most = conf.value(section, novaconf.MAX_INSTANCES)
        addresses = tuple(_parents(listed, type_id, setting, owners, found))
        if not listed and default:
            found.append(
                warning(
                    Code.OPTION_IGNORED,
                    f"{type_id} at {enabled.where} is unused: like {default} it names no device",
                    f"set [{section}] device_addresses",
                )
            )
            continue
        if not listed and resource_class != "VGPU":
            found.append(
                warning(
                    Code.OPTION_IGNORED,
                    f"{conf.setting(section, _MDEV_CLASS)} is ignored, and the slots are of class "
                    "VGPU, because the type names no device",
                    f"set [{section}] device_addresses",
                )
            )
        default = default if listed else type_id
        if addresses or not listed:
            yield MdevSection(type_id, setting, addresses, most)


def _parents(
    listed: list[str], type_id: str, setting: ConfLine, owners: dict[str, str], found: list[Finding]
) -> Iterator[str]:
    for address in listed:
        if address in owners:
            problem = f"names {address}, which already has {owners[address]}"
        elif _VIRTUAL_PARENT.fullmatch(address):
            problem = None
        elif not _ADDRESS.fullmatch(address):
            problem = f"holds {address[:40]!r}, which is not of the form 0000:3b:00.0"
        elif address != address.lower():
            problem = f"holds {address}, which matches nothing: Nova compares it with lower case"
        else:
            problem = None
        owners[address] = type_id
        if problem:
            found.append(error(Code.OPTION_INVALID, f"{setting} {problem}", "correct the address"))
        else:
            yield resource_names.MTTY_ADDRESS if address == resource_names.MTTY_NAME else address
