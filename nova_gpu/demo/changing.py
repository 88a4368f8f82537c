"""How the changer of a simulated host stops and starts that host's nova-compute.

All the computes share a process, so two files stand in for systemd.
"""

from __future__ import annotations

import shlex
from pathlib import Path

from nova_gpu.demo.site import Site

# Twice the time between the scheduler's snapshots here.
SCHEDULER_LAG_S = 10


def wanted_file(site: Site, host: str) -> Path:
    """Return the file that is there while the host's nova-compute is meant to run."""
    return site.host_etc(host).parent / "compute.wanted"


def running_file(site: Site, host: str) -> Path:
    """Return the file that is there from when it begins to start until it has stopped."""
    return site.host_etc(host).parent / "compute.running"


def config_file(site: Site, host: str) -> Path:
    return site.host_etc(host) / "nova-gpu/changer.conf"


def layout_file(site: Site, host: str) -> Path:
    return site.host_etc(host) / "nova-gpu/layout.yaml"


def options(site: Site, host: str) -> dict[str, object]:
    wanted, running = (shlex.quote(str(file(site, host))) for file in (wanted_file, running_file))
    scripts = {
        "stop_command": f"rm -f {wanted}; while [ -e {running} ]; do sleep 0.1; done",
        "start_command": f"touch {wanted}; until [ -e {running} ]; do sleep 0.1; done",
        "status_command": f"[ -e {running} ]",
    }
    return {
        **{name: shlex.join(["sh", "-c", script]) for name, script in scripts.items()},
        "layout": layout_file(site, host),
        "state_dir": site.host_etc(host).parent / "changer",
        "etc_dir": site.host_etc(host),
        "sysfs_root": site.host(host).root,
        "poll_interval": 1,
        "scheduler_lag": SCHEDULER_LAG_S,
    }
