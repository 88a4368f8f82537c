"""Boot the golden image from a config drive, and run commands in it."""

import contextlib
import json
import shutil
import subprocess
import uuid

from nova_gpu.demo.loopback import free_port
from tests.lab import desktop_image, rig
from tests.support import missing

LIMIT_S = 1500
IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"RIFF")
FRAMEBUFFER_UPDATE = b"\0\0"
MAC = "52:54:00:00:00:01"
KERNEL_OPTIONS = "root=/dev/vda rw quiet mitigations=off console=ttyS0"
NETWORK = {
    "links": [{"id": "nic", "type": "phy", "ethernet_mac_address": MAC}],
    # The address to which QEMU forwards. There is no route to anywhere.
    "networks": [
        {
            "id": "lab",
            "link": "nic",
            "type": "ipv4",
            "ip_address": "10.0.2.15",
            "netmask": "255.255.255.0",
        }
    ],
}

# A user's own user data, which takes its time and then mounts the home folders.
SLOW_HOME_MOUNT = b"""#cloud-config
runcmd:
  - touch /run/lab-waiting
  - until [ -e /run/lab-go ]; do sleep 1; done
  - mount -t tmpfs -o mode=755 homes /home
"""


class Desktop:
    """Its display is at `port` on this machine's loopback. `ports` has its fallback's too."""

    def __init__(self, process, log, ports):
        self._process = process
        self.log = log
        self.ports = ports
        self.port = next(iter(ports.values()))
        self._receive()

    def run(self, command):
        """Run a shell command as root, and return what it printed."""
        self._send(command)
        status, output = self._receive()
        if status:
            raise rig.GuestError(f"{command} gave {status}:\n{output}")
        return output.strip()

    def wait_for(self, command):
        """Repeat a command until it succeeds, or the guest's time is up."""
        return self.run(
            f"until {{ {command}; }} >/run/lab.out 2>&1; do sleep 2; done; cat /run/lab.out"
        )

    def listening(self):
        """The TCP ports that the network can reach."""
        addresses = [line.split()[3] for line in self.run("ss -Hltn").splitlines()]
        local = ("127.", "[::1]")
        return {int(each.rpartition(":")[2]) for each in addresses if not each.startswith(local)}

    def wait_for_users_script(self):
        self.wait_for("test -e /run/lab-waiting")

    def wait_for_display(self):
        """Let the user's script finish."""
        self.run("touch /run/lab-go")
        self.wait_for("ss -Hltn | grep -E ':(5901|3389) '")

    def wait_for_session(self):
        """The process ID of Xfce's panel."""
        return self.wait_for("pgrep -u desktop -x xfdesktop >/dev/null && pgrep -nx xfce4-panel")

    def in_session(self, command):
        """The shell command that runs `command` as a program on the desktop would be."""
        names = "DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|HOME|LANG|XDG_RUNTIME_DIR"
        variables = f"$(grep -zE '^({names})=' "
        variables += "/proc/$(pgrep -nx xfce4-panel)/environ | xargs -0)"
        return f"runuser -u desktop -- env {variables} {command}"

    def reboot(self):
        self._send("systemctl reboot; sleep infinity")
        self._receive()

    def _send(self, command):
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{json.dumps(command)}\n".encode())
            self._process.stdin.flush()

    def _receive(self):
        line = self._process.stdout.readline()
        if not line:
            raise rig.died(self.log)
        return json.loads(line)


@contextlib.contextmanager
def boot(folder, display, user_data=None, vendor_data=None):
    """Yield a guest that has only begun to boot."""
    for program in (rig.QEMU, "genisoimage"):
        if not shutil.which(program):
            missing(f"{program} (see tools/lab)")
    image = desktop_image.cached()
    drive = _config_drive(folder, display, user_data, vendor_data)
    ports = {protocol: free_port() for protocol in display.protocol.with_fallback}
    forward = ",".join(f"hostfwd=tcp:127.0.0.1:{ports[each]}-:{each.port}" for each in ports)
    options = [
        ("-machine", "q35"),
        ("-m", "1536"),
        ("-kernel", "vmlinuz"),
        ("-initrd", "initrd"),
        ("-append", KERNEL_OPTIONS),
        ("-serial", "chardev:calls"),
        ("-drive", f"file={rig.escaped(drive)},format=raw,if=virtio,readonly=on"),
        ("-netdev", f"user,id=lab,restrict=on,ipv6=off,{forward}"),
        ("-device", f"virtio-net-pci,netdev=lab,mac={MAC},romfile="),
        ("-device", "virtio-rng-pci"),
    ]
    log = folder / "console.log"
    with rig.running(options, image, log, LIMIT_S) as process:
        yield Desktop(process, log, ports)


def _config_drive(folder, display, user_data, vendor_data):
    """Laid out as Nova's, where each dynamic vendordata target's answer is under its name."""
    latest = folder / "drive" / "openstack" / "latest"
    latest.mkdir(parents=True)
    documents = {
        "meta_data": {"uuid": str(uuid.uuid4()), "hostname": "desk", "meta": display.metadata()},
        "network_data": NETWORK,
        "vendor_data2": {"cloud-init": vendor_data} if vendor_data else {},
    }
    for name, document in documents.items():
        (latest / f"{name}.json").write_text(json.dumps(document))
    if user_data:
        (latest / "user_data").write_bytes(user_data)
    command = ["genisoimage", "-quiet", "-J", "-r", "-V", "config-2", "-o", "drive.iso", "drive"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "drive.iso"
