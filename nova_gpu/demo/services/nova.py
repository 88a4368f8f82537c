"""Nova's API, conductor, scheduler and computes, in one process so that they need no broker."""

from __future__ import annotations

# Nova requires this before anything else of its own is imported.
from nova import monkey_patch

monkey_patch.patch(backend="threading")

import json
import os
import threading
import time
import traceback
import uuid
from pathlib import Path

import nova.conf
import nova.virt
from nova import context, objects, service
from nova.api.openstack import wsgi_app
from nova.compute import rpcapi as compute_rpcapi
from nova.db import migration
from nova.objects import host_mapping
from nova.virt import fake, node

from nova_gpu.demo import changing, config, sqlite
from nova_gpu.demo.hosts import SimulatedHost
from nova_gpu.demo.services import serving
from nova_gpu.demo.site import Site
from nova_gpu.layout import novaconf

CONF = nova.conf.CONF

_STARTING = threading.Lock()


def run(site: Site, fd: str) -> None:
    if site.backends is None:
        sqlite.tune()
    files = [str(config.installed_file("nova", "api-paste.ini")), str(site.etc / "nova/nova.conf")]
    os.environ["OS_NOVA_CONFIG_FILES"] = ";".join(files)
    wsgi_app.init_global_data(files, "osapi_compute", "nova-api")
    admin = context.get_admin_context()
    _create_databases(site, admin)
    application = wsgi_app.init_application("osapi_compute", "nova-api")
    for name in ["conductor"] if site.backends else ["conductor", "scheduler"]:
        service.Service.create(binary=f"nova-{name}").start()
    # Nova looks for a driver only inside its own package.
    nova.virt.__path__.append(str(Path(__file__).parent))
    for host in site.hosts:
        running = _start_compute(site, host)
        if host.layout_text is not None:
            for file in (changing.wanted_file, changing.running_file):
                file(site, host.name).touch()
            threading.Thread(target=_supervise, args=(site, host, running), daemon=True).start()
    host_mapping.discover_hosts(admin)
    serving.serve(site, "nova", application, fd)


def _create_databases(site: Site, admin: context.RequestContext) -> None:
    migration.db_sync(database="api")
    if objects.CellMappingList.get_all(admin):
        return
    for name, cell_uuid in (("cell0", objects.CellMapping.CELL0_UUID), ("cell1", uuid.uuid4())):
        cell = objects.CellMapping(
            admin,
            uuid=str(cell_uuid),
            name=name,
            transport_url=CONF.transport_url,
            database_connection=site.database_url(f"nova_{name}"),
        )
        cell.create()
        with context.target_cell(admin, cell) as in_cell:
            migration.db_sync(context=in_cell)


def _supervise(site: Site, host: SimulatedHost, running: service.Service | None) -> None:
    """Stop a host's nova-compute, and start a new one, as its changer asks."""
    wanted, mark = changing.wanted_file(site, host.name), changing.running_file(site, host.name)
    while True:
        time.sleep(0.1)
        if running is not None and not wanted.exists():
            # It would end the thread pools, which the other services here share.
            running.manager.cleanup_host = lambda: None
            running.stop()
            running = None
            mark.unlink()
        elif running is None and wanted.exists():
            mark.touch()
            try:
                with _STARTING:
                    running = _start_compute(site, host)
            except Exception:
                traceback.print_exc()
                wanted.unlink(missing_ok=True)
                mark.unlink()


def _start_compute(site: Site, host: SimulatedHost) -> service.Service:
    """Start a host's nova-compute. All share one CONF, but read these options only at start."""
    etc = site.host_etc(host.name) / "nova"
    own = novaconf.compute_settings(novaconf.load([etc / "nova.conf.d"]))
    CONF.set_override("device_spec", [json.dumps(spec) for spec in own.device_specs], "pci")
    CONF.set_override("report_in_placement", bool(host.layout.pci_in_placement), "pci")
    CONF.set_override("provider_config_location", str(etc / "provider_config"), "compute")
    # A compute that starts again needs an identity file, and the UUID that its node had before.
    node.get_local_node_uuid()
    setattr(fake.uuids, f"node_{host.name}", str(uuid.uuid5(uuid.NAMESPACE_DNS, host.name)))
    compute = service.Service.create(
        host=host.name,
        binary="nova-compute",
        topic=compute_rpcapi.RPC_TOPIC,
        topic_alt=compute_rpcapi.RPC_TOPIC_ALT,
    )
    compute.start()
    return compute
