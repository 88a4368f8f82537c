"""Checks of the GPU flavors against an empty cloud."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Iterator, Mapping, Sequence

from nova_gpu.capacity import fitting, refusals
from nova_gpu.capacity.fitting import FlavorNeeds, Node
from nova_gpu.capacity.flavor_wants import Want, aliases_of
from nova_gpu.capacity.numa_fit import with_numa_policies
from nova_gpu.capacity.remedies import remedy
from nova_gpu.capacity.request_groups import groups_of
from nova_gpu.capacity.shaped_hosts import in_each_shape
from nova_gpu.clients import cloud_state
from nova_gpu.doctor import addressing
from nova_gpu.doctor.audit import Audit
from nova_gpu.doctor.finding import Code, Finding, Severity, error, some, warning
from nova_gpu.doctor.settings import NovaSettings
from nova_gpu.errors import ExtraSpecError
from nova_gpu.layout import matching
from nova_gpu.model.card import Hypervisor, Mode
from nova_gpu.model.cloud import CardFacts, Offer, State
from nova_gpu.model.flavor import Flavor
from nova_gpu.model.request import valid_constraints
from nova_gpu.model.resource_names import GPU_CLASSES

_PASSING = (State.SICK, State.CORDONED, State.CHANGING)


def check(
    audit: Audit, settings: NovaSettings, is_controller: bool, windows: Mapping[str, int]
) -> Iterator[Finding]:
    """Report flavors that cannot work. `windows` are cards' address space, by `vendor:product`."""
    nodes = [
        _emptied(dataclasses.replace(node, host=host))
        for node in audit.nodes
        for host in in_each_shape(node.host)
    ]
    handles = fitting.handles_of([node.host for node in nodes])
    defined = {alias.name for alias in settings.aliases}
    for flavor in audit.flavors:
        problems: list[ExtraSpecError] = []
        constraints = valid_constraints(flavor.extra_specs, problems.append)
        try:
            demand = fitting.demand_of(flavor)
        except ExtraSpecError as problem:
            problems.append(problem)
            demand = None
        for each in problems:
            yield warning(Code.FLAVOR_INVALID, f"flavor {flavor.name}: {each}", "correct the spec")
        if demand is None:
            continue
        describes_card = dataclasses.replace(constraints, invalid=()).limits_cards
        if describes_card and not demand.wants and demand.remotefx is None:
            yield warning(
                Code.FLAVOR_INVALID,
                f"flavor {flavor.name} describes a card and asks for no GPU, so it finds no host",
                "give it a resources: or pci_passthrough:alias spec, or remove its gpu: specs",
            )
        unknown = [name for name, _ in aliases_of(flavor.extra_specs) if name not in defined]
        named = _under_its_aliases(nodes, demand, settings)
        known = handles | fitting.handles_of([node.host for node in named])
        gpus = known | {alias.name for alias in settings.aliases if alias.may_be_gpu}
        is_gpu = cloud_state.asks_for_gpus(demand, gpus)
        yield from _ignored_specs(flavor, is_gpu)
        # An alias that no file defines may well be a GPU's.
        refusal = refusals.why_refused(flavor, settings.pci_in_placement)
        if refusal and (is_gpu or unknown):
            message = f"Nova refuses flavor {flavor.name}: {refusal}"
            yield error(Code.FLAVOR_NEVER_STARTS, message, remedy(fitting.REFUSED))
            continue
        if unknown and is_controller and defined:
            yield error(
                Code.FLAVOR_NEVER_STARTS,
                f"flavor {flavor.name} asks for alias {unknown[0]}, which no file defines",
                "correct the flavor, or give nova-api the alias",
            )
            continue
        if is_gpu and demand.cells and settings.lacks_numa_filter:
            yield warning(
                Code.FILTER_MISSING,
                f"flavor {flavor.name} has a NUMA topology, and the scheduler lacks "
                "NUMATopologyFilter, so its servers are sent to hosts that then refuse them",
                "add that filter to enabled_filters, after GpuFilter",
            )
        if is_gpu:
            yield from _never_starts(demand, named, known, audit)
            yield from _address_space(flavor, demand, named, settings, windows)


