"""A host for the changer: real libvirt and agent, with a stand-in for nova-compute."""

import dataclasses
import json
import uuid
from pathlib import Path

from nova_gpu.agent.service import Agent
from nova_gpu.changer import main, options
from nova_gpu.changer.node import DISABLED
from nova_gpu.changer.service import Service
from nova_gpu.demo.sysfs import T4, write
from nova_gpu.discovery import Source, load_driver
from nova_gpu.errors import ChangeError, CloudError
from nova_gpu.layout import novaconf
from nova_gpu.layout.offers import card_facts
from nova_gpu.model import resource_names
from nova_gpu.model.cloud import State
from nova_gpu.placement import allocations, changes
from nova_gpu.placement.publisher import change_traits
from nova_gpu.placement.snapshot import SnapshotReader
from tests.apply.kernel import Kernel
from tests.fakes import domains
from tests.layout.rig import Site
from tests.layout.test_render_in_use import signing_in_at
from tests.support import cards_in

NODE = "gpu-07"
CARD, OTHER = "0000:17:00.0", "0000:31:00.0"
FOUR, SIXTEEN = "CUSTOM_VGPU_T4_4Q", "CUSTOM_VGPU_T4_16Q"
SHAPES = "pci_in_placement: true\ncards:\n- shapes: [4Q, 16Q, passthrough]\n"


class CountingKernel(Kernel):
    def write(self, name, value):
        super().write(name, value)
        if name.endswith("/remove"):
            self.count_mdevs(Path(name).parts[-3])

    def count_mdevs(self, address):
        """NVIDIA's rule for a T4: all its vGPUs have one size."""
        live = [link.resolve().name for link in (self.devices / address).glob("*/mdev_type")]
        for size_gb, number in T4.types.items():
            name = f"nvidia-{number}"
            room = 0 if set(live) - {name} else T4.memory_gb // size_gb - len(live)
            write(self.devices / address / "mdev_supported_types" / name, available_instances=room)


class Compute:
    """As it starts, it does to Placement what nova-compute does, and it leaves what that leaves."""

    def __init__(self, rig):
        self.rig, self.running, self.stops = rig, False, 0
        self.can_start = lambda: True

    def is_running(self):
        return self.running

    def stop(self):
        self.stops += self.running
        self.running = False

    def start(self):
        if self.running:
            return
        rig, client = self.rig, self.rig.client
        settings = rig.settings()
        live = {vgpu.uuid for card in cards_in(rig.kernel.root) for vgpu in card.vgpus}
        for path in rig.kernel.definitions.glob("*/*"):
            kind = settings.type_of(path.parent.name)
            fits = kind and kind.id == json.loads(path.read_text())["mdev_type"]
            if path.name not in live and not fits:
                raise ChangeError("nova-compute could not start a defined mdev")
        if not self.can_start():
            raise ChangeError("nova-compute exited")
        self.running = True
        tree = {each["name"]: each["uuid"] for each in client.providers(in_tree=rig.node)}
        wanted = rig.served()
        for name, provider in tree.items():
            is_pci = name == f"{NODE}_{resource_names.named_address(name)}"
            if is_pci and name not in wanted:
                client.delete(f"/resource_providers/{provider}")
        for name, totals in wanted.items():
            if name not in tree:
                rig.placement.add(name, rig.node, **totals)
                continue
            url = f"/resource_providers/{tree[name]}/inventories"
            stock = client.get(url)
            if {key: each["total"] for key, each in stock["inventories"].items()} != totals:
                for key in totals:
                    client.put(f"/resource_classes/{key}")
                inventories = {key: {"total": total} for key, total in totals.items()}
                client.put(url, {**stock, "inventories": inventories})
        change_traits(client, rig.node, lambda traits: traits - {DISABLED})


