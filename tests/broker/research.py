"""The broker's world with two hosts of whole cards, whose scheduler honours holds and floors."""

import dataclasses
from collections import Counter
from types import SimpleNamespace

from nova_gpu.broker.identity import Caller
from nova_gpu.capacity.fitting import Node
from nova_gpu.clients import cloud_state
from nova_gpu.errors import UsageError
from nova_gpu.model import floors
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, State, Stock
from nova_gpu.model.times import timestamp
from nova_gpu.placement.holds import LIFE_S, Hold
from tests.broker import lending

CARDS, CPUS = 4, 20
HOUR = 3600


def flavor(name, cards, vcpus, **specs):
    groups = {f"resources{n}:VGPU": "1" for n in range(1, cards + 1)}
    facts = {"vcpus": vcpus, "ram": 1024, "disk": 0, "ephemeral": 0}
    return {"original_name": name, **facts, "extra_specs": {**groups, **specs}}


FLAVORS = {
    **lending.FLAVORS,
    "large": flavor("large", 4, 16, group_policy="none"),
    "hungry": flavor("hungry", 1, 12),
    "secret": flavor("secret", 1, 4),
    "scratch": {**flavor("scratch", 1, 4), "ephemeral": 20},
    "disk": flavor("disk", 0, 1, **{"pci_passthrough:alias": "nvme:1"}),
    "plain": flavor("plain", 0, 8),
}


def member(project):
    return Caller(f"{project}-user", project, project, ("member",), f"{project}-user", member=True)


def cards_of(server):
    return sum(key.endswith(":VGPU") for key in server.extra_specs)


class Nova(lending.Nova):
    def __init__(self, keystone, clock):
        super().__init__(keystone, clock)
        self.hosts, self.broken_cards = ["a", "b"], set()
        self.holds, self.floors, self.cards = {}, {}, {}
        self.flavors = set(FLAVORS)

    def add(self, flavor="batch", *arguments, **facts):
        own = {"flavor": FLAVORS[flavor], "extra_specs": FLAVORS[flavor]["extra_specs"]}
        server_id = super().add("vgpu", *arguments, **facts)
        self.change(server_id, **own)
        return server_id

    def on(self, host):
        return [server for server in self.servers.values() if server.node == host]

    def free_cards(self, host):
        taken = {card for server in self.on(host) for card in self.cards[server.id]}
        return sorted({(host, n) for n in range(CARDS)} - taken - self.broken_cards)

    def _host_for(self, server):
        takes = {"VGPU": cards_of(server), "VCPU": server.flavor["vcpus"]}
        is_harvest, now = "gpu:priority" in server.extra_specs, self._clock()
        key = floors.key_of(server.project_id, server.flavor["original_name"])
        for host in self.hosts:
            cpus = CPUS - sum(each.flavor["vcpus"] for each in self.on(host))
            free = {"VGPU": len(self.free_cards(host)), "VCPU": cpus}
            floor = floors.binding(
                self.floors.get(host, ()), floors.HARVEST if is_harvest else key, now
            )
            hold = self.holds.get(host) if is_harvest else None
            kept = Counter(floor and floor.amounts) | Counter(
                hold.amounts if hold and hold.until > now else {}
            )
            if all(free[name] - n >= kept[name] for name, n in takes.items() if n):
                return host
        return None

    def settle(self):
        for server in list(self.servers.values()):
            if server.task in ("scheduling", "unshelve") and (host := self._host_for(server)):
                self.cards[server.id] = self.free_cards(host)[: cards_of(server)]
                ran = {"has_run": True, "launched_at": self._clock()}
                self.change(server.id, status="ACTIVE", task=None, node=host, **ran)
            elif server.task == "scheduling":
                self.change(server.id, status="ERROR", task=None, fault="No valid host was found.")
            elif server.task == "shelve":
                self.change(server.id, status="SHELVED_OFFLOADED", task=None, node=None)
            elif server.task in ("delete", "force_delete"):
                self.remove(server.id)
            elif server.task:
                self.change(server.id, task=None)

    def flavor(self, name):
        if name not in FLAVORS:
            raise UsageError(f"there is no flavor {name!r}")
        return SimpleNamespace(id=name, name=name, to_dict=lambda: FLAVORS[name], **FLAVORS[name])

    def may_use(self, flavor, project_id):
        return flavor.name != "secret"

    def _host(self, name):
        cards, providers = {}, {}
        for number in range(CARDS):
            address, card = f"0000:1{number}:00.0", (name, number)
            state = State.SICK if card in self.broken_cards else State.OK
            offers = (Offer("VGPU", 1, 16384, "T4-16Q"),)
            cards[address] = CardFacts(address, "T4", mode=Mode.MDEV, offers=offers, state=state)
            used = sum(card in self.cards[server.id] for server in self.on(name))
            providers[str(card)] = Provider(str(card), address, "VGPU", 1, used)
        cpus = sum(server.flavor["vcpus"] for server in self.on(name))
        stock = {"VCPU": Stock(CPUS, cpus), "MEMORY_MB": Stock(2**30)}
        return GpuHost(name, name, cards=cards, providers=providers, stock=stock)

    def survey(self):
        self._call("survey")
        nodes = [Node(self._host(name)) for name in self.hosts]
        demands = [
            cloud_state.demand_of(each)
            for name, each in FLAVORS.items()
            if name not in ("plain", "disk")
        ]
        flavors, published = list(map(self.flavor, FLAVORS)), (dict(self.holds), dict(self.floors))
        return cloud_state.CloudState(nodes, {}, flavors, demands, [], *published)

    def allocations(self, server_id):
        server = self.servers[server_id]
        cards = {str(card): {"VGPU": 1} for card in self.cards[server_id]}
        return {server.node: {"VCPU": server.flavor["vcpus"]}, **cards} if server.node else {}

    def card_troubles(self, servers):
        return {s.id: "sick" for s in servers if self.broken_cards & {*self.cards.get(s.id, ())}}

    def hold(self, host, amounts, now):
        self._call("hold")
        self.holds[host.uuid] = Hold(amounts, now + LIFE_S)
        if not amounts:
            del self.holds[host.uuid]

    def set_floors(self, host, wanted):
        self._call("floors")
        self.floors[host.uuid] = tuple(wanted)