def _ignored_specs(flavor: Flavor, is_gpu: bool) -> Iterator[Finding]:
    """Report the `resources` and `trait` specs without effect, of a flavor meant for GPUs."""
    keys = [key for group in groups_of(flavor.extra_specs).values() for key in group.ignored]
    names = (key.partition(":")[2].upper() for key in keys)
    if is_gpu or any(name.startswith(GPU_CLASSES) for name in names):
        for key in keys:
            yield warning(
                Code.FLAVOR_INVALID,
                f"flavor {flavor.name}: Nova ignores {key}={flavor.extra_specs[key]!r}",
                "a resource needs a standard or CUSTOM_ class in capitals and a whole number, and "
                "a trait the value required or forbidden",
            )


def _emptied(node: Node) -> Node:
    """Return the node with no server, and with its sick, cordoned and changing cards in service."""
    node = fitting.emptied(node)
    host = node.host
    cards = {
        address: dataclasses.replace(
            card,
            state=State.OK if card.state in _PASSING else card.state,
            remotefx=card.remotefx
            and dataclasses.replace(card.remotefx, available_mb=card.remotefx.total_mb),
        )
        for address, card in host.cards.items()
    }
    return dataclasses.replace(node, host=dataclasses.replace(host, cards=cards), barred=None)


def _under_its_aliases(
    nodes: Sequence[Node], demand: FlavorNeeds, settings: NovaSettings
) -> Sequence[Node]:
    """Return the nodes with the flavor's aliases on their cards. An agent reports only one."""
    asked = {want.handle for want in demand.wants if want.by_alias}
    aliases = [alias for alias in settings.aliases if alias.name in asked]

    def renamed(card: CardFacts, offer: Offer) -> Offer:
        for alias in aliases if card.mode.is_pci and offer.alias not in asked else ():
            fields, ids = alias.fields, (card.vendor_id, card.product_id)
            if "resource_class" in fields:
                fits = matching.resource_class(fields, *ids) == offer.resource_class
            else:
                is_vf = fields.get("device_type") == "type-VF"
                # A VF's product id is not reported, and may differ from its card's.
                fits = is_vf != (card.mode is Mode.PASSTHROUGH) and (
                    matching.ids_of(fields)[0] == ids[0]
                    if is_vf
                    else matching.ids_match(fields, *ids)
                )
            if fits:
                return dataclasses.replace(offer, alias=alias.name)
        return offer

    def of_node(node: Node) -> Node:
        cards = {
            address: with_numa_policies(
                dataclasses.replace(card, offers=tuple(renamed(card, o) for o in card.offers)),
                [alias.fields for alias in aliases],
            )
            for address, card in node.host.cards.items()
        }
        return dataclasses.replace(node, host=dataclasses.replace(node.host, cards=cards))

    return [of_node(node) for node in nodes] if aliases else nodes


def _never_starts(
    demand: FlavorNeeds, nodes: Sequence[Node], handles: frozenset[str], audit: Audit
) -> Iterator[Finding]:
    asked = {w.handle for w in demand.wants if cloud_state.asks_for_gpus(_only(demand, w), handles)}
    fits = [fitting.count_fitting(node, demand, handles | asked) for node in nodes]
    if any(fit.count for fit in fits):
        yield from _fails_on_some(demand, nodes, handles | asked)
        return
    by_alias = any(want.by_alias for want in demand.wants) or demand.remotefx is not None
    for want in demand.wants:
        totals = [n for stock in audit.unreported.values() for n in stock.get(want.handle, ())]
        if totals and max(totals) < want.slots and not nodes:
            yield error(
                Code.FLAVOR_NEVER_STARTS,
                f"flavor {demand.name} asks one provider for {want.slots} {want.handle}, and none "
                f"has more than {max(totals)}",
                "ask for each in a numbered group, as resources1 and resources2",
            )
            return
        if totals or want.handle in audit.stocked:
            return  # A host without an agent may take it.
    if by_alias and (not nodes or audit.unreported):
        return
    nearest = [fit for fit in fits if fit.limit != fitting.NO_SUCH_GPU] or fits
    limit = Counter(fit.limit for fit in nearest).most_common(1)[0][0] if fits else None
    detail = next((fit.detail for fit in nearest if fit.limit == limit), "no host has that class")
    # A host without an agent shows nothing of PCI devices that are not in Placement.
    unseen = by_alias and len(audit.tracked) > len(audit.nodes)
    yield Finding(
        Code.FLAVOR_NEVER_STARTS,
        Severity.WARNING if unseen else Severity.ERROR,
        f"flavor {demand.name} fits no host{' with an agent' if unseen else ''}, even an empty "
        f"one: {detail}",
        _REMEDIES.get(limit or "") or remedy(limit or fitting.NO_SUCH_GPU),
    )


