"""The campus's Keystone, Nova and Placement, in memory."""

import dataclasses
import threading
import uuid

from nova_gpu.broker.identity import Caller
from nova_gpu.broker.openstack.keystone import Contact
from nova_gpu.capacity.fitting import Node
from nova_gpu.clients.cards import CardUse
from nova_gpu.errors import ApiError, CloudError, UsageError
from nova_gpu.model.cloud import State
from tests.broker import fakes, research

PASSWORD = "secret"
MEMBER = ("member", "reader")
# Each user's roles by project. They sign in to the first.
USERS = {
    "admin": {"admin": ("admin", *MEMBER)},
    "helper": {"support": ("helpdesk", *MEMBER)},
    "lecturer": {"class": ("lecturer", *MEMBER)},
    **{f"student{number}": {"class": MEMBER} for number in range(1, 10)},
    "researcher": {"physics": MEMBER},
    "tutor": {"class": MEMBER, "physics": MEMBER},
}


def refused():
    return ApiError(401, "sign-in-failed", "Keystone did not accept that")


class Keystone(fakes.Keystone):
    """A project's ID is its name. An `expired` token still names its holder, as in Keystone."""

    def __init__(self):
        super().__init__()
        self.tokens, self.expired, self.accounts, self.names = {}, set(), {}, {}
        for name, roles in USERS.items():
            self.add_user(name, roles)

    def add_user(self, name, roles):
        self.accounts[name] = dict(roles)
        self.names[self.user_id(name)] = name

    def user_id(self, name):
        return uuid.uuid5(uuid.NAMESPACE_OID, name).hex

    def issue(self, name, project=None):
        project = project or next(iter(self.accounts[name]), "")
        roles, token = self.accounts[name].get(project, ()), uuid.uuid4().hex
        self.tokens[token] = Caller(
            self.user_id(name), name, project, roles, token, member="member" in roles
        )
        return self.tokens[token]

    def valid(self, token):
        return None if token in self.expired else self.tokens.get(token)

    def tokens_of(self, name):
        return [token for token, caller in list(self.tokens.items()) if caller.user_name == name]

    def _holder(self, token):
        if not self.valid(token):
            raise refused()
        return self.tokens[token].user_name

    def sign_in(self, user, domain, password):
        if user not in self.accounts or password != PASSWORD:
            raise refused()
        return self.issue(user)

    def rescope(self, token, project_id):
        if project_id not in self.accounts[self._holder(token)]:
            raise refused()
        return self.issue(self._holder(token), project_id)

    def projects_of(self, token):
        return [{"id": each, "name": each} for each in sorted(self.accounts[self._holder(token)])]

    def revoke(self, token):
        self.tokens.pop(token, None)

    def project_names(self):
        projects = {each for roles in self.accounts.values() for each in roles}
        return {each: each for each in (*projects, "desktops")}

    def project_id(self, name):
        if name not in self.project_names():
            raise UsageError(f"{name!r} names no project")
        return name

    def user_name(self, user_id):
        return self.names.get(user_id, user_id)

    def contact(self, user_id):
        return Contact(self.names.get(user_id), None)


class Nova(research.Nova):
    """It is Placement too. Each host has four cards of one slot, and a card is (host, number).

    `cordons` has reasons by card, `broken_cards` the sick ones, and `disabled` the hosts that are.
    """

    def __init__(self, keystone, clock):
        super().__init__(keystone, clock)
        self.hosts, self.cordons, self.disabled = ["gpu-01", "gpu-02"], {}, set()
        self.turn = threading.RLock()

    def create(self, spec, installation, row_id, metadata, user_data, *rest):
        server_id = super().create(spec, installation, row_id, metadata, user_data, *rest)
        self.change(server_id, name=spec.server_name(row_id), metadata=metadata)
        self.given[server_id] = user_data
        return server_id

    def act(self, server_id, action, *arguments, **more):
        if action in ("get_vnc_console", "add_tag"):
            return fakes.Nova.act(self, server_id, action, *arguments)
        return super().act(server_id, action, *arguments, **more)

    def settle(self):
        with self.turn:
            for server in list(self.servers.values()):
                status = {"stop": "SHUTOFF", "start": "ACTIVE", "reboot": "ACTIVE"}.get(server.task)
                if status:
                    self.change(server.id, status=status)
            super().settle()

    def free_cards(self, host):
        free = [] if host in self.disabled else super().free_cards(host)
        return [card for card in free if card not in self.cordons]

    def _host(self, name):
        host = super()._host(name)
        cards = dict(host.cards)
        for number, (address, card) in enumerate(host.cards.items()):
            if reason := self.cordons.get((name, number)):
                cards[address] = dataclasses.replace(
                    card, state=State.CORDONED, cordon_reason=reason
                )
        return dataclasses.replace(host, cards=cards, heartbeat=self._clock())

    def survey(self):
        barred = dict.fromkeys(self.disabled, "host-disabled")
        nodes = [Node(self._host(name), barred.get(name)) for name in self.hosts]
        services = {name: name for name in self.hosts}
        return dataclasses.replace(super().survey(), nodes=nodes, services=services)

    def cordon(self, host, address, reason):
        if host not in self.hosts or address not in self._host(host).cards:
            raise UsageError(f"{host} has no card at {address}")
        card = host, list(self._host(host).cards).index(address)
        self.cordons.pop(card, None)
        self.cordons.update({card: reason} if reason else {})
        return next(u for u in self.card_uses() if (u.host.name, u.card.address) == (host, address))

    def cards_of(self, server):
        return [use.card for use in self.card_uses() if server.id in use.servers]

    def card_uses(self, hosts=None):
        uses = []
        for host in map(self._host, self.hosts) if hosts is None else hosts:
            for number, card in enumerate(host.cards.values()):
                here = [s for s in self.on(host.name) if (host.name, number) in self.cards[s.id]]
                uses.append(CardUse(host, card, len(here), {s.id: s.name for s in here}))
        return uses


class Service:
    """What the broker calls. A call fails while a service that it needs is among those `down`."""

    def __init__(self, name, target, down, turn):
        self._name, self._target, self._down, self._turn = name, target, down, turn

    def __getattr__(self, name):
        found = getattr(self._target, "card_uses" if name == "cards" else name)
        needs = {self._name, "nova"} if name in ("cards", "survey") else {self._name}

        def call(*arguments, **more):
            for service in sorted(needs & self._down):
                raise CloudError(f"cannot reach {service.title()}")
            with self._turn:
                return found(*arguments, **more)

        return call if callable(found) else found
