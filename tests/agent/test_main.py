import socket
import threading

import pytest

from nova_gpu.agent import main
from nova_gpu.demo.sysfs import T4
from nova_gpu.placement.publisher import Publisher
from nova_gpu.placement.snapshot import SnapshotReader

pytestmark = pytest.mark.usefixtures("newest_nova")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(main.log, "setup", lambda *_: None)
    (tmp_path / "empty").mkdir()

    def run(text, endpoint=None):
        if endpoint:
            text += f"\n[placement]\nauth_type=admin_token\ntoken=admin\nendpoint={endpoint}\n"
        (tmp_path / "nova.conf").write_text(text)
        files = [f"--config-file={tmp_path}/nova.conf", f"--config-dir={tmp_path}/empty"]
        return main.main([*files, "--once"])

    return run


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no credentials for Placement"),
        ("[gpu_agent]\npoll_interval = soon", "poll_interval"),
        ("[gpu_agent]\ndriver = kvm", "no discovery driver 'kvm'"),
        ("[gpu_agent]\nsources = a", "[gpu_source_a] that is not there"),
        ("[gpu_telemetry]\nfatal_xids = 13, all", "fatal_xids"),
        ("[gpu_telemetry]\nprometheus_port = 70000", "prometheus_port"),
        ("no section", "nova.conf"),
    ],
)
def test_a_bad_configuration_gives_one_line(run, capsys, text, message):
    assert run(text) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_dead_host_does_not_stall_another(run, placement, sysfs, tmp_path, monkeypatch, capsys):
    sysfs.mdev("0000:3b:00.0", T4)
    placement.add_node("alive")
    (tmp_path / "alive.conf").write_text("[devices]\nenabled_mdev_types = nvidia-233\n")
    published, publish = threading.Event(), Publisher.publish
    monkeypatch.setattr(Publisher, "publish", lambda *a: (publish(*a), published.set())[0])
    order = []

    def answer_nothing_until_the_other_is_published(listener):
        with listener.accept()[0]:
            order.append(published.wait(50))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        dead = threading.Thread(target=answer_nothing_until_the_other_is_published, args=[listener])
        dead.start()
        text = f"""
[gpu_agent]
sources = dead, alive
[gpu_source_dead]
driver = xenapi
uri = https://127.0.0.1:{listener.getsockname()[1]}
password = hunter2
timeout = 60
[gpu_source_alive]
sysfs_root = {sysfs.root}
node_name = alive
nova_conf = {tmp_path}/alive.conf
"""
        assert run(text, placement.service.endpoint) == 1
        dead.join()
    (host,) = SnapshotReader(placement.client).read().hosts.values()
    assert order == [True]
    assert host.cards["0000:3b:00.0"].offers[0].profile == "T4-8Q"
    assert "hunter2" not in "".join(capsys.readouterr())
