"""The generated settings, read by Nova's real LibvirtDriver over the fake libvirt that it ships."""

import io
import shutil
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import fixtures
import nova.conf
import pytest
from nova.pci import request as pci_request
from nova.tests.fixtures import libvirt as fake
from nova.tests.functional.libvirt import base
from nova.virt.libvirt import utils as libvirt_utils
from oslo_config import cfg

from nova_gpu.agent.service import Agent
from nova_gpu.cli.layout import RenderLayout
from nova_gpu.demo.sysfs import A10, A100, L40S, T4, Sysfs, write
from nova_gpu.discovery import Source, load_driver
from nova_gpu.layout import dropins, novaconf, settings
from nova_gpu.layout.file import parse_layout
from nova_gpu.layout.planning import plan_host
from nova_gpu.model.release import NovaTarget
from nova_gpu.placement import schema
from nova_gpu.placement.snapshot import SnapshotReader
from nova_gpu.scheduler import settings as _our_options  # noqa: F401
from tests.fakes.placement import add_trait, client_for
from tests.functional import nodedev
from tests.support import cards_in

CONF = nova.conf.CONF
HOST = "gpu1"


class LibvirtHostTest(base.ServersTestBase):
    microversion = "latest"
    ADMIN_API = True

    def _clear_attrs(self):
        """It would delete what pytest keeps on the test."""

    def _setup_services(self):
        """They start once the host's settings exist."""

    def setUp(self):
        super().setUp()
        warnings.filterwarnings("ignore", message=".*noload.*")
        self.flags(api_paste_config=f"{sys.prefix}/etc/nova/api-paste.ini", group="wsgi")
        self.folder = Path(self.useFixture(fixtures.TempDir()).path) / "etc"
        self.sysfs = Sysfs(self.folder.parent / "sys")
        self.client = client_for(self.placement_fixture)
        self.mdevs = {}
        self.stub_out("nova.virt.libvirt.driver.LibvirtDriver._create_mdev", self._create_mdev)
        self.stub_out("nova.pci.utils.is_physical_function", lambda *_: False)
        self.stub_out("nova_gpu.placement.client.from_conf", lambda conf: self.client)

    def _create_mdev(self, _driver, parent, type_id, uuid=None):
        mdev_uuid = uuid or str(uuid4())
        name = libvirt_utils.mdev_uuid2name(mdev_uuid)
        self.connection.mdev_info.devices[name] = fake.FakeMdevDevice(name, type_id, parent)
        self.mdevs[mdev_uuid] = self.connection.pci_info.devices[parent].address
        return mdev_uuid

    def start(self, layout="", by_hand=None):
        """Have Nova read the generated files, or else `by_hand` for the compute's part."""
        self.cards = cards_in(self.sysfs.root)
        parsed = parse_layout(layout)
        if parsed.pci_in_placement is None:
            parsed = parse_layout(f"pci_in_placement: true\n{layout}")
        plan = plan_host(parsed, self.cards, HOST, NovaTarget())
        files = settings.controller_files(parsed, plan, novaconf.SchedulerSettings())
        files.update(
            {settings.COMPUTE_FILE: by_hand} if by_hand else settings.compute_files(plan, HOST)
        )
        for change in dropins.compare(files, self.folder):
            dropins.write(change)
        folder = self.folder / "nova/nova.conf.d"
        self._read_into_novas_configuration(folder)
        self.flags(provider_config_location=f"{self.folder}/nova/provider_config", group="compute")
        self.flags(snapshot_interval=0, snapshot_wait=60, group="gpu_scheduler")
        super()._setup_services()
        self.add_host(HOST)

    def add_host(self, name):
        """With the same cards and settings. The helpers below then look at this host."""
        self.start_compute(
            name,
            pci_info=nodedev.pci_info(self.cards, self.mdevs),
            libvirt_version=10_000_000,
            qemu_version=8_002_002,
        )
        self.host, self.connection = name, self.computes[name].driver._host.get_connection()
        self.poll_agent()

    def poll_agent(self):
        offered = novaconf.compute_settings(novaconf.load([self.folder / "nova/nova.conf.d"]))
        Agent(load_driver("sysfs", Source(self.sysfs.root)), offered, self.client, self.host).poll()

    def _read_into_novas_configuration(self, folder):
        """Nova's own options parse the files, so a name that it does not know fails here."""
        sections = {}
        for path in sorted(folder.iterdir()):
            parsed = {}
            cfg.ConfigParser(str(path), parsed).parse()
            for group, options in parsed.items():
                for name, values in options.items():
                    sections.setdefault(group, {}).setdefault(name, []).extend(values)
        for group in sorted(sections):
            for name, values in sections[group].items():
                repeated = CONF._get_opt_info(name, group)["opt"].multi
                self.flags(**{name: values if repeated else values[-1]}, group=group)
            nova.conf.devices.register_dynamic_opts(CONF)

    def boot(self, specs):
        flavor = self._create_flavor(vcpu=1, memory_mb=512, disk=1, ephemeral=0, extra_spec=specs)
        return self._create_server(flavor_id=flavor, networks="none")

    def hostdevs(self, server):
        domain = self.connection.lookupByUUIDString(server["id"])
        return domain._def["devices"]["hostdevs"]

    def cards_of(self, server):
        """By the devices in the guest's definition."""
        functions = [
            self.mdevs[device["address_uuid"]]
            if device["type"] == "mdev"
            else "{domain}:{bus}:{slot}.{function}".format(**device).replace("0x", "")
            for device in self.hostdevs(server)
        ]
        owners = {vf.address: card.address for card in self.cards for vf in card.vfs}
        return sorted(owners.get(address, address) for address in functions)

    def mark_sick(self, address):
        add_trait(self.client, schema.card_provider_name(self.host, address), schema.SICK)


