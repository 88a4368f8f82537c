"""Flavors on a pinned host with two sockets, under Nova's real LibvirtDriver."""

from keystoneauth1 import session, token_endpoint
from nova.tests.fixtures import libvirt as fake
from novaclient import client

from nova_gpu.agent import main as agent
from nova_gpu.cli.capacity import ShowCapacity
from nova_gpu.cli.explain import Explain
from nova_gpu.cli.flavor import SyncFlavors
from nova_gpu.clients.cloud import MICROVERSION, Cloud
from nova_gpu.demo.sysfs import A100, write
from tests.doctor.rig import run
from tests.fakes import numa
from tests.functional import test_libvirt_driver

ONE, FOUR = "gpu.a100-pcie-80gb", "gpu.a100-pcie-80gb.x4"
CELLS = numa.even_cells(2, cores=3, threads=2, memory_mb=8192)
DEDICATED = "1-11"


class TestPinnedHost(test_libvirt_driver.LibvirtHostTest):
    def start_compute(self, *arguments, **options):
        info = fake.HostInfo(cpu_nodes=2, cpu_cores=3, cpu_threads=2, kB_mem=16 * 2**20)
        info.numa_topology = numa.libvirt_topology(CELLS)
        return super().start_compute(*arguments, host_info=info, **options)

    def poll_agent(self):
        own = f"[gpu_agent]\nsysfs_root = {self.sysfs.root}\nnode_name = {self.host}\n"
        write(self.folder, own=f"{own}[compute]\ncpu_dedicated_set = {DEDICATED}")
        files = [f"--config-file={self.folder}/own", f"--config-dir={self.folder}/nova/nova.conf.d"]
        agent.build_agents(agent.load_configuration([*files, "--once"]))[0].poll()

    def connect(self):
        self.stub_out("nova_gpu.clients.broker.is_in_catalogue", lambda _: False)
        headers = {
            "X-Auth-User": "admin",
            "X-Auth-Project-Id": "p",
            "X-Roles": "admin,member,reader",
        }
        auth = token_endpoint.Token(self.api.base_url, "admin")
        http = session.Session(auth, additional_headers=headers)
        return Cloud(client.Client(MICROVERSION, session=http), self.client)

    def test_what_a_sync_designs_boots_and_is_counted(self):
        for bus, numa_node in (("17", 0), ("31", 0), ("b1", 1), ("ca", 1)):
            self.sysfs.passthrough(f"0000:{bus}:00.0", A100, numa_node)
        numa.write_sysfs(self.sysfs.root, CELLS)
        self.flags(cpu_dedicated_set=DEDICATED, group="compute")
        self.start()
        cloud = self.connect()
        run(SyncFlavors, "--public", "--disk-gb=1", cloud=cloud)
        ids = {flavor.name: flavor.id for flavor in cloud.flavors()}

        def capacity(name):
            return next(row for row in run(ShowCapacity, cloud=cloud)[1] if row["flavor"] == name)

        whole = capacity(FOUR)
        assert (whole["can_start"], whole["resources"]["CUSTOM_PCI_10DE_20B5"]) == (1, 4)
        server = self._create_server(flavor_id=ids[FOUR], networks="none")
        held = self.client.held_by(server["id"]).values()
        totals = {name: sum(each.get(name, 0) for each in held) for one in held for name in one}
        assert totals == whole["resources"] and totals["PCPU"] == 10
        self._delete_server(server)

        # A server without a GPU leaves too little of one node, and enough of the whole host.
        assert capacity(ONE)["can_start"] == 4
        specs = {"hw:cpu_policy": "dedicated"}
        plain = self._create_flavor(vcpu=6, memory_mb=128, disk=1, ephemeral=0, extra_spec=specs)
        self._create_server(flavor_id=plain, networks="none")
        pair = {**specs, "pci_passthrough:alias": "gpu-10de-20b5:1"}
        small = self._create_flavor(vcpu=1, memory_mb=128, disk=1, ephemeral=0, extra_spec=pair)
        (host,) = run(Explain, small, cloud=cloud)[1]["hosts"]
        assert (host["can_start"], host["limit"]) == (2, "numa")
        for state in ("ACTIVE", "ACTIVE", "ERROR"):
            self._create_server(flavor_id=small, networks="none", expected_state=state)
