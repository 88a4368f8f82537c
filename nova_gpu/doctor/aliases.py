"""Checks of `[pci] alias`: against each other, the device specs and the hardware."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path
from typing import Collection, Iterator, Sequence

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor.devices import PciDevice, device_type, offered
from nova_gpu.doctor.finding import Code, Finding, Severity, error, info, some
from nova_gpu.doctor.settings import NovaSettings, PciSetting
from nova_gpu.hardware import catalog
from nova_gpu.layout import matching

_ONE_SOURCE = "give every service the same line; `nova-gpu layout render` writes one for all"
_DEFAULTS = {"device_type": "type-pci", "numa_policy": "legacy", "capability_type": "pci"}


def reaches(alias: PciSetting, device: PciDevice, settings: NovaSettings) -> bool:
    return (
        matching.ids_match(alias.fields, device.vendor_id, device.product_id)
        and matching.type_matches(alias.fields, device.device_type)
        and _placement_allows(alias, device, settings)
        and _migratable(alias) in (None, _migratable(device.spec))
    )


def _migratable(entry: PciSetting) -> bool | None:
    answer = entry.fields.get("live_migratable")
    return None if answer is None else matching.is_true(answer)


def _placement_allows(alias: PciSetting, device: PciDevice, settings: NovaSettings) -> bool:
    """Return whether the device has the alias's class and traits, or Placement plays no part."""
    fields = alias.fields
    implied = settings.pci_in_placement is None and "resource_class" in fields
    if not (settings.pci_in_placement or implied):
        return True
    if (
        matching.resource_class(fields, device.vendor_id, device.product_id)
        != device.resource_class
    ):
        return False
    present = {trait.lstrip("!") for trait in _traits(device.spec)}
    return all(
        trait[1:] not in present if trait.startswith("!") else trait in present
        for trait in _traits(alias)
        # Nova itself sets these.
        if not trait.lstrip("!").startswith(("HW_PCI_", "COMPUTE_", "OWNER_"))
    )


def _traits(entry: PciSetting) -> list[str]:
    words = str(entry.fields.get("traits") or "").upper().split(",")
    plain = (re.sub("[^!0-9A-Z]+", "_", word.strip()) for word in words if word.strip())
    return [re.sub("^(!?)CUSTOM_", r"\1", word) for word in plain]


def consistency(settings: NovaSettings) -> Iterator[Finding]:
    by_name: dict[str, dict[Path, list[PciSetting]]] = defaultdict(lambda: defaultdict(list))
    for alias in settings.aliases:
        by_name[alias.name][alias.setting.path].append(alias)
    for name, by_file in by_name.items():
        first, *others = by_file.values()
        other = next((each for each in others if _meanings(each) != _meanings(first)), None)
        if other is not None:
            keys = {key for meaning in _meanings(first) ^ _meanings(other) for key, _ in meaning}
            values = {key: (_values(first, key), _values(other, key)) for key in sorted(keys)}
            how = [
                f"{key} is {a} and {b}" for key, (a, b) in values.items() if a.lower() != b.lower()
            ]
            yield error(
                Code.ALIAS_DIFFERS,
                f"alias {name} differs between {first[0].setting.where} and "
                f"{other[0].setting.where}: {'; '.join(how) or 'they pair other values'}",
                _ONE_SOURCE,
            )
        yield from _repeats(name, [each for group in by_file.values() for each in group], settings)


def _meanings(entries: Sequence[PciSetting]) -> set[frozenset[tuple[str, str]]]:
    return {
        frozenset({**_DEFAULTS, **{k: v.strip().lower() for k, v in e.fields.items()}}.items())
        for e in entries
    }


def _values(entries: Sequence[PciSetting], key: str) -> str:
    return "/".join(sorted({each.fields.get(key, "unset") for each in entries}))


def _service(path: Path) -> Path:
    """Return the main file of the service that reads this file or drop-in."""
    path = path.resolve()
    return path.parent.with_suffix("") if path.parent.suffix == ".d" else path


def _computes(settings: NovaSettings) -> set[Path]:
    offers = [each.setting for each in settings.specs] + [k.setting for k in settings.mdev_types]
    return {setting.path for setting in offers}


