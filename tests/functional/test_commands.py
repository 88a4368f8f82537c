"""The cloud-facing commands, run as a user runs them, against the embedded cloud."""

import base64
import email

import pytest
from novaclient import exceptions

from nova_gpu.demo.cloud import IMAGE

LAUNCH = ("launch", "--flavor", "vgpu.t4-4q", "--image", IMAGE)


def actions(rows):
    return {row["name"]: row["action"] for row in rows}


def test_flavor_sync_changes_nothing_the_second_time(rig):
    names = ["gpu.a100-pcie-80gb", "gpu.a100-pcie-80gb.x2", "vgpu.t4-4q"]
    names += ["gpu.a100-pcie-80gb.harvest", "vgpu.t4-4q.harvest"]
    assert actions(rig.first_sync) == dict.fromkeys(names, "create")
    assert actions(rig.json("flavor", "sync")) == dict.fromkeys(names, "keep")


def test_flavor_sync_never_touches_a_flavor_that_it_did_not_make(rig):
    name = "gpu.a100-pcie-80gb.x2"
    rig.flavor(name).delete()
    assert actions(rig.json("flavor", "sync", "--dry-run"))[name] == "create"
    theirs = rig.nova.flavors.create(name, 512, 1, 1)
    assert actions(rig.json("flavor", "sync", "--replace", "--prune"))[name] == "skip"
    assert (rig.flavor(name).ram, rig.flavor(name).extra_specs) == (512, {})
    theirs.delete()
    assert actions(rig.json("flavor", "sync"))[name] == "create"


def test_flavor_sync_repairs_and_resizes_but_keeps_the_operators_specs(rig):
    name = "gpu.a100-pcie-80gb.x2"
    rig.flavor(name).set_keys({"hw_rng:allowed": "true"})
    rig.flavor(name).unset_keys(["group_policy"])
    assert actions(rig.json("flavor", "sync", "--disk-gb", "7"))[name] == "update"
    assert rig.flavor(name).disk == 100
    assert actions(rig.json("flavor", "sync", "--disk-gb", "7", "--replace"))[name] == "replace"
    assert rig.flavor(name).disk == 7
    assert {"hw_rng:allowed", "group_policy"} < rig.flavor(name).extra_specs.keys()


def test_nova_refuses_a_bad_extra_spec(rig):
    with pytest.raises(exceptions.BadRequest, match="expected a whole number of MiB"):
        rig.flavor("vgpu.t4-4q").set_keys({"gpu:min_memory_mb": "8G"})


def test_launch_as_an_admin(rig, tmp_path):
    (tmp_path / "own").write_text("#cloud-config\npackages: [blender]\n")
    desktop = rig.json(*LAUNCH, "--display", "rdp", "--user-data", tmp_path / "own", "desk")
    server = rig.nova.servers.get(desktop["id"])
    assert rig.place(server) == (desktop["host"], desktop["cards"][0].split()[0])
    assert desktop["connect"] == f"xfreerdp /v:{desktop['address']}:3389 /u:desktop"
    assert server.metadata["nova-gpu:display"] == "rdp"
    assert desktop["password"] not in str(server.metadata)
    user_data = base64.b64decode(getattr(server, "OS-EXT-SRV-ATTR:user_data"))
    ours, theirs = email.message_from_bytes(user_data).get_payload()
    assert desktop["password"].encode() in ours.get_payload(decode=True)
    assert b"blender" in theirs.get_payload(decode=True)


def test_launch_gives_the_page_of_an_h264_desktop_and_both_its_ports(rig):
    done = rig.run(*LAUNCH, "--display", "h264", "-f", "value", "-c", "connect", "desk")
    assert done.returncode == 0 and "TCP port 5980 (or 5901 for VNC)" in done.stderr
    assert done.stdout.startswith("xdg-open https://") and done.stdout.endswith(":5980/\n")


def test_a_member_launches_through_the_openstack_client_and_sees_no_host(rig):
    member = {"cloud": "nova-gpu-demo", "program": "openstack"}
    desktop = rig.json("gpu", *LAUNCH, "--network", "simulated", "mine", **member)
    assert desktop["status"] == "ACTIVE" and "host" not in desktop
    rows = rig.json("gpu", "card", "list", program="openstack")
    assert len(rows) == 8
    assert [(r["slots"], r["used"], r["servers"]) for r in rows if r["used"]] == [(4, 1, ["mine"])]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("card", "list"), "needs the admin role"),
        (("launch", "--flavor", "vgpu.t4-4", "--image", IMAGE, "x"), "did you mean vgpu.t4-4q"),
        (("launch", "--flavor", "vgpu.t4-4q", "--image", "none", "x"), "no image 'none'"),
        ((*LAUNCH, "--key-name", "lost", "x"), "Invalid key_name"),
    ],
)
def test_a_refusal_is_one_line(rig, arguments, message):
    done = rig.run(*arguments, cloud="nova-gpu-demo")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and message in line


def test_launch_takes_an_external_network_only_by_name(rig):
    http, site = rig.nova.client.session, rig.embedded.site
    networks = f"{site.url('neutron')}/v2.0/networks"
    owned = {"tenant_id": http.get_project_id()}
    body = {"network": {"name": "public", "router:external": True, **owned}}
    public = http.post(networks, json=body).json()["network"]["id"]
    subnet = {"network_id": public, "cidr": "127.254.254.0/24", **owned}
    http.post(f"{site.url('neutron')}/v2.0/subnets", json={"subnet": subnet})

    def share_internal(shared):
        http.put(f"{networks}/{site.network_id}", json={"network": {"shared": shared}})

    def networks_of(*options):
        return list(rig.nova.servers.get(rig.json(*LAUNCH, *options, "desk")["id"]).addresses)

    try:
        share_internal(False)
        done = rig.run(*LAUNCH, "desk")
        assert not rig.servers() and "only external networks (public)" in done.stderr
        assert networks_of("--network", "public") == ["public"]
        share_internal(True)
        assert networks_of() == ["simulated"]
    finally:
        share_internal(True)
        rig.clear()
        http.delete(f"{networks}/{public}")


def test_text_is_escaped_under_the_openstack_client(rig):
    rig.boot("vgpu.t4-4q", name="a;=1")
    assert "a;'=1" in rig.run("gpu", "card", "list", "-f", "csv", program="openstack").stdout
    said = rig.run("gpu", *LAUNCH, "--user-data", "a\u202eb", "x", program="openstack").stderr
    assert "a\\u202eb" in said and "\u202e" not in said


def test_launch_says_why_nothing_fits(rig):
    flavor = rig.nova.flavors.create("h100", 512, 1, 1)
    flavor.set_keys({"resources:CUSTOM_VGPU_T4_4Q": "1", "gpu:model": "H100"})
    done = rig.run("launch", "--flavor", "h100", "--image", IMAGE, "x")
    flavor.delete()
    assert done.returncode == 1 and "no host has a free GPU" in done.stderr
