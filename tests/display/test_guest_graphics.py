"""The kernel's drivers for AMD and Intel GPUs, and the renderer that a desktop gets."""

import pytest

from nova_gpu.display import guest, renderer
from nova_gpu.display.metadata import Display
from nova_gpu.model.protocols import Protocol
from tests.display import guest_rig

AMD, INTEL = "1002", "8086"
GPU = "sys/bus/pci/devices/0000:00:05.0"
SOURCES = "etc/apt/sources.list.d/debian.sources"
LLVMPIPE = "llvmpipe (LLVM 15.0.6, 256 bits)"


@pytest.fixture
def distro():
    return "debian"


@pytest.fixture
def server(distro):
    with guest_rig.guest(distro) as made:
        made.command("vglrun")
        yield made


def set_up(server):
    done = server.run(guest.setup_script(Display(Protocol.VNC), "password"))
    assert done.returncode == 0, done.stdout
    return done


def run(server, name, *arguments, **variables):
    return server.run(server.read(f"usr/local/libexec/nova-gpu/{name}"), *arguments, **variables)


def open_display(server, protocol="vnc"):
    return run(server, "open", protocol, "display.service", "desktop")


def kernel_packages(done):
    lines = [line.split() for line in done.calls.splitlines() if " install " in line]
    return {line[-1] for line in lines if line[-1].startswith(("linux", "kernel", "firmware"))}


@pytest.mark.parametrize(
    ("vendor", "firmware"), [(AMD, "firmware-amd-graphics"), (INTEL, "firmware-misc-nonfree")]
)
def test_debian_gets_firmware_and_restarts_once_into_a_full_kernel(server, vendor, firmware):
    server.add_gpu(vendor)
    server.write(SOURCES, "Suites: bookworm\nComponents: main\n")
    server.write("etc/apt/sources.list", "deb http://mirror/main bookworm main contrib\n")
    server.offer("firmware-amd-graphics", "firmware-misc-nonfree")
    has_component = f"grep -q non-free-firmware $NOVA_GPU_ROOT/{SOURCES} || exit"
    server.command("apt-cache", f"{has_component}\n{guest_rig.LIST}")
    done = set_up(server)
    assert kernel_packages(done) == {firmware, "linux-image-amd64"} and "purge" not in done.calls
    assert server.read(SOURCES) == "Suites: bookworm\nComponents: main non-free-firmware\n"
    assert server.read("etc/apt/sources.list").endswith(
        "/main bookworm main non-free-firmware contrib\n"
    )

    assert open_display(server).calls.endswith(
        "purge linux-image-*cloud-amd64*\nsystemctl --no-block reboot\n"
    )
    assert not (server.root / "run/nova-gpu/vnc").exists()
    assert open_display(server).calls.endswith("systemctl start display.service\n")


@pytest.mark.parametrize(
    ("distro", "kernel", "modules"),
    [
        ("ubuntu", "6.8.0-31-generic", "linux-modules-extra-6.8.0-31-generic linux-image-generic"),
        ("rocky", "5.14.0-427.el9.x86_64", "kernel-modules-5.14.0-427.el9.x86_64"),
    ],
)
def test_a_kernel_that_only_lacks_modules_needs_no_restart(server, kernel, modules):
    server.add_gpu(AMD)
    server.command("uname", f"echo {kernel}")
    server.offer("linux-firmware", *modules.split())
    done = set_up(server)
    assert kernel_packages(done) == {"linux-firmware", *modules.split()}
    assert "modprobe -q pci:v00001002\n" in done.calls
    assert "reboot" not in open_display(server).calls


def test_a_driver_that_came_up_without_firmware_starts_again(server):
    server.add_gpu(INTEL)
    for path in ("drm/card0/dev", "driver/unbind"):
        server.write(f"{GPU}/{path}", "")
    server.command("uname", "echo 6.1.0-18-amd64")
    server.offer("firmware-amd-graphics", "firmware-misc-nonfree")
    assert kernel_packages(set_up(server)) == {"firmware-misc-nonfree"}
    for path in (f"{GPU}/driver/unbind", "sys/bus/pci/drivers_probe"):
        assert server.read(path) == "0000:00:05.0\n"


