"""Run a desktop for each simulated guest that was set up to have one."""

from __future__ import annotations

import json
import time

from nova_gpu.demo import displays
from nova_gpu.demo.displays import Desktop, Guest
from nova_gpu.demo.site import Site
from nova_gpu.model.protocols import Protocol


def run(site: Site, _: str) -> None:
    running: dict[tuple[str, Guest], Desktop] = {}
    while True:
        records = {path.stem: json.loads(path.read_text()) for path in site.guest_files()}
        wanted = {(key, Guest(**r["desktop"])) for key, r in records.items() if r.get("desktop")}
        for key in running.keys() - wanted:
            running.pop(key).stop()
        for server_id, guest in wanted - running.keys():
            if not displays.missing(Protocol(guest.protocol)):
                running[server_id, guest] = Desktop(guest, site.guest_home(server_id))
        time.sleep(0.2)
