"""How many servers of a flavor a host can still take, and what stops the next."""

from __future__ import annotations

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Callable, Iterator, Mapping, Sequence

from nova_gpu.capacity import card_match, remotefx
from nova_gpu.capacity.flavor_needs import FlavorNeeds as FlavorNeeds
from nova_gpu.capacity.flavor_needs import demand_of as demand_of
from nova_gpu.capacity.flavor_wants import Traits, Want
from nova_gpu.capacity.numa_fit import DEFAULT_PCI_POLICY, NumaHost
from nova_gpu.capacity.shaped_hosts import possible_offers
from nova_gpu.model.card import Hypervisor, Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, State, Stock
from nova_gpu.model.numa import NumaLoad
from nova_gpu.model.release import OLDEST
from nova_gpu.model.request import RemoteFxRequest
from nova_gpu.model.resource_names import REMOTEFX_CLASS

NO_SUCH_GPU = "no-such-gpu"
GPUS_IN_USE = "gpus-in-use"
TOO_FEW_GPUS = "too-few-gpus"
HELD = "held"
RESERVED = "reserved"
NO_CPU_CONTROLLER = "no-cpu-controller"
NUMA = "numa"
REFUSED = "refused"
REQUEST_GROUP = "request-group"
LIMIT_OF_CLASS = {"VCPU": "cpu", "PCPU": "pinned-cpu", "MEMORY_MB": "ram", "DISK_GB": "disk"}
_HYPERTHREADING = "HW_CPU_HYPERTHREADING"
# On a host whose service is enabled, only a change of a card puts this.
_DISABLED = "COMPUTE_STATUS_DISABLED"


@dataclass(frozen=True)
class Node:
    """A host, with what only Nova knows of it.

    `barred` is why it takes no server at all. `untracked` counts, by alias, the PCI devices in
    use that Placement does not know of. Until its `numa_load` is read, its NUMA nodes count as
    empty.
    """

    host: GpuHost
    barred: str | None = None
    zone: str | None = None
    max_units: Mapping[str, int] = field(default_factory=dict)
    untracked: Mapping[str, int] = field(default_factory=dict)
    numa_load: NumaLoad = field(default_factory=NumaLoad)


@dataclass(frozen=True)
class Fit:
    """How many servers of a flavor fit on a host, and the `limit` that stops the next.

    `free` has the free part of each card that the flavor names, and `unfit` why some are out,
    wholly or but for some `usable` virtual functions. `gpus` is what one server takes of them.
    """

    count: int
    limit: str
    detail: str
    gpus: float = 0.0
    free: Mapping[str, float] = field(default_factory=dict)
    unfit: Mapping[str, str] = field(default_factory=dict)
    usable: frozenset[str] = frozenset()

    @property
    def stranded(self) -> dict[str, float]:
        """By cause, the free GPUs that are left when every server that fits has started."""
        causes: dict[str, float] = {}
        left = -self.count * self.gpus
        for address, share in self.free.items():
            if address in self.unfit:
                causes[self.unfit[address]] = causes.get(self.unfit[address], 0) + share
            else:
                left += share
        causes[self.limit] = causes.get(self.limit, 0) + max(left, 0)
        return {cause: gpus for cause, gpus in causes.items() if gpus > 1e-6}


@dataclass
class _Source:
    """Slots that one want can take together: a provider's, or a card's where it has none."""

    card: CardFacts
    offer: Offer
    free: int
    provider: Provider | None = None


def count_fitting(node: Node, demand: FlavorNeeds, gpu_handles: frozenset[str]) -> Fit:
    """Return the flavor's fit on a host. Wants outside `gpu_handles` are for other devices."""
    wants = [want for want in demand.wants if want.handle in gpu_handles]
    if demand.remotefx is not None:
        cards = _remotefx(node.host, demand, demand.remotefx)
    else:
        cards = _cards(node, demand, wants)
    if cards.limit == NO_SUCH_GPU:
        return cards
    limits = [*_host_limits(node, demand, wants), (cards.count, cards.limit, cards.detail)]
    # A full host is short of everything, and then its GPUs are the plain reason.
    if not any(cards.free.values()):
        limits.reverse()
    elif cards.count and cards.limit != NUMA:
        limits.insert(0, limits.pop())
    count, limit, detail = min(limits, key=lambda limit: limit[0])
    if (cards.count, cards.limit) == (0, TOO_FEW_GPUS) and limit in LIMIT_OF_CLASS.values():
        # The server on the missing GPU has the missing RAM, so more RAM alone would not help.
        limit, detail = cards.limit, f"{cards.detail}; {detail}"
    return dataclasses.replace(cards, count=count, limit=limit, detail=detail)


