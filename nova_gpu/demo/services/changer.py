"""The real changer of one simulated host."""

from __future__ import annotations

from nova_gpu.changer.main import main
from nova_gpu.demo import changing
from nova_gpu.demo.site import Site


def run(site: Site, host: str) -> None:
    main([f"--config-file={changing.config_file(site, host)}"])
