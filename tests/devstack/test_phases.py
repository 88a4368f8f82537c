"""The plugin's phases on two nodes of an embedded cloud. Each test follows from the one before."""

import configparser
import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from nova_gpu.clients.cloud import explained
from nova_gpu.demo import cloud as embedded_cloud
from nova_gpu.demo import displays
from nova_gpu.demo.hosts import SimulatedHost
from nova_gpu.demo.loopback import free_port
from nova_gpu.demo.sysfs import A100, T4, Sysfs
from tests import support
from tests.devstack import node
from tests.devstack.node import Node


class Stack:
    def __init__(self, embedded):
        self.embedded, self.site = embedded, embedded.site
        self.admin = embedded.connect()
        self.first = self._node("first", node.ALL_IN_ONE)
        self.second = self._node("second", node.COMPUTE, NOVA_GPU_SAMPLE_MDEV=True)

    def _node(self, name, services, **variables):
        site = self.site
        clouds = yaml.safe_load(site.clouds_file.read_text())["clouds"]
        admin = clouds["nova-gpu-admin"]
        named = {"devstack": clouds["nova-gpu-demo"], "devstack-admin": admin}
        path = site.folder / name / ".config/openstack/clouds.yaml"
        path.parent.mkdir(parents=True)
        path.write_text(yaml.safe_dump({"clouds": {**named, "devstack-system-admin": admin}}))
        return Node(
            site.folder / name,
            site.host_etc(name).resolve(),
            services,
            KEYSTONE_SERVICE_URI=site.url("keystone"),
            PRIVATE_NETWORK_NAME="simulated",
            SERVICE_PASSWORD=site.passwords["nova"],
            NOVA_GPU_BROKER_PORT=free_port(),
            NOVA_GPU_GUACD_PORT=site.guacd_port,
            NOVA_GPU_NODE_NAME=name,
            NOVA_GPU_SYSFS_ROOT=site.host(name).root,
            **variables,
        )

    def start(self, *arguments, cloud="devstack-admin"):
        command = [Path(sys.executable).with_name("nova-gpu"), "--os-cloud", cloud, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env={"HOME": self.first.folder}, **pipes)

    def run(self, *arguments):
        process = self.start(*arguments)
        output, errors = process.communicate(timeout=300)
        assert process.returncode == 0, errors
        return output

    def smoke(self, *arguments, **options):
        """Return the exit status and each check's row, having seen that nothing is left."""
        before = self.owned()
        process = self.start("smoke", "-f", "json", *arguments, **options)
        output, errors = process.communicate(timeout=900)
        assert output, errors
        assert self.owned() == before
        return process.returncode, {row.pop("check"): row for row in json.loads(output)}

    def listed(self, service, path, key="name"):
        answer = self.admin.nova.client.session.get(f"{self.site.url(service)}/{path}")
        return sorted(each[key] for each in answer.json()[path.split("/")[-1]])

    def owned(self):
        """Of the projects that run the smoke test, as opposed to the pools'."""
        servers = self.admin.nova.servers.list(search_opts={"all_tenants": True, "name": "smoke"})
        return [each.name for each in (*servers, *self.admin.flavors())]

    def state(self):
        etcs = (self.first.etc, self.second.etc)
        return {
            **{kind: self.listed("keystone", kind) for kind in ("services", "users", "projects")},
            "endpoints": self.listed("keystone", "endpoints", "url"),
            "ports": self.listed("neutron", "v2.0/ports"),
            "flavors": self.owned(),
            "files": {p: _settings(p) for etc in etcs for p in etc.rglob("*") if p.is_file()},
        }


def _settings(path):
    parser = configparser.RawConfigParser(strict=False, default_section="")
    with contextlib.suppress(configparser.Error):
        parser.read(path)
    return {name: dict(parser[name]) for name in parser.sections()}


def _results(rows):
    return {name: row["result"] for name, row in rows.items()}


