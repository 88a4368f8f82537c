"""The steps from a bare machine to a cloud with nova-gpu. Each is done once on a machine."""

import time
from pathlib import Path

from tests.cloud import backends, plugin, stack

STEPS = (
    backends.start_all,
    stack.create_tables,
    stack.start_controller,
    stack.start_compute,
    stack.add_network,
    stack.add_image,
    plugin.prepare_host,
    plugin.start_agent,
    plugin.enable_scheduler_plugin,
    plugin.install_broker,
    plugin.sync_flavors,
)


def install(report):
    for step in STEPS:
        name = f"{step.__module__.rpartition('.')[2]}.{step.__name__}"
        done, began = Path(f"/run/done-{name}"), time.monotonic()
        if not done.exists():
            step()
            done.touch()
            report(f"{name}: {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    install(lambda line: print(line, flush=True))
