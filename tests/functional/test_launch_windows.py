import base64
import json
import re

import pytest

from nova_gpu.demo.cloud import IMAGE

LAUNCH = ("launch", "--flavor", "vgpu.t4-4q", "--image", IMAGE)


@pytest.fixture
def windows_image(rig):
    def change(**patch):
        rig.nova.client.session.patch(
            f"{rig.embedded.site.url('glance')}/v2/images/{rig.image}",
            json=[{"path": "/os_type", **patch}],
            headers={"Content-Type": "application/openstack-images-v2.1-json-patch"},
        )

    change(op="add", value="windows")
    yield
    change(op="remove")


def test_a_windows_image_gets_rdp_and_the_operators_software(rig, windows_image, tmp_path):
    conf = tmp_path / "guest.conf"
    url = "https://files.invalid/grid.exe"
    conf.write_text(f"[gpu_guest]\nwindows_driver_url = {url}\nwindows_driver_sha256 = {'0' * 64}")
    desktop = rig.json(*LAUNCH, "--guest-config", conf, "windows")
    assert (desktop["display"], desktop["port"]) == ("rdp", 3389)
    server = rig.nova.servers.get(desktop["id"])
    script = base64.b64decode(getattr(server, "OS-EXT-SRV-ATTR:user_data")).decode()
    settings = json.loads(base64.b64decode(re.search("EncodedSettings = '(.*)'", script)[1]))
    assert (settings["password"], settings["windows_driver_url"]) == (desktop["password"], url)


@pytest.mark.parametrize("display", ["vnc", "h264"])
def test_windows_with_another_display_boots_nothing(rig, display):
    done = rig.run(*LAUNCH, "--windows", "--display", display, "windows")
    assert done.returncode == 1 and "only by RDP" in done.stderr
    assert not rig.servers()