def test_a_gpu_that_works_is_left_alone(server):
    server.add_gpu(AMD)
    server.write(f"{GPU}/drm/card0/dev", "")
    server.write("lib/firmware/amdgpu/navi10_sos.bin", "")
    assert not kernel_packages(set_up(server))


def test_a_mirror_without_firmware_keeps_the_display_closed(server):
    server.add_gpu(AMD)
    done = server.run(guest.setup_script(Display(Protocol.VNC), "password"))
    assert done.returncode == 1 and "no firmware for the GPU" in done.stdout


def test_a_golden_image_made_on_such_a_gpu_needs_no_restart(server):
    server.add_gpu(AMD)
    server.offer("firmware-amd-graphics")
    done = server.run(guest.golden_script([Protocol.VNC]))
    assert done.returncode == 0 and "purge linux-image-*cloud-amd64*" in done.calls
    assert not (server.root / "var/lib/nova-gpu/old-kernels").exists()


def answering(devices):
    """The body of a program that knows each device's renderer, and takes the device first."""
    cases = "".join(f'{device}) name="{name}" ;; ' for device, name in devices.items())
    return f'case $1 in {cases}*) exit 1 ;; esac; echo "OpenGL renderer string: $name"'


devices = pytest.mark.parametrize(
    ("devices", "chosen"),
    [
        ({"egl": "GRID T4"}, "egl"),
        ({"egl": LLVMPIPE, "egl1": "AMD Radeon Pro V620"}, "egl1"),
        ({"egl": LLVMPIPE}, None),
        ({}, None),
    ],
    ids=["a GPU", "a GPU behind the emulated adapter", "only software", "no device"],
)


@devices
def test_the_session_uses_virtualgl_if_it_reaches_a_gpu(server, devices, chosen):
    set_up(server)
    server.command("vglrun", f'shift; [ "$2" != +wm ] || exec "$3"; {answering(devices)}')
    server.command("glxinfo", 'echo "OpenGL renderer string: llvmpipe"')
    server.command("xfconf-query")
    server.command("dbus-update-activation-environment")
    done = run(server, "session", DBUS_SESSION_BUS_ADDRESS="set")
    said = f"{devices[chosen]}, through VirtualGL" if chosen else "llvmpipe"
    assert f"logger -t nova-gpu OpenGL renderer: {said}\n" in done.calls
    wrapped = [line for line in done.calls.splitlines() if "+wm" in line]
    assert wrapped == ([f"vglrun -d {chosen} +wm startxfce4"] if chosen else [])
    assert done.calls.endswith("startxfce4 \n")


def reported(done):
    """What the broker reads once the journal has passed the program's lines to the console."""
    lines = done.stdout.splitlines()
    return renderer.last_reported("".join(f"[ 9.1] nova-gpu[7]: {line}\r\n" for line in lines))


@devices
def test_the_renderer_is_reported_as_the_desktops_user_would_get_it(server, devices, chosen):
    set_up(server)
    server.write("opt/VirtualGL/bin/eglinfo", f"#!/bin/sh\n{answering(devices)}\n")
    (server.root / "opt/VirtualGL/bin/eglinfo").chmod(0o755)
    server.command("timeout", 'shift; exec "$@"')
    server.command("runuser", '[ "$1 $2 $3" = "-u desktop --" ] && shift 3 && exec "$@"')
    assert reported(open_display(server)) == (devices[chosen] if chosen else "software")


def test_without_virtualgl_the_renderer_is_software_unless_xrdp_may_use_the_gpu():
    with guest_rig.guest("debian") as server:
        set_up(server)
        server.write("dev/dri/renderD128", "")
        assert reported(open_display(server, "vnc")) == "software"
        assert reported(open_display(server, "rdp")) is None
        server.command("vglrun")
        assert reported(open_display(server, "vnc")) is None
