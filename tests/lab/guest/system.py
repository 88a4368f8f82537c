"""What an operator does to a host's kernel. These run only in a guest."""

import subprocess
import time
from pathlib import Path

PCI = Path("/sys/bus/pci")
MDEVS = Path("/sys/bus/mdev/devices")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise RuntimeError(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_for(probe, what, limit_s=120):
    deadline = time.monotonic() + limit_s
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting for {what}")
        time.sleep(0.1)
    return found


def attribute(address, name):
    return (PCI / "devices" / address / name).read_text().strip()


def bind(address, driver):
    """Move a function to this driver, or with None to no driver."""
    device = PCI / "devices" / address
    if (device / "driver").exists():
        (device / "driver/unbind").write_text(address)
    (device / "driver_override").write_text(driver or "\n")
    if driver:
        (PCI / "drivers" / driver / "bind").write_text(address)


def driver_of(address):
    link = PCI / "devices" / address / "driver"
    return link.resolve().name if link.exists() else None


def events():
    """The kernel counts each bind, unbind and new device here."""
    return int(Path("/sys/kernel/uevent_seqnum").read_text())


def enable_vfs(address, count):
    """Return the VFs' addresses."""
    device = PCI / "devices" / address
    (device / "sriov_numvfs").write_text(str(count))
    return [(device / f"virtfn{index}").resolve().name for index in range(count)]


def create_mdev(parent, type_id, uuid):
    Path("/sys/class/mdev_bus", parent, "mdev_supported_types", type_id, "create").write_text(uuid)


def remove_mdevs():
    for mdev in MDEVS.iterdir():
        (mdev / "remove").write_text("1")
