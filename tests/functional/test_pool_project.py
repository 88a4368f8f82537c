"""What the broker does in a project other than its own, against real Nova and Glance."""

import dataclasses
import json
import threading
import uuid

import pytest
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from nova_gpu.broker.db.tables import Pool
from nova_gpu.demo.cloud import IMAGE
from nova_gpu.errors import ApiError
from tests.functional.accounts import Account

FLAVOR = "vgpu.t4-4q"


@pytest.fixture
def project(rig):
    return rig.admin.sdk.identity.create_project(name=uuid.uuid4().hex, domain_id="default").id


@pytest.fixture
def pools(manual):
    """Call /v1/pools as an operator."""
    operator = manual.client(manual.rig.nova.client.session.auth)
    return lambda method, *path, **body: operator.call(method, "pools", *path, body=body)


def settings(project, **more):
    facts = {"name": "lab", "project": project, "flavor": FLAVOR, "image": IMAGE, "maximum": 2}
    return {**facts, "entitled_projects": ["demo"], **more}


def snapshots(manual, server):
    query = {"instance_uuid": server.id, "visibility": "all"}
    return manual.service("glance", "GET", "/v2/images", params=query)["images"]


def test_a_pool_takes_only_what_its_project_can_boot(manual, pools, project):
    rig, neutron = manual.rig, manual.rig.admin.sdk.network
    image = manual.service("glance", "POST", "/v2/images", json={"visibility": "shared"})["id"]
    flavor = rig.nova.flavors.create(project, 512, 1, 1, is_public=False)
    network = neutron.create_network(project_id="another")
    served = manual.broker.networks
    served[network.id] = dataclasses.replace(served[manual.site.network_id], id=network.id)
    private = {"image": image, "flavor": flavor.id, "network": network.id}
    try:
        with pytest.raises(ApiError, match="cannot use the network"):
            pools("POST", **settings(project, network=network.id))
        pools("POST", **settings(project, network=manual.site.network_id))
        for name, value in {**private, "security_groups": ["absent"]}.items():
            with pytest.raises(ApiError, match=f"cannot use the {name[:8]}"):
                pools("PATCH", "lab", **{name: value})
        manual.service("glance", "POST", f"/v2/images/{image}/members", json={"member": project})
        rig.nova.flavor_access.add_tenant_access(flavor, project)
        neutron.update_network(network, is_shared=True)
        assert pools("PATCH", "lab", **private)["pool"]["settings"].items() >= private.items()
    finally:
        flavor.delete()
        neutron.delete_network(network)
        manual.service("glance", "DELETE", f"/v2/images/{image}")


def test_a_pool_must_fit_the_quota_of_volumes(manual, pools, project):
    """A stand-in for Cinder gives its default quotas."""
    answer = json.dumps({"quota_set": {"volumes": 10, "gigabytes": 1000}})
    cinder = make_server("127.0.0.1", 0, Response(answer, content_type="application/json"))
    thread = threading.Thread(target=cinder.serve_forever, args=[0.05])
    thread.start()
    keystone = manual.rig.admin.sdk.identity
    service = keystone.create_service(name="cinder", type="volumev3")
    try:
        url = f"http://127.0.0.1:{cinder.port}/v3"
        where = {"service_id": service.id, "region_id": "RegionOne", "url": url}
        keystone.create_endpoint(interface="internal", **where)
        manual.broker.admin.nova.client.session.invalidate()
        pools("POST", **settings(project, maximum=11))
        with pytest.raises(ApiError, match=r"\(volumes 10 of 11, gigabytes 1000 of 1100\)"):
            pools("PATCH", "lab", boot_volume_gb=100)
        pools("PATCH", "lab", boot_volume_gb=100, maximum=10)
    finally:
        keystone.delete_service(service)
        cinder.shutdown()
        thread.join()
        cinder.server_close()


def test_a_desktop_is_acted_on_from_its_own_project(manual, pools, project):
    """That is what Barbican goes by, for the key of a vTPM."""
    rig, nova = manual.rig, manual.broker.nova
    pools("POST", **settings(project))
    (pool,) = manual.rows(Pool)
    server = rig.settled(rig.nova.servers.get(nova.create(pool.spec, "i", "r", {}, b"", [], "")))
    steps = {"stop": "SHUTOFF", "start": "ACTIVE", "reboot": "ACTIVE"}
    for action, status in {**steps, "shelve": "SHELVED_OFFLOADED"}.items():
        nova.act(server.id, action)
        rig.settled(server, status)
    assert [image["owner"] for image in snapshots(manual, server)] == [project]
    actors = {each.action: each.project_id for each in rig.nova.instance_action.list(server)}
    assert [actors[action] for action in ("start", "reboot", "shelve")] == [project] * 3
    server.lock()
    nova.act(server.id, "delete")
    rig.until(lambda: not rig.servers())
    assert snapshots(manual, server) == []


def test_a_parked_servers_snapshot_goes_with_it(manual):
    rig, owner = manual.rig, Account(manual.rig)
    boot = {"image": rig.image, "flavor": rig.flavor(FLAVOR), "nics": "none"}
    early, late = servers = [owner.cloud.nova.servers.create(name, **boot) for name in "ab"]
    for server in servers:
        manual.broker.nova.act(rig.settled(server).id, "shelve")
    for server in servers:
        rig.settled(server, "SHELVED_OFFLOADED")
    early.delete()
    rig.until(lambda: len(rig.servers()) == 1)
    assert len(snapshots(manual, early)) == 1
    manual.go_round()
    assert snapshots(manual, early) == []
    assert [image["owner"] for image in snapshots(manual, late)] == [owner.project.id]
    late.delete()
    rig.until(lambda: not rig.servers())
    assert snapshots(manual, late) == []
