"""Servers with GPUs that move between hosts, under Nova's real LibvirtDriver."""

import pytest
from keystoneauth1 import noauth, session
from nova.tests.functional.api.client import OpenStackApiException
from nova.tests.functional.libvirt import base

from nova_gpu.clients.cards import list_cards
from nova_gpu.clients.cloud import Cloud
from nova_gpu.demo.sysfs import A100, L40S, T4
from nova_gpu.doctor import audit
from nova_gpu.model.resource_names import named_address
from nova_gpu.placement.snapshot import SnapshotReader
from tests.functional import test_libvirt_driver as rig

WHOLE = {"pci_passthrough:alias": "gpu-10de-20b5:1"}


class TestMoves(rig.LibvirtHostTest):
    def setUp(self):
        super().setUp()
        self.stub_out(
            "nova.virt.libvirt.driver.LibvirtDriver.migrate_disk_and_power_off",
            lambda *_, **__: "{}",
        )

    def lose_the_first_host(self):
        (service,) = self.api.get_services(host=rig.HOST)
        self.api.put_service_force_down(service["id"], True)

    def cloud(self):
        who = {"X-Auth-User": "admin", "X-Auth-Project-Id": self.api.project_id, "X-Roles": "admin"}
        http = session.Session(noauth.NoAuth(self.api.base_url), additional_headers=who)
        return Cloud(Cloud.from_session(http).nova, self.client)

    def allocated(self, server):
        """An address for each device that Placement says the server has on the second host."""
        names = {each["uuid"]: each["name"] for each in self.client.providers()}
        return sorted(
            named_address(names[uuid])
            for uuid, amounts in self.client.held_by(server["id"]).items()
            if names[uuid].startswith("gpu2_")
            for _ in range(sum(amounts.values()))
        )

    def test_a_server_holds_only_the_cards_that_it_has(self):
        for bus, numa_node in (("17", 0), ("31", 0), ("b1", 1), ("ca", 1), ("e3", 1)):
            self.sysfs.passthrough(f"0000:{bus}:00.0", A100, numa_node)
        self.start()
        plain, numa = self.boot(WHOLE), self.boot({**WHOLE, "hw:numa_nodes": "1"})
        self.add_host("gpu2")
        self._migrate_server(numa)
        assert self.allocated(numa) == self.cards_of(numa) == ["0000:b1:00.0"]
        self.lose_the_first_host()
        self._evacuate_server(plain, expected_host="gpu2")
        assert self.allocated(plain) == self.cards_of(plain) == ["0000:17:00.0"]

    def test_mdev_servers_that_leave_a_failing_host(self):
        self.flags(reclaim_instance_interval=3600)
        self.sysfs.mdev("0000:3b:00.0", T4)
        self.start()
        moving, evacuated = (self.boot({"resources:CUSTOM_VGPU_T4_4Q": "1"}) for _ in range(2))
        self.add_host("gpu2")
        self._migrate_server(moving)
        self.lose_the_first_host()
        with pytest.raises(OpenStackApiException, match="BuildAbortException"):
            self._evacuate_server(evacuated)

        # This is the manual's way round that fault of Nova's.
        path = f"/allocations/{evacuated['id']}"
        body = self.client.get(path)
        held = body["allocations"].items()
        body["allocations"] = {uuid: each for uuid, each in held if "VCPU" in each["resources"]}
        self.client.put(path, body)
        self._evacuate_server(evacuated, expected_host="gpu2")
        assert self.allocated(evacuated) == self.cards_of(evacuated) == ["0000:3b:00.0"]

        # One slot is held by a server that can be restored, and one by the oldest migration.
        self.api.delete_server(evacuated["id"])
        self.flags(max_limit=1, group="api")
        cloud = self.cloud()
        assert audit.read(cloud).strays == frozenset()
        left, _ = list_cards(cloud, SnapshotReader(self.client).read().hosts.values())
        assert left.servers == {moving["id"]: moving["name"]}


class TestLiveMigration(base.LibvirtMigrationMixin, rig.LibvirtHostTest):
    allocated = TestMoves.allocated

    def test_a_vgpu_on_a_vf_moves_with_its_server(self):
        for bus in ("17", "31"):
            self.sysfs.vendor_vfio(f"0000:{bus}:00.0", L40S, vfs=4, profile_gb=24)
        self.start("live_migration: true")
        self.server = self.boot({"pci_passthrough:alias": "vgpu-l40s-24q:1"})
        self.add_host("gpu2")
        self.src, self.dest = self.computes[rig.HOST], self.computes["gpu2"]
        self._live_migrate(self.server)
        assert self.allocated(self.server) == self.cards_of(self.server) == ["0000:17:00.0"]
