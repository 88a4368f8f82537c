"""The broker's world with hosts that can be disabled, and servers that can move between them."""

import dataclasses
from collections import Counter

from nova_gpu.broker.db.research_tables import Notice
from nova_gpu.broker.openstack.compute_services import Service
from nova_gpu.errors import ApiError
from nova_gpu.model.times import timestamp
from tests.broker import research
from tests.broker.conftest import World
from tests.broker.fakes import ADMIN

_MOVES = ("live_migrate", "migrate")
_ACCEPTED_IN = {"live_migrate": ("ACTIVE", "PAUSED"), "migrate": ("ACTIVE", "SHUTOFF")}


class Nova(research.Nova):
    """As in Nova, a move that fails shows no fault. Those of a `broken` kind always do."""

    def __init__(self, keystone, clock):
        super().__init__(keystone, clock)
        self.services = self
        self.disabled, self.dead, self.silent = {}, set(), set()
        self.change_of_cards = None
        self._targets, self._status_after = {}, {}

    def services_by_node(self):
        return {host: f"{host}-service" for host in self.hosts}

    def service(self, name):
        self._call("services")
        host = name.removesuffix("-service")
        return Service(host, host not in self.dead, self.disabled.get(host))

    def disable(self, service, reason):
        self.disabled[service.id] = reason

    def enable(self, service):
        del self.disabled[service.id]

    def on_host(self, name):
        return [each for each in self._listed() if f"{each.node}-service" == name]

    def put(self, host, flavor="vgpu", project="physics", **facts):
        server_id = self.add(flavor, project, name=flavor)
        self._targets[server_id] = f"{host}-service"
        self.settle()
        assert self.servers[server_id].node == host
        self.change(server_id, **facts)
        return server_id

    def act(self, server_id, action, *arguments, user="broker"):
        status = self.servers[server_id].status if server_id in self.servers else None
        if status not in _ACCEPTED_IN.get(action, [status]):
            raise ApiError(409, "refused", f"Nova said: cannot {action} it in {status}")
        super().act(server_id, action, *arguments, user=user)
        if action in _MOVES:
            self._targets[server_id] = arguments[0]
            self.change(server_id, task="migrating" if action == "live_migrate" else action)

    def unshelve_to(self, server_id, service):
        self.act(server_id, "unshelve")
        self._targets[server_id] = service

    def abort_live_migration(self, server_id):
        self._call("abort", server_id)
        self.stuck.discard(server_id)
        self.change(server_id, task=None)

    def _host_for(self, server):
        every, target = self.hosts, self._targets.pop(server.id, None)
        others = (host for host in every if host not in self.disabled and host != server.node)
        self.hosts = [host for host in others if target in (None, f"{host}-service")]
        try:
            return super()._host_for(server)
        finally:
            self.hosts = every

    def settle(self):
        held = {key: self.servers[key].task for key in self.stuck if key in self.servers}
        for server in list(self.servers.values()):
            if server.id in held:
                self.servers[server.id] = dataclasses.replace(server, task=None)
            elif server.task == "confirm_resize":
                self.change(server.id, status=self._status_after.pop(server.id), task=None)
            elif server.task in ("migrating", "migrate"):
                self._move(server)
        super().settle()
        for key, task in held.items():
            self.servers[key] = dataclasses.replace(self.servers[key], task=task)

    def _move(self, server):
        host = None if server.task in self.broken else self._host_for(server)
        self.change(server.id, task=None)
        if host is not None:
            self.cards[server.id] = self.free_cards(host)[: research.cards_of(server)]
            self.change(server.id, node=host)
        if host is not None and server.task == "migrate":
            self._status_after[server.id] = server.status
            self.change(server.id, status="VERIFY_RESIZE", launched_at=self._clock())

    def _host(self, name):
        host, change = super()._host(name), self.change_of_cards if name == "a" else None
        cards = {key: dataclasses.replace(card, change=change) for key, card in host.cards.items()}
        return dataclasses.replace(host, cards=cards)

    def survey(self):
        state = super().survey()
        nodes = [
            dataclasses.replace(
                node,
                host=dataclasses.replace(
                    node.host, heartbeat=0 if node.host.name in self.silent else self._clock()
                ),
                barred="host-disabled" if node.host.name in self.disabled else None,
            )
            for node in state.nodes
        ]
        return dataclasses.replace(state, nodes=nodes, services=self.services_by_node())


class Moving(research.Research):
    def __init__(self, broker):
        nova = Nova(broker.keystone, broker.db.clock)
        World.__init__(self, dataclasses.replace(broker, nova=nova, supply=nova))

    def drain(self, host="a", status=200, in_minutes=None, **body):
        if in_minutes is not None:
            body["by"] = timestamp(self.now + in_minutes * 60)
        answer = self.call(ADMIN, "POST", "/drains", status, json={"host": host, **body})
        return answer.get("drain") or answer["error"]

    def give_back(self, host="a", status=200, **body):
        answer = self.call(ADMIN, "POST", f"/drains/{host}/return", status, json=body)
        return answer.get("drain") or answer["error"]

    def progress(self, host="a"):
        return self.call(ADMIN, "GET", f"/drains/{host}")["drain"]

    def move(self, server_id, host="a"):
        return next(each for each in self.progress(host)["servers"] if each["id"] == server_id)

    def gather(self, flavor="large", **body):
        return self.call(ADMIN, "POST", "/gatherings", json={"flavor": flavor, **body})["gathering"]

    def gatherings(self):
        return self.call(ADMIN, "GET", "/gatherings")["gatherings"]

    def where(self, server_id):
        server = self.nova.servers[server_id]
        return server.status, server.node

    def told(self, user):
        return [each.kind for each in self.notices if each.user_id == user]

    @property
    def notices(self):
        return self.rows(Notice)

    def changes(self):
        """Count the calls that change a server."""
        names = (*_MOVES, "shelve", "unshelve", "delete", "confirm_resize", "reboot")
        return Counter(call[0] for call in self.nova.calls if call[0] in names)
