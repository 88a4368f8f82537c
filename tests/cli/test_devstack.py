"""The plugin's phases that need no cloud. tests/devstack runs them all."""

import json
from pathlib import Path

import pytest

from nova_gpu.changer import options
from nova_gpu.changer.main import trusted_layout
from nova_gpu.demo.sysfs import T4
from nova_gpu.layout import novaconf
from tests.devstack import node
from tests.devstack.node import Node
from tests.support import ROOT

STOCK = f"[filter_scheduler]\nenabled_filters = {node.FILTERS}\n"


@pytest.fixture
def machine(tmp_path, sysfs):
    def make(services, **variables):
        (tmp_path / "etc/nova").mkdir(parents=True)
        (tmp_path / "etc/nova/nova.conf").write_text(STOCK)
        defaults = {"DISABLED_SERVICES": "nova-gpu-broker", "NOVA_GPU_SYSFS_ROOT": sysfs.root}
        named = {"NOVA_GPU_NODE_NAME": "one", **defaults, **variables}
        return Node(tmp_path, tmp_path / "etc", services, **named)

    return make


def read(machine):
    """As a service does that is started with --config-file."""
    return novaconf.load([machine.etc / "nova/nova.conf.d", machine.etc / "nova/nova.conf"])


def files(machine):
    return {path.name for path in machine.etc.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("services", "variables", "ours"),
    [
        (node.ALL_IN_ONE, {}, "agent broker guacd"),
        (node.CONTROLLER, {}, "broker guacd"),
        (node.COMPUTE, {}, "agent"),
        (node.ALL_IN_ONE, {"DISABLED_SERVICES": "nova-gpu-broker"}, "agent"),
        (node.ALL_IN_ONE, {"PYTHON3_VERSION": "3.10"}, "agent"),
    ],
)
def test_a_node_gets_the_services_of_its_role(machine, services, variables, ours):
    done = machine(services, **{"DISABLED_SERVICES": "", **variables}).shell(
        'echo "$ENABLED_SERVICES"'
    )
    assert done.stdout.strip().split(",nova-gpu-")[1:] == ours.split()


def test_post_config_enables_the_filter_beside_devstacks_own_and_clean_undoes_it(
    machine, sysfs, tmp_path
):
    sysfs.mdev("0000:17:00.0", T4)
    (tmp_path / "my layout.yaml").write_text("cards: [{profile: 2Q}]")
    one = machine(node.ALL_IN_ONE, NOVA_GPU_LAYOUT=tmp_path / "my layout.yaml")
    one.stack("post-config")
    filters = novaconf.scheduler_settings(read(one)).enabled_filters
    assert ",".join(filters) == f"{node.FILTERS},GpuFilter,PciPassthroughFilter"
    assert novaconf.compute_settings(read(one)).mdev_types[0].id == "nvidia-231"
    one.phase("clean")
    assert files(one) == {"nova.conf"}
    assert (one.etc / "nova/nova.conf").read_text() == STOCK


def test_the_changer_gets_its_own_copy_of_the_layout_and_runs_as_root(machine, sysfs, tmp_path):
    sysfs.mdev("0000:17:00.0", T4)
    (tmp_path / "layout.yaml").write_text("cards: [{shapes: [4Q, 16Q]}]")
    one = machine(f"{node.COMPUTE},nova-gpu-changer", NOVA_GPU_LAYOUT=tmp_path / "layout.yaml")
    one.stack("post-config")
    conf = one.etc / "nova-gpu/changer.conf"
    own = options.load(conf)
    assert len(trusted_layout(Path(own.layout)).rules[0].shapes) == 2
    assert (own.etc_dir, own.sysfs_root) == (str(one.etc), str(sysfs.root))
    lib = ROOT / "devstack/lib/nova-gpu"
    started = one.shell(f'source "{lib}"; run_process() {{ echo "$@"; }}; start_nova_gpu_changer')
    assert started.stdout.endswith(f"/nova-gpu-changer --config-file {conf} root root\n")


def test_a_controller_gets_no_settings_of_a_compute_node_and_loses_stale_ones(machine):
    controller = machine(node.CONTROLLER)
    (controller.etc / "nova/nova.conf.d").mkdir()
    (controller.etc / "nova/nova.conf.d/60-nova-gpu-compute.conf").touch()
    controller.stack("post-config")
    assert files(controller) == {"nova.conf", "60-nova-gpu.conf", "60-nova-gpu-controller.conf"}