def _fails_on_some(
    demand: FlavorNeeds, nodes: Sequence[Node], handles: frozenset[str]
) -> Iterator[Finding]:
    """Report the hosts that the scheduler would choose, and on which the boot would then fail."""
    plain = dataclasses.replace(demand, cpu_control_specs=())
    lacking = [n for n in nodes if demand.cpu_control_specs and n.host.lacks_cpu_controller]
    failing = [
        node.host.name for node in lacking if fitting.count_fitting(node, plain, handles).count
    ]
    if failing:
        yield error(
            Code.FLAVOR_FAILS_ON_HOST,
            f"flavor {demand.name} has {demand.cpu_control_specs[0]}, so it fails to boot on "
            f"{some(failing)}, where Nova finds no CPU cgroup controller",
            remedy(fitting.NO_CPU_CONTROLLER),
        )


_REMEDIES = {
    **dict.fromkeys(fitting.LIMIT_OF_CLASS.values(), "make the flavor smaller"),
    fitting.TOO_FEW_GPUS: "ask for fewer GPUs, or for each vGPU in a numbered group",
    fitting.NUMA: f"{remedy(fitting.NUMA)}; it may boot as it is from an image that sets "
    "hw_numa_nodes or hw_pci_numa_affinity_policy",
}


def _only(demand: FlavorNeeds, want: Want) -> FlavorNeeds:
    return dataclasses.replace(demand, wants=[want], remotefx=None)


def _address_space(
    flavor: Flavor,
    demand: FlavorNeeds,
    nodes: Sequence[Node],
    settings: NovaSettings,
    windows: Mapping[str, int],
) -> Iterator[Finding]:
    specs = flavor.extra_specs
    mode, bits = specs.get("hw:maxphysaddr_mode"), str(specs.get("hw:maxphysaddr_bits", ""))
    stated = int(bits) if mode and bits.isascii() and bits.isdigit() and len(bits) < 4 else None
    if stated is None and (mode == "passthrough" or settings.host_address_bits):
        return
    whole = [
        (card, offer)
        for node in nodes
        if node.host.hypervisor is Hypervisor.KVM
        for card in node.host.cards.values()
        for offer in card.offers
        if card.mode is Mode.PASSTHROUGH
    ]
    least, likely = [], []
    for want in demand.wants:
        for card in [card for card, offer in whole if want.reaches(card, offer)][:1]:
            read = windows.get(f"{card.vendor_id}:{card.product_id}")
            bar = addressing.likely_bar(card.memory_mb) if card.memory_mb else 0
            least.append(read or bar)
            likely.append(read or 2 * bar)
    width, ram_mb = stated or addressing.DEFAULT_BITS, flavor.size.ram_mb
    needed = addressing.bits_needed(ram_mb, likely)
    if any(likely) and needed > width:
        certain = addressing.bits_needed(ram_mb, least) > width
        yield Finding(
            Code.BARS_TOO_LARGE,
            Severity.INFO if not certain else Severity.ERROR if stated else Severity.WARNING,
            f"flavor {flavor.name} {'needs' if certain else 'may need'} {needed} address bits for "
            f"{ram_mb} MiB of RAM and the BARs of {len(likely)} card(s), and "
            f"{'sets' if stated else 'by default gets'} {width}; its guests would miss some cards",
            f"set hw:maxphysaddr_bits to {needed} or more" if stated else addressing.REMEDY,
        )
