"""Discovery of a whole XenServer or XCP-ng pool, from its coordinator's database."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections import defaultdict
from typing import Any, Collection, Iterator, Mapping, Sequence

from nova_gpu.discovery.cards import family_of, find_cards
from nova_gpu.discovery.driver import Driver, Source
from nova_gpu.errors import UsageError
from nova_gpu.hardware.pci import Bus, PciFunction
from nova_gpu.hardware.xenapi import Connection, Record, XenApiError
from nova_gpu.model.card import Card, Host, Hypervisor, Mode, Problem, Profile, Vgpu
from nova_gpu.model.pci_address import pci_address, routing_id
from nova_gpu.model.resource_names import XENSERVER_PASSTHROUGH
from nova_gpu.model.vgpu_names import parse_name

# Each table is read before those that it refers to, so that a new object leaves no loose end.
_TABLES = ("VGPU", "PGPU", "PCI", "GPU_group", "VGPU_type", "VM", "host", "host_metrics")
# Snapshots count as templates, and together they can outweigh every other record.
_FILTERS = {"VM": 'field "is_a_template"="false"'}
_VGA = "0300"
_CLASS_IDS = {
    "VGA compatible controller": _VGA,
    "3D controller": "0302",
    "Display controller": "0380",
    "Audio device": "0403",
    "USB controller": "0c03",
    "Serial bus controller": "0c80",
}


def connection_to(source: Source, timeout_s: float) -> Connection:
    return Connection(
        source.uri or "",
        source.username or "root",
        source.password or "",
        ca_file=source.ca_file,
        insecure=source.insecure,
        timeout_s=timeout_s,
    )


class XenapiDriver(Driver):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._connection = connection_to(source, source.timeout_s)
        if source.password is None:
            raise UsageError("the xenapi driver needs the password of a user of the pool")

    def discover(self) -> list[Host]:
        try:
            return _PoolRecords(self._connection, self.source.extra_cards).hosts()
        finally:
            self._connection.hang_up()

    def close(self) -> None:
        self._connection.close()


class _PoolRecords:
    """One reading of the database."""

    def __init__(self, connection: Connection, extra_cards: Collection[str]) -> None:
        self._connection = connection
        self._extra_cards = extra_cards
        self._tables = {kind: self._read(kind) for kind in _TABLES}
        self._pgpu_of_pci = {str(pgpu.get("PCI")): pgpu for pgpu in self._tables["PGPU"].values()}
        self._vgpus_on = _group_by(self._tables["VGPU"], "resident_on")
        self._vms_on = _group_by(self._tables["VM"], "resident_on")

    def hosts(self) -> list[Host]:
        pgpus_on = _group_by(self._tables["PGPU"], "host")
        # There is no telling whose card is missing, so every member reports it.
        strays = [
            Problem(self._label(ref), "its PGPU record names no member of the pool")
            for host_ref, pgpus in pgpus_on.items()
            if host_ref not in self._tables["host"]
            for ref in pgpus
        ]
        hosts = [self._host(ref, pgpus_on[ref], list(strays)) for ref in self._tables["host"]]
        return sorted(hosts, key=lambda host: host.name or "")

    def _read(self, kind: str) -> dict[str, Record]:
        try:
            return self._connection.records(kind, _FILTERS.get(kind))
        except XenApiError as refusal:
            # Types came with XenServer 6.2 SP1.
            if kind == "VGPU_type" and refusal.reason == "MESSAGE_METHOD_UNKNOWN":
                return {}
            raise

    def _get(self, kind: str, ref: object) -> Record:
        record = self._tables[kind].get(str(ref))
        if record is None:
            raise ValueError(f"its {kind} record is missing")
        return record

    def _find(self, kind: str, ref: object) -> Record:
        return self._tables[kind].get(str(ref), {})

    def _label(self, pgpu_ref: str) -> str:
        pgpu = self._find("PGPU", pgpu_ref)
        try:
            return pci_address(_text(self._get("PCI", pgpu.get("PCI")), "pci_id"))
        except ValueError:
            return f"PGPU {pgpu.get('uuid', pgpu_ref)}"

    def _host(self, ref: str, pgpu_refs: Collection[str], problems: list[Problem]) -> Host:
        host = self._get("host", ref)
        name = None
        with _noting(problems, f"host {host.get('uuid', ref)}"):
            # Nova registers the node under `hostname`. XenCenter shows `name_label`.
            name = _text(host, "hostname")
        live = self._find("host_metrics", host.get("metrics")).get("live") is True
        cards = []
        for pgpu_ref in pgpu_refs:
            with _noting(problems, self._label(pgpu_ref)):
                card = self._card(pgpu_ref, problems)
                if card is not None:
                    cards.append(self._with_slices(card, pgpu_ref, live, problems))
        cards.sort(key=lambda card: routing_id(card.address))
        return Host(Hypervisor.XENSERVER, tuple(cards), tuple(problems), name, reachable=live)

    def _card(self, ref: str, problems: list[Problem]) -> Card | None:
        pgpu = self._get("PGPU", ref)
        pci = self._get("PCI", pgpu.get("PCI"))
        function = self._function(pgpu["PCI"])
        if not function.vendor_id:
            raise ValueError("neither its PCI record nor its GPU group gives its ids")
        if self._is_on_board(function, pgpu):
            return None
        functions = {function.address: function}
        for dependency in _field(pci, "dependencies", list, []):
            with _noting(problems, function.address, "a function that depends on it: "):
                other = self._function(dependency)
                functions.setdefault(other.address, other)
        functions[function.address] = dataclasses.replace(function, iommu_members=tuple(functions))
        found = find_cards(Bus(functions), self._extra_cards)
        card = next((card for card in found if card.address == function.address), None)
        if card is None:
            return None
        return dataclasses.replace(
            card,
            host_console=pgpu.get("is_system_display_device") is True,
            guest=self._holder(ref, card.address),
            group=_optional(self._find("GPU_group", pgpu.get("GPU_group")), "name_label"),
        )

    def _is_on_board(self, function: PciFunction, pgpu: Record) -> bool:
        """Return whether it is Intel's integrated video, with no way to give it to a VM."""
        return (
            function.vendor_id == "8086"
            and function.address.startswith("0000:00:")
            and not pgpu.get("supported_VGPU_types")
            and f"8086:{function.product_id}" not in self._extra_cards
        )

    def _function(self, ref: object) -> PciFunction:
        pci = self._get("PCI", ref)
        pgpu = self._pgpu_of_pci.get(str(ref), {})
        # Older servers keep the numeric ids to themselves, but a GPU group holds just one model.
        vendor_id, product_id = _hex(pci, "vendor_id"), _hex(pci, "device_id")
        if not vendor_id or not product_id:
            vendor_id, product_id = _model_ids(self._find("GPU_group", pgpu.get("GPU_group")))
        # XenServer 6.0 and 6.1 record the base class alone.
        class_id = (
            _hex(pci, "class_id", lengths=(2, 4))
            or _CLASS_IDS.get(_optional(pci, "class_name") or "")
            or (_VGA if pgpu else None)
        )
        hidden = pgpu.get("dom0_access") in ("disabled", "enable_on_reboot")
        return PciFunction(
            address=pci_address(_text(pci, "pci_id")),
            vendor_id=vendor_id,
            product_id=product_id,
            class_code=int(class_id.ljust(6, "0"), 16) if class_id else None,
            subsystem_id=_hex(pci, "subsystem_device_id") or None,
            product_name=_optional(pci, "device_name"),
            driver=_optional(pci, "driver_name") or ("pciback" if hidden else None),
        )

    def _holder(self, ref: str, address: str) -> str | None:
        """Return the VM that has the whole card, by a passthrough vGPU or by its address."""
        pgpu = self._get("PGPU", ref)
        for vgpu in self._vgpus_on[ref].values():
            if _is_passthrough(self._find("VGPU_type", vgpu.get("type"))):
                return _vm_name(self._find("VM", vgpu.get("VM"))) or "unknown"
        for vm in self._vms_on[pgpu["host"]].values():
            if _holds(vm, pgpu["PCI"], address):
                return _vm_name(vm) or "unknown"
        return None

    def _with_slices(self, card: Card, ref: str, live: bool, problems: list[Problem]) -> Card:
        pgpu = self._get("PGPU", ref)
        # xapi counts room for vGPUs on a host that is down, and on a card given away by address.
        usable = live and card.guest is None
        if "enabled_VGPU_types" not in pgpu and not self._tables["VGPU_type"]:
            whole = Profile(
                XENSERVER_PASSTHROUGH, XENSERVER_PASSTHROUGH, card.memory_mb, 1, int(usable)
            )
            return dataclasses.replace(card, profiles=(whole,))
        enabled = _field(pgpu, "enabled_VGPU_types", list)
        profiles = []
        for type_ref in enabled:
            with _noting(problems, card.address, "an enabled vGPU type: "):
                profiles.append(self._profile(card, ref, type_ref, usable))
        profiles.sort(key=lambda p: (p.id == XENSERVER_PASSTHROUGH, p.framebuffer_mb or 0, p.id))
        vgpus = []
        for vgpu in self._vgpus_on[ref].values():
            with _noting(problems, card.address, "a vGPU: "):
                vgpu_type = self._get("VGPU_type", vgpu.get("type"))
                if not _is_passthrough(vgpu_type):
                    guest = _vm_name(self._find("VM", vgpu.get("VM")))
                    profile_id = _text(vgpu_type, "model_name")
                    vgpus.append(Vgpu(profile_id, card.address, _optional(vgpu, "uuid"), guest))
        sliced = not all(_is_passthrough(self._find("VGPU_type", t)) for t in enabled)
        return dataclasses.replace(
            card,
            model=_model(card, profiles),
            mode=Mode.XENSERVER_VGPU if sliced and card.guest is None else Mode.PASSTHROUGH,
            profiles=tuple(profiles),
            vgpus=tuple(sorted(vgpus, key=lambda vgpu: (vgpu.guest or "", vgpu.uuid or ""))),
        )

    def _profile(self, card: Card, ref: str, type_ref: str, usable: bool) -> Profile:
        vgpu_type = self._get("VGPU_type", type_ref)
        capacities = _field(self._get("PGPU", ref), "supported_VGPU_max_capacities", dict)
        limit = _count(capacities.get(type_ref), "capacity")
        available = 0
        if usable:
            remaining = self._connection.call("PGPU.get_remaining_capacity", ref, type_ref)
            available = _count(remaining, "remaining capacity")
        if _is_passthrough(vgpu_type):
            return Profile(
                XENSERVER_PASSTHROUGH, XENSERVER_PASSTHROUGH, card.memory_mb, limit, available
            )
        name = _text(vgpu_type, "model_name")
        parsed = parse_name(name) if card.vendor_id == "10de" else None
        if parsed:
            # `framebuffer_size` leaves out what the driver reserves.
            return Profile(name, name, parsed.framebuffer_mb, limit, available, parsed.mig_slices)
        size_mb = _count(vgpu_type.get("framebuffer_size"), "framebuffer size") // 2**20
        return Profile(name, name, size_mb or None, limit, available)


