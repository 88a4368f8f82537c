"""The GPU settings of a configuration, less those with which Nova would not start."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterator, Mapping

from oslo_config import cfg

from nova_gpu.doctor import entries, mdev_types
from nova_gpu.doctor.finding import Code, Finding, error, info, warning
from nova_gpu.doctor.mdev_types import MdevSection
from nova_gpu.errors import ConfigError
from nova_gpu.hardware import catalog
from nova_gpu.layout import matching, novaconf
from nova_gpu.layout.conf_files import Conf, ConfLine, odd_character
from nova_gpu.model.release import NEWEST

_CPU_MODE = cfg.StrOpt("cpu_mode")
_BUILDS = cfg.IntOpt("max_concurrent_builds")
_MOST = {"device_spec": 2048, "alias": 256}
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
        if "physical_network" in self.fields or self.fields.get("devname"):
            return False
        if vendor_id and product_id and catalog.is_listed(vendor_id, product_id):
            return True
        return vendor_id in (None, "10de", "1002")


@dataclass(frozen=True)
class NovaSettings:
    """The GPU settings that Nova would use. `pci_in_placement` is None where no file tells."""

    specs: tuple[PciSetting, ...] = ()
    aliases: tuple[PciSetting, ...] = ()
    mdev_types: tuple[MdevSection, ...] = ()
    report_in_placement: bool = False
    pci_in_placement: bool | None = None
    host_address_bits: bool = False
    builds_one_at_a_time: bool = False
    lacks_numa_filter: bool = False
    release: int = NEWEST

    @property
    def is_compute(self) -> bool:
        return bool(self.specs or self.mdev_types)

    def line_of(self, device: matching.Device) -> ConfLine:
        """Return the line whose spec offers the device."""
        return next(spec.setting for spec in self.specs if spec.fields is device.spec)

    def mdev_type_of(self, address: str) -> MdevSection | None:
        named = (kind for kind in self.mdev_types if address in kind.addresses)
        return next(named, None) or next((k for k in self.mdev_types if not k.addresses), None)


def read(conf: Conf, release: int) -> tuple[NovaSettings, list[Finding]]:
    found: list[Finding] = []
    reported = conf.value("pci", novaconf.REPORT_IN_PLACEMENT)
    specs = _entries(
        conf, novaconf.DEVICE_SPEC, lambda spec: entries.check_spec(spec, release, reported), found
    )
    aliases = _entries(conf, novaconf.ALIAS, lambda each: entries.check_alias(each, release), found)
    settings = NovaSettings(
        specs=tuple(specs),
        aliases=tuple(aliases),
        mdev_types=tuple(mdev_types.read(conf, release, found)),
        report_in_placement=reported,
        pci_in_placement=conf.value("filter_scheduler", novaconf.PCI_IN_PLACEMENT),
        host_address_bits=conf.value("libvirt", _CPU_MODE) in ("host-passthrough", "maximum"),
        builds_one_at_a_time=conf.value("DEFAULT", _BUILDS) == 1,
        release=release,
    )
    _check_count("device_spec", len(settings.specs))
    _check_count("alias", len(settings.aliases))
    for spec in settings.specs:
        for what, remedy in entries.idle_keys(spec.fields, release):
            found.append(warning(Code.OPTION_IGNORED, f"{spec.setting} {what}", remedy))
    for section, option, since in (
        ("pci", novaconf.DEVICE_SPEC, 26),
        ("pci", novaconf.ALIAS, 0),
        ("devices", novaconf.MDEV_TYPES, 24),
    ):
        found += renamed(conf, section, option) if release >= since else ()
    return settings, found


def _check_count(option: str, count: int) -> None:
    if count > _MOST[option]:
        raise ConfigError(f"{option} has {count} entries, over the limit of {_MOST[option]}")


def renamed(conf: Conf, section: str, option: cfg.Opt) -> Iterator[Finding]:
    for setting in [s for s in conf.every(section, option) if s.key != option.name][:1]:
        yield info(
            Code.OPTION_RENAMED,
            f"{setting} is an old name",
            f"write [{section}] {option.name}",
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