class Rig:
    """Its clock moves only when the changer sleeps, and the agent polls then."""

    def __init__(self, sysfs, placement):
        self.sysfs, self.placement, self.client = sysfs, placement, placement.client
        self.kernel, self.folder = CountingKernel(sysfs), sysfs.root.parent
        self.site = Site(self.folder, sysfs.root)
        self.node = placement.add_node(NODE)
        self.compute, self.now, self.agent_runs = Compute(self), 0.0, True
        self.layout, self.conf = self.folder / "layout.yaml", self.folder / "changer.conf"
        self.journal = self.folder / "state/journal.json"
        self.uri = domains.uri(self.folder)
        self.site.put(
            f"[gpu_agent]\nnode_name = {NODE}\n" + signing_in_at(placement.service.endpoint)
        )
        self.configure()

    def configure(self, **more):
        own = {
            "layout": self.layout,
            "state_dir": self.journal.parent,
            "etc_dir": self.site.etc,
            "sysfs_root": self.sysfs.root,
            "uri": self.uri,
            **more,
        }
        lines = (f"{key} = {value}\n" for key, value in own.items())
        self.conf.write_text("[gpu_changer]\n" + "".join(lines))
        self.conf.chmod(0o600)

    def with_t4s(self, layout=SHAPES):
        self.sysfs.mdev(CARD, T4)
        self.sysfs.mdev(OTHER, T4)
        self.kernel.host_drivers.update(dict.fromkeys((CARD, OTHER), "nvidia"))
        return self.set_up(layout)

    def set_up(self, layout):
        assert self.site.render(layout, "--role", "compute") == ""
        self.layout.chmod(0o600)
        self.compute.start()
        driver = load_driver("sysfs", Source(self.sysfs.root))
        self.agent = Agent(driver, self.settings, self.client, NODE, clock=lambda: 1e9)
        self.agent.poll()
        self.restart_service()
        return self

    def build(self, *arguments, real_build=main.build):
        changer = real_build(*arguments or [options.load(self.conf)], tools=lambda _: self.kernel)
        timing = dataclasses.replace(changer.timing, clock=lambda: self.now, sleep=self.sleep)
        return dataclasses.replace(changer, compute=self.compute, timing=timing)

    def restart_service(self):
        self.changer = self.build()
        self.service = Service(self.changer, lambda: main.trusted_layout(self.layout))

    def sleep(self, _seconds):
        self.now += 100
        if self.agent_runs:
            self.agent.poll()

    def ask(self, shape, address=CARD):
        changes.ask(self.client, NODE, address, shape, 1e9 + self.now)

    def serve(self):
        """Let the service see the requests, and poll again after the scheduler's lag."""
        self.service.poll()
        self.now += 20
        self.service.poll()

    def change(self, shape, address=CARD):
        self.ask(shape, address)
        self.serve()
        return self.facts(address)

    def facts(self, address=CARD):
        return SnapshotReader(self.client).read().hosts[self.node].cards[address]

    def settings(self):
        return novaconf.compute_settings(self.site.conf())

    def served(self):
        """What a server would really get: the slots that settings and cards agree on."""
        settings, found = self.settings(), {}
        for card in cards_in(self.sysfs.root):
            facts = card_facts(card, settings)
            if facts.mode.is_pci and facts.offers:
                found[f"{NODE}_{card.address}"] = {o.resource_class: o.slots for o in facts.offers}
            for parent in [vf.address for vf in card.vfs] or [card.address]:
                kind = settings.type_of(parent)
                if kind and (profile := card.profile(kind.id)):
                    total = 1 if card.vfs else card.room_for(profile)
                    name = f"{NODE}_{resource_names.device_name(parent)}"
                    found[name] = {kind.resource_class: total}
        return found

    def inventories(self):
        tree = self.client.providers(in_tree=self.node)
        devices = allocations.device_providers(tree)
        return {
            each["name"]: {k: v["total"] for k, v in self.client.inventories(each["uuid"]).items()}
            for each in tree
            if each["uuid"] in devices
        }

    def assert_every_slot_has_a_gpu(self):
        on_offer = {name: totals for name, totals in self.inventories().items() if totals}
        served = self.served()
        assert on_offer == {name: served.get(name) for name in on_offer}

    def assert_works(self, shape, address=CARD):
        facts = self.facts(address)
        assert (facts.state, facts.shape) == (State.OK, shape), facts.change
        assert self.inventories() == self.served()
        assert self.compute.running and not self.journal.exists()
        assert not self.changer.node.is_barred()
        return facts

    def claim(self, address=CARD, resource_class=FOUR):
        """Allocate a slot, as a scheduler would. Return the consumer, or None if refused."""
        consumer = str(uuid.uuid4())
        (provider,) = self.client.providers(name=f"{NODE}_{resource_names.device_name(address)}")
        held = {provider["uuid"]: {resource_class: 1}, self.node: {"VCPU": 1}}
        body = {"allocations": {key: {"resources": each} for key, each in held.items()}}
        body.update(consumer_generation=None, project_id="p", user_id="u")
        try:
            self.client.put(f"/allocations/{consumer}", body)
        except CloudError:
            return None
        return consumer

    def guests(self, *found):
        Path(self.uri[len("test://") :]).write_text(f"<node>{''.join(found)}</node>")

    def add_mdev(self, name, address=CARD, type_id="nvidia-232"):
        self.kernel.define(address, type_id, name)
        made = domains.add_mdev(self.sysfs, address, type_id, name)
        self.kernel.count_mdevs(address)
        return made

    def mdevs(self):
        return {vgpu.uuid for card in cards_in(self.sysfs.root) for vgpu in card.vgpus}
