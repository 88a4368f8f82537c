"""The broker's world with hosts, cards and everyone's servers, in memory."""

import contextlib
import dataclasses
import uuid
from types import SimpleNamespace

from nova_gpu.broker.db.tables import Harvested
from nova_gpu.broker.harvest import submissions
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.errors import ApiError, CloudError, NovaGpuError, UsageError
from nova_gpu.placement.holds import LIFE_S, Hold
from nova_gpu.planner.jobs import JobSpec
from tests.broker import fakes
from tests.broker.conftest import World

GPU = {"resources:VGPU": "1"}
HARVEST = {**GPU, "gpu:priority": "harvest"}
SIZE = {"vcpus": 4, "ram": 8192, "disk": 0}
FLAVORS = {
    name: {"original_name": name, **SIZE, "ephemeral": ephemeral, "extra_specs": specs}
    for name, ephemeral, specs in (
        ("vgpu", 0, GPU),
        ("batch", 0, HARVEST),
        ("batch-with-disk", 20, HARVEST),
        ("batch-with-scratch", 20, {**HARVEST, "gpu:discard_ephemeral": "true"}),
    )
}


class Nova(fakes.Nova):
    """It is Placement too, for one host with one card, and its filter honours the hold."""

    def __init__(self, keystone, clock):
        super().__init__(clock)
        self.slots = 2
        self.flavors = set(FLAVORS)
        self.shelvers = {}
        self.refused = {}
        self.broken = set()
        self.off = set()
        self.offloads = True
        self._keystone = keystone

    def holding(self):
        return sum(server.node is not None for server in self.servers.values())

    def add(self, flavor="batch", project="physics", row_id=None, user="owner", **facts):
        server = NovaServer(
            id=str(uuid.uuid4()),
            status="BUILD",
            task="scheduling",
            row_id=row_id,
            user_id=user,
            project_id=project,
            image_id="debian",
            extra_specs=FLAVORS[flavor]["extra_specs"],
            flavor=FLAVORS[flavor],
        )
        self.servers[server.id] = dataclasses.replace(server, **facts)
        return server.id

    def settle(self):
        for server in list(self.servers.values()):
            lent = self.held and "gpu:priority" in server.extra_specs
            full = self.holding() + (self.held.amounts["VGPU"] if lent else 0) >= self.slots
            failed, done = server.task in self.broken, {"task": None}
            if server.id in self.stuck:
                continue
            if server.task == "delete":
                self.remove(server.id)
                continue
            if server.task == "scheduling" and (full or failed):
                done.update(status="ERROR", fault="No valid host was found.")
            elif server.task == "shelve" and failed:
                self.off.add(server.id)  # Nova notices only at its next check of power states.
            elif server.task == "shelve" and not self.offloads:
                done.update(status="SHELVED")
            elif server.task in ("shelve", "shelve_offload"):
                done.update(status="SHELVED_OFFLOADED", node=None)
            elif server.task and not (server.task == "unshelve" and (full or failed)):
                done.update(status="ACTIVE", node="host", has_run=True)
            if server.task:
                self.change(server.id, **done)

    def check_power(self):
        for server_id in self.off:
            if (self.servers[server_id].status, self.servers[server_id].task) == ("ACTIVE", None):
                self.change(server_id, status="SHUTOFF")
        self.off.clear()

    def we_shelved(self, server_id):
        self._call("actions")
        return self.shelvers.get(server_id) == "broker"

    def create(self, spec, installation, row_id, *rest):
        self._call("create")
        marked = {"installation": installation, "description": rest[-1]}
        return self.add(spec.flavor, spec.project, row_id, "broker", **marked)

    def create_for(self, trust_id, order, name, row_id):
        self._call("create")
        if "create" in self.refused:
            raise ApiError(409, self.refused["create"], "Nova said: no")
        user = self._keystone.trusts[trust_id]
        return self.add(order.flavor, user.project_id, row_id, user.user_id, name=name)

    def resolve(self, trust_id, order):
        return self.flavor(order.flavor), self.image(order.image)[0]

    def flavor(self, name):
        if name not in FLAVORS:
            raise UsageError(f"there is no flavor {name!r}")
        facts = FLAVORS[name]
        return SimpleNamespace(id=name, name=name, to_dict=lambda: facts, **facts)

    def act(self, server_id, action, *arguments, user="broker"):
        self._call(action, server_id)
        server = self.servers.get(server_id)
        if action == "reset_state":
            self.stuck.remove(server_id)
            return self.change(server_id, task=None)
        shelved = server and server.status.startswith("SHELVED")
        for_shelved = action in ("unshelve", "shelve_offload")
        if action != "delete" and (server is None or server.task or shelved != for_shelved):
            raise ApiError(409, "refused", f"Nova said: cannot {action} it now")
        ways_out = {"VERIFY_RESIZE": "confirm_resize", "RESCUE": "unrescue"}
        if server and ways_out.get(server.status, action) != action:
            raise ApiError(409, "refused", f"Nova said: cannot {action} it in {server.status}")
        if action in self.refused:
            raise ApiError(409, self.refused[action], "Nova said: no")
        if action == "shelve":
            self.shelvers[server_id] = user
        if action == "shelve" and "glance" in self.broken:
            self.stuck.add(server_id)
            self.change(server_id, task="shelving")
            raise CloudError("Nova answered HTTP 500")
        if action.endswith("_meta"):
            kept = {k: v for k, v in server.metadata.items() if k not in arguments[0]}
            self.change(server_id, metadata={**kept, **(arguments[0] if "set" in action else {})})
        elif server:
            self.change(server_id, task=action)
        return None

    def allocations(self, server_id):
        self._call("allocations")
        taken = {"host": {"VCPU": 4}, "card": {"VGPU": 1}}
        return taken if self.servers[server_id].node else {}

    def hold(self, host, amounts, now):
        self._call("hold")
        self.held = Hold(amounts, now + LIFE_S) if amounts else None


class Lending(World):
    def __init__(self, broker):
        nova = Nova(broker.keystone, broker.db.clock)
        super().__init__(dataclasses.replace(broker, nova=nova, supply=nova))

    def go_round(self):
        with contextlib.suppress(NovaGpuError):
            self.loop.once()
        self.loop.wait()

    def set(self, **options):
        for name, value in options.items():
            self.broker.conf.set_override(name, value, "gpu_harvest")

    def fill(self, count=None, **facts):
        """With servers that have had their least run."""
        ids = [self.nova.add(**facts) for _ in range(count or self.nova.slots)]
        self.nova.settle()
        self.run(1, after_minutes=1)
        self.run(1, after_minutes=11)
        return ids

    def submit(self, count=1, caller=None):
        caller = caller or fakes.student(1)
        return submissions.submit(self.broker, caller, "job", count, JobSpec("batch", "debian"))

    def phases(self):
        return sorted(row.phase for row in self.rows(Harvested))

    def status(self, server_id):
        return self.nova.servers[server_id].status

    def calls(self, action):
        return [call[1] for call in self.nova.calls if call[0] == action]
