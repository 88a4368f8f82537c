"""The changer's options. They name commands that root runs, so they are not in nova.conf."""

from __future__ import annotations

import os
from pathlib import Path

from oslo_config import cfg

from nova_gpu.errors import ConfigError
from nova_gpu.layout import file

DEFAULT_PATH = Path("/etc/nova-gpu/changer.conf")
GROUP = "gpu_changer"

OPTIONS = [
    cfg.StrOpt("layout", default=str(file.DEFAULT_PATH), help="This host's layout file."),
    cfg.StrOpt(
        "stop_command",
        help="Stops nova-compute, and ends once it has. No shell runs it. Set all three commands "
        "or none. Default: systemctl, with the one of nova-compute's usual units that this "
        "host has.",
    ),
    cfg.StrOpt("start_command", help="Starts nova-compute, and does nothing if it runs."),
    cfg.StrOpt("status_command", help="Exits with 0 only while nova-compute runs."),
    cfg.IntOpt(
        "poll_interval", default=5, min=1, help="Seconds between looks at Placement for a request."
    ),
    cfg.IntOpt(
        "scheduler_lag",
        default=20,
        min=0,
        help="Seconds that a card is out of service before it changes. Keep it at twice "
        "[gpu_scheduler] snapshot_interval.",
    ),
    cfg.IntOpt(
        "build_wait",
        default=120,
        min=0,
        help="The most seconds to wait for servers that are being built on the host, or moved to "
        "it, before nova-compute is stopped.",
    ),
    cfg.IntOpt(
        "step_timeout",
        default=300,
        min=1,
        help="Seconds allowed for each step: to stop or start nova-compute, to change a card, "
        "and for Nova and the agent to report it.",
    ),
    cfg.StrOpt(
        "state_dir",
        default="/var/lib/nova-gpu-changer",
        help="Where the journal of a change is kept.",
    ),
    cfg.StrOpt("etc_dir", default="/etc", help="The folder that holds nova-compute's `nova`."),
    cfg.ListOpt(
        "nova_conf", default=[], help="nova-compute's files and folders that are elsewhere."
    ),
    cfg.StrOpt("sysfs_root", default="/sys", help="The folder that plays the part of /sys."),
    cfg.StrOpt("uri", help="libvirt's URI. Default: qemu:///system, or in a dom0 xen:///system."),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]


def load(path: Path | None) -> cfg.ConfigOpts.GroupAttr:
    """Return the options in a file, or without one those in the default file if it exists."""
    path = path or (DEFAULT_PATH if DEFAULT_PATH.exists() else None)
    conf = cfg.ConfigOpts()
    conf.register_opts(OPTIONS, GROUP)
    try:
        if path:
            check_trusted(path)
        files = [f"--config-file={path}"] if path else []
        conf(files, default_config_files=[], default_config_dirs=[], use_env=False)
        dict(conf[GROUP])
    except (cfg.Error, UnicodeError) as error:
        raise ConfigError(f"cannot use {path}: {error}") from error
    if path and GROUP not in conf.list_all_sections():
        raise ConfigError(f"{path} has no [{GROUP}]")
    own: cfg.ConfigOpts.GroupAttr = conf[GROUP]
    return own


def check_trusted(path: Path) -> None:
    """Raise ConfigError if another user could have written this file."""
    try:
        status = path.stat()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o022:
        raise ConfigError(
            f"another user can change {path}; run `chown root {path}` and `chmod go-w {path}`"
        )