class TestLibvirtDriver(LibvirtHostTest):
    def test_passthrough(self):
        for bus, numa_node in (("17", 0), ("31", 0), ("b1", 1), ("ca", 1)):
            self.sysfs.passthrough(f"0000:{bus}:00.0", A100, numa_node)
        self.start()
        self.mark_sick("0000:17:00.0")
        pair = self.boot({"pci_passthrough:alias": "gpu-10de-20b5:2", "group_policy": "none"})
        single = self.boot({"pci_passthrough:alias": "gpu-10de-20b5:1"})
        assert self.cards_of(pair) == ["0000:b1:00.0", "0000:ca:00.0"]
        assert self.cards_of(single) == ["0000:31:00.0"]

    def test_passthrough_outside_placement(self):
        self.sysfs.passthrough("0000:17:00.0", A100)
        self.start("pci_in_placement: false")
        specs = {"pci_passthrough:alias": "gpu-10de-20b5:1"}
        too_small = self._create_flavor(extra_spec={**specs, "gpu:min_memory_mb": "99999"})
        self._create_server(flavor_id=too_small, networks="none", expected_state="ERROR")
        assert self.cards_of(self.boot({**specs, "gpu:model": "A100"})) == ["0000:17:00.0"]

    def test_mdev(self):
        self.sysfs.mdev("0000:3b:00.0", T4)
        self.sysfs.mdev("0000:af:00.0", T4)
        self.start()
        spread = {"resources:CUSTOM_VGPU_T4_4Q": "1", "gpu:policy": "spread"}
        pack = {**spread, "gpu:policy": "pack"}
        chosen = [self.cards_of(self.boot(specs))[0][5:7] for specs in (pack, pack, spread, pack)]
        assert chosen == ["3b", "3b", "af", "3b"]

    def test_sriov_mdev_with_two_profiles(self):
        for bus in ("41", "61", "81"):
            self.sysfs.sriov_mdev(f"0000:{bus}:00.0", A10, vfs=8)
        self.start('cards: [{profile: 8Q}, {address: "41:00.0", profile: 12Q}]')
        self.mark_sick("0000:61:00.0")
        assert self.cards_of(self.boot({"resources:CUSTOM_VGPU_A10_8Q": "1"})) == ["0000:81:00.0"]
        assert self.cards_of(self.boot({"resources:CUSTOM_VGPU_A10_12Q": "1"})) == ["0000:41:00.0"]
        (host,) = SnapshotReader(self.client).read().hosts.values()
        assert len(host.providers) == 2 + 3 + 3

    def test_vendor_vfio(self):
        self.sysfs.vendor_vfio("0000:41:00.0", L40S, vfs=4, profile_gb=24)
        self.sysfs.vendor_vfio("0000:c1:00.0", L40S, vfs=4, profile_gb=24)
        self.start()
        self.mark_sick("0000:41:00.0")
        server = self.boot({"pci_passthrough:alias": "vgpu-l40s-24q:1"})
        assert self.cards_of(server) == ["0000:c1:00.0"]
        assert self.hostdevs(server)[0]["managed"] == "no"

    def test_vendor_vfio_outside_placement(self):
        self.sysfs.vendor_vfio("0000:41:00.0", L40S, vfs=4, profile_gb=24)
        self.start("pci_in_placement: false")
        server = self.boot({"pci_passthrough:alias": "vgpu-l40s-24q:1"})
        assert self.cards_of(server) == ["0000:41:00.0"]

    def test_hand_made_settings_that_overstate_the_card(self):
        self.sysfs.sriov_mdev("0000:41:00.0", A10, vfs=8)
        self.start(by_hand="[devices]\nenabled_mdev_types = nvidia-596\n")
        for _ in range(2):
            assert self.cards_of(self.boot({"resources:VGPU": "1"})) == ["0000:41:00.0"]
        third = self._create_flavor(memory_mb=512, extra_spec={"resources:VGPU": "1"})
        self._create_server(flavor_id=third, networks="none", expected_state="ERROR")

    def test_evacuation(self):
        self.sysfs.passthrough("0000:17:00.0", A100)
        self.sysfs.passthrough("0000:31:00.0", A100)
        self.start()
        server = self.boot({"pci_passthrough:alias": "gpu-10de-20b5:1"})
        self.add_host("gpu2")
        self.mark_sick("0000:17:00.0")
        self.add_host("gpu3")
        (service,) = self.api.get_services(host=HOST)
        self.api.put_service_force_down(service["id"], True)
        self._evacuate_server(server, expected_host="gpu3")
        assert len(self.cards_of(server)) == 1

    def test_the_agents_providers_survive_a_cache_refresh_and_a_restart(self):
        self.sysfs.passthrough("0000:17:00.0", A100)
        self.sysfs.mdev("0000:3b:00.0", T4)
        self.start()
        self.mark_sick("0000:17:00.0")
        before = SnapshotReader(self.client).read()
        self.computes[HOST].manager.reportclient.clear_provider_cache()
        self._run_periodics()
        self.restart_compute_service(HOST)
        (host,) = before.hosts.values()
        assert len(host.cards) == len(host.providers) == 2
        assert SnapshotReader(self.client).read() == before
        assert self.cards_of(self.boot({"resources:CUSTOM_VGPU_T4_4Q": "1"})) == ["0000:3b:00.0"]


