"""Vendordata, as real cloud-init takes it apart, and a broker that is away at the first boot."""

import json

import pytest

from nova_gpu.cli.main import main
from nova_gpu.display import guest
from nova_gpu.display.metadata import Display
from nova_gpu.errors import UsageError
from nova_gpu.model.protocols import Protocol
from tests.display import guest_rig
from tests.support import ROOT, missing

DISPLAY = Display(Protocol.VNC)
SET_UP = guest.setup_script(DISPLAY, "Secret42")
ANSWER = guest.vendor_data(DISPLAY, "Secret42")
OWN = "#!/bin/sh\necho the cloud's own\n"
PATH = "/openstack/latest/vendor_data2.json"
UNIT = "etc/systemd/system/nova-gpu-retry.service"
OPEN = "systemctl start --no-block nova-gpu-display.service"


@pytest.fixture
def cloud_init(tmp_path, monkeypatch):
    """Consume Nova's two files, and return the instance's folder. It runs no script."""
    if not (ROOT / ".venv/cloud-init").is_dir():
        missing("cloud-init, which tools/install-cloud-init unpacks,")
    monkeypatch.syspath_prepend(ROOT / ".venv/cloud-init")
    from cloudinit import sources, stages
    from cloudinit.sources.DataSourceNone import DataSourceNone

    def consume(static, dynamic, folder=tmp_path):
        init = stages.Init()
        paths = {"cloud_dir": str(folder / "var/lib/cloud"), "run_dir": str(folder / "run")}
        init._cfg = {"system_info": {"distro": "debian", "paths": paths}}
        init._cfg.update(vendor_data={"enabled": True}, vendor_data2={"enabled": True})
        init.datasource = source = DataSourceNone(init.cfg, None, init.paths)
        init._paths = None
        source.vendordata_raw = sources.convert_vendordata(static)
        source.vendordata2_raw = sources.convert_vendordata({"cloud-init": dynamic})
        (folder / "var/lib/cloud").mkdir(parents=True)
        (folder / "var/lib/cloud/instance").symlink_to(init.paths.get_ipath())
        init.update()
        for name in ("vendordata", "vendordata2"):
            init._consume_vendordata(name)
        return folder / "var/lib/cloud/instance"

    return consume


def scripts(instance):
    """In the order in which cloud-init runs them."""
    return [path.read_text() for path in sorted((instance / "scripts/vendor").iterdir())]


def test_the_clouds_own_vendor_script_is_kept_and_runs_first(cloud_init):
    assert scripts(cloud_init(OWN, ANSWER)) == [OWN, SET_UP]


@pytest.mark.parametrize(
    "own",
    [OWN, [OWN], {"cloud-init": OWN}, guest.static_vendor_data(OWN)],
    ids=["a string", "a list", "an object", "our own earlier file"],
)
def test_the_static_vendordata_keeps_the_clouds_own(cloud_init, own):
    first, second, retry = scripts(cloud_init(guest.static_vendor_data(own), ANSWER))
    assert (first, second) == (OWN, SET_UP) and "vendor_data2.json" in retry


def test_the_command_keeps_a_cloud_config_and_other_keys(cloud_init, tmp_path, capsys):
    own = {"motd": "Hello", "cloud-init": "#cloud-config\ntimezone: Europe/Paris\n"}
    (tmp_path / "own.json").write_text(json.dumps(own))
    assert main(["guest", "vendordata", "--keep", str(tmp_path / "own.json")]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["motd"] == "Hello"
    assert "Europe/Paris" in (cloud_init(printed, "") / "vendor-cloud-config.txt").read_text()
    (tmp_path / "own.json").write_text(own["cloud-init"])
    assert main(["guest", "vendordata", "--keep", str(tmp_path / "own.json")]) != 0
    assert "is not JSON" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [({"cloud-init": {"a": 1}},), (7,), (None, "file:///a")])
def test_what_a_guest_could_not_use_is_refused(arguments):
    with pytest.raises(UsageError):
        guest.static_vendor_data(*arguments)


@pytest.fixture
def nova():
    """Its metadata service."""
    with guest_rig.FileServer() as files:
        files.answer = lambda answer: files.files.update({PATH: json.dumps(answer).encode()})
        yield files


@pytest.fixture
def server(nova):
    with guest_rig.guest("debian") as made:
        made.command("cloud-init", f"echo 'metadata ({nova.url})'")
        made.command("python3", 'exec /usr/bin/python3 "$@"')
        yield made


def first_boot(cloud_init, server, dynamic="", metadata_url=""):
    static = guest.static_vendor_data(None, metadata_url)
    return server.run(scripts(cloud_init(static, dynamic, server.root))[-1])


@pytest.mark.parametrize("away", [{"cloud-init": {}}, None], ids=["the broker", "Nova too"])
def test_a_server_gets_its_desktop_when_the_broker_is_back(cloud_init, server, nova, away):
    if away:
        nova.answer(away)
    done = first_boot(cloud_init, server)
    assert done.returncode == 0 and "sleep" not in done.calls and OPEN not in done.calls
    assert done.calls.endswith("systemctl start --no-block nova-gpu-retry.service\n")

    # The broker is back after the seventh pause.
    nova.files[f"/back{PATH}"] = json.dumps({"cloud-init": ANSWER}).encode()
    back = '[ "$(grep -c ^sleep "$RIG/calls")" != 7 ] || folder=/back'
    server.command("cloud-init", f'{back}; echo "metadata ({nova.url}$folder)"')
    _, program, argument = server.read(UNIT).split("ExecStart=")[1].splitlines()[0].split()
    done = server.run(server.read(program[1:]), argument)
    assert done.returncode == 0 and done.calls.endswith(f"{OPEN}\n"), done.stdout
    pauses = [int(line[6:]) for line in done.calls.splitlines() if line.startswith("sleep")]
    assert pauses == [15, 30, 60, 120, 240, 480, 480]
    assert "Secret42" not in done.stdout + done.calls
    assert not (server.root / UNIT).exists()
    assert not any(b"PASSWORD=" in path.read_bytes() for path in server.files())


@pytest.mark.parametrize("answer", [{"cloud-init": ""}, {}, {"cloud-init": OWN}])
def test_a_server_that_is_no_desktop_is_left_as_it_was(cloud_init, server, nova, answer):
    nova.answer(answer)
    done = first_boot(cloud_init, server)
    assert (done.returncode, done.stdout) == (0, "") and "systemctl" not in done.calls
    assert not (server.root / "usr").exists()


def test_a_set_up_that_came_in_time_is_not_run_twice(cloud_init, server, nova):
    nova.answer({"cloud-init": ANSWER})
    assert first_boot(cloud_init, server, dynamic=ANSWER).calls == ""


@pytest.mark.parametrize("is_named", [True, False])
def test_a_config_drives_server_asks_only_where_the_operator_says(
    cloud_init, server, nova, is_named
):
    nova.answer({"cloud-init": ANSWER})
    server.command("cloud-init", "echo 'config-disk (/dev/sr0)'")
    done = first_boot(cloud_init, server, metadata_url=f"{nova.url}/" if is_named else "")
    assert done.returncode == 0 and (OPEN in done.calls) == is_named == ("python3" in done.calls)