def emptied(node: Node) -> Node:
    """Return the host with no server, and nothing else that changes from minute to minute."""
    host = dataclasses.replace(
        node.host,
        heartbeat=0,
        changer_heartbeat=0,
        traits=node.host.traits - {_DISABLED},
        providers={k: dataclasses.replace(p, used=0) for k, p in node.host.providers.items()},
        pooled_use={},
        stock={name: Stock(stock.capacity) for name, stock in node.host.stock.items()},
    )
    load = dataclasses.replace(node.numa_load, cells=())
    return dataclasses.replace(node, host=host, untracked={}, numa_load=load)


def at_its_best(node: Node) -> Node:
    """Return the host with no server, and with itself and all its cards in service."""
    host = emptied(node).host
    cards = {key: dataclasses.replace(card, state=State.OK) for key, card in host.cards.items()}
    return Node(dataclasses.replace(host, cards=cards), max_units=node.max_units)


def handles_of(hosts: Sequence[GpuHost]) -> frozenset[str]:
    """Return the classes and aliases that are GPUs', in any shape that a card may take."""
    offers = [o for host in hosts for card in host.cards.values() for o in possible_offers(card)]
    return frozenset(name for o in offers for name in (o.resource_class, o.alias) if name)


def free_shares(node: Node) -> dict[str, float]:
    """The free part of each card, in or out of service."""
    shares: dict[str, float] = {}
    for (address, _), (room, slots) in card_room(node).items():
        shares[address] = max(shares.get(address, 0.0), room / slots)
    for address, card in node.host.cards.items():
        if card.remotefx is not None:
            shares[address] = card.remotefx.available_mb / card.remotefx.total_mb
    return shares


def _host_limits(
    node: Node, demand: FlavorNeeds, wants: Sequence[Want]
) -> Iterator[tuple[int, str, str]]:
    host = node.host
    if node.barred:
        yield 0, node.barred, "the host takes no servers"
    elif _DISABLED in host.traits:
        yield 0, State.CHANGING.value, "nova-compute is restarting for a change of a card"
    if demand.constraints.hypervisors and host.hypervisor not in demand.constraints.hypervisors:
        yield 0, "gpu:hypervisor", f"the host runs {host.hypervisor.value}"
    if demand.cpu_control_specs and host.lacks_cpu_controller:
        spec = demand.cpu_control_specs[0]
        yield 0, NO_CPU_CONTROLLER, f"{spec} needs a CPU cgroup controller, and Nova finds none"
    if all(want.numbered for want in wants) and (trait := demand.traits.unmet(host.traits)):
        yield 0, "trait", f"the flavor's trait:{trait} rules the host out"
    # Nova asks again for shared CPUs, and then leaves the thread policy to the NUMA fit.
    fallback = None if "PCPU" in host.stock else demand.fallback
    if trait := _unmet_by_host(host, demand, by_threads=fallback is None):
        yield 0, "trait", f"the flavor's specs rule the host out by the trait {trait}"
    for name, amount in (demand.own if fallback is None else fallback).items():
        stock = host.stock.get(name)
        if stock is None and name == "DISK_GB":
            continue  # It is on shared storage.
        free, most = stock.free if stock else 0, node.max_units.get(name, amount)
        limit = LIMIT_OF_CLASS["PCPU" if fallback and name == "VCPU" else name]
        least = (demand.fallback or {}).get(name, amount)
        if least > most:
            yield 0, limit, f"needs {amount} {name}, one server may have {most}"
        yield (
            free // amount + free % amount // least,
            limit,
            f"needs {amount} {name}, {free % amount} left",
        )


def _unmet_by_host(host: GpuHost, demand: FlavorNeeds, by_threads: bool) -> str | None:
    release = host.nova_release or OLDEST
    required = {trait for trait, since in demand.implied_traits.items() if release >= since}
    policy = demand.cells[0].thread_policy if demand.cells and by_threads else None
    if policy == ("isolate" if _HYPERTHREADING in host.traits else "require"):
        return _HYPERTHREADING
    return demand.host_traits.unmet(host.traits) or Traits(frozenset(required)).unmet(host.traits)


