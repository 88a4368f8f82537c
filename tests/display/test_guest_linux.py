"""The real scripts in a real shell. The lab runs them in a real Debian."""

import contextlib
import dataclasses
import re
import shutil
import ssl
import subprocess

import pytest

from nova_gpu.display import guest
from nova_gpu.display.metadata import Display
from nova_gpu.display.software import Software
from nova_gpu.model.protocols import Protocol
from tests.display import guest_rig
from tests.display.guest_rig import RUN_FILE, FileServer
from tests.support import ROOT, missing

PASSWORD = "a'b\"$(id)`x` \\n"
TOKEN = b"the licence token"
TOKEN_FILE = "etc/nvidia/ClientConfigToken/client_configuration_token_nova-gpu.tok"
ARMOURED_KEY = b"-----BEGIN PGP PUBLIC KEY BLOCK-----\n"
PACKAGES = {"debian": b"!<arch>\n", "rocky": b"\xed\xab\xee\xdb"}
OPEN = "systemctl start --no-block nova-gpu-display.service"
families = pytest.mark.parametrize("distro", ["debian", "rocky"])


@pytest.fixture
def distro():
    return "debian"


@pytest.fixture
def server(distro):
    for program in ("curl", "dpkg-deb", "openssl"):
        if not shutil.which(program):
            missing(program)
    with guest_rig.guest(distro) as made:
        yield made


@pytest.fixture
def web():
    with FileServer() as files:
        yield files


@pytest.fixture
def everything(web):
    return Software(
        **web.offer("driver", RUN_FILE),
        **web.offer("virtualgl_deb", b"for Debian"),
        **web.offer("virtualgl_rpm", b"for Red Hat"),
        **web.offer("licence_token", TOKEN),
        **web.offer("cuda_key", ARMOURED_KEY),
        cuda="12.4",
        cuda_repository=web.url + "/{distro}/{arch}/",
    )


def set_up(server, software=None, protocol=Protocol.VNC, **variables):
    script = guest.setup_script(Display(protocol), PASSWORD, software or Software())
    return server.run(script, **variables)


def assert_opened(done):
    assert done.returncode == 0, done.stdout
    assert done.calls.splitlines()[-1] == OPEN


def assert_closed(server, done, reason):
    assert done.returncode != 0
    assert reason in done.stdout and "no display will answer" in done.stdout
    assert OPEN not in done.calls
    assert not (server.root / "var/lib/nova-gpu/configured").exists()
    assert FileServer.SIGNATURE not in done.stdout
    assert not list((server.root / "var/tmp").iterdir())


def installed(done):
    lines = [line.split() for line in done.calls.splitlines()]
    words = [word for line in lines if "install" in line for word in line]
    return {word.rpartition("/")[2] for word in words}


def program(server, name):
    return server.read(f"usr/local/libexec/nova-gpu/{name}")


@families
@pytest.mark.parametrize("protocol", list(Protocol))
def test_everything_is_installed_and_no_secret_shows(server, distro, everything, protocol):
    server.add_gpu()
    server.write("etc/nvidia/gridd.conf.template", "# As shipped\nFeatureType=0\n")
    done = set_up(server, everything, protocol)

    assert_opened(done)
    assert "installer --silent --dkms\n" in done.calls
    assert ("virtualgl.deb" if distro == "debian" else "virtualgl.rpm") in installed(done)
    assert (server.root / TOKEN_FILE).read_bytes() == TOKEN
    assert server.read("etc/nvidia/gridd.conf") == "# As shipped\nFeatureType=1\n"
    assert "systemctl restart nvidia-gridd.service" in done.calls
    for secret in (PASSWORD, FileServer.SIGNATURE, TOKEN.decode()):
        assert secret not in done.stdout + done.calls
    assert "injected" not in done.stdout


def test_the_vnc_password_is_for_the_desktops_user_alone(server):
    server.command("tigervncpasswd", "cat")
    done = set_up(server)
    assert server.read("etc/nova-gpu/vncpasswd") == PASSWORD + "\n"
    assert (server.root / "etc/nova-gpu/vncpasswd").stat().st_mode & 0o777 == 0o600
    assert f"chown desktop {server.root}/etc/nova-gpu/vncpasswd" in done.calls
    assert "chpasswd" not in done.calls


@families
def test_xrdp_is_held_back_before_it_is_installed(server, distro):
    hold = "$NOVA_GPU_ROOT/etc/systemd/system/xrdp.service.d/nova-gpu.conf"
    manager = "apt-get" if distro == "debian" else "dnf"
    server.command(manager, f"grep -q ^ConditionPathExists= {hold} || exit 1\n{guest_rig.PROVIDE}")
    done = set_up(server, protocol=Protocol.RDP)
    assert_opened(done)
    assert done.calls.startswith("systemctl daemon-reload\n")
    assert "xrdp" in installed(done)
    assert server.read("chpasswd") == f"desktop:{PASSWORD}\n"
    assert "DefaultWindowManager=/usr/local/libexec/" in server.read("etc/xrdp/sesman.ini")


