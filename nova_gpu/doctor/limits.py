"""Checks of the limits on allocation candidates, in Nova and in Placement."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Iterator

from oslo_config import cfg

from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor.audit import Audit
from nova_gpu.doctor.devices import has_mdev_type, offered
from nova_gpu.doctor.finding import Code, Finding, Severity, error, info, warning
from nova_gpu.doctor.settings import NovaSettings
from nova_gpu.layout.conf_files import Conf, File
from nova_gpu.layout.novaconf import MAX_RESULTS

_MAX_CANDIDATES = cfg.IntOpt("max_allocation_candidates", default=-1)
_STRATEGY = cfg.StrOpt(
    "allocation_candidates_generation_strategy",
    default="depth-first",
    choices=("depth-first", "breadth-first"),
)
_RETRIES = cfg.IntOpt("allocation_conflict_retry_count", default=10)
_WIDE_TREES = cfg.BoolOpt("optimize_for_wide_provider_trees", default=False)
_NOVAS_SECTIONS = ("pci", "devices", "filter_scheduler", "scheduler", "api_database", "libvirt")
# From here on a request takes Placement seconds a host: five cards of six give 720.
_MANY_ORDERS = 700
_RENDER = "`nova-gpu layout render --role placement` writes this"


@dataclass(frozen=True)
class CandidateCounts:
    """The most providers that one flavor can use, and the most candidates that one host gives."""

    providers: int = 0
    orders: int = 0


def counts_of_host(machine: Machine, settings: NovaSettings) -> CandidateCounts:
    """Return the counts for a flavor that asks for all the host's cards of one model."""
    devices = offered(machine, settings)
    cards = {c.address: c for d in devices if (c := machine.card_of(d)) and c.address == d}
    whole = max(Counter(devices[address].resource_class for address in cards).values(), default=0)
    parents = Counter(
        kind.id
        for function in machine.functions.values()
        if (kind := settings.mdev_type_of(function.address))
        if has_mdev_type(function, kind.id)
    )
    tracked = whole if settings.report_in_placement or settings.pci_in_placement else 0
    counts = [min(parents[k.id], k.max_instances or parents[k.id]) for k in settings.mdev_types]
    return CandidateCounts(max([tracked, *counts]), math.factorial(min(tracked, 16)))


def counts_of_cloud(audit: Audit) -> CandidateCounts:
    by_host: dict[str, list[int]] = {}
    for host in audit.snapshot.hosts.values():
        counts: Counter[str] = Counter()
        for provider in host.providers.values():
            offer = host.cards[provider.card].offer(provider.resource_class)
            counts.update({provider.resource_class, (offer and offer.alias) or ""} - {""})
        for handle, count in counts.items():
            by_host.setdefault(handle, []).append(count)
    for stock in audit.unreported.values():
        for handle, totals in stock.items():
            by_host.setdefault(handle, []).append(len(totals))
    # An alias that no agent knows may be for any kind of whole card.
    whole = [
        n for handle, each in by_host.items() if handle.startswith("CUSTOM_PCI_") for n in each
    ]
    orders = [
        math.perm(max(by_host.get(handle) or whole or [0]), min(count, 16))
        for flavor in audit.flavors
        for handle, count in Counter(w.handle for w in wants_of(flavor.extra_specs)).items()
    ]
    return CandidateCounts(max(map(sum, by_host.values()), default=0), max(orders, default=0))


def is_placements(file: File) -> bool:
    """Return whether the file is Placement's own. nova.conf has a [placement] section too."""
    own = (_MAX_CANDIDATES.name, _STRATEGY.name, _RETRIES.name)
    return not any(map(file.has, _NOVAS_SECTIONS)) and (
        file.has("placement", *own)
        or file.has("placement_database")
        or file.has("workarounds", _WIDE_TREES.name)
        or file.path.name == "placement.conf"
    )


def in_nova(conf: Conf, candidates: CandidateCounts, is_schedulers: bool) -> Iterator[Finding]:
    setting, limit = conf.setting("scheduler", MAX_RESULTS), conf.value("scheduler", MAX_RESULTS)
    remedy = "raise it, with max_candidates in the layout, above the number of GPU providers"
    if limit < candidates.providers:
        yield Finding(
            Code.MAX_RESULTS,
            Severity.WARNING if setting or is_schedulers else Severity.INFO,
            f"{setting or 'the default max_placement_results'} is {limit}, and one flavor can use "
            f"{candidates.providers} providers; it counts cards and VFs, so the rest go unseen",
            remedy,
        )
    elif limit < MAX_RESULTS.default:
        message = f"{setting} is {limit}; it counts cards and VFs, and not hosts"
        yield info(Code.MAX_RESULTS, message, remedy)
    for option in (_MAX_CANDIDATES, _STRATEGY, _RETRIES):
        for stray in conf.every("placement", option)[:1]:
            yield info(
                Code.OPTION_IGNORED,
                f"{stray} is an option of Placement, in a file of Nova's",
                "set it in placement.conf",
            )


def in_placement(conf: Conf, candidates: CandidateCounts) -> Iterator[Finding]:
    retries = conf.value("placement", _RETRIES)
    where = conf.setting("placement", _RETRIES) or f"the default {_RETRIES.name}"
    remedy = f"set [placement] {_RETRIES.name} = 1; {_RENDER}"
    if retries == 0:
        yield error(Code.OPTION_INVALID, f"{where} is 0, so Placement never tries a claim", remedy)
    elif retries != 1:
        yield warning(
            Code.PLACEMENT_RETRIES,
            f"{where} is {retries}; on MySQL and MariaDB a retried claim sees the old usage, and "
            "overfills a card",
            remedy,
        )
    limit = conf.value("placement", _MAX_CANDIDATES)
    lacking = []
    if limit < 0:
        lacking.append(f"[placement] {_MAX_CANDIDATES.name} = {max(candidates.providers, 1000)}")
    if conf.value("placement", _STRATEGY) != "breadth-first":
        lacking.append(f"[placement] {_STRATEGY.name} = breadth-first")
    if not conf.value("workarounds", _WIDE_TREES):
        lacking.append(f"[workarounds] {_WIDE_TREES.name} = true")
    if lacking:
        wide = candidates.orders > _MANY_ORDERS
        yield Finding(
            Code.PLACEMENT_LIMITS,
            Severity.WARNING if wide else Severity.INFO,
            "Placement tries every order of a host's cards, and times out on a request for many"
            + (f": one host here gives {candidates.orders} candidates" if wide else ""),
            f"set {', '.join(lacking)}; {_RENDER}",
        )
    if 0 <= limit < max(candidates.providers, 1):
        yield warning(
            Code.PLACEMENT_LIMITS,
            f"{conf.setting('placement', _MAX_CANDIDATES)} is {limit}, and one flavor can use "
            f"{candidates.providers} providers, so the rest go unseen",
            "raise it, with max_candidates in the layout",
        )
