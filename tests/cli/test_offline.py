import json
import socket

import pytest

from nova_gpu.demo.sysfs import A100, M60, T4, write


def test_discover_as_json(nova_gpu, a2_root):
    (card,) = json.loads(nova_gpu("discover", "--sysfs-root", a2_root, "-f", "json").stdout)
    facts = [card[key] for key in ("address", "vendor_id", "product_id", "mode")]
    assert facts == ["0000:08:00.0", "10de", "25b6", "sriov-mdev"]
    assert len(card["profiles"]) == 15
    expected = {
        "id": "nvidia-746",
        "name": "NVIDIA A2-4Q",
        "framebuffer_mb": 4096,
        "max_instances": 4,
        "available": 1,
    }
    assert any(expected.items() <= profile.items() for profile in card["profiles"])


def test_discover_tells_of_an_unreadable_device_beside_the_rest(nova_gpu, sysfs):
    sysfs.passthrough("0000:17:00.0", A100)
    write(sysfs.function("0000:31:00.0", A100.ids), device="")
    done = nova_gpu("discover", "--sysfs-root", sysfs.root)
    assert done.returncode == 0 and "A100 PCIe 80GB" in done.stdout
    assert done.stderr.startswith("Cannot read 0000:31:00.0")


def test_render_shows_a_diff_and_writes_only_when_told(nova_gpu, sysfs, tmp_path):
    sysfs.mdev("0000:3b:00.0", T4)
    etc = tmp_path / "etc"
    render = ("layout", "render", "--sysfs-root", sysfs.root, "--output-dir", etc)
    assert "+enabled_mdev_types = nvidia-232" in nova_gpu(*render).stdout
    assert not etc.exists()
    nova_gpu(*render, "--write")
    assert nova_gpu(*render).stdout == ""
    (tmp_path / "layout.yaml").write_text("cards:\n- profile: 8Q\n")
    (etc / "nova/nova.conf").write_text("[filter_scheduler]\nenabled_filters = SameHostFilter\n")
    diff = nova_gpu(*render, "--layout", "layout.yaml").stdout
    assert "-enabled_mdev_types = nvidia-232\n+enabled_mdev_types = nvidia-233" in diff
    assert "+enabled_filters = SameHostFilter,GpuFilter,PciPassthroughFilter" in diff


def test_render_says_plainly_that_this_nova_has_no_xen_driver(nova_gpu, sysfs, tmp_path):
    write(sysfs.root / "hypervisor", type="xen")
    sysfs.passthrough("0000:05:00.0", M60, driver="pciback")
    render = ("layout", "render", "--sysfs-root", sysfs.root, "--output-dir", tmp_path)
    done = nova_gpu(*render)
    assert done.returncode == 1 and "has no libvirt Xen driver" in done.stderr
    assert "+passthrough_whitelist" in nova_gpu(*render, "--nova-release", "22").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("discover --sysfs-root nowhere", "cannot list nowhere"),
        ("discover --driver kvm", "no discovery driver 'kvm'"),
        ("discover --timeout -1", "not a number from 1"),
        ("discover --frob", "unrecognized arguments: --frob"),
        ("layout render --layout absent.yaml", "cannot read absent.yaml"),
        ("launch --flavor f --image i --display spice x", "invalid choice: 'spice'"),
        ("launch --flavor f --image i --user-data absent x", "cannot read absent"),
        ("demo --once --sysfs-root nowhere", "cannot list"),
        ("--os-cloud absent card list", "absent was not found"),
    ],
)
def test_bad_input_gives_one_line(nova_gpu, arguments, message):
    done = nova_gpu(*arguments.split())
    (line,) = done.stderr.splitlines()
    assert done.returncode != 0 and message in line


def test_an_unreachable_cloud_gives_one_line(nova_gpu):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        credentials = {"OS_USER_ID": "u", "OS_PASSWORD": "p", "OS_PROJECT_ID": "p"}
        done = nova_gpu("flavor", "sync", OS_AUTH_URL=url, **credentials)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert f"cannot reach the cloud: {url}" in line and "refused" in line


def test_doctor_offline(nova_gpu, a2_root, tmp_path):
    (tmp_path / "nova.conf").write_text("[devices]\nenabled_mdev_types = nvidia-746\n")
    done = nova_gpu("doctor", "--nova-conf", "nova.conf", "--sysfs-root", a2_root, "-f", "json")
    (finding,) = json.loads(done.stdout)
    assert (done.returncode, list(finding)) == (1, ["code", "severity", "message", "remedy"])
    assert (finding["code"], finding["severity"]) == ("slots-overstated", "error")
