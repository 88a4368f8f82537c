"""guacd."""

from __future__ import annotations

import subprocess

from nova_gpu.demo import displays
from nova_gpu.demo.site import Site


def run(site: Site, _: str) -> None:
    program = displays.find("guacd") or "guacd"
    command = [program, "-f", "-b", "127.0.0.1", "-l", str(site.guacd_port)]
    # FreeRDP keeps files in the home folder.
    subprocess.run(command, env={"HOME": str(site.folder), "PATH": "/usr/bin:/bin"}, check=True)
