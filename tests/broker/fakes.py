"""A broker over a small cloud in memory, with a clock that the test moves."""

import dataclasses
import threading
import uuid
from types import SimpleNamespace

from nova_gpu.broker import config, networks, setup
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import Vault
from nova_gpu.capacity.fitting import Node
from nova_gpu.clients import cloud_state
from nova_gpu.display.software import Software
from nova_gpu.errors import ApiError, CloudError, TokenRefused, UsageError
from nova_gpu.model.card import Mode
from nova_gpu.model.cloud import CardFacts, GpuHost, Offer, Provider, Stock

ADDRESS = "0000:17:00.0"
NETWORK = "11111111-2222-4333-8444-555555555555"
ADMIN = Caller("admin", "admin", "admin", roles=("admin",), token="admin")
POOL = {
    "name": "lab",
    "project": "desktops",
    "flavor": "vgpu",
    "image": "debian",
    "maximum": 4,
    "entitled_projects": ["class"],
}
# A Monday, at noon UTC.
MONDAY = 1_799_064_000.0


def student(number):
    user = f"u{number}"
    return Caller(user, f"student{number}", "class", roles=("member",), token=user, member=True)


class Nova:
    """Work that it is asked for completes at the next `settle`. It is Placement too.

    It answers 404 for the `hidden` servers, and never ends the tasks of the `stuck`. If it
    `reclaims`, a deleted server stays until it is forced.
    """

    def __init__(self, clock):
        self.servers = {}
        self.slots = self.max_instances = 100
        self.fault = self.held = None
        self.flavors, self.is_surveyed = {"vgpu"}, True
        self.down = self.reclaims = False
        self.hidden, self.stuck = set(), set()
        self.sick, self.refusals, self.activities = {}, {}, {}
        self.deleted = []
        self.calls = []
        self.given = {}
        self.console = ""
        self._clock = clock
        self._lock = threading.RLock()

    def holding(self):
        return sum(
            s.status not in ("SHELVED_OFFLOADED", "ERROR", "BUILD")
            for s in list(self.servers.values())
        )

    def change(self, server_id, **facts):
        with self._lock:
            if server_id in self.servers:
                facts = {"updated_at": self._clock(), **facts}
                self.servers[server_id] = dataclasses.replace(self.servers[server_id], **facts)

    def remove(self, server_id):
        self.deleted.append(self.servers.pop(server_id))

    def settle(self):
        for server in [each for each in self.servers.values() if each.id not in self.stuck]:
            full = self.holding() >= self.slots
            fault = self.fault or (full and "No valid host was found.")
            lingers = self.reclaims and server.status not in ("SOFT_DELETED", "SHELVED_OFFLOADED")
            if server.task == "deleting" and lingers:
                self.change(server.id, status="SOFT_DELETED", task=None)
            elif server.task == "deleting":
                self.remove(server.id)
            elif server.task == "scheduling" and fault:
                self.change(server.id, status="ERROR", fault=fault, task=None)
            elif server.task == "shelve" or (server.task == "unshelve" and fault):
                self.change(server.id, status="SHELVED_OFFLOADED", task=None, node=None)
            elif server.task:
                status = {"stop": "SHUTOFF", "pause": "PAUSED"}.get(server.task, "ACTIVE")
                self.change(server.id, status=status, task=None, node="host")

    def _call(self, *call):
        if self.down:
            raise CloudError("cannot reach the cloud")
        self.calls.append(call)

    def _reach(self, action, server_id):
        self._call(action, server_id)
        if server_id in self.hidden or server_id not in self.servers:
            raise ApiError(409, "refused", f"Nova said: Instance {server_id} could not be found.")
        if action in self.refusals:
            raise ApiError(409, "refused", f"Nova said: {self.refusals[action]}")
        return self.servers[server_id]

    def _listed(self):
        self._call("list")
        shown = (each for each in list(self.servers.values()) if each.id not in self.hidden)
        return [each for each in shown if each.status != "SOFT_DELETED"]

    def ours(self):
        return [server for server in self._listed() if server.installation]

    def changed(self, since):
        gone = [dataclasses.replace(each, status="DELETED") for each in self.deleted]
        return [*self._listed(), *(gone if since else ())]

    def tagged(self, tag):
        return [server for server in self._listed() if ("add_tag", server.id) in self.calls]

    def in_error(self):
        return [server for server in self._listed() if server.status == "ERROR"]

    def find(self, server_id):
        self._call("find")
        return None if server_id in self.hidden else self.servers.get(server_id)

    def was_deleted(self, server_id):
        self._call("list")
        return any(each.id == server_id for each in self.deleted)

    def describe(self, server_id, description):
        assert len(description) <= 255
        self._reach("describe", server_id)
        self.change(server_id, description=description)

    def console_log(self, server_id, lines):
        self._reach("console_log", server_id)
        return "".join(self.console.splitlines(keepends=True)[-lines:])

    def user_data(self, server_id):
        return b"" if server_id in self.hidden else self.given[server_id]

    def create(self, spec, installation, row_id, metadata, user_data, groups, description):
        self._call("create")
        with self._lock:
            if len(self.servers) >= self.max_instances:
                raise ApiError(409, "over-quota", "Nova said: Quota exceeded for instances")
            server = NovaServer(
                id=str(uuid.uuid4()),
                status="BUILD",
                task="scheduling",
                row_id=row_id,
                name=spec.server_name(row_id),
                project_id=spec.project,
                image_id=spec.image,
                metadata=metadata,
                flavor={"ephemeral": self.flavor(spec.flavor).ephemeral},
                description=description,
                installation=installation,
            )
            self.servers[server.id], self.given[server.id] = server, user_data
        return server.id

    def act(self, server_id, action, *arguments):
        server = self._reach(action, server_id)
        if action == "set_meta":
            self.change(server_id, metadata={**server.metadata, **arguments[0]})
        elif action == "get_vnc_console":
            return {"remote_console": {"url": f"http://console.test/{server_id}"}}
        elif action == "reset_state":
            self.stuck.discard(server_id)
            self.change(server_id, status="ACTIVE", task=None)
        elif action.endswith("delete"):
            self.change(server_id, task="deleting")
        elif server.status == "VERIFY_RESIZE" and action != "confirm_resize":
            raise ApiError(409, "refused", f"Nova said: cannot {action} it while it is resized")
        elif action != "add_tag":
            self.change(server_id, task=action)
        return None

    def flavor(self, name):
        self.flavors.add(name)
        facts = {"name": name, "vcpus": 4, "ram": 8192, "disk": 0}
        facts.update(ephemeral=20 * (name == "scratch"), extra_specs={"resources:VGPU": "1"})
        return SimpleNamespace(id=name, to_dict=lambda: facts, **facts)

    def image(self, name):
        if name == "absent":
            raise UsageError(f"there is no image {name!r}")
        return name, name == "windows"

    def image_name(self, image_id):
        return image_id

    def is_windows(self, name):
        return name == "windows"

    def check_usable(self, spec, names):
        pass

    def hand_over_snapshots(self):
        pass

    def quota(self, project_id, wanted):
        return {**dict.fromkeys(wanted, -1), "instances": self.max_instances}

    def survey(self):
        self._call("survey")
        if not self.is_surveyed:
            raise CloudError("no host has reported GPUs")
        offer, used = Offer("VGPU", self.slots, 4096, "T4-4Q"), self.holding()
        host = GpuHost(
            "host",
            "host",
            cards={ADDRESS: CardFacts(ADDRESS, "T4", mode=Mode.MDEV, offers=(offer,))},
            providers={"card": Provider("card", ADDRESS, "VGPU", self.slots, used)},
            stock={"VCPU": Stock(2**20, 4 * used), "MEMORY_MB": Stock(2**30)},
        )
        holds = {"host": self.held} if self.held else {}
        return cloud_state.CloudState(
            [Node(host)], {}, list(map(self.flavor, list(self.flavors))), [], [], holds
        )

    def activity(self, server_ids, now):
        return {key: self.activities[key] for key in server_ids if key in self.activities}

    def most_desktops(self, spec):
        return None

    def card_troubles(self, servers):
        return {each.id: self.sick[each.id] for each in servers if each.id in self.sick}