def card_room(node: Node) -> dict[tuple[str, str], tuple[int, int]]:
    """The free slots and all the slots of each card and class, as the card itself counts."""
    host, room = node.host, {}
    pooled = Counter({**host.pooled_use, **node.untracked})
    for address, card in host.cards.items():
        for offer in card.offers:
            providers = host.providers_of(address, offer.resource_class)
            if not providers and _needs_provider(host, card):
                continue
            slots = min(offer.slots, sum(p.capacity for p in providers) or offer.slots)
            used = sum(provider.used for provider in providers)
            if not providers:
                key = offer.alias or offer.resource_class
                used = min(pooled[key], slots)
                pooled[key] -= used
            if slots:
                room[address, offer.resource_class] = max(slots - used, 0), slots
    return room


def _needs_provider(host: GpuHost, card: CardFacts) -> bool:
    """Nova's libvirt driver has one for each mdev parent, once it has read the card's settings."""
    return host.hypervisor is Hypervisor.KVM and card.mode in (Mode.MDEV, Mode.SRIOV_MDEV)


def _cards(node: Node, demand: FlavorNeeds, wants: Sequence[Want]) -> Fit:
    host, sizes = node.host, card_room(node)
    room = {key: free for key, (free, _) in sizes.items()}
    sources = [
        source
        for card in host.cards.values()
        for offer in card.offers
        if (card.address, offer.resource_class) in room
        for source in _sources(host, card, offer, room[card.address, offer.resource_class])
    ]
    free, unfit, gpus = {}, {}, 0.0
    usable: dict[Want, list[_Source]] = {}
    for want in wants:
        reached = [source for source in sources if want.reaches(source.card, source.offer)]
        if not reached:
            return Fit(0, NO_SUCH_GPU, f"no card offers {want.handle}")
        usable[want] = []
        for source in reached:
            left, slots = sizes[source.card.address, source.offer.resource_class]
            free[source.card.address] = left / slots
            reason = _why_unfit(source, want, demand, host)
            if reason is None:
                usable[want].append(source)
            else:
                unfit[source.card.address] = reason
        first = (usable[want] or reached)[0]
        gpus += want.slots / sizes[first.card.address, first.offer.resource_class][1]
    if not wants:
        return Fit(0, NO_SUCH_GPU, "no card offers what it asks for")
    blocking = _blocking(sources, unfit, host)
    if blocking:
        detail = f"Nova could hand over {blocking}, which is ruled out ({unfit[blocking]})"
        return Fit(0, unfit[blocking], detail, gpus, free, unfit)
    able = frozenset(source.card.address for each in usable.values() for source in each)
    has_cells = demand.cells and host.hypervisor is Hypervisor.KVM
    untouched = (_copies(usable), dict(room)) if has_cells else None
    count = 0
    while _take_one(wants, usable, room, demand.isolate):
        count += 1
    if untouched and (short := _numa_limit(node, demand, wants, *untouched, most=count)):
        return Fit(short[0], NUMA, short[1], gpus, free, unfit, able)
    spare = sum(room[key] for key in room if key[0] in free and key[0] not in unfit)
    ruled_out = Counter(reason for address, reason in unfit.items() if free[address])
    if ruled_out and not count:
        detail = ", ".join(f"{a} ({reason})" for a, reason in unfit.items() if free[a])
        return Fit(0, ruled_out.most_common(1)[0][0], f"ruled out: {detail}", gpus, free, unfit)
    detail = f"needs {sum(want.slots for want in wants)} GPU slots, {spare} left"
    return Fit(count, TOO_FEW_GPUS if spare else GPUS_IN_USE, detail, gpus, free, unfit, able)


def _numa_limit(
    node: Node,
    demand: FlavorNeeds,
    wants: Sequence[Want],
    usable: Mapping[Want, Sequence[_Source]],
    room: dict[tuple[str, str], int],
    most: int,
) -> tuple[int, str] | None:
    """Return how many servers the NUMA nodes hold and why no more, if that is under `most`."""
    cards = node.host.cards
    card_nodes = {card.numa_node for card in cards.values() if card.numa_node is not None}
    numa = NumaHost(node.host.numa_nodes, node.numa_load, card_nodes)
    # Nova keeps a guest without PCI devices away from them, and does not look at an mdev's node.
    attraction = 1 if any(want.by_alias for want in wants) else -1

    def take_devices(guest: frozenset[int]) -> bool:
        def distance(want: Want, source: _Source) -> int | None:
            policy = demand.pci_numa_policy or source.offer.numa_policy or DEFAULT_PCI_POLICY
            return numa.distance(policy, source.card.numa_node, guest) if want.by_alias else 0

        return _take_one(wants, usable, room, demand.isolate, distance)

    for count in range(most):
        preference: Counter[int | None] = Counter()
        for (address, _), free in room.items():
            preference[cards[address].numa_node] += attraction * free * cards[address].mode.is_pci
        if obstacle := numa.place(demand.cells, preference, take_devices):
            return count, obstacle
    return None


