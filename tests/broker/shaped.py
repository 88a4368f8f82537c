"""The broker's world with one host of two cards, each cut in four or whole, and its changer."""

import dataclasses
from types import SimpleNamespace

from nova_gpu.capacity.fitting import Node
from nova_gpu.clients import cloud_state
from nova_gpu.errors import UsageError
from nova_gpu.model import floors
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import (
    CardFacts,
    ChangeStage,
    GpuHost,
    Offer,
    Provider,
    Shape,
    ShapeChange,
    State,
    Stock,
)
from tests.broker import lending, research

FIRST, SECOND = "0000:17:00.0", "0000:31:00.0"
OFFERS = {
    "4Q": Offer("VGPU", 4, 4096, "T4-4Q"),
    "16Q": Offer("CUSTOM_VGPU_T4_16Q", 1, 16384, "T4-16Q"),
}
SHAPES = tuple(Shape(name, Mode.MDEV, (offer,)) for name, offer in OFFERS.items())
_WHOLE = {"resources:CUSTOM_VGPU_T4_16Q": "1"}
FLAVORS = {
    **lending.FLAVORS,
    "whole": research.flavor("whole", 0, 4, **_WHOLE),
    "whole-batch": research.flavor("whole-batch", 0, 4, **_WHOLE, **{"gpu:priority": "harvest"}),
}


class Nova(research.Nova):
    """A change takes two minutes. `made` lists those that have been made."""

    def __init__(self, keystone, clock):
        super().__init__(keystone, clock)
        self.flavors = set(FLAVORS)
        self.shapes, self.changes = {FIRST: "4Q", SECOND: "4Q"}, {}
        self.host_of = {FIRST: "a", SECOND: "a"}
        self.made, self.has_changer, self.change_fails = [], True, False
        self.reported_at, self.change_s, self.is_up = None, 120, True

    def add(self, flavor="batch", *arguments, **facts):
        server_id = super().add("vgpu", *arguments, **facts)
        self.change(server_id, flavor=FLAVORS[flavor], extra_specs=FLAVORS[flavor]["extra_specs"])
        return server_id

    def flavor(self, name):
        if name not in FLAVORS:
            raise UsageError(f"there is no flavor {name!r}")
        facts = FLAVORS[name]
        return SimpleNamespace(id=name, name=name, to_dict=lambda: facts, **facts)

    def used(self, address):
        return sum(self.cards[server.id] == address for server in self.on(self.host_of[address]))

    def _is_changing(self, address):
        return address in self.changes and self.changes[address].stage is not ChangeStage.FAILED

    def _card_for(self, server):
        free = {
            address: offer.slots - self.used(address)
            for address, shape in self.shapes.items()
            if f"resources:{(offer := OFFERS[shape]).resource_class}" in server.extra_specs
            if not self._is_changing(address) and self.host_of[address] != server.node
        }
        name = next(key for key in server.extra_specs if key.startswith("resources:")).split(":")[1]
        is_harvest, now = "gpu:priority" in server.extra_specs, self._clock()
        key = floors.key_of(server.project_id, server.flavor["original_name"])
        floor = floors.binding(self.floors.get("a", ()), floors.HARVEST if is_harvest else key, now)
        bounds = [floor, self.holds.get("a") if is_harvest else None]
        if sum(free.values()) <= max(each.amounts.get(name, 0) if each else 0 for each in bounds):
            return None
        return min(filter(free.get, free), key=free.get)

    def _host_for(self, server):
        return None

    def settle(self):
        now = self._clock()
        for server in list(self.servers.values()):
            if server.task in ("scheduling", "unshelve") and (card := self._card_for(server)):
                self.cards[server.id] = card
                ran = {"has_run": True, "launched_at": now}
                self.change(server.id, status="ACTIVE", task=None, node=self.host_of[card], **ran)
            elif server.task == "live_migrate" and server.task not in self.broken:
                card = self.cards[server.id] = self._card_for(server) or self.cards[server.id]
                self.change(server.id, task=None, node=self.host_of[card])
        super().settle()
        for address, change in list(self.changes.items()) if self.has_changer else ():
            if change.stage is ChangeStage.ASKED and not self.used(address):
                self.changes[address] = ShapeChange(change.shape, ChangeStage.STARTED, now)
            elif change.stage is ChangeStage.STARTED and now - change.since >= self.change_s:
                self._finish(address, change.shape, now)

    def _finish(self, address, shape, now):
        assert not self.used(address)
        if self.change_fails:
            self.changes[address] = ShapeChange(
                shape, ChangeStage.FAILED, now, "the driver said no"
            )
        else:
            del self.changes[address]
            self.shapes[address] = shape
        self.made.append(shape)

    def ask_for_shape(self, host, address, shape, now):
        self.changes[address] = ShapeChange(shape, ChangeStage.ASKED, now)

    def withdraw_shape(self, host, address):
        change = self.changes.get(address)
        is_open = change is not None and change.stage is not ChangeStage.STARTED
        return is_open and bool(self.changes.pop(address))

    def _node(self, name):
        cards, providers = {}, {}
        for address in (each for each in self.shapes if self.host_of[each] == name):
            shape = self.shapes[address]
            offer = OFFERS[shape]
            cards[address] = CardFacts(
                address,
                "T4",
                mode=Mode.MDEV,
                offers=(offer,),
                state=State.CHANGING if self._is_changing(address) else State.OK,
                shapes=SHAPES,
                shape=shape,
                change=self.changes.get(address),
            )
            used = self.used(address)
            providers[address] = Provider(address, address, offer.resource_class, offer.slots, used)
        stock = {"VCPU": Stock(64, 4 * len(self.on(name))), "MEMORY_MB": Stock(2**30)}
        heartbeat = (self.reported_at or self._clock()) if self.has_changer else 0
        host = GpuHost(
            name, name, cards=cards, providers=providers, stock=stock, changer_heartbeat=heartbeat
        )
        hypervisor = SimpleNamespace(state="up" if self.is_up else "down", status="enabled")
        return Node(*cloud_state.standing(host, hypervisor, self._clock()))

    def survey(self):
        demands = [cloud_state.demand_of(each) for each in FLAVORS.values()]
        flavors, published = list(map(self.flavor, FLAVORS)), (dict(self.holds), dict(self.floors))
        nodes = [self._node(name) for name in sorted(set(self.host_of.values()))]
        return cloud_state.CloudState(nodes, {}, flavors, demands, [], *published)

    def allocations(self, server_id):
        if not self.servers[server_id].node:
            return {}
        address = self.cards[server_id]
        slot = {OFFERS[self.shapes[address]].resource_class: 1}
        return {self.host_of[address]: {"VCPU": 4}, address: slot}

    def card_troubles(self, servers):
        return {}


class Shaped(research.Research):
    def __init__(self, broker):
        nova = Nova(broker.keystone, broker.db.clock)
        lending.World.__init__(self, dataclasses.replace(broker, nova=nova, supply=nova))

    def minutes(self, count):
        self.run(1)
        self.wait(count, 1)

    @property
    def shapes(self):
        return sorted(self.nova.shapes.values())