class Neutron:
    fixed_ip = "127.0.0.1"

    def address(self, server_id, project_id, network_id):
        return self.fixed_ip

    def is_usable(self, network_id):
        return True

    def display_group(self, project_id, network):
        return "group"

    def hook_group(self, project_id, network):
        return "hook-group"

    def admit_gateway(self, server_id, project_id, network):
        pass


class Keystone:
    def __init__(self):
        self.tokens = {caller.token: caller for caller in (ADMIN, *map(student, range(300)))}
        self.trusts = {}
        self.users = {}

    def current(self, token):
        return self.tokens.get(token)

    def revoke(self, token):
        """As for a token that has expired."""

    def trust(self, caller, roles, expires_at):
        trust_id = uuid.uuid4().hex
        self.trusts[trust_id] = caller
        return trust_id

    def as_trustor(self, trust_id):
        if trust_id not in self.trusts:
            raise TokenRefused("its user's trust or role is gone", is_final=True)
        return trust_id

    def end_trust(self, trust_id):
        self.trusts.pop(trust_id, None)

    def project_names(self):
        return {"class": "=cmd()"}

    def project_id(self, name):
        return name

    def users_of(self, project_id):
        return self.users.get(project_id, [])

    def user_id(self, name):
        for caller in self.tokens.values():
            if name in (caller.user_id, caller.user_name):
                return caller.user_id
        raise UsageError(f"{name!r} names no user")

    def account(self, user_id):
        name = self.user_name(user_id)
        return {"id": user_id, "name": name, "domain": "Default", "domain_id": "default"}

    def user_name(self, user_id):
        return user_id


class Clock:
    now = MONDAY

    def __call__(self):
        return self.now


def make_broker(
    folder, url=None, clock=None, guacd_port=1, kind=Broker, nova=None, network=None, **options
):
    """`network` holds the options of its one network. By default only guacd reaches that."""
    reach = {"guacd_port": guacd_port, "guacd_cidrs": "127.0.0.1", **(network or {})}
    more = "".join(f"{name} = {value}\n" for name, value in options.items())
    (folder / "broker.conf").write_text(
        f"[database]\nconnection = {url or f'sqlite:///{folder}/db'}\nsqlite_synchronous = false\n"
        f"[gpu_broker]\nkey_file = {folder}/key\nnetworks = lab\n{more}"
        f"[gpu_network_lab]\nid = {NETWORK}\n"
        + "".join(f"{name} = {value}\n" for name, value in reach.items())
    )
    conf = config.load([f"--config-file={folder}/broker.conf", f"--config-dir={folder}"])
    setup.initialise(conf)
    clock = clock or Clock()
    nova = nova or Nova(clock)
    return kind(
        conf=conf,
        db=Database(clock, **conf.database),
        vault=Vault(folder / "key"),
        networks=networks.from_conf(conf),
        software=Software(),
        admin=None,
        keystone=Keystone(),
        nova=nova,
        supply=nova,
        neutron=Neutron(),
    )
