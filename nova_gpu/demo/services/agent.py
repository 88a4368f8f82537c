"""The real agent of one simulated host."""

from __future__ import annotations

import os

from nova_gpu.agent.main import main
from nova_gpu.demo import monitoring
from nova_gpu.demo.site import Site


def run(site: Site, host: str) -> None:
    simulated = site.host(host)
    if simulated.is_hyperv:
        os.environ["PATH"] = f"{simulated.root}{os.pathsep}{os.environ['PATH']}"
    monitoring.prepare(site, host)
    nova = site.host_etc(host) / "nova"
    main([f"--config-file={nova}/nova.conf", f"--config-dir={nova}/nova.conf.d"])
