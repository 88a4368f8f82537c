"""Servers with GPUs that move between hosts, under Nova's real LibvirtDriver."""

import pytest
from keystoneauth1 import noauth, session
from nova.tests.functional.api.client import OpenStackApiException

from nova_gpu.clients.cards import list_cards
from nova_gpu.clients.cloud import Cloud
from nova_gpu.demo.sysfs import A100, T4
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

    def migrate(self, server):
        self._migrate_server(server)
        self._confirm_resize(server)

    def lose_the_first_host(self):
        (service,) = self.api.get_services(host=rig.HOST)
        self.api.put_service_force_down(service["id"], True)

    def cloud(self):
        who = {"X-Auth-User": "admin", "X-Auth-Project-Id": self.api.project_id, "X-Roles": "admin"}
        http = session.Session(noauth.NoAuth(self.api.base_url), additional_headers=who)
        return Cloud(Cloud.from_session(http).nova, self.client)

    def allocated(self, server):
        """An address for each device that Placement says the server has."""
        names = {each["uuid"]: each["name"] for each in self.client.providers()}
        return sorted(
            named_address(names[uuid])
            for uuid, amounts in self.client.held_by(server["id"]).items()
            if "MEMORY_MB" not in amounts
            for _ in range(sum(amounts.values()))
        )

    def test_a_server_holds_only_the_cards_that_it_has(self):
        for bus, numa_node in (("17", 0), ("31", 0), ("4b", 0), ("b1", 1), ("ca", 1), ("e3", 1)):
            self.sysfs.passthrough(f"0000:{bus}:00.0", A100, numa_node)
        self.start()
        pair = {"pci_passthrough:alias": "gpu-10de-20b5:2", "group_policy": "none"}
        numa = {**WHOLE, "hw:numa_nodes": "1"}
        servers = [self.boot(specs) for specs in (pair, numa, WHOLE)]
        self.add_host("gpu2")
        for server in servers[:2]:
            self.migrate(server)
        self.lose_the_first_host()
        self._evacuate_server(servers[2], expected_host="gpu2")
        self._run_periodics()
        assert [len(self.cards_of(server)) for server in servers] == [2, 1, 1]
        assert list(map(self.allocated, servers[:2])) == list(map(self.cards_of, servers[:2]))
        # Until the dead host is back, Nova keeps an evacuated server's allocation there too.
        assert len(self.allocated(servers[2])) == 2

    def test_the_manuals_way_to_evacuate_an_mdev_server(self):
        self.sysfs.mdev("0000:3b:00.0", T4)
        self.start()
        server = self.boot({"resources:CUSTOM_VGPU_T4_4Q": "1"})
        self.add_host("gpu2")
        self.lose_the_first_host()
        with pytest.raises(OpenStackApiException, match="BuildAbortException"):
            self._evacuate_server(server)

        path = f"/allocations/{server['id']}"
        body = self.client.get(path)
        held = body["allocations"].items()
        body["allocations"] = {uuid: each for uuid, each in held if "VCPU" in each["resources"]}
        self.client.put(path, body)
        self._evacuate_server(server, expected_host="gpu2", expected_state="SHUTOFF")
        self._start_server(server)
        assert self.cards_of(server) == self.allocated(server) == ["0000:3b:00.0"]

    def test_holders_that_are_not_on_novas_first_page_of_servers(self):
        self.flags(reclaim_instance_interval=3600)
        self.sysfs.mdev("0000:3b:00.0", T4)
        self.start()
        older, newer = (self.boot({"resources:CUSTOM_VGPU_T4_4Q": "1"}) for _ in range(2))
        self.add_host("gpu2")
        self._migrate_server(older)
        self.migrate(newer)
        self.api.delete_server(newer["id"])
        self.flags(max_limit=1, group="api")
        cloud = self.cloud()
        assert audit.read(cloud).strays == frozenset()
        left, _ = list_cards(cloud, SnapshotReader(self.client).read().hosts.values())
        assert left.servers == {older["id"]: older["name"]}
