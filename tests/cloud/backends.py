"""The servers under OpenStack: MariaDB, RabbitMQ, memcached, OVN and libvirtd."""

import shutil
import sys
from pathlib import Path

from tests.cloud import cards, services
from tests.cloud.services import run, start, wait_for_file
from tests.support import ROOT

DATABASES = ("keystone", "glance", "placement", "neutron", "nova_api", "nova_cell0", "nova_cell1")
PHYSICAL_NETWORK = "campus"
# The machine's own addresses on the guests' network.
CIDR = "198.51.100.0/24"
GATEWAY_ADDRESS = "198.51.100.2"
STRANGER_ADDRESS = "198.51.100.3"


def start_all():
    _start_mariadb()
    start("memcached", "memcached", "--listen=127.0.0.1", user="memcache")
    _start_rabbitmq()
    _start_ovn()
    _start_libvirt()
    services.wait_for_port(5672)


def create_database(name, user):
    statements = f"""
        CREATE DATABASE IF NOT EXISTS {name};
        GRANT ALL ON {name}.* TO {user}@'127.0.0.1' IDENTIFIED BY 'password';"""
    run("mariadb", text_in=statements)


def _start_mariadb():
    _folder("/run/mysqld", "mysql")
    start("mariadb", "mariadbd", "--skip-name-resolve", user="mysql")
    services.wait_for_port(3306)
    for name in DATABASES:
        create_database(name, "openstack")


def _start_rabbitmq():
    _folder("/var/log/rabbitmq", "rabbitmq")
    program = "/usr/lib/rabbitmq/bin/rabbitmq-server"
    start("rabbitmq", program, user="rabbitmq", HOME="/var/lib/rabbitmq")


def _start_ovn():
    """Open vSwitch forwards in userspace, so that the kernel needs no module."""
    for folder in ("/run/openvswitch", "/run/ovn"):
        _folder(folder)
    _start_ovsdb("ovs-db", "openvswitch/vswitch", "/run/openvswitch/db.sock")
    _start_ovsdb("ovn-nb", "ovn/ovn-nb", "/run/ovn/ovnnb_db.sock")
    _start_ovsdb("ovn-sb", "ovn/ovn-sb", "/run/ovn/ovnsb_db.sock")
    settings = {
        "system-id": "cloud",
        "hostname": "cloud",
        "ovn-remote": "unix:/run/ovn/ovnsb_db.sock",
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": "127.0.0.1",
        "ovn-bridge-datapath-type": "netdev",
        "ovn-bridge-mappings": f"{PHYSICAL_NETWORK}:br-ex",
    }
    run("ovs-vsctl", "--no-wait", "init")
    pairs = (f'external_ids:{key}="{value}"' for key, value in settings.items())
    run("ovs-vsctl", "--no-wait", "set", "open", ".", *pairs)
    start("ovs-vswitchd", "ovs-vswitchd", "--pidfile", "--disable-system")
    bridge = ("--may-exist", "add-br", "br-ex", "--", "set", "bridge", "br-ex")
    run("ovs-vsctl", "--timeout=60", *bridge, "datapath_type=netdev")
    for address in (GATEWAY_ADDRESS, STRANGER_ADDRESS):
        run("ip", "address", "replace", f"{address}/24", "dev", "br-ex")
    run("ip", "link", "set", "br-ex", "up")
    start("ovn-northd", "ovn-northd")
    # It has been seen to die when it starts together with ovn-northd.
    run("ovn-nbctl", "--timeout=120", "--wait=sb", "sync")
    start("ovn-controller", "ovn-controller", "--monitor")


def _start_ovsdb(name, schema, socket):
    file = Path(f"/var/lib/{name}.db")
    if not file.exists():
        run("ovsdb-tool", "create", file, f"/usr/share/{schema}.ovsschema")
    start(name, "ovsdb-server", file, f"--remote=punix:{socket}")
    wait_for_file(socket)


def _start_libvirt():
    start("cards", sys.executable, "-m", cards.__name__, PYTHONPATH=str(ROOT))
    services.until("the cards", cards.CONTROLS.is_mount)
    # libudev listens only where udev seems to run, and libvirt looks for VFIO.
    for name in ("/run/udev/control", "/dev/vfio/vfio"):
        _folder(Path(name).parent)
        Path(name).touch()
    # The package that makes this account would bring systemd with it.
    if "libvirt-qemu" not in Path("/etc/passwd").read_text():
        run("useradd", "--system", "libvirt-qemu")
    start("virtlogd", "virtlogd")
    stand_ins = {"SYSTEMD_DEVICE_VERIFY_SYSFS": "0", "LD_PRELOAD": "/usr/local/lib/no-memlock.so"}
    start("libvirtd", "libvirtd", **stand_ins)
    wait_for_file("/run/libvirt/libvirt-sock")


def _folder(path, owner="root"):
    Path(path).mkdir(parents=True, exist_ok=True)
    shutil.chown(path, owner, owner)
