"""Which paths a network gives, and what the doctor says of it."""

import pytest

from nova_gpu.doctor import paths
from nova_gpu.errors import ConfigError
from tests.broker.fakes import ADMIN, POOL, make_broker
from tests.broker.gateway_rig import RELAYED

DRIVES = {"drive_folder": "/var/lib/drives"}


@pytest.mark.parametrize(
    ("network", "protocol", "expected", "files", "findings"),
    [
        ({}, "vnc", ["guacd"], "off", ["warning path-not-relayed"]),
        ({}, "h264", ["guacd"], "off", ["warning path-not-relayed"]),
        (DRIVES, "rdp", ["guacd"], "both", ["info path-not-relayed"]),
        (RELAYED, "vnc", ["vnc", "guacd"], "off", []),
        (RELAYED, "h264", ["h264", "vnc", "guacd"], "both", []),
        (RELAYED, "rdp", ["guacd"], "off", ["info rdp-without-drive"]),
        ({**RELAYED, "guacd_cidrs": ""}, "h264", ["h264", "vnc"], "both", []),
    ],
    ids=str,
)
def test_paths_and_findings(new_world, tmp_path, network, protocol, expected, files, findings):
    world = new_world(tmp_path, network=network)
    world.open_pool(protocol=protocol, spares=1)
    world.request(1)
    world.run()
    assert (world.desktop(1)["paths"], world.desktop(1)["files"]) == (expected, files)
    pools = [pool["settings"] for pool in world.call(ADMIN, "GET", "/pools")["pools"]]
    facts = paths.BrokerFacts(world.call(ADMIN, "GET", "/networks")["networks"], pools)
    found = list(paths.check(facts))
    assert [f"{each.severity.value} {each.code.value}" for each in found] == findings
    assert all("[gpu_network_lab]" in each.remedy for each in found)


def test_rdp_is_refused_where_there_is_no_guacd(new_world, tmp_path):
    world = new_world(tmp_path, network={**RELAYED, "guacd_cidrs": ""})
    refusal = world.call(ADMIN, "POST", "/pools", 400, json={**POOL, "protocol": "rdp"})
    assert "set guacd_cidrs" in refusal["error"]["message"]


@pytest.mark.parametrize(("files", "offered"), [("both", True), ("in", False)])
def test_a_client_of_the_users_own_is_offered_only_without_rules(
    new_world, tmp_path, files, offered
):
    world = new_world(tmp_path, native_rdp=True)
    world.open_pool(protocol="rdp", spares=1, files=files)
    world.request(1)
    world.run()
    world.act(1, "connections", 201 if offered else 409, kind="rdp")


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"guacd_cidrs": ""}, "needs broker_cidrs or guacd_cidrs"),
        ({"broker_cidrs": "controller"}, "broker_cidrs: 'controller'"),
        ({"drive_folder": "drives"}, "must start with /"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, network, cause):
    with pytest.raises(ConfigError, match=cause):
        make_broker(tmp_path, network=network)