def _is_running(pid):
    with contextlib.suppress(FileNotFoundError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    if displays.missing():
        support.missing(", ".join(displays.missing()))
    folder = tmp_path_factory.mktemp("devstack")
    first, second = Sysfs(folder / "sys-first"), Sysfs(folder / "sys-second")
    first.mdev("0000:17:00.0", T4)
    first.passthrough("0000:31:00.0", A100)
    node.write_mtty(second.root)
    hosts = [
        SimulatedHost("first", "", first.root),
        SimulatedHost("second", "", second.root, extra_cards=(node.MTTY_IDS,)),
    ]
    # The first node is the controller too.
    for path in ("etc", "hosts/first"):
        (folder / path).mkdir(parents=True)
    (folder / "hosts/first/etc").symlink_to(folder / "etc")
    with embedded_cloud.running(folder, hosts, stock=True) as embedded, explained():
        embedded.processes.start("guests", "guests", "")
        stack = Stack(embedded)
        stack.first.shell('iniset "$NOVA_CONF" filter_scheduler enabled_filters "$NOVA_FILTERS"')
        # DevStack's nova.conf has this section, to which the plugin adds a line.
        stack.first.shell('iniset "$NOVA_CONF" api response_validation warn')
        stack.second.shell('cp "$NOVA_CPU_CONF" "$NOVA_CONF"')
        stack.at_first = stack.state()
        try:
            yield stack
        finally:
            stack.first.kill()
            stack.second.kill()


def test_the_smoke_test_fails_without_the_plugin(stack):
    status, rows = stack.smoke()
    assert status == 1
    assert "no host has reported a GPU" in rows["agents"]["detail"]
    assert rows["broker"] == {"result": "skipped", "detail": "the catalogue has no broker"}


def test_the_smoke_test_tells_that_the_filter_is_off(stack):
    flavor = stack.admin.nova.flavors.create("plain", 512, 1, 1)
    status, rows = stack.smoke("--flavor", "plain")
    flavor.delete()
    assert status == 1
    assert "GpuFilter is not enabled" in rows["filter"]["detail"]
    assert rows["boot"]["result"] == "failed"


def test_one_node_passes_the_smoke_test(stack):
    stack.first.stack("pre-install", "install", "post-config")
    stack.embedded.restart("placement", "nova")  # Where stack.sh starts them.
    stack.first.stack("extra", "test-config")
    assert set(stack.first.processes()) == {"nova-gpu-agent", "nova-gpu-broker", "nova-gpu-guacd"}

    pool = ("--project", "desktops", "--entitled-project", "admin", "--maximum", "2")
    kind = ("--flavor", "vgpu.t4-4q", "--image", embedded_cloud.IMAGE)
    stack.run("pool", "create", "lab", *pool, *kind)
    status, rows = stack.smoke("--pool", "lab")
    assert (status, set(_results(rows).values())) == (0, {"passed"}), rows
    assert rows["boot"]["detail"] == "ACTIVE, on first, card 0000:17:00.0"
    assert json.loads(stack.run("desktop", "list", "-f", "json")) == []


def test_guacd_is_given_an_interface_for_its_port(stack):
    http = stack.admin.nova.client.session
    url = f"{stack.site.url('neutron')}/v2.0/ports?name=nova-gpu-guacd"
    (port,) = http.get(url).json()["ports"]
    bridge, link, address = stack.first.calls()[-3:]
    assert f"external-ids:iface-id={port['id']} " in bridge
    assert link == f"ip link set dev nova-gpu-guacd address {port['mac_address']} mtu 1500 up"
    assert address.split()[3] == f"{port['fixed_ips'][0]['ip_address']}/22"


def test_a_second_node_joins_with_the_sample_driver(stack):
    stack.second.stack("pre-install", "install", "post-config")
    stack.embedded.restart("nova")  # Its nova-compute is a part of that process here.
    stack.second.stack("extra", "test-config")
    assert set(stack.second.processes()) == {"nova-gpu-agent"}
    status, rows = stack.smoke()
    assert status == 0, rows
    assert rows["flavor"]["detail"].startswith("vgpu.single-port-serial,")
    assert rows["boot"]["detail"] == "ACTIVE, on second, card ffff:ff:00.0"


def test_a_member_can_run_the_smoke_test_on_a_whole_card(stack):
    status, rows = stack.smoke("--flavor", "gpu.a100-pcie-80gb", cloud="devstack")
    skipped = {name for name, result in _results(rows).items() if result == "skipped"}
    assert (status, skipped) == (0, {"agents", "validators", "filter", "desktop"}), rows


def test_an_interrupted_smoke_test_leaves_nothing(stack):
    before = stack.owned()
    process = stack.start("smoke")
    stack.embedded.wait_for(
        "its server and flavor",
        lambda: len(stack.owned()) == len(before) + 2 or process.poll() is not None,
    )
    process.send_signal(signal.SIGTERM)
    assert "clean-up passed" in process.communicate(timeout=300)[1]
    assert process.returncode != 0
    assert stack.owned() == before


def test_unstack_and_clean_undo_it(stack):
    stack.run("pool", "delete", "lab")
    servers = stack.admin.nova.servers
    stack.embedded.wait_for("the pool", lambda: not servers.list(search_opts={"all_tenants": True}))
    started = [*stack.first.processes().values(), *stack.second.processes().values()]
    assert all(map(_is_running, started))
    for machine in (stack.second, stack.first):
        # What openrc leaves in the environment of both scripts.
        for phase in ("unstack", "clean"):
            machine.phase(phase, OS_USERNAME="demo", OS_PROJECT_NAME="demo")
    stack.embedded.wait_for("the services to end", lambda: not any(map(_is_running, started)))
    assert stack.state() == stack.at_first
    assert stack.smoke()[0] == 1
