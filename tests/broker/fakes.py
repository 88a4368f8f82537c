"""A broker over a small cloud in memory, with a clock that the test moves."""

import dataclasses
import threading
import uuid
from types import SimpleNamespace

from nova_gpu.broker import config, setup
from nova_gpu.broker.db.database import Database
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.openstack.nova import Sighting
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import Vault
from nova_gpu.display.software import Software
from nova_gpu.errors import CloudError, Refusal, UsageError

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
    return Caller(f"u{number}", f"student{number}", "class", roles=("member",), token=f"u{number}")


class Nova:
    """Work that it is asked for completes at the next `settle`."""

    def __init__(self):
        self.servers = {}
        self.slots = self.max_instances = 100
        self.fault = None
        self.down = False
        self.calls = []
        self._lock = threading.Lock()

    def holding(self):
        return sum(
            s.status not in ("SHELVED_OFFLOADED", "ERROR", "BUILD") for s in self.servers.values()
        )

    def change(self, server_id, **facts):
        self.servers[server_id] = dataclasses.replace(self.servers[server_id], **facts)

    def settle(self):
        for server in list(self.servers.values()):
            full = self.holding() >= self.slots
            fault = self.fault or (full and "No valid host was found.")
            if server.task == "delete":
                del self.servers[server.id]
            elif server.task == "scheduling" and fault:
                self.change(server.id, status="ERROR", fault=fault, task=None)
            elif server.task == "shelve" or (server.task == "unshelve" and fault):
                self.change(server.id, status="SHELVED_OFFLOADED", task=None)
            elif server.task:
                self.change(server.id, status="ACTIVE", task=None)

    def _call(self, *call):
        if self.down:
            raise CloudError("cannot reach the cloud")
        self.calls.append(call)

    def ours(self, installation):
        self._call("list")
        return [server for server in list(self.servers.values()) if server.row_id]

    def find(self, server_id):
        self._call("find")
        return self.servers.get(server_id)

    def create(self, spec, installation, row_id, metadata, user_data, security_groups):
        self._call("create")
        with self._lock:
            if len(self.servers) >= self.max_instances:
                raise Refusal(409, "over-quota", "Nova said: Quota exceeded for instances")
            server = Sighting(
                str(uuid.uuid4()), "BUILD", "scheduling", "", row_id, image_id=spec.image
            )
            self.servers[server.id] = server
        return server.id

    def act(self, server_id, action, *arguments):
        self._call(action, server_id)
        if action == "set_meta":
            self.change(server_id, metadata=arguments[0])
        elif server_id in self.servers:
            self.change(server_id, task=action)

    def flavor(self, name):
        return SimpleNamespace(id=name, vcpus=4, ram=8192, extra_specs={})

    def image(self, name):
        if name == "absent":
            raise UsageError(f"there is no image {name!r}")
        return name, name == "windows"

    def is_windows(self, name):
        return name == "windows"

    def quota(self, project_id):
        return {"instances": self.max_instances, "cores": -1, "ram": -1}


class Neutron:
    fixed_ip = "127.0.0.1"

    def address(self, server_id, project_id, network_id):
        return self.fixed_ip

    def is_usable(self, network_id):
        return True

    def display_group(self, project_id, network):
        return "group"

    def admit_guacd(self, server_id, project_id, network):
        pass


class Keystone:
    def __init__(self):
        self.tokens = {caller.token: caller for caller in (ADMIN, *map(student, range(300)))}
        self.trusts = {}

    def current(self, token):
        return self.tokens.get(token)

    def revoke(self, token):
        """As for a token that has expired."""

    def trust(self, caller, roles, expires_at):
        trust_id = uuid.uuid4().hex
        self.trusts[trust_id] = caller
        return trust_id

    def end_trust(self, trust_id):
        self.trusts.pop(trust_id, None)

    def project_names(self):
        return {"class": "=cmd()"}

    def project_id(self, name):
        return name

    def user_name(self, user_id):
        return user_id


class Clock:
    now = MONDAY

    def __call__(self):
        return self.now


def make_broker(folder, url=None, clock=None, guacd_port=1, kind=Broker, **options):
    more = "".join(f"{name} = {value}\n" for name, value in options.items())
    (folder / "broker.conf").write_text(
        f"[database]\nconnection = {url or f'sqlite:///{folder}/db'}\nsqlite_synchronous = false\n"
        f"[gpu_broker]\nkey_file = {folder}/key\nnetworks = lab\n{more}"
        f"[gpu_network_lab]\nid = {NETWORK}\nguacd_port = {guacd_port}\nguacd_cidrs = 127.0.0.1\n"
    )
    conf = config.load([f"--config-file={folder}/broker.conf", f"--config-dir={folder}"])
    setup.initialise(conf)
    return kind(
        conf=conf,
        db=Database(clock or Clock(), **conf.database),
        vault=Vault(folder / "key"),
        networks=config.networks(conf),
        software=Software(),
        admin=None,
        keystone=Keystone(),
        nova=Nova(),
        neutron=Neutron(),
    )