def test_the_sample_driver_is_offered_under_the_name_that_nova_knows(machine, sysfs):
    node.write_mtty(sysfs.root)
    compute = machine(node.COMPUTE, NOVA_GPU_SAMPLE_MDEV="yes")
    compute.stack("post-config")
    nova = compute.etc / "nova"
    text = (nova / "nova.conf.d/60-nova-gpu-compute.conf").read_text()
    assert "[mdev_mtty-1]\ndevice_addresses = mtty_mtty\n" in text
    assert "name: one_mtty_mtty\n" in (nova / "provider_config/nova-gpu.yaml").read_text()
    assert (nova / "nova.conf").read_text() == STOCK


def test_the_sample_driver_is_no_card_unless_it_is_asked_for(machine, sysfs):
    node.write_mtty(sysfs.root)
    compute = machine(node.COMPUTE)
    compute.stack("post-config")
    assert novaconf.compute_settings(read(compute)).mdev_types == ()


def test_a_missing_sample_driver_stops_the_run_and_says_where_to_get_it(machine):
    done = machine(node.COMPUTE, NOVA_GPU_SAMPLE_MDEV=True).try_phase("stack post-config")
    assert done.returncode == 1
    assert "enable_plugin nova " in done.stderr


def test_the_broker_is_installed_within_openstacks_pins_except_those_of_aiohttp(machine):
    controller = machine(node.CONTROLLER, DISABLED_SERVICES="")
    pins = "aiohttp===3.14.3\noslo.db===18.1.0\nyarl===1.18.3\n"
    (controller.folder / "upper-constraints.txt").write_text(pins)
    done = controller.shell(
        f"""
        function pip_install {{ cat "$REQUIREMENTS_DIR/upper-constraints.txt"; }}
        source "{ROOT}/devstack/plugin.sh" none
        install_nova_gpu_broker
        pip_install
        """
    )
    assert done.stdout == f"oslo.db===18.1.0\n{pins}"


def test_servers_are_given_the_script_that_asks_the_broker_again(machine):
    controller = machine(node.CONTROLLER, DISABLED_SERVICES="")
    (controller.etc / "nova/nova.conf.d").mkdir()
    done = controller.shell(
        f"""
        function openstack {{ echo an-id; }}
        source "{ROOT}/devstack/plugin.sh" none
        configure_nova_gpu_broker
        """
    )
    assert done.returncode == 0, done.stderr
    path = controller.etc / "nova-gpu/vendor_data.json"
    assert f"vendordata_jsonfile_path = {path}\n" in (controller.etc / "nova/nova.conf").read_text()
    assert "nova-gpu-retry.sh" in json.loads(path.read_text())["cloud-init"]
    controller.phase("clean")
    assert files(controller) == {"nova.conf"}
    assert "vendordata" not in (controller.etc / "nova/nova.conf").read_text()


def join_network(controller, network):
    """With a client that knows one network, which is not shared, as DevStack's `private` is not."""
    return controller.shell(
        f"""
        function openstack {{
            _record "${{@:5}}"
            case "$5 $6 $7" in
                "network show private") echo 'id="n1" mtu="1442" shared="False"' ;;
                "network show "*) return 1 ;;
                "port create "*) echo "port_fixed_ips=\\"[{{'ip_address': '10.0.0.9'}}]\\"" ;;
                "subnet list "*) echo 10.0.0.0/26 ;;
            esac
        }}
        mkdir "$NOVA_GPU_CONF_DIR"
        source "{ROOT}/devstack/plugin.sh" none
        _nova_gpu_join_network
        """,
        PRIVATE_NETWORK_NAME=network,
    )


def test_a_projects_network_is_shared_with_the_pools(machine):
    controller = machine(node.CONTROLLER)
    assert join_network(controller, "private").returncode == 0
    assert controller.calls()[1].endswith("access_as_shared --target-project desktops")
    written = (controller.etc / "nova-gpu/broker.conf").read_text()
    assert "guacd_cidrs = 10.0.0.9/32" in written and "broker_cidrs = 10.0.0.9/32" in written


def test_a_cloud_without_the_network_still_stacks(machine):
    controller = machine(node.CONTROLLER)
    done = join_network(controller, "absent")
    assert (done.returncode, len(controller.calls())) == (0, 1)
    assert "no pool can open" in done.stderr