@contextlib.contextmanager
def _noting(problems: list[Problem], device: str, part: str = "") -> Iterator[None]:
    try:
        yield
    except (ValueError, XenApiError) as error:
        problems.append(Problem(device, f"{part}{error}"))


def _group_by(table: Mapping[str, Record], field: str) -> dict[str, dict[str, Record]]:
    groups: dict[str, dict[str, Record]] = defaultdict(dict)
    for ref, record in table.items():
        groups[str(record.get(field))][ref] = record
    return groups


def _model(card: Card, profiles: Sequence[Profile]) -> str:
    """Return the card's model. Its profiles tell apart two models that share an ID."""
    family = family_of(profiles)
    return family if family and " / " in card.model else card.model


def _model_ids(group: Record) -> tuple[str, str]:
    models = _field(group, "GPU_types", list, [])
    match = re.fullmatch("([0-9a-f]{4})/([0-9a-f]{4})", str(models[0])) if models else None
    return (match[1], match[2]) if match and len(models) == 1 else ("", "")


def _is_passthrough(vgpu_type: Record) -> bool:
    # `implementation` came with XenServer 7.0.
    return XENSERVER_PASSTHROUGH in (vgpu_type.get("implementation"), vgpu_type.get("model_name"))


def _holds(vm: Record, pci_ref: str, address: str) -> bool:
    attached, config = vm.get("attached_PCIs"), vm.get("other_config")
    if isinstance(attached, list) and pci_ref in attached:
        return True
    # Nova writes `0/0000:05:00.0,0/0000:06:00.0`.
    wanted = str(config.get("pci", "")) if isinstance(config, dict) else ""
    return address in (entry.partition("/")[2] for entry in wanted.lower().split(","))


def _vm_name(vm: Record) -> str | None:
    return _optional(vm, "name_label") or _optional(vm, "uuid")


def _field(record: Record, name: str, kind: type, default: object = None) -> Any:
    value = record.get(name, default)
    if not isinstance(value, kind):
        raise ValueError(f"its {name} is missing or malformed")
    return value


def _optional(record: Record, name: str) -> str | None:
    value = record.get(name)
    return value if isinstance(value, str) and value else None


def _text(record: Record, name: str) -> str:
    value = _optional(record, name)
    if value is None:
        raise ValueError(f"its {name} is missing or malformed")
    return value


def _hex(record: Record, name: str, lengths: Collection[int] = (4,)) -> str:
    value: str = _field(record, name, str, "").lower()
    if value and not (re.fullmatch("[0-9a-f]+", value) and len(value) in lengths):
        raise ValueError(f"its {name} is malformed")
    return value


def _count(value: object, what: str) -> int:
    """Return a whole number, which xapi sends as text because XML-RPC's are too small."""
    if not re.fullmatch("[0-9]{1,19}", str(value)):
        raise ValueError(f"its {what} is missing or malformed")
    return int(str(value))
