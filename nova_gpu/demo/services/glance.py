"""Glance, with its images in files."""

from __future__ import annotations

import os

from alembic import command
from glance.common import wsgi_app
from glance.db.sqlalchemy import alembic_migrations

from nova_gpu.demo import sqlite
from nova_gpu.demo.services import serving
from nova_gpu.demo.site import Site


def run(site: Site, fd: str) -> None:
    sqlite.tune()
    os.environ["OS_GLANCE_CONFIG_DIR"] = str(site.etc / "glance")
    application = wsgi_app.init_app()
    command.upgrade(alembic_migrations.get_alembic_config(), "heads")
    serving.serve(site, "glance", application, fd)