class TestChangingACard(LibvirtHostTest):
    """With `running`, the settings are written under a running nova-compute."""

    FIRST, SECOND = "0000:41:00.0", "0000:61:00.0"

    def change(self, layout, running):
        """Write the new settings as the manual says, and restart Nova. Returns the notes."""
        proc = self.folder.parent / "proc"
        write(proc / "2", comm="kthreadd", cmdline="")
        write(proc / "90", cmdline="/usr/bin/python3\0/usr/bin/nova-compute" if running else "sh")
        write(self.folder / "nova", **{"nova.conf": "[placement]\nauth_type = password"})
        write(self.folder, layout=f"pci_in_placement: true\n{layout}")
        app = SimpleNamespace(
            stdout=io.StringIO(), stderr=io.StringIO(), options=SimpleNamespace(os_cloud=None)
        )
        command = RenderLayout(app, None)
        words = ["--write", "--role=compute", f"--node-name={HOST}", f"--output-dir={self.folder}"]
        words += [f"--sysfs-root={self.sysfs.root}", f"--layout={self.folder}/layout"]
        assert not command.run(command.get_parser("render").parse_args(words))

        self.flags(enabled_mdev_types=[], group="devices")
        self._read_into_novas_configuration(self.folder / "nova/nova.conf.d")
        pci_request.get_alias_from_config.cache_clear()
        self.cards = cards_in(self.sysfs.root)
        self.connection.pci_info = nodedev.pci_info(self.cards, self.mdevs)
        self.restart_compute_service(HOST)
        self.poll_agent()
        return app.stderr.getvalue()

    def finds_no_host(self, specs):
        flavor = self._create_flavor(vcpu=1, memory_mb=512, disk=1, ephemeral=0, extra_spec=specs)
        server = self._create_server(flavor_id=flavor, networks="none", expected_state="ERROR")
        return "No valid host" in server["fault"]["message"]

    def in_placement(self, resource_class):
        return len(self.client.providers(resources=f"{resource_class}:1"))

    def a10_from_4q_to_12q(self, running):
        self.sysfs.sriov_mdev(self.FIRST, A10, vfs=8)
        self.start("cards: [{profile: 4Q}]")
        self.change("cards: [{profile: 12Q}]", running)
        assert self.finds_no_host({"resources:CUSTOM_VGPU_A10_4Q": "1"})
        assert self.cards_of(self.boot({"resources:CUSTOM_VGPU_A10_12Q": "1"})) == [self.FIRST]
        return self.in_placement("CUSTOM_VGPU_A10_4Q")

    def t4_from_4q_to_passthrough(self, running):
        self.sysfs.mdev(self.FIRST, T4)
        self.start()
        card = self.sysfs.root / "bus/pci/devices" / self.FIRST
        shutil.rmtree(card / "mdev_supported_types")
        (card / "driver").unlink()
        (card / "driver").symlink_to("../../drivers/vfio-pci")
        self.change("cards: [{mode: passthrough}]", running)
        assert self.finds_no_host({"resources:CUSTOM_VGPU_T4_4Q": "1"})
        whole = self.boot({"pci_passthrough:alias": "gpu-10de-1eb8:1"})
        assert self.cards_of(whole) == [self.FIRST]
        return self.in_placement("CUSTOM_VGPU_T4_4Q")

    def test_a10_from_4q_to_12q(self):
        assert self.a10_from_4q_to_12q(running=False) == 0

    @pytest.mark.slow
    def test_a10_whose_old_providers_stay(self):
        assert self.a10_from_4q_to_12q(running=True) == 4

    def test_t4_from_4q_to_passthrough(self):
        assert self.t4_from_4q_to_passthrough(running=False) == 0

    def test_t4_whose_old_provider_stays(self):
        assert self.t4_from_4q_to_passthrough(running=True) == 1

    def test_one_of_two_cards(self):
        for address in (self.FIRST, self.SECOND):
            self.sysfs.sriov_mdev(address, A10, vfs=8)
        self.start("cards: [{profile: 4Q}]")
        layout = f"cards: [{{profile: 4Q}}, {{address: '{self.FIRST}', profile: 12Q}}]"
        notes = self.change(layout, running=True)
        small = {"resources:CUSTOM_VGPU_A10_4Q": "1"}
        assert [self.cards_of(self.boot(small)) for _ in range(6)] == [[self.SECOND]] * 6
        assert self.finds_no_host(small)
        assert "4 provider(s)" in notes and "stop nova-compute" in notes
