"""Nova's own host states and handlers around our filter and weigher, over a given snapshot."""

import itertools
import time
import types

from nova import objects
from nova.scheduler import filters, host_manager, weights
from nova.scheduler.weights import ram

from nova_gpu.model.card import Hypervisor, Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, State
from nova_gpu.placement.snapshot import Snapshot
from nova_gpu.scheduler.filter import GpuFilter
from nova_gpu.scheduler.weigher import GpuWeigher

objects.register_all()

VGPU = {"resources:VGPU": "1"}


def card(used=0, slots=4, vfs=0, model="T4", numa_node=0, state=State.OK, **facts):
    """With `vfs`, Nova has that many providers of one slot for it."""
    facts.setdefault("mode", Mode.SRIOV_MDEV if vfs else Mode.MDEV)
    facts.setdefault("offers", (Offer("VGPU", slots, 4096, f"{model}-4Q"),))
    loads = [(1, int(n < used)) for n in range(vfs)] or [(slots, used)]
    return dict(facts, model=model, numa_node=numa_node, state=state), loads


def gpu_host(name, *cards, hypervisor=Hypervisor.KVM, in_placement=True, **more):
    facts, providers = {}, {}
    for index, (fields, loads) in enumerate(cards):
        address = f"0000:0{index}:00.0"
        facts[address] = CardFacts(address, **fields)
        for number, (capacity, used) in enumerate(loads if in_placement else ()):
            uuid = f"{name}/{index}/{number}"
            kind = facts[address].offers[0].resource_class
            providers[uuid] = Provider(uuid, address, kind, capacity, used)
    more.setdefault("heartbeat", time.time())
    return GpuHost(name, name, hypervisor, cards=facts, providers=providers, **more)


def host_state(host, gpus=1, pools=None, free_ram_mb=1024):
    """With the candidates that Placement would give."""
    state = host_manager.HostState(host.name, host.name, "cell")
    state.uuid, state.free_ram_mb = host.uuid, free_ram_mb
    state.hypervisor_type = {"kvm": "QEMU"}.get(host.hypervisor.value, host.hypervisor.value)
    if pools is not None:
        state.pci_stats = types.SimpleNamespace(pools=pools, apply_requests=lambda *_: None)
    free = [p for p in host.providers.values() if p.used < p.capacity]
    state.allocation_candidates = [
        {
            "allocations": {
                host.uuid: {"resources": {"VCPU": 1}},
                **{p.uuid: {"resources": {p.resource_class: 1}} for p in chosen},
            },
            "mappings": {f"group-{n}": [p.uuid] for n, p in enumerate(chosen)},
        }
        for chosen in itertools.permutations(free, gpus if host.providers else 0)
    ]
    return state


def request(specs=VGPU, alias=None, **fields):
    flavor = objects.Flavor(
        name="f", extra_specs=dict(specs), vcpus=1, memory_mb=1, root_gb=0, ephemeral_gb=0
    )
    ids = [{"vendor_id": "10de", "product_id": "25b6"}]
    pci = [objects.InstancePCIRequest(alias_name=alias, count=1, spec=ids)] if alias else []
    defaults = {
        "instance_uuid": "00000000-0000-4000-8000-000000000000",
        "num_instances": 1,
        "scheduler_hints": {},
        "instance_group": None,
        "numa_topology": None,
        "requested_resources": [],
        "pci_requests": objects.InstancePCIRequests(requests=pci),
    }
    return objects.RequestSpec(flavor=flavor, **{**defaults, **fields})


class Scheduler:
    def __init__(self, *hosts):
        self.hosts = hosts
        self.failure = None
        self.holds, self.floors = {}, {}
        self.unreadable = {}
        self.readings = 0
        self.on_reading = lambda: None
        self.filter = GpuFilter(self._read)

    def _read(self):
        if self.failure:
            raise self.failure
        snapshot = Snapshot(
            {host.uuid: host for host in self.hosts}, self.unreadable, self.holds, self.floors
        )
        self.readings += 1
        self.on_reading()
        return snapshot

    def rank(self, spec=None, states=None):
        """What Nova would try to claim, in order."""
        spec = spec or request()
        states = [host_state(host) for host in self.hosts] if states is None else states
        passed = filters.HostFilterHandler().get_filtered_objects([self.filter], states, spec)
        weighers = [ram.RAMWeigher(), GpuWeigher()]
        weighed = weights.HostWeightHandler().get_weighed_objects(weighers, passed, spec)
        return [each.obj for each in weighed]

    def tries(self, spec=None, states=None):
        return [place(state) for state in self.rank(spec, states)]

    def create(self, count, spec=None, states=None):
        """Go round as Nova does for a multi-create, with Placement refusing a full provider."""
        room = {p.uuid: p.capacity - p.used for h in self.hosts for p in h.providers.values()}
        spec = spec or request()
        spec.num_instances = count
        places = []
        while len(places) < count and (states := self.rank(spec, states)):
            # Nova would not have passed on a host for which Placement has no candidate.
            offered = (state for state in states if state.allocation_candidates)
            claimed = next((s for s in offered if all(room[p] for p in _providers(s))), None)
            if claimed is None:
                break
            room.update((provider, room[provider] - 1) for provider in _providers(claimed))
            places.append(place(claimed))
            claimed.consume_from_request(spec)
        return places


def place(state):
    """The cards of the first candidate as `host/index`, or else the host."""
    return "+".join(sorted(uuid.rpartition("/")[0] for uuid in _providers(state))) or state.host


def _providers(state):
    return [uuid for uuid in state.allocation_candidates[0]["allocations"] if "/" in uuid]