def only_on_compute(settings: NovaSettings, schedulers: Collection[Path]) -> Iterator[Finding]:
    """Report the aliases that a compute host has and nova-api's file lacks."""
    computes = set(map(_service, _computes(settings)))
    controllers = [path for path in schedulers if _service(path) not in computes]
    known = {a.name for a in settings.aliases if _service(a.setting.path) not in computes}
    for alias in settings.aliases if controllers else ():
        if alias.name not in known and any(_could_match(alias, s, False) for s in settings.specs):
            yield Finding(
                Code.ALIAS_DIFFERS,
                Severity.ERROR if known else Severity.INFO,
                f"alias {alias.name} is at {alias.setting.where} and not in {controllers[0]}, and "
                "nova-api refuses a flavor whose alias it lacks",
                _ONE_SOURCE,
            )


def _repeats(name: str, entries: Sequence[PciSetting], settings: NovaSettings) -> Iterator[Finding]:
    by_service = defaultdict(list)
    for entry in entries:
        by_service[_service(entry.setting.path)].append(entry)
    for group in (group for group in by_service.values() if len(group) > 1):
        kinds = {
            (e.fields.get("device_type"), e.fields.get("numa_policy", "legacy")) for e in group
        }
        if settings.pci_in_placement:
            problem = "which Nova refuses with pci_in_placement"
        elif len(kinds) > 1:
            problem = "with another device_type or numa_policy, which Nova refuses"
        elif "device_type" not in group[0].fields:
            problem = "without a device_type, which Nova refuses"
        else:
            continue
        yield error(
            Code.OPTION_INVALID,
            f"alias {name} is repeated at {some(e.setting.where for e in group)}, {problem}",
            "keep one line; several models can share it through one resource_class",
        )


def against_host(
    settings: NovaSettings,
    machine: Machine | None,
    elsewhere: Collection[str],
    schedulers: Collection[Path],
) -> Iterator[Finding]:
    """Report aliases and devices that do not meet. Other hosts serve the aliases `elsewhere`."""
    devices = list(offered(machine, settings).values()) if machine else []
    distinct = {(a.name, *sorted(a.fields.items())): a for a in settings.aliases}.values()
    idle = [a for a in distinct if not any(reaches(a, device, settings) for device in devices)]
    # Without PCI in Placement, an alias that is repeated takes any of its lines' models.
    working = {alias.name for alias in distinct if alias not in idle} | set(elsewhere)
    unreached = _unreached(devices, machine, settings) if machine else []
    found = []
    for alias in idle:
        finding = _wrong_type(alias, machine, devices, settings) if machine else None
        if finding is None and alias.name not in working:
            finding = _unmatched(alias, machine, unreached, settings, schedulers)
        found += [finding] if finding else []
    yield from found
    if unreached and not any(finding.severity is Severity.ERROR for finding in found):
        yield info(
            Code.ALIAS_MISSING,
            f"no alias in these files asks for {some(device.address for device in unreached)}",
            "nova-api needs one, and so does nova-compute to resize or move a server",
        )


def _unreached(
    devices: Sequence[PciDevice], machine: Machine, settings: NovaSettings
) -> list[PciDevice]:
    """Return the devices of the cards for which no alias asks, whole or by any VF."""
    by_card = defaultdict(list)
    for device in devices:
        if card := machine.card_of(device.address):
            by_card[card.address].append(device)
    return [
        device
        for group in by_card.values()
        if not any(reaches(alias, each, settings) for alias in settings.aliases for each in group)
        for device in group
    ]


