"""Measure the agent's CPU time and memory on a host with 8 cards and 256 vGPUs.

The agent is built from a configuration file in a process of its own, and talks to the real
Placement. NVML is the real binding over a stand-in library, and sysfs is a tree of files.
"""

import argparse
import contextlib
import gc
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from nova_gpu.demo.loopback import free_port

CARDS, VGPUS_A_CARD = 8, 32
POLL_LIMIT_MS, MEMORY_LIMIT_MB, GROWTH_LIMIT_MB = 100, 120, 1
TIMED_POLLS = 30
# An A40 lists this many types on each of its VFs.
TYPES = 22
LAYOUTS = ("mdev", "vendor-vfio", "sriov-mdev")


def memory_mb(field="VmRSS"):
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def measure(config, polls, whole_every):
    """In the agent's process. Its own loops would only add sleep between these same calls."""
    from nova_gpu.agent import main, monitoring
    from nova_gpu.telemetry.exporters import otlp, prometheus

    conf = main.load_configuration([f"--config-file={config}", f"--config-dir={config.parent}/d"])
    (agent,) = main.build_agents(conf)
    monitor = agent.watch.monitor
    sender = otlp.Sender(conf.gpu_telemetry.otlp_url, [monitor], 30)
    steps = {
        "discovery": agent.poll,
        "readings": monitor.poll,
        "placement": agent.watch.sync,
        "scrape": lambda: prometheus.text([monitor.report()]),
        "otlp": lambda: sender.send() or sys.exit("the OTLP receiver refused"),
    }
    with monitoring.exporters(conf, [monitor]):
        spent = {name: [] for name in steps}
        for _ in range(TIMED_POLLS + 1):
            for name, step in steps.items():
                began = time.process_time()
                step()
                spent[name].append((time.process_time() - began) * 1000)
        memory, objects = [], []
        for number in range(1, polls + 1):
            for step in steps.values() if number % whole_every == 0 else [monitor.poll]:
                step()
            if number % (polls // 10) == 0:
                gc.collect()
                memory.append(memory_mb())
                objects.append(sys.getallocatedblocks())
        text = steps["scrape"]().decode()
    found = {
        "ms": {name: statistics.median(times[1:]) for name, times in spent.items()},
        "memory": memory,
        "objects": objects,
        "peak": memory_mb("VmHWM"),
        "series": sum(not line.startswith("#") for line in text.splitlines()),
        "vgpus": sum(
            line.startswith("nova_gpu_vgpu_utilization_ratio{") and "project=" in line
            for line in text.splitlines()
        ),
    }
    print(json.dumps(found))


@contextlib.contextmanager
def placement_on_loopback():
    """Its port also takes OTLP, and drops it."""
    from wsgiref import simple_server

    from keystoneauth1 import adapter, session, token_endpoint
    from placement import deploy
    from placement.tests.functional.fixtures.placement import PlacementFixture

    from nova_gpu.placement.client import PlacementClient
    from tests.fakes.placement import Placement

    class Quiet(simple_server.WSGIRequestHandler):
        def log_message(self, *arguments):
            pass

    with PlacementFixture(use_intercept=False) as service:
        placement_api = deploy.loadapp(service.conf_fixture.conf)

        def application(request, respond):
            if request["PATH_INFO"] != "/v1/metrics":
                return placement_api(request, respond)
            request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))
            respond("200 OK", [])
            return []

        with simple_server.make_server("127.0.0.1", 0, application, handler_class=Quiet) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}"
            http = session.Session(auth=token_endpoint.Token(url, "admin"))
            placement = Placement()
            placement.client = PlacementClient(adapter.Adapter(http, service_type="placement"))
            yield placement, url
            server.shutdown()


def full_host(root, layout, placement):
    """Write its sysfs, and register it as Nova would, with a server on every vGPU."""
    from nova_gpu.demo import sysfs
    from nova_gpu.model.resource_names import device_name
    from tests.fakes import nvml

    tree, node = sysfs.Sysfs(root), placement.add(layout, VCPU=1024)
    model = sysfs.Model("10de:2235", "NVIDIA A40", 48, {gb: 556 + gb for gb in range(1, TYPES + 1)})
    devices = root / "bus/pci/devices"
    for card in range(CARDS):
        address = f"0000:{nvml.FIRST_BUS + card:02x}:00.0"
        if layout == "mdev":
            tree.mdev(address, model)
            parents = [address] * VGPUS_A_CARD
        else:
            if layout == "sriov-mdev":
                tree.sriov_mdev(address, model, VGPUS_A_CARD)
            else:
                tree.vendor_vfio(address, model, VGPUS_A_CARD, profile_gb=1)
            parents = [link.resolve().name for link in (devices / address).glob("virtfn*")]
        providers = {}
        for number, parent in enumerate(parents):
            server = nvml.server_id(card, number)
            if layout != "vendor-vfio":
                types = devices / parent / "mdev_supported_types"
                (types / "nvidia-557/devices" / server).mkdir(parents=True)
                (devices / parent / server).mkdir()
                (devices / parent / server / "mdev_type").symlink_to(types / "nvidia-557")
                for folder in types.iterdir():
                    sysfs.write(folder, available_instances=0)
            name = address if layout == "vendor-vfio" else device_name(parent)
            if name not in providers:
                providers[name] = placement.add(f"{layout}_{name}", node, VGPU=VGPUS_A_CARD)
            held = {node: {"resources": {"VCPU": 1}}, providers[name]: {"resources": {"VGPU": 1}}}
            body = {"consumer_generation": None, "project_id": "a" * 32, "user_id": "u"}
            placement.client.put(f"/allocations/{server}", {"allocations": held, **body})


