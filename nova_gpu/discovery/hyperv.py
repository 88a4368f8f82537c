"""Discovery on Hyper-V: discrete device assignment, GPU partitioning and RemoteFX."""

from __future__ import annotations

import dataclasses
import pkgutil
from typing import Any, Collection, Mapping

from nova_gpu.discovery import classify, hyperv_pnp
from nova_gpu.discovery.cards import find_cards
from nova_gpu.discovery.driver import Driver, Source
from nova_gpu.errors import DiscoveryError
from nova_gpu.hardware import powershell
from nova_gpu.hardware.pci import DISMOUNTED, Bus, PciFunction
from nova_gpu.model.card import Card, Host, Hypervisor, Mode, Problem, Profile, RemoteFx, Vgpu

PARTITION = "partition"

_Entry = Mapping[str, Any]

_WINDOWS_10 = 10240
_SERVER_2019 = 17763
# The revision that the update of April 2021 gave Server 2012 R2 and Server 2016.
_REMOTEFX_REMOVED = {9600: 19994, 14393: 4350}
# os-win refuses a server that asks for more.
_RESOLUTIONS = ("1024x768", "1280x1024", "1600x1200", "1920x1200", "2560x1600", "3840x2160")
_MONITORS = tuple(zip(_RESOLUTIONS, (8, 8, 4, 4, 2, 1)))
_MONITORS_BEFORE_10 = tuple(zip(_RESOLUTIONS, (4, 4, 3, 2, 1)))

_DISMOUNT = "disable it and run Dismount-VMHostAssignableDevice to pass it through"


class HypervDriver(Driver):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._shell: powershell.Local | powershell.Remote = powershell.Local(source.timeout_s)
        if source.uri:
            self._shell = powershell.Remote(
                powershell.parse_uri(source.uri),
                source.timeout_s,
                source.username,
                source.password,
                source.ca_file,
                source.insecure,
            )

    def discover(self) -> list[Host]:
        return [parse_host(self._shell.run(script()), self.source.extra_cards)]


def script() -> str:
    return (pkgutil.get_data("nova_gpu.hardware", "hyperv.ps1") or b"").decode("ascii")


def parse_host(document: Mapping[str, Any], extra_cards: Collection[str] = ()) -> Host:
    r"""Turn the answer of `hyperv.ps1` into a host.

    Only `devices` is required, and a list of one may be the entry itself. An `id` is a PnP
    instance id, in any spelling that `hyperv_pnp.key` knows::

        {
          "name": "hv1",                  # the DNS host name
          "build": 14393,                 # of Windows
          "revision": 4283,               # which each monthly update raises
          "devices": [{                   # every PCI function that is present
            "id": "PCIP\\VEN_10DE&DEV_1EB8&SUBSYS_12A210DE&REV_A1\\4&1&0&0",  # PCI\\ if mounted
            "location": "PCI bus 59, device 0, function 0",
            "pci_class": "0302",          # class and subclass, where the hardware ids have them
            "class": "System",            # Windows' own class, empty with no driver
            "name": "3D Video Controller",
            "service": "pcip",            # its driver
            "numa_node": 0,
            "error": "..."                # why the location could not be read
          }],
          "dismounted": [{"id": "..."}],
          "assigned": [{"id": "...", "vm": "instance-00000001"}],
          "partitionable": [{"id": "...", "count": 4}],
          "partitions": [{"id": "...", "vm": "desk"}],  # live ones; `id` is the card's, or empty
          "remotefx": [{"id": "...", "enabled": true, "total_bytes": 0, "available_bytes": 0}],
          "rds_virtualization": true,     # whether that Windows feature is installed
          "problems": [{"subject": "Get-VM", "message": "..."}]
        }
    """
    problems = [
        Problem(str(entry.get("subject")), str(entry.get("message")))
        for entry in _entries(document, "problems")
    ]
    if not _entries(document, "devices"):
        reasons = "".join(f"; {problem.device}: {problem.message}" for problem in problems)
        raise DiscoveryError(f"PowerShell lists no PCI devices; is this a Hyper-V host?{reasons}")

    functions: dict[str, PciFunction] = {}
    devices: dict[str, _Entry] = {}
    for device in _entries(document, "devices"):
        function = None
        try:
            function = hyperv_pnp.identify(device)
            function = hyperv_pnp.locate(function, device)
        except ValueError as error:
            if function is None or classify.is_gpu(function, extra_cards):
                problems.append(Problem(str(device.get("id")), str(error)))
            continue
        # A card that is being dismounted can be listed under both of its ids.
        if function.address not in functions or function.driver == DISMOUNTED:
            functions[function.address], devices[function.address] = function, device

    cards = []
    for card in find_cards(Bus(functions), extra_cards):
        try:
            # Hyper-V assigns each function by itself, so nothing has to leave with the card.
            alone = dataclasses.replace(card, companions=())
            cards.append(_with_mode(alone, devices[card.address], document))
        except ValueError as error:
            problems.append(Problem(card.address, str(error)))
    problems += _strays(document)
    return Host(Hypervisor.HYPERV, tuple(cards), tuple(problems), document.get("name") or None)