def _copies(usable: Mapping[Want, Sequence[_Source]]) -> dict[Want, list[_Source]]:
    """Return the sources anew. One that several wants share stays one."""
    copies = {
        id(source): dataclasses.replace(source) for each in usable.values() for source in each
    }
    return {want: [copies[id(source)] for source in each] for want, each in usable.items()}


def _sources(host: GpuHost, card: CardFacts, offer: Offer, free: int) -> list[_Source]:
    providers = host.providers_of(card.address, offer.resource_class)
    sources = [_Source(card, offer, max(p.capacity - p.used, 0), p) for p in providers]
    return sources or [_Source(card, offer, free)]


def _why_unfit(source: _Source, want: Want, demand: FlavorNeeds, host: GpuHost) -> str | None:
    reason = card_match.why_unfit(source.card, source.offer, demand.constraints)
    own = source.provider.traits if source.provider else host.traits
    if want.traits.unmet(own) or (not want.numbered and demand.traits.unmet(own | host.traits)):
        return reason or "trait"
    if want.beside_host and source.provider:
        return reason or REQUEST_GROUP
    return reason


def _blocking(sources: Sequence[_Source], unfit: Mapping[str, str], host: GpuHost) -> str | None:
    """Where the scheduler cannot pick the card, one unfit card closes the host."""
    for source in sources:
        unsteered = source.provider is None or host.hypervisor is Hypervisor.HYPERV
        if unsteered and source.card.address in unfit:
            return source.card.address
    return None


def _take_one(
    wants: Sequence[Want],
    usable: Mapping[Want, Sequence[_Source]],
    room: dict[tuple[str, str], int],
    isolate: bool,
    distance: Callable[[Want, _Source], int | None] = lambda *_: 0,
) -> bool:
    """Take one server's slots, from the nearest and then the fullest cards, or take nothing."""
    taken: list[tuple[_Source, Want]] = []

    def key(source: _Source) -> tuple[str, str]:
        return source.card.address, source.offer.resource_class

    def is_isolated(source: _Source) -> bool:
        return any(source is other and want.numbered for other, want in taken)

    for want in sorted(wants, key=lambda want: -want.slots):
        able = [
            source
            for source in usable[want]
            if min(source.free, room[key(source)]) >= want.slots
            and distance(want, source) is not None
            and not (isolate and want.numbered and source.provider and is_isolated(source))
        ]
        if not able:
            for source, earlier in taken:
                source.free += earlier.slots
                room[key(source)] += earlier.slots
            return False
        source = min(able, key=lambda source: (distance(want, source), room[key(source)]))
        source.free -= want.slots
        room[key(source)] -= want.slots
        taken.append((source, want))
    return True


def _remotefx(host: GpuHost, demand: FlavorNeeds, wanted: RemoteFxRequest) -> Fit:
    count, gpus, limit, free, unfit = 0, 0.0, "os:vram", {}, {}
    for address, card in host.cards.items():
        offer = card.offer(REMOTEFX_CLASS)
        if offer is None or card.remotefx is None:
            continue
        free[address] = card.remotefx.available_mb / card.remotefx.total_mb
        gpus = wanted.vram_mb / card.remotefx.total_mb
        if reason := card_match.why_unfit(card, offer, demand.constraints):
            unfit[address] = reason
        elif reason := remotefx.why_unfit(card.remotefx, wanted, card.remotefx.available_mb):
            limit = reason
        else:
            count += card.remotefx.available_mb // wanted.vram_mb
    if not free:
        return Fit(0, NO_SUCH_GPU, "no card offers RemoteFX")
    for address, reason in unfit.items():
        detail = f"Hyper-V could pick {address}, which is ruled out ({reason})"
        return Fit(0, reason, detail, gpus, free, unfit)
    detail = f"needs {wanted.monitors} x {wanted.resolution} with {wanted.vram_mb} MiB"
    return Fit(count, limit, detail, gpus, free)
