"""Boot as many servers as there are slots, many at a time, with and without the plugin.

nova-scheduler is the real program with two workers, over RabbitMQ and MariaDB. The rest is the
embedded cloud: real API, conductor, computes and Placement, over simulated hosts.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nova_gpu.cli.base import whole_number
from nova_gpu.clients.cloud import Cloud, explained
from nova_gpu.demo import cloud as embedded_cloud
from nova_gpu.demo import loopback
from nova_gpu.demo.hosts import SimulatedHost
from nova_gpu.demo.sysfs import A100, T4, Sysfs
from nova_gpu.errors import DemoError, NovaGpuError
from nova_gpu.operations import flavor_sync
from nova_gpu.placement.snapshot import SnapshotReader
from tests import servers

SLOTS_PER_CARD = {"vgpu": 4, "pci": 1}
CARDS_PER_HOST = 8
WORKERS = 2

_TIMEOUT_S = 900
_SCHEDULER = (
    "from nova_gpu.demo import loopback; loopback.confine(); "
    "from nova.cmd.scheduler import main; main()"
)
# A machine with few cores answers late, which must not be taken for a dead host or agent.
_COMMON = f"""
[DEFAULT]
service_down_time = 3600
[scheduler]
workers = {WORKERS}
[gpu_scheduler]
agent_timeout = 86400
"""
_STOCK = """
[filter_scheduler]
enabled_filters = ComputeFilter,ComputeCapabilitiesFilter,ImagePropertiesFilter,\
ServerGroupAntiAffinityFilter,ServerGroupAffinityFilter,PciPassthroughFilter
weight_classes = nova.scheduler.weights.all_weighers
"""


def main():
    parser = argparse.ArgumentParser(prog="tools/bench scheduler_race", description=__doc__)
    parser.add_argument("--mode", choices=SLOTS_PER_CARD, default="vgpu")
    parser.add_argument("--slots", type=whole_number(4, 2000), default=200)
    parser.add_argument("--at-once", type=whole_number(1, 500), default=64)
    parser.add_argument("--no-stock", action="store_true", help="Leave stock Nova's half out.")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.slots % SLOTS_PER_CARD[options.mode]:
        parser.error(f"--slots must be a multiple of {SLOTS_PER_CARD[options.mode]}")
    installer = Path(__file__).parent.parent / "tools/install-packages"
    if subprocess.run([installer, *servers.PACKAGES]).returncode:
        return 1
    loopback.confine()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        with tempfile.TemporaryDirectory(prefix="nova-gpu-race-") as folder, explained():
            rows = _compare(Path(folder), options)
    except NovaGpuError as error:
        return f"scheduler_race: {error}"
    print(json.dumps(rows, indent=2) if options.json else "\n".join(map(_line, rows)))
    ours = rows[0]
    return int(ours["active"] < options.slots or ours["oversubscribed_cards"] > 0)


def _line(row):
    return ", ".join(f"{key} {value}" for key, value in row.items())


def _say(text):
    print(text, file=sys.stderr, flush=True)


def _compare(folder, options):
    hosts = _hosts(folder, options)
    _say(f"Starting RabbitMQ, MariaDB and a cloud of {len(hosts)} hosts")
    with contextlib.ExitStack() as stack:
        backends = stack.enter_context(servers.running(folder))
        cloud = stack.enter_context(embedded_cloud.running(folder, hosts, backends=backends))
        for host in hosts:
            cloud.processes.stop(f"agent-{host.name}")
        admin = _connect(cloud)
        wishes = flavor_sync.SyncOptions(public=True)
        steps, _ = flavor_sync.plan(admin, wishes)
        flavor_sync.apply(admin, steps[0], wishes)
        flavor = flavor_sync.flavor_id(steps[0].flavor.name)
        rows = []
        schedulers = [("nova-gpu", _COMMON), ("stock", _COMMON + _STOCK)]
        for name, settings in schedulers[: 1 if options.no_stock else None]:
            _clear(admin)
            with _scheduler(cloud.site, name, settings):
                _say(f"{name}: {options.slots} boots, {options.at_once} at a time")
                rows.append({"scheduler": name, **_race(cloud, flavor, options)})
            _say(_line(rows[-1]))
        return rows


def _connect(cloud):
    session = cloud.connect().nova.client.session
    session.timeout = _TIMEOUT_S
    return Cloud.from_session(session)


def _hosts(folder, options):
    cards = options.slots // SLOTS_PER_CARD[options.mode]
    hosts = []
    for first in range(0, cards, CARDS_PER_HOST):
        sysfs = Sysfs(folder / f"gpu-{len(hosts)}")
        for index in range(min(CARDS_PER_HOST, cards - first)):
            add, model = (sysfs.mdev, T4) if options.mode == "vgpu" else (sysfs.passthrough, A100)
            add(f"0000:1{index}:00.0", model, index // 4)
        hosts.append(SimulatedHost(sysfs.root.name, "", sysfs.root))
    return hosts


@contextlib.contextmanager
def _scheduler(site, name, settings):
    own, log = site.folder / f"{name}.conf", site.folder / f"logs/scheduler-{name}.log"
    own.write_text(settings)
    files = [site.etc / "nova/nova.conf", *sorted(site.etc.glob("nova/nova.conf.d/*")), own]
    command = [sys.executable, "-c", _SCHEDULER, *(f"--config-file={file}" for file in files)]
    environment = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith("OS_") and not key.lower().endswith("_proxy")
    }
    with servers.process(command, log, environment) as child:
        servers.wait_until(
            lambda: log.read_text().count("Starting scheduler") >= WORKERS, child, log
        )
        yield


def _race(cloud, flavor, options):
    admin = _connect(cloud)
    image = admin.nova.glance.find_image(embedded_cloud.IMAGE).id
    began = time.monotonic()

    def boot(number):
        return admin.nova.servers.create(f"race-{number}", image, flavor, nics="none").id

    # One listing serves them all, since polling each server would swamp a small machine.
    with ThreadPoolExecutor(options.at_once) as threads:
        started, done = [], []
        while len(done) < options.slots:
            while len(started) < min(len(done) + options.at_once, options.slots):
                started.append(threads.submit(boot, len(started)))
            for each in started:
                if each.done():
                    each.result()
            _check(cloud, began)
            time.sleep(1)
            done = [
                server
                for status in ("ACTIVE", "ERROR")
                for server in admin.nova.servers.list(False, {"status": status})
            ]
    seconds = time.monotonic() - began
    found = admin.nova.servers.list(limit=-1)
    active = [server for server in found if server.status == "ACTIVE"]
    guests = [json.loads(cloud.site.guest_file(server.id).read_text()) for server in active]
    on_cards = Counter((guest["host"], card) for guest in guests for card in guest["cards"])
    faults = [server.to_dict().get("fault", {}).get("message", "") for server in found]
    return {
        "slots": options.slots,
        "active": len(active),
        "with_a_gpu": sum(len(guest["cards"]) == 1 for guest in guests),
        "oversubscribed_cards": sum(n > SLOTS_PER_CARD[options.mode] for n in on_cards.values()),
        "faults": dict(Counter(fault[:40] for fault in faults if fault)),
        "seconds": round(seconds),
    }


def _check(cloud, began):
    cloud.processes.check()
    if time.monotonic() - began > _TIMEOUT_S:
        raise DemoError(f"gave up after {_TIMEOUT_S} s:\n{cloud.processes.tail('nova')}")


def _clear(admin):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda server: server.delete(), admin.nova.servers.list(False, limit=-1)))
    reader, deadline = SnapshotReader(admin.placement), time.monotonic() + _TIMEOUT_S
    while admin.nova.servers.list(False) or any(
        provider.used
        for host in reader.read().hosts.values()
        for provider in host.providers.values()
    ):
        if time.monotonic() > deadline:
            raise DemoError(f"the servers were not gone after {_TIMEOUT_S} s")
        time.sleep(1)


if __name__ == "__main__":
    sys.exit(main())
