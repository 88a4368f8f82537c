"""Checks of `[pci] alias`: against each other, the device specs and the hardware."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Collection, Iterator, Sequence

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor.devices import device_type, offered
from nova_gpu.doctor.finding import Code, Finding, Severity, error, info, some
from nova_gpu.doctor.settings import NovaSettings, PciSetting
from nova_gpu.hardware import catalog
from nova_gpu.layout import matching
from nova_gpu.layout.conf_files import Conf, service_of
from nova_gpu.layout.matching import Device
from nova_gpu.layout.novaconf import PCI_IN_PLACEMENT

_ONE_SOURCE = "give every service the same line; `nova-gpu layout render` writes one for all"
_DEFAULTS = {"device_type": "type-pci", "numa_policy": "legacy"}


def reaches(alias: PciSetting, device: Device, settings: NovaSettings) -> bool:
    """Return whether a flavor with this alias can get the device."""
    return matching.in_pool(alias.fields, device) and (
        not _uses_placement(alias, settings) or matching.in_placement(alias.fields, device)
    )


def _uses_placement(alias: PciSetting, settings: NovaSettings) -> bool:
    """Return whether the alias goes through Placement. Where no file tells, its keys do."""
    if settings.pci_in_placement is None:
        return settings.report_in_placement and _has_placements_keys(alias)
    return settings.pci_in_placement


def _has_placements_keys(alias: PciSetting) -> bool:
    return bool(alias.fields.get("resource_class") or alias.fields.get("traits"))


def consistency(conf: Conf, settings: NovaSettings) -> Iterator[Finding]:
    yield from _without_ids(conf, settings)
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


def _without_ids(conf: Conf, settings: NovaSettings) -> Iterator[Finding]:
    """Report the aliases that lack an id, for which Nova needs a class and PCI in Placement."""
    lines = conf.every("filter_scheduler", PCI_IN_PLACEMENT)
    told = {service_of(line.path) for line in lines}
    for alias in (a for a in settings.aliases if not all(matching.ids_of(a.fields))):
        remedy = "set [filter_scheduler] pci_in_placement = true for every service, or add both ids"
        # Later versions of 31 refuse it too.
        severity = Severity.ERROR if settings.release > 31 else Severity.WARNING
        if "resource_class" not in alias.fields:
            problem, remedy = "has neither both ids nor a resource_class", "add both ids"
        elif not settings.pci_in_placement:
            problem = "names only a class, while pci_in_placement is off"
        elif service_of(alias.setting.path) not in told:
            problem = f"names only a class, and only {lines[-1].path} sets pci_in_placement"
            severity = Severity.WARNING
        else:
            continue
        yield Finding(
            Code.OPTION_INVALID,
            severity,
            f"alias {alias.name} at {alias.setting.where} {problem}; from Nova 32 on, nova-api and "
            "nova-compute do not start so",
            remedy,
        )


def _computes(settings: NovaSettings) -> set[Path]:
    offers = [each.setting for each in settings.specs] + [k.setting for k in settings.mdev_types]
    return {setting.path for setting in offers}


def only_on_compute(settings: NovaSettings, schedulers: Collection[Path]) -> Iterator[Finding]:
    """Report the aliases that a compute host has and nova-api's file lacks."""
    computes = set(map(service_of, _computes(settings)))
    controllers = [path for path in schedulers if service_of(path) not in computes]
    known = {a.name for a in settings.aliases if service_of(a.setting.path) not in computes}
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
        by_service[service_of(entry.setting.path)].append(entry)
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
    of_shapes: Collection[str] = (),
) -> Iterator[Finding]:
    """Report aliases and devices that do not meet.

    Other hosts serve the aliases `elsewhere`, and those `of_shapes` may be waiting for a change.
    """
    devices = list(offered(machine, settings).values()) if machine else []
    distinct = {(a.name, *sorted(a.fields.items())): a for a in settings.aliases}.values()
    idle = [a for a in distinct if not any(reaches(a, device, settings) for device in devices)]
    # Without PCI in Placement, an alias that is repeated takes any of its lines' models.
    working = {alias.name for alias in distinct if alias not in idle} | set(elsewhere)
    unreached = _unreached(devices, machine, settings) if machine else []
    found = []
    for alias in (alias for alias in idle if alias.name not in of_shapes):
        finding = _wrong_type(alias, machine, devices, settings) if machine else None
        if finding is None and alias.name not in working:
            finding = _unmatched(alias, machine, unreached, settings, schedulers)
        found += [finding] if finding else []
    yield from found
    for alias in (a for a in distinct if _has_placements_keys(a)):
        yield from _class_ignored(alias, devices, settings)
    if unreached and not any(finding.severity is Severity.ERROR for finding in found):
        yield info(
            Code.ALIAS_MISSING,
            f"no alias in these files asks for {some(device.address for device in unreached)}",
            "nova-api needs one, and so does nova-compute to resize or move a server",
        )


def _class_ignored(
    alias: PciSetting, devices: Sequence[Device], settings: NovaSettings
) -> Iterator[Finding]:
    """Report an alias that takes devices which its class or its traits were to rule out."""
    if settings.pci_in_placement:
        return
    # Without the cards, each spec that has both ids stands for its own.
    kind = alias.fields.get("device_type", "type-PCI")
    described = [
        Device(f"those of {spec.setting.where}", vendor_id, product_id, kind, spec.fields)
        for spec in settings.specs
        for vendor_id, product_id in [matching.ids_of(spec.fields)]
        if vendor_id and product_id
    ]
    pooled = [each for each in devices or described if matching.in_pool(alias.fields, each)]
    others = [device for device in pooled if not matching.in_placement(alias.fields, device)]
    if others:
        # A compute host's own file need not say how the scheduler is set.
        may_be_on = _uses_placement(alias, settings)
        yield Finding(
            Code.OPTION_IGNORED,
            Severity.INFO if may_be_on else Severity.WARNING,
            f"without pci_in_placement{', which these files do not set,' if may_be_on else ''} "
            f"Nova ignores the class and the traits of alias {alias.name} at "
            f"{alias.setting.where}, so it also takes {some(d.address for d in others)}, of class "
            f"{others[0].resource_class}",
            "set [pci] report_in_placement, and then [filter_scheduler] pci_in_placement",
        )


def _unreached(devices: Sequence[Device], machine: Machine, settings: NovaSettings) -> list[Device]:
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
    alias: PciSetting, machine: Machine, devices: Sequence[Device], settings: NovaSettings
) -> Finding | None:
    if not all(matching.ids_of(alias.fields)):
        return None
    found = [(d.address, d.vendor_id, d.product_id, d.pool_type) for d in devices]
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
    unreached: Sequence[Device],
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
        message += f": {_difference(alias, alike[0], settings)}"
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


def _difference(alias: PciSetting, device: Device, settings: NovaSettings) -> str:
    """Return why an alias does not reach a device that has its ids."""
    fields, ids = alias.fields, (device.vendor_id, device.product_id)
    if "capability_type" in fields and "capability_type" not in device.spec:
        return "Nova takes capability_type for a tag that no device has, so remove it"
    if not matching.type_matches(fields, device.pool_type):
        return f"{device.address} is {device.pool_type}"
    if not matching.in_pool(fields, device):
        return f"{settings.line_of(device).where} does not have the same live_migratable"
    if not device.may_be_in_placement:
        return f"{device.address} has a physical_network, and so is not in Placement"
    if matching.resource_class(fields, *ids) != device.resource_class:
        return f"{device.address} has class {device.resource_class}"
    return (
        f"{device.address} lacks the trait {some(sorted(matching.traits(fields) - device.traits))}"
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