class Research(lending.Lending):
    def __init__(self, broker):
        nova = Nova(broker.keystone, broker.db.clock)
        super(lending.Lending, self).__init__(dataclasses.replace(broker, nova=nova, supply=nova))

    @property
    def now(self):
        return self.db.clock.now

    def wait(self, minutes, step=5):
        """Time passes in steps that are too short to be an outage."""
        for _ in range(round(minutes / step)):
            self.run(1, after_minutes=step - 1 / 6)

    def reserve(self, project, count, start_h, end_h, status=201, flavor="vgpu", name=None):
        times = {
            "start": timestamp(self.now + start_h * HOUR),
            "end": timestamp(self.now + end_h * HOUR),
        }
        body = {"name": name or f"from {times['start']}", "flavor": flavor, "count": count, **times}
        answer = self.call(member(project), "POST", "/reservations", status, json=body)
        self.run(1)
        return answer.get("reservation") or answer["error"]

    def reservation(self, made):
        path = f"/reservations/{made['id']}"
        return self.call(member(made["project_id"]), "GET", path)["reservation"]

    def change(self, made, status=200, **body):
        path = f"/reservations/{made['id']}"
        return self.call(member(made["project_id"]), "PATCH", path, status, json=body)

    def boot(self, project, count=1, flavor="vgpu"):
        """As with `server create`. Return those that got a host."""
        made = [self.nova.add(flavor, project, user=f"{project}-user") for _ in range(count)]
        self.nova.settle()
        return [each for each in made if self.status(each) == "ACTIVE"]

    def queue(self, project, count=1, flavor="vgpu"):
        body = {"name": f"{project}-{flavor}", "flavor": flavor, "image": "debian", "count": count}
        return self.call(member(project), "POST", "/queue", 201, json=body)["turns"]

    def line(self, project):
        return self.call(member(project), "GET", "/queue")["turns"]

    def running(self, project):
        return [s.id for s in self.nova.servers.values() if s.project_id == project and s.node]

    def delete(self, *server_ids):
        for server_id in server_ids:
            self.nova.remove(server_id)
