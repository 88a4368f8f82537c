"""The root folder of the cloud's one machine: Debian with the servers that OpenStack needs."""

from tests.lab import image
from tests.support import ROOT

CACHE = ROOT / ".tox" / "cloud-host-image"
PACKAGES = (
    "ca-certificates",
    "genisoimage",
    "iproute2",
    "libfuse2",
    "libvirt-clients",
    "libvirt-daemon",
    "mariadb-server",
    "mdevctl",
    "memcached",
    "mount",
    "netbase",
    "openvswitch-switch",
    "ovn-central",
    "ovn-host",
    "pci.ids",
    "procps",
    "python3",
    "qemu-system-x86",
    "qemu-utils",
    "rabbitmq-server",
    "sudo",
    "tini",
    "tzdata",
)
UNUSED = ("/usr/share/doc/*", "/usr/share/locale/*", "/usr/share/man/*")


def cached():
    return image.built_once(CACHE, repr((PACKAGES, UNUSED)).encode(), _build) / "root"


def _build(folder):
    image.install_debian(folder / "root", "essential", PACKAGES, UNUSED, hooks=())