def _with_mode(card: Card, device: _Entry, document: _Entry) -> Card:
    def own(section: str) -> list[_Entry]:
        return [entry for entry in _entries(document, section) if _key(entry) == _key(device)]

    hidden = hyperv_pnp.hidden_from_nova(device)
    if card.driver == DISMOUNTED:
        guest = next((entry.get("vm") for entry in own("assigned")), None)
        return dataclasses.replace(card, guest=guest, unusable=hidden)

    advice = f"it cannot be passed through either, as {hidden}" if hidden else _DISMOUNT
    adapter = next((entry for entry in own("remotefx") if entry.get("enabled")), None)
    partitionable = own("partitionable")
    removed = _remotefx_removed(document)
    if adapter and not (removed and partitionable):
        card = _with_remotefx(card, adapter, document)
        return dataclasses.replace(card, unusable=f"{removed}; {advice}") if removed else card
    if partitionable:
        live = own("partitions")
        if len(_entries(document, "partitionable")) == 1:
            live += _unplaced_partitions(document)
        card = _with_partitions(card, partitionable[0], live)
        return dataclasses.replace(card, unusable=f"Nova cannot attach GPU partitions; {advice}")
    return dataclasses.replace(
        card, unusable=hidden or f"Nova does not see a card that the host has mounted; {_DISMOUNT}"
    )


def _with_partitions(card: Card, gpu: _Entry, live: list[_Entry]) -> Card:
    count = _number(gpu, "count")
    # Hyper-V's own VRAM figures are often shares of 10^9, so the size comes from the model.
    # Paravirtual partitions have no size: they all draw on the card's memory.
    shared = str(gpu.get("id")).upper().endswith("GPUPARAV")
    size_mb = card.memory_mb // count if card.memory_mb and count and not shared else None
    available = max(count - len(live), 0)
    return dataclasses.replace(
        card,
        mode=Mode.PARTITION,
        profiles=(Profile(PARTITION, f"{card.model} 1of{count}", size_mb, count, available),),
        vgpus=tuple(Vgpu(PARTITION, card.address, guest=entry.get("vm")) for entry in live),
    )


def _with_remotefx(card: Card, adapter: _Entry, document: _Entry) -> Card:
    remotefx = RemoteFx(
        total_mb=_number(adapter, "total_bytes") >> 20,
        available_mb=_number(adapter, "available_bytes") >> 20,
        max_monitors=_MONITORS if _version(document)[0] >= _WINDOWS_10 else _MONITORS_BEFORE_10,
    )
    unusable = None
    if not _version(document)[0]:
        unusable = "the version of Windows could not be read, so RemoteFX may have been removed"
    elif document.get("rds_virtualization") is False:
        unusable = "Nova needs the RDS-Virtualization feature for RemoteFX; install it"
    return dataclasses.replace(card, mode=Mode.REMOTEFX, remotefx=remotefx, unusable=unusable)


def _remotefx_removed(document: _Entry) -> str | None:
    build, revision = _version(document)
    if build >= _SERVER_2019:
        return "Windows has no RemoteFX from Server 2019 on"
    if build in _REMOTEFX_REMOVED and revision >= _REMOTEFX_REMOVED[build]:
        return "the Windows update of April 2021 removed RemoteFX"
    return None


def _strays(document: _Entry) -> list[Problem]:
    """Return a problem for each thing that Hyper-V knows and that cannot be tied to a device."""
    present = {_key(device) for device in _entries(document, "devices")}
    missing = {
        _key(entry): Problem(
            str(entry["id"]), "Hyper-V lists this device, but Windows does not have it present"
        )
        for section in ("dismounted", "assigned", "partitionable", "remotefx")
        for entry in _entries(document, section)
        if _key(entry).startswith("VEN_") and _key(entry) not in present
    }
    problems = list(missing.values())
    if len(_entries(document, "partitionable")) > 1:
        problems += [
            Problem(f"VM {entry.get('vm')}", "Hyper-V does not say which card its partition is on")
            for entry in _unplaced_partitions(document)
        ]
    return problems


def _unplaced_partitions(document: _Entry) -> list[_Entry]:
    """Return the partitions that name no card, because whoever added them chose none."""
    return [entry for entry in _entries(document, "partitions") if not entry.get("id")]


def _version(document: _Entry) -> tuple[int, int]:
    return _number(document, "build"), _number(document, "revision")


def _entries(document: _Entry, section: str) -> list[_Entry]:
    value = document.get(section)
    return [e for e in (value if isinstance(value, list) else [value]) if isinstance(e, dict)]


def _key(entry: _Entry) -> str:
    return hyperv_pnp.key(str(entry.get("id") or ""))


def _number(entry: _Entry, name: str) -> int:
    text = str(entry.get(name) or 0)
    if not text.isdecimal():
        raise ValueError(f"Windows gives {text!r} for {name}, which is not a whole number")
    return int(text)
