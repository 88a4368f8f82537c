"""The broker's clients of Keystone and Neutron, against the embedded cloud."""

import time
import uuid

import pytest

from nova_gpu.broker import config
from nova_gpu.broker.networks import Network
from nova_gpu.broker.openstack.keystone import Keystone
from nova_gpu.broker.openstack.neutron import Neutron
from nova_gpu.broker.openstack.sessions import Sessions
from nova_gpu.clients.paging import by_link
from nova_gpu.demo.loopback import free_port
from nova_gpu.errors import CloudError, UsageError


@pytest.fixture
def site(shared_rig):
    return shared_rig.embedded.site


@pytest.fixture
def sessions(site):
    return Sessions(config.load([f"--config-file={site.etc}/nova-gpu/broker.conf"]))


def test_projects_and_their_users(sessions):
    keystone = Keystone(sessions)
    demo = keystone.project_id("demo")
    assert keystone.project_id(demo) == demo and keystone.project_names()[demo] == "demo"
    assert keystone.users_of(demo) == ["demo2@Default", "demo@Default"]
    assert keystone.users_of(keystone.project_id("service")) == []
    assert keystone.user_name(sessions.user_id) == "nova-gpu"
    for name in ("absent", "..", f"{demo}/", f"{demo}?", "%s"):
        with pytest.raises(UsageError):
            keystone.project_id(name)
    with pytest.raises(CloudError):
        keystone.user_name("absent")


def test_a_trust_ends_and_can_be_ended_again(sessions, site):
    keystone = Keystone(sessions)
    token = keystone.sign_in("demo", "Default", site.passwords["demo"]).token
    caller = keystone.rescope(token, keystone.project_id("demo"))
    trust_id = keystone.trust(caller, ["member"], time.time() + 600)
    assert sessions.admin.sdk.identity.get_trust(trust_id).project_id == caller.project_id
    keystone.end_trust(trust_id)
    keystone.end_trust(trust_id)
    assert trust_id not in [trust.id for trust in sessions.admin.sdk.identity.trusts()]


def test_a_display_group_is_mended_on_every_page_of_its_rules(sessions, site):
    neutron, sdk, project = Neutron(sessions), sessions.admin.sdk.network, uuid.uuid4().hex
    network = Network(site.network_id, "lab", ("127.0.0.1", 1), ("127.0.0.1/32", "::1/128"))
    group = neutron.display_group(project, network)
    for port in range(1, 121):
        sdk.create_security_group_rule(
            security_group_id=group, direction="ingress", port_range_min=port
        )
    assert neutron.display_group(project, network) == group
    rules = sdk.security_group_rules(security_group_id=group)
    assert sorted((rule.ether_type, rule.port_range_min) for rule in rules) == sorted(
        (kind, port) for kind in ("IPv4", "IPv6") for port in (3389, 5901)
    )


def test_only_a_servers_own_port_counts(sessions, site):
    neutron, sdk, server = Neutron(sessions), sessions.admin.sdk.network, str(uuid.uuid4())
    facts = {"network_id": site.network_id, "device_id": server, "device_owner": "compute:nova"}
    other, own = (sdk.create_port(project_id=project, **facts) for project in ("other", "own"))
    assert neutron.address(server, "own", site.network_id) == own.fixed_ips[0]["ip_address"]
    # These ports are as Neutron gives them without its extension for port security.
    neutron.admit_gateway(server, "own", Network(site.network_id, "lab", ("", 1), ("::1/128",)))
    assert [len(sdk.get_port(port.id).security_group_ids) for port in (other, own)] == [0, 1]
    assert neutron.is_usable(site.network_id) and not neutron.is_usable(str(uuid.uuid4()))
    open_network = sdk.create_network(is_port_security_enabled=False)
    assert not neutron.is_usable(open_network.id)
    sdk.delete_network(open_network)


@pytest.mark.parametrize("kind", ["identity", "network"])
def test_a_service_that_was_down_at_the_first_call_is_used_once_it_is_back(sessions, site, kind):
    def call():
        if kind == "identity":
            return Keystone(sessions).project_names()
        return Neutron(sessions).is_usable(site.network_id)

    http = sessions.admin.nova.client.session
    http.get_token()
    http.session.proxies["http"] = f"http://127.0.0.1:{free_port()}"
    http.session.trust_env = False
    with pytest.raises(CloudError):
        call()
    http.session.proxies.clear()
    assert call()


def test_every_page_of_keystones_and_glances_listings_is_read(sessions):
    images = [sessions.admin.sdk.image.post("/images", json={"name": "paged"}) for _ in range(2)]
    for kind, path in (("identity", "/projects"), ("image", "/v2/images")):
        service, name = sessions.service(kind), path.rpartition("/")[2]
        whole = sorted(each["id"] for each in service.get(path).json()[name])
        assert len(whole) > 1
        assert sorted(each["id"] for each in by_link(service, path, name, limit="1")) == whole
    for image in images:
        sessions.admin.sdk.image.delete_image(image.json()["id"])
