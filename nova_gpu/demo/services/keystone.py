"""Keystone, with the users and the catalogue."""

from __future__ import annotations

import os
import uuid
from typing import Any, Callable

from cryptography.fernet import Fernet
from keystone.common.provider_api import ProviderAPIs as apis
from keystone.common.sql import upgrades
from keystone.server import wsgi

from nova_gpu.demo import sqlite
from nova_gpu.demo.services import serving
from nova_gpu.demo.site import POOLS_PROJECT, REGION, SERVICES, USERS, Site

_IMPLIED_ROLES = {"admin": "manager", "manager": "member", "member": "reader"}


def run(site: Site, fd: str) -> None:
    sqlite.tune()
    keys = site.folder / "keys"
    keys.mkdir(mode=0o700)
    for name in "01":
        (keys / name).write_bytes(Fernet.generate_key())
    os.environ["OS_KEYSTONE_CONFIG_DIR"] = str(site.etc / "keystone")
    application = wsgi.initialize_public_application()
    upgrades.offline_sync_database_to_version()
    _add_users(site)
    _add_catalogue(site)
    serving.serve(site, "keystone", application, fd)


def _add_users(site: Site) -> None:
    apis.resource_api.create_domain("default", {"id": "default", "name": "Default"})
    roles = {
        name: _create(apis.role_api.create_role, name=name, domain_id=None)
        for name in (*_IMPLIED_ROLES, "reader", "service")
    }
    for prior, implied in _IMPLIED_ROLES.items():
        apis.role_api.create_implied_role(roles[prior], roles[implied])
    facts = {"domain_id": "default", "enabled": True}
    ours = {POOLS_PROJECT, "nova-gpu"} if site.stock else set()
    projects = {
        name: _create(apis.resource_api.create_project, name=name, **facts)
        for name in {POOLS_PROJECT, *(project for project, _ in USERS.values())} - ours
    }
    for name, (project, granted) in USERS.items():
        if name in ours:
            continue
        user = apis.identity_api.create_user(
            {"name": name, "password": site.passwords[name], **facts}
        )
        site.id_file(name).write_text(user["id"])
        for role in granted:
            apis.assignment_api.add_role_to_user_and_project(
                user["id"], projects[project], roles[role]
            )


def _add_catalogue(site: Site) -> None:
    apis.catalog_api.create_region({"id": REGION})
    for name, (kind, _) in SERVICES.items():
        if site.stock and name == "broker":
            continue
        service_id = _create(apis.catalog_api.create_service, name=name, type=kind, enabled=True)
        for interface in ("public", "internal"):
            _create(
                apis.catalog_api.create_endpoint,
                service_id=service_id,
                interface=interface,
                url=site.url(name),
                region_id=REGION,
                enabled=True,
            )


def _create(method: Callable[[str, dict[str, Any]], Any], **fields: Any) -> str:
    new_id = uuid.uuid4().hex
    method(new_id, {"id": new_id, **fields})
    return new_id