def _wrong_type(
    alias: PciSetting, machine: Machine, devices: Sequence[PciDevice], settings: NovaSettings
) -> Finding | None:
    if not all(matching.ids_of(alias.fields)):
        return None
    found = [(d.address, d.vendor_id, d.product_id, d.device_type) for d in devices]
    if not settings.is_compute:
        found = [
            (f.address, f.vendor_id, f.product_id, device_type(f, machine))
            for f in machine.functions.values()
        ]
    alike = [each for each in found if matching.ids_match(alias.fields, *each[1:3])]
    if not alike or any(matching.type_matches(alias.fields, kind) for *_, kind in alike):
        return None
    address, vendor_id, product_id, kind = alike[0]
    # One model is a PF where SR-IOV is on in the firmware, and has VFs only where they are enabled.
    has_twin = any(
        matching.ids_match(other.fields, vendor_id, product_id)
        and matching.type_matches(other.fields, kind)
        for other in settings.aliases
        if other.name != alias.name and all(matching.ids_of(other.fields))
    )
    asked = alias.fields.get("device_type")
    for_others = has_twin or (not settings.is_compute and (asked, kind) == ("type-VF", "type-PF"))
    return Finding(
        Code.ALIAS_DEVICE_TYPE,
        Severity.INFO if for_others else Severity.ERROR,
        f"alias {alias.name} at {alias.setting.where} asks for {asked or 'no PF'}, "
        f"and {address} is {kind}",
        f'write "device_type": "{kind}" for every service',
    )


def _unmatched(
    alias: PciSetting,
    machine: Machine | None,
    unreached: Sequence[PciDevice],
    settings: NovaSettings,
    schedulers: Collection[Path],
) -> Finding | None:
    """Return a finding for an alias that matches no device of a compute host."""
    # A controller's aliases are for the whole cloud, so most match nothing on any one host.
    if not settings.is_compute:
        return None
    ids = matching.ids_of(alias.fields)
    alike = [d for d in unreached if matching.ids_match(alias.fields, d.vendor_id, d.product_id)]
    lines = [each for each in settings.aliases if each.name == alias.name]
    has_spec = any(_could_match(a, s, machine is not None) for a in lines for s in settings.specs)
    local = alias.setting.path in _computes(settings)
    message = f"alias {alias.name} at {alias.setting.where} matches no device that is offered"
    if alike and (all(ids) or local):
        severity = Severity.ERROR
        message += (
            f": {alike[0].address} has class {alike[0].resource_class}, or differs in traits or "
            "live_migratable"
        )
    elif has_spec:
        return None
    elif unreached and (local or len({each.name for each in settings.aliases}) == 1):
        severity = Severity.ERROR if local else Severity.WARNING
        message += f", and none matches {unreached[0].vendor_id}:{unreached[0].product_id}"
    else:
        doubted = local and not _is_for_others(alias, settings, schedulers)
        severity = Severity.WARNING if doubted else Severity.INFO
    return Finding(
        Code.ALIAS_MATCHES_NOTHING,
        severity,
        message,
        "make it agree with [pci] device_spec; if it is for other hosts, --os-cloud checks those",
    )


def _is_for_others(alias: PciSetting, settings: NovaSettings, schedulers: Collection[Path]) -> bool:
    """Return whether an alias seems to be meant for other hosts."""
    # Nova's guide has the cloud's aliases copied to each compute host. A typo names no product.
    vendor_id, product_id = matching.ids_of(alias.fields)
    if vendor_id and product_id and catalog.describe(vendor_id, product_id)[0] is None:
        return False
    return not alias.may_be_gpu or (
        alias.setting.path not in schedulers
        and all(
            any(_could_match(each, spec, False) for each in settings.aliases)
            for spec in settings.specs
            if spec.may_be_gpu
        )
    )


def _could_match(alias: PciSetting, spec: PciSetting, host_is_known: bool) -> bool:
    """Return whether the alias could match the spec on some host, which need not be this one."""
    # A spec with a wildcard for its ids says nothing of other hosts' models.
    wanted, given = matching.ids_of(alias.fields), matching.ids_of(spec.fields)
    if "resource_class" in alias.fields and not all(wanted):
        name = matching.resource_class(alias.fields, "", "")
        if spec.fields.get("resource_class") or all(given):
            return name == matching.resource_class(spec.fields, given[0] or "", given[1] or "")
        return not host_is_known
    if host_is_known and not all(given):
        return given[0] == wanted[0] and not spec.fields.get("address")
    return all(a is None or b is None or a == b for a, b in zip(wanted, given))
