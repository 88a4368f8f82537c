"""OpenStack as it is before nova-gpu: its services, accounts, network and image."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openstack
import requests

from tests.cloud import backends, services
from tests.cloud.compute_unit import FILES as _NOVA_FILES
from tests.cloud.services import run

NETWORK = "campus"
IMAGE = "tiny"
REGION = "RegionOne"
GUESTS_MB = 4096

# The type, the URL and the WSGI module of each.
_APIS = {
    "keystone": ("identity", "http://127.0.0.1:5000/v3", "keystone.wsgi.api"),
    "glance": ("image", "http://127.0.0.1:9292", "glance.wsgi.api"),
    "placement": ("placement", "http://127.0.0.1:8778", "placement.wsgi.api"),
    "neutron": ("network", "http://127.0.0.1:9696", "neutron.wsgi.api"),
    "nova": ("compute", "http://127.0.0.1:8774/v2.1", "nova.wsgi.osapi_compute"),
}
_NEUTRON_FILES = (
    *("--config-file", "/etc/neutron/neutron.conf"),
    *("--config-file", "/etc/neutron/plugins/ml2/ml2_conf.ini"),
)
_DAEMONS = {
    "neutron-ovn-maintenance-worker": _NEUTRON_FILES,
    "nova-conductor": _NOVA_FILES,
    "nova-scheduler": _NOVA_FILES,
    "nova-compute": _NOVA_FILES,
}


def connect(user="admin"):
    return openstack.connect(cloud=user)


def create_tables():
    for name in ("nova/api-paste.ini", "neutron/api-paste.ini", "glance/glance-api-paste.ini"):
        shutil.copy(Path(sys.prefix, "etc", name), Path("/etc", name))
    for folder in ("/etc/nova/nova.conf.d", "/etc/placement/placement.conf.d"):
        Path(folder).mkdir(exist_ok=True)
    Path("/var/lib/nova/instances").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(_run_each, _migrations()))


def start_controller():
    start("keystone")
    admin = connect()
    for name, (kind, url, _) in _APIS.items():
        if name != "keystone":
            add_service(admin, name, kind, url)
    for name in ("alice", "bob"):
        add_user(admin, name, "demo", ["member"])
    start("glance", "placement", "neutron", "nova")
    start("neutron-ovn-maintenance-worker", "nova-conductor", "nova-scheduler")


def start_compute():
    """Keep the flavors the same on any machine, since they divide what is not reserved."""
    total_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    settings = f"""[DEFAULT]
reserved_host_memory_mb = {total_mb - GUESTS_MB}
reserved_host_cpus = {max(os.cpu_count() - 2, 0)}
"""
    Path("/etc/nova/nova.conf.d/10-reserved.conf").write_text(settings)
    start("nova-compute")
    run("nova-manage", "cell_v2", "discover_hosts", "--by-service")


def add_network():
    """A network that the machine itself is on. It has no router."""
    neutron = connect().network
    network = neutron.create_network(
        name=NETWORK,
        is_shared=True,
        provider_network_type="flat",
        provider_physical_network=backends.PHYSICAL_NETWORK,
    )
    neutron.create_subnet(
        network_id=network.id,
        ip_version=4,
        cidr=backends.CIDR,
        # OVN serves no DHCP without one. Nothing has this address.
        gateway_ip="198.51.100.1",
        allocation_pools=[{"start": "198.51.100.10", "end": "198.51.100.250"}],
    )


def add_image():
    run("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "/srv/guest.raw", "/tmp/guest.qcow2")
    with open("/tmp/guest.qcow2", "rb") as data:
        connect().image.create_image(
            IMAGE,
            data=data,
            disk_format="qcow2",
            container_format="bare",
            visibility="public",
            hw_cdrom_bus="scsi",
            hw_scsi_model="virtio-scsi",
        )


def add_service(admin, name, kind, url):
    """Give a service its user and its place in the catalogue."""
    add_user(admin, name, "service", ["admin", "service"])
    service = admin.identity.create_service(name=name, type=kind)
    admin.identity.create_endpoint(
        service_id=service.id, interface="public", url=url, region_id=REGION
    )


def add_user(admin, name, project, roles):
    keystone = admin.identity
    project = keystone.find_project(project) or keystone.create_project(name=project)
    user = keystone.create_user(name=name, password="password")
    for role in roles:
        keystone.assign_project_role_to_user(project, user, keystone.find_role(role))


def start(*names):
    """Start these services, and wait until they serve."""
    logged = {name: _log_size(name) for name in names}
    for name in names:
        services.start(name, *(_uwsgi(name) if name in _APIS else (name, *_DAEMONS[name])))
    for name in names:
        services.until(name, lambda name=name: _serves(name, logged[name]))


def restart(*names):
    for name in names:
        services.stop(name)
    start(*names)


def _log_size(name):
    log = services.log_file(name)
    return log.stat().st_size if log.exists() else 0


def _serves(name, logged_before):
    if name in _APIS:
        try:
            return requests.get(_APIS[name][1], timeout=5).status_code < 500
        except requests.RequestException:
            return False
    said = services.log_file(name).read_bytes()[logged_before:]
    return (b"Creating RPC server for service" if name.startswith("nova") else b"INFO") in said


def _uwsgi(name):
    _, url, module = _APIS[name]
    return (
        *("uwsgi", "--http-socket", url.split("/")[2], "--module", f"{module}:application"),
        *("--master", "--lazy-apps", "--need-app", "--die-on-term", "--worker-reload-mercy=2"),
        *("--threads=8", "--buffer-size=65535", "--socket-timeout=300", "--disable-logging"),
        *("--add-header", "Connection: close"),
        "--chunked-input-limit=16777216",
    )


def _run_each(commands):
    for command in commands:
        run(*command)


def _migrations():
    owner = ("--keystone-user", "root", "--keystone-group", "root")
    url = _APIS["keystone"][1]
    cell0 = "mysql+pymysql://openstack:password@127.0.0.1/nova_cell0"
    return [
        [("neutron-db-manage", *_NEUTRON_FILES, "upgrade", "heads")],
        [
            ("nova-manage", "api_db", "sync"),
            ("nova-manage", "cell_v2", "map_cell0", "--database_connection", cell0),
            ("nova-manage", "cell_v2", "create_cell", "--name", "cell1"),
            ("nova-manage", "db", "sync"),
        ],
        [
            ("keystone-manage", "db_sync"),
            ("keystone-manage", "fernet_setup", *owner),
            ("keystone-manage", "credential_setup", *owner),
            (
                *("keystone-manage", "bootstrap", "--bootstrap-password", "password"),
                *("--bootstrap-region-id", REGION),
                *("--bootstrap-public-url", url, "--bootstrap-internal-url", url),
            ),
        ],
        [("glance-manage", "db", "sync")],
        [("placement-manage", "db", "sync")],
    ]
