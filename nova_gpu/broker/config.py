"""Read and check the broker's configuration."""

from __future__ import annotations

import re
import ssl
from importlib import metadata
from pathlib import Path
from typing import Any, Sequence

from oslo_config import cfg
from oslo_db import options as db_options
from oslo_log import log
from oslo_middleware.healthcheck import opts as health_options

from nova_gpu import options as common
from nova_gpu.broker import options
from nova_gpu.broker.notices import letters
from nova_gpu.errors import ConfigError
from nova_gpu.model.urls import is_loopback

PROJECT = "nova-gpu"
STATE_FOLDER = Path("/var/lib/nova-gpu")
DEFAULT_DATABASE = f"sqlite:///{STATE_FOLDER}/broker.sqlite"
DISABLE_FILE = "/etc/nova-gpu/healthcheck_disable"


def load(argv: Sequence[str]) -> cfg.ConfigOpts:
    conf = cfg.ConfigOpts()
    log.register_options(conf)
    conf.register_opts(db_options.database_opts, "database")
    conf.set_default("connection", DEFAULT_DATABASE, "database")
    groups = {
        options.GROUP: options.OPTIONS,
        options.PORTAL_GROUP: options.PORTAL_OPTIONS,
        options.HARVEST_GROUP: options.HARVEST_OPTIONS,
        options.RESERVATION_GROUP: options.RESERVATION_OPTIONS,
        options.MAIL_GROUP: options.MAIL_OPTIONS,
        options.CLOUD_GROUP: options.CLOUD_OPTIONS,
    }
    for group, known in groups.items():
        conf.register_opts(known, group)
    health = *health_options.HEALTHCHECK_OPTS, *health_options.DISABLE_BY_FILE_OPTS
    conf.register_opts(list(health), "healthcheck")
    conf.set_default("backends", ["disable_by_file"], "healthcheck")
    conf.set_default("disable_by_file_path", DISABLE_FILE, "healthcheck")
    try:
        conf(
            list(argv),
            project=PROJECT,
            prog="nova-gpu-broker",
            version=metadata.version(PROJECT),
            default_config_files=cfg.find_config_files(PROJECT, "broker"),
            default_config_dirs=cfg.find_config_dirs(PROJECT, "broker"),
        )
    except (cfg.Error, UnicodeError) as error:
        raise ConfigError(f"cannot read the configuration: {error}") from error
    for group in (*groups, "database"):
        common.check(conf, group)
    own = conf.gpu_broker
    if own.guacamole_url and not re.fullmatch("[0-9a-fA-F]{32}", own.guacamole_key or ""):
        raise ConfigError("[gpu_broker] guacamole_url needs a guacamole_key of 32 hex digits")
    if own.public_url and not re.fullmatch(r"https?://[^/?#@]+/?", own.public_url):
        raise ConfigError(
            "[gpu_broker] public_url takes no path; give the portal a host of its own"
        )
    if not (is_loopback(own.bind_host) or own.tls_certificate or own.public_url):
        raise ConfigError(
            f"[gpu_broker] bind_host = {own.bind_host} would take passwords over plain HTTP; set "
            "tls_certificate, or public_url to the https:// address of a proxy in front"
        )
    if conf.gpu_portal.websso_protocol and not own.public_url:
        raise ConfigError("[gpu_portal] websso_protocol needs [gpu_broker] public_url")
    if conf.gpu_mail.host:
        _check_mail(conf.gpu_mail)
    return conf


def _check_mail(own: Any) -> None:
    if letters.sender_of(own.sender or "") is None:
        raise ConfigError("[gpu_mail] host needs a sender, such as GPU cloud <gpu@example.org>")
    if bool(own.user) != bool(own.password):
        raise ConfigError("[gpu_mail] takes both a user and a password, or neither")
    if own.user and own.security == "none":
        raise ConfigError(
            "[gpu_mail] security = none would send the password in clear text; set it to starttls "
            "or tls, or remove the user and the password"
        )
    if own.user and not (own.user + own.password).isascii():
        raise ConfigError("[gpu_mail] user and password must be in ASCII")
    if own.cafile:
        try:
            ssl.create_default_context(cafile=own.cafile)
        except OSError as error:
            raise ConfigError(f"[gpu_mail] cannot read cafile {own.cafile}: {error}") from error
