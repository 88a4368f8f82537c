"""Our count of a flavor beside Nova's own. ORACLE_CASES says how many cases to run."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from nova import exception

from nova_gpu.agent import numa
from nova_gpu.capacity import outlook
from nova_gpu.capacity.fitting import Node
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.capacity.numa_fit import with_numa_policies
from nova_gpu.clients import cloud_state
from nova_gpu.doctor import flavors as doctor
from nova_gpu.doctor import settings
from nova_gpu.doctor.audit import Audit
from nova_gpu.doctor.finding import Severity
from nova_gpu.layout import conf_files
from nova_gpu.model.card import Hypervisor, Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, Stock
from nova_gpu.model.flavor import Flavor, HostSize, Size
from nova_gpu.model.numa import NumaLoad
from nova_gpu.model.release import NEWEST
from nova_gpu.operations.flavor_design import design
from nova_gpu.operations.numa_load import placed_cells
from nova_gpu.placement import numa_schema, schema
from nova_gpu.planner.room import flavor_capacities
from tests.doctor.rig import alias, pci
from tests.fakes.numa import even_cells, write_sysfs
from tests.oracle import flavors, nova_boots
from tests.oracle.flavors import ALIAS, ALIAS_CLASS, Case, Host
from tests.oracle.nova_boots import Compute, Refused, Request
from tests.support import shared

CASES = int(os.environ.get("ORACLE_CASES", "125"))


def conf_of(text):
    return conf_files.Conf([conf_files.parse(Path("nova.conf"), text)])


class Ours:
    """Our view of a case's host: what its agent publishes, with what Nova's APIs say of it."""

    def __init__(self, case, alias_name):
        self.case, self.alias = case, nova_boots.alias_of(case, alias_name)
        lines = (
            f"[{section}]\n{name} = {each}\n"
            for (section, name), value in case.host.options.items()
            for each in (value if isinstance(value, list) else [value])
        )
        with tempfile.TemporaryDirectory() as root:
            write_sysfs(Path(root), case.host.cells)
            nodes = numa.read_nodes(Path(root), conf_of("".join(lines)))
        record = schema.encode_host(Hypervisor.KVM, 0, numa_nodes=nodes)
        self.numa_nodes = numa_schema.decode_nodes(record.numbers)
        self.cells = []

    def demand(self, flavor, from_volume=False):
        facts = {"name": flavor.name, "vcpus": flavor.size.vcpus, "ram": flavor.size.ram_mb}
        facts |= {"disk": flavor.size.disk_gb, "ephemeral": flavor.ephemeral_gb}
        facts |= {"swap": flavor.swap_mb or "", "extra_specs": flavor.extra_specs}
        return cloud_state.demand_of(facts, from_volume)

    def booted(self, flavor, topology):
        self.cells += placed_cells(self.demand(flavor).cells, topology)

    def node(self, compute):
        host, cards, providers = self.case.host, [], []
        free = {pool["address"] for pool in compute.pci.pools if pool["count"]}
        whole = Offer(ALIAS_CLASS, 1, alias=self.alias["name"])
        for index, node in enumerate(host.whole_cards):
            card = CardFacts(
                f"0000:1{index}:00.0", **nova_boots.IDS, numa_node=node, offers=(whole,)
            )
            cards.append(with_numa_policies(card, [self.alias]))
            providers.append(
                Provider(card.address, card.address, ALIAS_CLASS, 1, index not in free)
            )
        slots = nova_boots.VGPUS_A_CARD
        for index, (node, left) in enumerate(zip(host.mdev_cards, compute.vgpus)):
            address, offers = f"0000:2{index}:00.0", (Offer("VGPU", slots),)
            cards.append(CardFacts(address, mode=Mode.MDEV, numa_node=node, offers=offers))
            providers.append(Provider(address, address, "VGPU", slots, slots - left))
        published = GpuHost(
            "uuid",
            "host",
            cards={card.address: schema.decode_card(schema.encode_card(card)) for card in cards},
            providers={provider.uuid: provider for provider in providers},
            stock={name: Stock(n, compute.used[name]) for name, n in compute.capacity.items()},
            traits=frozenset(compute.traits),
            numa_nodes=self.numa_nodes,
            nova_release=NEWEST,
        )
        load = NumaLoad(tuple(self.cells), host.cpu_ratio, host.ram_ratio)
        return Node(published, max_units=compute.max_units, numa_load=load)

    def count(self, demand, compute):
        return flavor_capacities([demand], [self.node(compute)])[0].can_start

    def errors(self, compute):
        text = f"[filter_scheduler]\npci_in_placement = {self.case.pci_in_placement}\n"
        found, _ = settings.read(conf_of(text + pci(alias(**self.alias))), 34)
        flavor = self.case.flavor
        if self.case.from_volume:
            flavor = replace(flavor, size=replace(flavor.size, disk_gb=0))
        audit = Audit(nodes=[self.node(compute)], flavors=[flavor])
        findings = doctor.check(audit, found, True, {})
        return [each.message for each in findings if each.severity is Severity.ERROR]


def compare(case, alias_name=ALIAS):
    """Assert that we say what Nova says, and return that: `refused`, or how many servers boot."""
    with nova_boots.configured(case, alias_name):
        compute, ours = Compute(case.host), Ours(case, alias_name)
        demand, errors = ours.demand(case.flavor, case.from_volume), ours.errors(compute)
        has_gpus = any(want.by_alias or want.handle == "VGPU" for want in demand.wants)
        try:
            request = Request(case.flavor, case.from_volume)
        except Refused as refusal:
            assert errors or (demand.refusal and not has_gpus), f"Nova refuses it: {refusal}"
            return "refused"
        assert not demand.refusal
        classes = outlook.alias_classes([ours.node(compute).host]) if case.pci_in_placement else {}
        assert outlook.resources(demand, classes) == request.resources
        assert bool(demand.cells) == bool(request.topology)
        if not has_gpus:
            assert not errors
            return "no GPU"
        assert bool(errors) == (Compute(case.host).boot(request) is None), f"doctor: {errors}"
        try:
            return _compare_counts(case, ours, compute, demand, request)
        except exception.CPUPinningInvalid:
            # With isolated threads it can give an emulator half of a core that is in use.
            return "Nova fails on its own choice"


def _compare_counts(case, ours, compute, demand, request):
    for flavor in case.neighbours:
        try:
            topology = compute.boot(Request(flavor))
        except Refused:
            continue
        if topology:
            ours.booted(flavor, topology)
    counts = [ours.count(demand, compute)]
    while topology := compute.boot(request):
        ours.booted(case.flavor, topology)
        counts.append(ours.count(demand, compute))
    assert counts == list(reversed(range(len(counts)))), "we counted these as the host filled"
    return counts[0]


def test_generated_flavors_are_judged_as_nova_judges_them():
    outcomes, disagreements = set(), []
    for number in range(CASES):
        try:
            outcomes.add(compare(flavors.case(number)))
        except AssertionError as error:
            disagreements.append(f"case {number}: {error}")
    assert not disagreements, "\n".join(disagreements[:20])
    assert CASES < 100 or outcomes >= {"refused", 0, 1, 2, 3}


def designed_for(case):
    """Return the flavors that a sync makes for a pinned host, and how many of each fill it."""
    compute = Compute(case.host)
    host = Ours(case, ALIAS).node(compute).host
    size = HostSize(compute.capacity["PCPU"], compute.max_units["MEMORY_MB"], None, pinned=True)
    whole = {address: card for address, card in host.cards.items() if card.mode.is_pci}
    found, _ = design([replace(host, cards=whole)], {host.uuid: size}, {}, disk_gb=1)
    return [(each, len(whole) // len(wants_of(each.extra_specs))) for each in found]


@pytest.mark.parametrize("number", range(max(CASES // 25, 1)))
def test_designed_flavors_fill_the_cards_of_a_pinned_host(number):
    case = flavors.pinned_case(number)
    with nova_boots.configured(case):
        for flavor, count in designed_for(case):
            compute, request = Compute(case.host), Request(flavor)
            assert all(compute.boot(request) for _ in range(count)), flavor


def real_flavors(path):
    """Yield the flavors of a file of himlarcli's: any mapping with `vcpus` is one."""
    document = yaml.safe_load(path.read_text())
    # In one file the flavors have slipped in among the properties.
    entries = {**document, **document["properties"]}
    groups = [entries, *(each for each in entries.values() if isinstance(each, dict))]
    specs = {k: str(v) for k, v in document["properties"].items() if ":" in k}
    sizes = {k: v for g in groups for k, v in g.items() if isinstance(v, dict) and "vcpus" in v}
    for name, size in sizes.items():
        yield Flavor(name, Size(size["vcpus"], size["ram"], size["disk"]), specs)


@pytest.mark.parametrize("card_nodes", [[0, 0, 0, 0], [0, 0, 1, 1]])
def test_real_flavors_are_judged_as_nova_judges_them(card_nodes, monkeypatch):
    monkeypatch.setattr(nova_boots, "DISK_GB", 8000)
    traits = frozenset({"CUSTOM_NREC_VGPU_L40S_24G"})
    host = Host(even_cells(2, 32, 1, 384 * 1024), {}, card_nodes, [0, 1], traits=traits)
    counts = {}
    for path in sorted(shared("captures/flavors").glob("*.yaml")):
        found = list(real_flavors(path))
        assert found, path
        for flavor in found:
            name = flavor.extra_specs.get("pci_passthrough:alias", ALIAS).partition(":")[0]
            counts[flavor.name] = compare(Case(flavor, host), name)
    # This one wants its four cards on its one node.
    assert counts.pop("gr1.h200.nvl.7xlarge") == (0 if 1 in card_nodes else 1)
    assert all(count > 0 for count in counts.values())
