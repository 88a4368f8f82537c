"""The mdev types that nova-compute takes from `[devices]` and the types' own sections."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterator, Sequence

from nova_gpu.doctor.finding import Code, Finding, Severity, error, warning
from nova_gpu.errors import ConfigError
from nova_gpu.layout import novaconf
from nova_gpu.layout.conf_files import Conf, ConfLine
from nova_gpu.layout.known_options import MAX_INSTANCES, MDEV_CLASS
from nova_gpu.layout.settings import FILLER_TYPE
from nova_gpu.model import resource_names
from nova_gpu.model.release import NovaTarget

_ADDRESS = re.compile(r"[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]")
_VIRTUAL_PARENT = re.compile(r"(?!pci_)[a-z][\w-]*_[\w-]+")
_FIRST_WITH_VIRTUAL_PARENTS = 34
_MOST_TYPES = 256


@dataclass(frozen=True)
class MdevSection:
    """A type in use. With no addresses, it goes to each parent that no other type names."""

    id: str
    setting: ConfLine
    addresses: tuple[str, ...] = ()
    max_instances: int | None = None
    resource_class: str = "VGPU"


def read(conf: Conf, release: int, found: list[Finding]) -> list[MdevSection]:
    """Return the types that Nova uses, and add to `found` what is wrong with them."""
    enabled = conf.setting("devices", novaconf.MDEV_TYPES)
    type_ids = conf.value("devices", novaconf.MDEV_TYPES)
    if len(type_ids) > _MOST_TYPES:
        raise ConfigError(f"{enabled} has {len(type_ids)} types, over the limit of {_MOST_TYPES}")
    found += _not_enabled(conf, type_ids)
    if enabled is None or not type_ids:
        return []
    listed = [conf.value(f"mdev_{each}", novaconf.device_addresses(each)) for each in type_ids]
    if NovaTarget(release=release).gives_every_card_the_first(list(map(bool, listed))):
        if len(type_ids) > 1 or listed[0]:
            found.append(
                warning(
                    Code.OPTION_IGNORED,
                    f"Nova {release} gives {type_ids[0]} of {enabled} to every card, in the class "
                    "VGPU, and passes over the types' sections and any other type",
                    "`nova-gpu layout render` writes what this release reads",
                )
            )
        return [MdevSection(type_ids[0], enabled)]
    owners: dict[str, str] = {}
    kinds: list[MdevSection] = []
    for type_id, names in zip(type_ids, listed):
        section = f"mdev_{type_id}"
        resource_class, most = conf.value(section, MDEV_CLASS), conf.value(section, MAX_INSTANCES)
        if setting := conf.setting(section, novaconf.device_addresses(type_id)) if names else None:
            addresses = tuple(_parents(names, type_id, setting, release, owners, found))
            if addresses and type_id != FILLER_TYPE:
                kinds.append(MdevSection(type_id, setting, addresses, most, resource_class))
            continue
        default = next((kind.id for kind in kinds if not kind.addresses), None)
        problem = None
        if default not in (None, type_id):
            problem = f"{type_id} at {enabled.where} is unused: like {default} it names no device"
        elif resource_class != "VGPU":
            problem = (
                f"{conf.setting(section, MDEV_CLASS)} is ignored, and the slots are of class VGPU, "
                "because the type names no device"
            )
        if problem and type_id:
            found.append(warning(Code.OPTION_IGNORED, problem, f"set [{section}] device_addresses"))
        if default is None and type_id:
            kinds.append(MdevSection(type_id, enabled, (), most))
    return kinds


def _not_enabled(conf: Conf, type_ids: Sequence[str]) -> Iterator[Finding]:
    """Report the sections of types that are not enabled, each at its first line."""
    used = {each.lower() for each in type_ids}
    lines = conf.every("devices", novaconf.MDEV_TYPES)
    # `layout render` replaces nova.conf's list from a drop-in, and leaves its sections.
    replaced = {
        name.strip().lower()
        for line in lines
        if line.path != lines[-1].path
        for name in line.text.split(",")
    }
    for setting in (setting for file in conf.files for setting in file.settings):
        word, _, type_id = setting.section.partition("_")
        if word in ("mdev", "vgpu") and type_id and type_id not in used:
            used.add(type_id)
            yield Finding(
                Code.OPTION_IGNORED,
                Severity.INFO if type_id in replaced else Severity.WARNING,
                f"{setting} has no effect, because {type_id} is not among the enabled types",
                f"add it to {lines[-1] if lines else '[devices] enabled_mdev_types'}, or remove "
                "the section",
            )


def _parents(
    names: Sequence[str],
    type_id: str,
    setting: ConfLine,
    release: int,
    owners: dict[str, str],
    found: list[Finding],
) -> Iterator[str]:
    may_be_virtual = release >= _FIRST_WITH_VIRTUAL_PARENTS
    for name in names:
        problem = None
        if name in owners:
            problem = f"names {name or 'an empty address'}, which already has {owners[name]}"
        elif may_be_virtual and (not name or _VIRTUAL_PARENT.fullmatch(name)):
            pass  # Nova takes an empty name for a virtual parent that it never meets.
        elif not _ADDRESS.fullmatch(name):
            problem = f"holds {name[:40]!r}, which is not of the form 0000:3b:00.0"
        elif name != name.lower():
            problem = f"holds {name}, which matches nothing: Nova compares it with lower case"
        owners[name] = type_id
        if problem:
            found.append(error(Code.OPTION_INVALID, f"{setting} {problem}", "correct the address"))
        elif name:
            yield resource_names.MTTY_ADDRESS if name == resource_names.MTTY_NAME else name
