"""Run one service in the cloud's folder, confined to loopback, until the parent is gone."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import threading
import traceback
from pathlib import Path

from oslo_config import cfg

from nova_gpu.demo import loopback
from nova_gpu.demo.site import Site


def _follow_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _read_only_our_dropins(site: Site) -> None:
    """Keep the services from reading this machine's own /etc/nova/nova.conf.d and the like."""

    def find(project: str | None = None, prog: str | None = None, extension: str = "") -> list[str]:
        return [str(path) for path in site.etc.glob(f"{project}/{project}.conf.d")]

    cfg.find_config_dirs = find


def main() -> None:
    loopback.confine()
    threading.Thread(target=_follow_parent, daemon=True).start()
    service, argument = sys.argv[1:]
    del sys.argv[1:]  # The services parse it themselves.
    try:
        site = Site.load(Path.cwd())
        _read_only_our_dropins(site)
        importlib.import_module(f"{__package__}.{service}").run(site, argument)
    except BaseException:
        traceback.print_exc()
    # A service's own threads would keep a failed process alive.
    os._exit(1)


main()