def run(layout, polls, whole_every):
    from tests.fakes import nvml

    with tempfile.TemporaryDirectory() as name, placement_on_loopback() as (placement, url):
        folder = Path(name)
        full_host(folder / "sys", layout, placement)
        (folder / "d").mkdir()
        (folder / "kernel.log").touch()
        port = free_port()
        (folder / "nova.conf").write_text(
            f"[placement]\nauth_type = admin_token\ntoken = admin\nendpoint = {url}\n"
            "[devices]\nenabled_mdev_types = nvidia-557\n"
            f"[gpu_agent]\nsysfs_root = {folder}/sys\nnode_name = {layout}\n"
            f"kernel_log = {folder}/kernel.log\n"
            f"[gpu_telemetry]\nstate_dir = {folder}\nsocket = {folder}/agent.sock\n"
            f"prometheus_port = {port}\notlp_url = {url}/v1/metrics\n"
        )
        environment = {
            **os.environ,
            "LD_LIBRARY_PATH": str(nvml.build(folder).parent),
            "FAKE_NVML_CARDS": str(CARDS),
            "FAKE_NVML_VGPUS": str(VGPUS_A_CARD),
        }
        command = [sys.executable, "-W", "ignore", "-m", "benchmarks.agent", f"--polls={polls}"]
        command += [f"--whole-every={whole_every}", f"--as-agent={folder}/nova.conf"]
        return json.loads(subprocess.check_output(command, env=environment))


def verdict(held, text):
    print(f"{'held  ' if held else 'MISSED'} {text}")
    return held


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polls", type=int, default=10_000, help="for growth; at least 10")
    parser.add_argument(
        "--whole-every",
        type=int,
        default=50,
        metavar="N",
        help="of those polls, every Nth also discovers, asks Placement and exports",
    )
    parser.add_argument("--layout", choices=LAYOUTS, action="append", help="default: each")
    parser.add_argument("--as-agent", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.polls < 10 or arguments.whole_every < 1:
        parser.error("--polls must be at least 10, and --whole-every at least 1")
    if arguments.as_agent:
        return measure(arguments.as_agent, arguments.polls, arguments.whole_every)

    # oslo.db remarks on each Placement after the first.
    logging.disable(logging.WARNING)
    layouts, results = arguments.layout or LAYOUTS, {}
    print("Median CPU time in ms. A poll is the first three.")
    titles = ("discovery", "readings", "placement", "poll", "scrape", "OTLP", "series", "peak MB")
    print(f"{'layout':12}" + "".join(f"{title:>10}" for title in titles))
    for layout in layouts:
        polls = arguments.polls if layout == layouts[-1] else 10
        found = results[layout] = run(layout, polls, arguments.whole_every)
        if found["vgpus"] != CARDS * VGPUS_A_CARD:
            sys.exit(f"only {found['vgpus']} vGPUs were exported with their project")
        *parts, scrape, push = found["ms"].values()
        found["poll"] = sum(parts)
        cells = "".join(f"{ms:10.1f}" for ms in (*parts, found["poll"], scrape, push))
        print(f"{layout:12}{cells}{found['series']:10}{found['peak']:10.1f}", flush=True)
    memory, objects = found["memory"], found["objects"]
    print("MB after each tenth of the polls:", *(f"{mb:.1f}" for mb in memory))
    print("Python's allocated blocks:", *objects)
    slowest = max(result["poll"] for result in results.values())
    peak = max(result["peak"] for result in results.values())
    growth = memory[-1] - memory[0]
    verdicts = [
        verdict(slowest <= POLL_LIMIT_MS, f"a poll within {POLL_LIMIT_MS} ms: {slowest:.0f}"),
        verdict(peak < MEMORY_LIMIT_MB, f"under {MEMORY_LIMIT_MB} MB: {peak:.0f}"),
        verdict(
            growth < GROWTH_LIMIT_MB,
            f"no growth over {arguments.polls} polls: {growth:+.2f} MB since the first tenth",
        ),
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