@pytest.mark.parametrize("name", ["driver", "virtualgl_deb", "licence_token", "cuda_key"])
@pytest.mark.parametrize(("body", "reason"), [(b"other", "SHA-256"), (None, "cannot download")])
def test_a_bad_download_keeps_the_display_closed(server, web, everything, name, body, reason):
    server.add_gpu()
    web.files[f"/{name}"] = body
    assert_closed(server, set_up(server, everything), reason)


@pytest.mark.parametrize(
    ("driver", "reason"),
    [
        (b"#!/bin/sh\nexit 1\n", "installer failed"),
        (b"PK a zip file", "unpack NVIDIA's archive"),
        (PACKAGES["rocky"], "this image cannot install"),
    ],
)
def test_a_bad_driver_keeps_the_display_closed(server, web, driver, reason):
    server.add_gpu()
    assert_closed(server, set_up(server, Software(**web.offer("driver", driver))), reason)


@pytest.mark.parametrize(
    ("name", "package", "body", "reason"),
    [
        ("nvidia-smi", "driver", "exit 9", "driver does not work"),
        ("nvidia-smi", "driver", "echo '  License Status : Unlicensed'", "is still Unlicensed"),
        ("modprobe", None, "exit 1", "nouveau holds the GPU"),
        ("apt-get", None, "exit 100", "check the image's mirrors"),
        ("apt-get", None, 'case "$*" in *install*) exit 100 ;; esac', "cannot install xfce4"),
    ],
)
def test_a_failed_step_keeps_the_display_closed(server, everything, name, package, body, reason):
    server.add_gpu()
    server.write("sys/module/nouveau/refcnt", "1")
    server.command(name, body, package)
    assert_closed(server, set_up(server, everything), reason)


def test_a_snapshot_of_a_desktop_does_not_serve_its_old_password(server, web, everything):
    assert_opened(set_up(server))
    server.write("run/nova-gpu/vnc", "")
    web.files.clear()
    done = set_up(server, everything)
    assert_closed(server, done, "cannot download")
    assert "systemctl stop nova-gpu-vnc.service" in done.calls
    assert not (server.root / "run/nova-gpu/vnc").exists()


def test_a_licence_that_takes_a_while_is_awaited(server, everything):
    server.add_gpu()
    late = '[ "$(grep -c ^sleep "$RIG/calls")" = 3 ] && s=Licensed || s=Unlicensed'
    server.command("nvidia-smi", f'{late}; echo "License Status : $s"', "driver")
    done = set_up(server, everything)
    assert_opened(done)
    assert done.calls.count("sleep") == 3


def test_a_token_needs_a_driver_and_only_a_grid_driver_takes_it(server, web):
    server.add_gpu()
    software = Software(**web.offer("licence_token", TOKEN))
    assert_closed(server, set_up(server, software), "no NVIDIA driver")
    server.command("nvidia-smi")
    assert_opened(set_up(server, software))
    assert not (server.root / TOKEN_FILE).exists()


@families
def test_a_packaged_driver_goes_through_the_package_manager(server, web, distro):
    server.add_gpu()
    done = set_up(server, Software(**web.offer("driver", PACKAGES[distro])))
    assert_opened(done)
    assert (
        installed(done)
        >= {
            "debian": {
                "driver.deb",
                "linux-headers-6.1.0-18-cloud-amd64",
                "linux-headers-cloud-amd64",
            },
            "rocky": {"driver.rpm", "kernel-devel-6.1.0-18-cloud-amd64"},
        }[distro]
    )


@pytest.mark.parametrize(
    ("vendor", "pci_class", "virtualgl"),
    [("1002", "030000", True), ("1234", "030000", False), ("8086", "020000", False)],
    ids=["AMD", "emulated", "network card"],
)
def test_only_what_suits_the_gpu_is_installed(server, everything, vendor, pci_class, virtualgl):
    server.add_gpu(vendor, pci_class)
    done = set_up(server, everything)
    assert_opened(done)
    assert ("virtualgl.deb" in installed(done)) == virtualgl
    assert "installer" not in done.calls and not (server.root / TOKEN_FILE).exists()


