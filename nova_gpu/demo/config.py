"""The embedded cloud's configuration. All that is about GPUs comes from the layout renderer."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path
from typing import Mapping

import yaml

from nova_gpu.demo import changing
from nova_gpu.demo.hosts import SimulatedHost
from nova_gpu.demo.site import REGION, USERS, Site
from nova_gpu.errors import DemoError
from nova_gpu.layout import dropins, settings
from nova_gpu.layout.novaconf import SchedulerSettings
from nova_gpu.layout.planning import plan_host
from nova_gpu.model.release import NovaTarget

CLOUDS = {"nova-gpu-admin": "admin", "nova-gpu-demo": "demo"}

Sections = Mapping[str, Mapping[str, object]]


def write_all(site: Site) -> None:
    _write(site.etc / "keystone/keystone.conf", _keystone(site))
    _write(site.etc / "placement/placement.conf", _placement(site))
    _write(site.etc / "glance/glance-api.conf", _glance(site))
    _write(site.etc / "nova/nova.conf", {**_nova(site), **({} if site.stock else _plugin(site))})
    for host in site.hosts:
        nova = site.host_etc(host.name) / "nova"
        compute = {"DEFAULT": {"host": host.name}, "placement": _service_user(site)}
        if site.stock:
            _write(nova / "nova-cpu.conf", compute)
            (nova / "nova.conf.d").mkdir(exist_ok=True)
        else:
            _write(nova / "nova.conf", {**compute, **_agent(host)})
            _render_layout(site, host)
            _write_changer(site, host)
    clouds = {
        name: {"auth": _credentials(site, user), "region_name": REGION}
        for name, user in CLOUDS.items()
    }
    site.clouds_file.write_text(yaml.safe_dump({"clouds": clouds}))


def write_broker(site: Site) -> None:
    """Write the broker's configuration, once Keystone has made Nova's user."""
    sections: Sections = {
        "database": {"connection": f"sqlite:///{site.folder}/broker.sqlite"},
        "keystone_authtoken": _authtoken(site, "nova-gpu"),
        "gpu_broker": {
            "key_file": site.folder / "broker.key",
            "public_url": site.url("broker"),
            "networks": "simulated",
            "interval": 1,
            "vendordata_user_id": site.id_file("nova").read_text(),
        },
        "gpu_network_simulated": {
            "id": site.network_id,
            "guacd_port": site.guacd_port,
            "guacd_cidrs": "127.0.0.1/32",
            "broker_cidrs": "127.0.0.1/32",
            "drive_folder": site.folder / "drives",
        },
    }
    (site.folder / "drives").mkdir(exist_ok=True)
    _write(site.etc / "nova-gpu/broker.conf", sections)


def installed_file(package: str, name: str) -> Path:
    """Return a sample that the package's wheel put under the environment's etc."""
    for file in metadata.files(package) or ():
        if file.name == name and "tests" not in file.parts:
            return Path(str(file.locate())).resolve()
    raise DemoError(f"the installed {package} has no {name}; install it from PyPI")


def _render_layout(site: Site, host: SimulatedHost) -> None:
    found = host.discover()
    plan = plan_host(host.layout, found.cards, host.name, NovaTarget(found.hypervisor))
    controller = {
        **settings.controller_files(host.layout, plan, SchedulerSettings()),
        **settings.placement_files(host.layout),
    }
    compute = settings.compute_files(plan, host.name)
    for files, root in ((controller, site.etc), (compute, site.host_etc(host.name))):
        for change in dropins.compare(files, root):
            dropins.write(change)


def _write_changer(site: Site, host: SimulatedHost) -> None:
    if host.layout_text is not None:
        own, layout = changing.config_file(site, host.name), changing.layout_file(site, host.name)
        _write(own, {"gpu_changer": changing.options(site, host.name)})
        layout.write_text(host.layout_text)
        for path in (own, layout):
            path.chmod(0o600)


def _credentials(site: Site, user: str) -> dict[str, str]:
    return {
        "auth_url": site.url("keystone"),
        "username": user,
        "password": site.passwords[user],
        "project_name": USERS[user][0],
        "user_domain_id": "default",
        "project_domain_id": "default",
    }


def _service_user(site: Site, user: str = "nova") -> dict[str, str]:
    return {"auth_type": "password", **_credentials(site, user)}


def _authtoken(site: Site, user: str = "nova") -> dict[str, object]:
    return {**_service_user(site, user), "www_authenticate_uri": site.url("keystone")}


def _database(site: Site, name: str) -> dict[str, object]:
    # A server takes a thread for each request, and every thread may want a connection.
    pool = {"max_pool_size": 100, "max_overflow": 100} if site.backends else {}
    return {"connection": site.database_url(name), "sqlite_synchronous": False, **pool}


def _keystone(site: Site) -> Sections:
    keys = {"key_repository": site.folder / "keys"}
    return {
        "database": _database(site, "keystone"),
        "cache": {"enabled": True, "backend": "dogpile.cache.memory"},
        # The passwords are random, and last only as long as the demo.
        "identity": {"password_hash_rounds": 4},
        "token": {"expiration": 86400},
        "fernet_tokens": keys,
        "fernet_receipts": keys,
        "credential": keys,
    }


def _placement(site: Site) -> Sections:
    return {
        "placement_database": {**_database(site, "placement"), "sync_on_startup": True},
        "keystone_authtoken": _authtoken(site),
    }


def _glance(site: Site) -> Sections:
    stores = ("images", "os_glance_staging_store", "os_glance_tasks_store")
    return {
        "DEFAULT": {
            "enabled_backends": "images:file",
            "enabled_import_methods": "[]",
            "transport_url": "fake:/",
        },
        "database": _database(site, "glance"),
        "keystone_authtoken": {**_authtoken(site), "service_type": "image"},
        "paste_deploy": {
            "flavor": "keystone",
            "config_file": installed_file("glance", "glance-api-paste.ini"),
        },
        "glance_store": {"default_backend": "images"},
        "image_format": {"require_image_format_match": False},
        **{store: {"filesystem_store_datadir": site.folder / store} for store in stores},
    }


def _nova(site: Site) -> Sections:
    return {
        "DEFAULT": {
            "host": "controller",
            "my_ip": "127.0.0.1",
            "state_path": site.folder,
            "transport_url": site.backends.transport_url if site.backends else "fake:/",
            # All of Nova shares one process here, and answers late under load.
            "rpc_response_timeout": 600,
            "compute_driver": "hypervisor.SimulatedDriver",
            "allow_resize_to_same_host": True,
            "vif_plugging_timeout": 0,
            "vif_plugging_is_fatal": False,
        },
        "api_database": _database(site, "nova_api"),
        "database": _database(site, "nova_cell1"),
        "keystone_authtoken": {**_authtoken(site), "service_type": "compute"},
        "service_user": {**_service_user(site), "send_service_user_token": True},
        "placement": _service_user(site),
        "neutron": _service_user(site),
        "oslo_concurrency": {"lock_path": site.folder / "locks"},
        "notifications": {"notification_format": "unversioned"},
        "oslo_messaging_notifications": {"driver": "noop"},
        "quota": {"instances": -1, "cores": -1, "ram": -1},
        "vnc": {"enabled": False},
    }


def _plugin(site: Site) -> Sections:
    return {
        "api": {
            "vendordata_providers": "DynamicJSON",
            "vendordata_dynamic_targets": f"cloud-init@{site.url('broker')}/v1/vendordata",
            "vendordata_dynamic_read_timeout": 60,
        },
        "vendordata_dynamic_auth": _service_user(site),
        "gpu_scheduler": {"snapshot_interval": 5},
    }


def _agent(host: SimulatedHost) -> Sections:
    source = {"driver": "hyperv"} if host.is_hyperv else {"sysfs_root": host.root}
    interval_s = 10 if host.layout_text is None else 3
    return {"gpu_agent": {**source, "node_name": host.name, "poll_interval": interval_s}}


def _write(path: Path, sections: Sections) -> None:
    lines = []
    for name, options in sections.items():
        lines.append(f"[{name}]")
        for key, value in options.items():
            if not str(value).isprintable():
                raise DemoError(f"{str(value)!r} cannot be written in a configuration file")
            # oslo.config takes $ for the start of another option's name.
            lines.append(f"{key} = {str(value).replace('$', '$$')}")
        lines.append("")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines), encoding="utf-8")