@pytest.mark.parametrize("libraries", [False, True])
@pytest.mark.parametrize(
    ("distro", "folder", "dev"),
    [("debian", "debian12", "dev"), ("ubuntu", "ubuntu2204", "dev"), ("rocky", "rhel9", "devel")],
)
def test_cuda_comes_without_a_driver(server, web, everything, folder, dev, libraries):
    done = set_up(server, dataclasses.replace(everything, cuda_libraries=libraries))
    assert_opened(done)
    expected = {"cuda-compiler-12-4", f"cuda-cudart-{dev}-12-4"}
    if libraries:
        expected |= {"cuda-libraries-12-4", f"cuda-libraries-{dev}-12-4"}
    assert {name for name in installed(done) if "cuda" in name} == expected
    repository = f"{web.url}/{folder}/x86_64"
    if dev == "dev":
        source = f"deb [signed-by=/etc/apt/keyrings/nova-gpu-cuda.asc] {repository}/ /\n"
        assert server.read("etc/apt/sources.list.d/nova-gpu-cuda.list") == source
        assert "Pin-Priority: -1" in server.read("etc/apt/preferences.d/nova-gpu-cuda")
    else:
        lines = set(server.read("etc/yum.repos.d/nova-gpu-cuda.repo").splitlines())
        assert lines > {f"baseurl={repository}", "gpgcheck=1", "excludepkgs=cuda-drivers*,*nvidia*"}
    assert "/usr/local/cuda-12.4/bin" in server.read("etc/profile.d/nova-gpu-cuda.sh")


# The minor versions of CUDA 12 in NVIDIA's youngest repository, which is that of Ubuntu 24.04.
UBUNTU_2404 = [f"cuda-compiler-12-{minor}" for minor in (5, 6, 8, 9)]


@pytest.mark.parametrize("page", ["doc/admin/guest.md", "etc/nova-gpu/broker.conf.sample"])
def test_the_cuda_version_that_the_manual_shows_is_one_that_ubuntu_has(server, everything, page):
    server.offer(*UBUNTU_2404)
    version = re.search(r"(?:cuda = |CUDA.*such as )(\d+\.\d+)", (ROOT / page).read_text())[1]
    assert_opened(set_up(server, dataclasses.replace(everything, cuda=version)))


@families
def test_a_cuda_version_that_the_repository_lacks_is_answered_with_those_it_has(server, everything):
    server.offer(*UBUNTU_2404)
    reason = "no CUDA 12.4; set cuda to one of those it has: 12.5 12.6 12.8 12.9"
    assert_closed(server, set_up(server, everything), reason)


@pytest.mark.parametrize("status", [0, 1], ids=["a recent kernel", "one without that module"])
def test_what_nvidias_modules_need_is_loaded_before_its_installer_runs(server, everything, status):
    server.add_gpu()
    server.command("modprobe", f"exit {status}")
    done = set_up(server, everything)
    assert_opened(done)
    assert "modprobe -q drm_client_lib\n" in done.calls.partition("installer --silent")[0]


def test_a_cuda_repository_that_the_image_lists_is_not_listed_again(server, web, everything):
    server.write("etc/apt/sources.list.d/cuda.list", f"deb {web.url}/debian12/x86_64/ /\n")
    assert_opened(set_up(server, everything))
    assert not (server.root / "etc/apt/sources.list.d/nova-gpu-cuda.list").exists()


@contextlib.contextmanager
def https_server(folder):
    request = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out ca -subj /CN=mirror"
    command = [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "ca", folder / "key")
    with FileServer(tls) as files:
        yield files


def keyring_package(folder):
    control = "Package: cuda-keyring\nVersion: 1\nArchitecture: all\n"
    files = {"DEBIAN/control": control, "usr/share/keyrings/cuda-archive-keyring.gpg": "key"}
    for name, text in files.items():
        (folder / name).parent.mkdir(mode=0o755, parents=True)
        (folder / name).write_text(text)
    subprocess.run(["dpkg-deb", "--build", folder], check=True, capture_output=True)
    return folder.with_suffix(".deb").read_bytes()


@pytest.mark.parametrize(
    ("distro", "key"),
    [("debian", "etc/apt/keyrings/nova-gpu-cuda.gpg"), ("rocky", "etc/pki/rpm-gpg/nova-gpu-cuda")],
)
def test_a_mirrors_own_key_is_taken_over_verified_https(server, tmp_path, key):
    with https_server(tmp_path) as mirror:
        mirror.files["/cuda-keyring_1.1-1_all.deb"] = keyring_package(tmp_path / "keyring")
        mirror.files["/cuda-rhel9.repo"] = b"[cuda]\ngpgkey=https://elsewhere.invalid/a/D4.pub\n"
        mirror.files["/D4.pub"] = b"key"
        software = Software(cuda="12.4", cuda_repository=mirror.url)
        assert_closed(server, set_up(server, software), "cannot download CUDA's")
        server.write("ca", (tmp_path / "ca").read_text())
        assert_opened(set_up(server, software, CURL_CA_BUNDLE=str(server.root / "ca")))
    assert server.read(key) == "key"


@families
@pytest.mark.parametrize("protocol", list(Protocol))
def test_after_a_golden_image_a_boot_only_configures(server, web, everything, protocol):
    server.write("etc/xrdp/key.pem", "the package's")
    script = guest.golden_script(list(Protocol), everything)
    prepared = server.run(script)
    assert prepared.returncode == 0, prepared.stdout
    assert "--skip-module-load" in prepared.calls
    assert "PASSWORD" not in script and "licence_token" not in script.lower()
    assert not any(TOKEN in path.read_bytes() for path in server.files())
    assert "systemctl start" not in prepared.calls and "systemctl enable" not in prepared.calls

    server.add_gpu()
    done = set_up(server, everything, protocol)
    assert_opened(done)
    assert not installed(done) and "installer" not in done.calls
    assert done.calls.count("curl") == 1 and (server.root / TOKEN_FILE).exists()
    assert protocol is not Protocol.RDP or server.read("etc/xrdp/key.pem") == "new\n"


def test_what_a_golden_image_lacks_is_added_at_boot(server, web, everything):
    server.add_gpu()
    server.run(guest.golden_script([Protocol.VNC], everything))
    newer = web.offer("driver", RUN_FILE + b"# newer\n")
    done = set_up(server, dataclasses.replace(everything, cuda_libraries=True, **newer))
    assert_opened(done)
    assert "installer" in done.calls
    assert "cuda-libraries-12-4" in installed(done) and "cuda-compiler-12-4" not in installed(done)


def test_a_server_that_holds_a_secret_cannot_become_a_golden_image(server):
    script = guest.golden_script([Protocol.VNC])
    server.write(TOKEN_FILE, "token")
    done = server.run(script)
    assert done.returncode == 1 and "holds a licence token" in done.stdout
    set_up(server)
    done = server.run(script)
    assert done.returncode == 1 and "holds its password" in done.stdout


@pytest.mark.parametrize(
    ("firewall", "call"),
    [
        ("firewall-cmd", "firewall-cmd --permanent --add-port=5901/tcp"),
        ("ufw", "ufw allow 5901/tcp"),
    ],
)
def test_the_guests_firewall_admits_the_port(server, firewall, call):
    server.command(firewall)
    assert call in set_up(server).calls


@pytest.mark.parametrize(
    ("distro", "font"), [("debian", "fonts-wqy-microhei"), ("rocky", "font(:lang=zh-cn)")]
)
@pytest.mark.parametrize("lacking", [True, False])
def test_fonts_are_installed_if_a_script_has_none(server, font, lacking):
    server.command("fc-list", f'[ "$1" = :charset={"4f60" if lacking else 0} ] || echo a font')
    assert (font in installed(set_up(server))) == lacking


def test_an_image_that_lacks_only_fonts_needs_no_mirror(server):
    server.run(guest.golden_script([Protocol.VNC]))
    server.command("fc-list", "")
    server.command("apt-get", "exit 100")
    done = set_up(server)
    assert_opened(done)
    assert "going on without fonts" in done.stdout and "no display" not in done.stdout


def test_an_image_that_has_xrdp_and_no_sound_needs_no_mirror(server):
    for name in ("startxfce4", "glxinfo", "dbus-run-session", "xrdp", "openssl", "fc-list"):
        server.command(name)
    server.command("apt-get", "exit 100")
    done = set_up(server, protocol=Protocol.RDP)
    assert done.returncode == 0 and "going on without sound and a drive" in done.stdout
    assert done.calls.count("apt-get") == 3


@pytest.mark.parametrize(("charmap", "expected"), [("UTF-8", "pl pl"), ("ASCII", "C.UTF-8 ")])
def test_the_session_has_a_utf8_locale(server, charmap, expected):
    set_up(server)
    server.command("locale", f"echo {charmap}")
    server.command("startxfce4", 'echo "$LANG $LC_ALL"')
    variables = {"DBUS_SESSION_BUS_ADDRESS": "set", "LANG": "pl", "LC_ALL": "pl"}
    assert server.run(program(server, "session"), **variables).stdout.splitlines()[-1] == expected


def test_opening_makes_a_missing_home_and_reports_the_licence(server):
    set_up(server)
    server.command("nvidia-smi")
    done = server.run(program(server, "open"), "vnc", "nova-gpu-vnc.service", "desktop")
    assert "licence: Licensed (Expiry" in done.stdout
    assert (server.root / "home/desktop/.profile").exists()
    assert [path.name for path in (server.root / "run/nova-gpu").iterdir()] == ["vnc"]
    assert done.calls.endswith("systemctl start nova-gpu-vnc.service\n")
