"""What the embedded cloud's agents measure, and where they tell of it."""

from __future__ import annotations

import shlex
from pathlib import Path

from nova_gpu.demo.loopback import free_port
from nova_gpu.demo.site import Site

_HARMLESS_XID = 13


def agent_socket(site: Site, host: str) -> Path:
    return _folder(site, host) / "agent.sock"


def kernel_log(site: Site, host: str) -> Path:
    return _folder(site, host) / "kernel.log"


def targets(site: Site) -> dict[str, str]:
    """Return the URL of the metrics of each agent that has started, by its host."""
    files = {host.name: _folder(site, host.name) / "agent.metrics" for host in site.hosts}
    return {name: file.read_text() for name, file in files.items() if file.exists()}


def log_xid(site: Site, host: str, address: str, number: int) -> None:
    with kernel_log(site, host).open("a") as log:
        log.write(f"NVRM: Xid (PCI:{address[:-2]}): {number}, pid=1, name=simulated\n")


def prepare(site: Site, host: str) -> None:
    """Write an agent's monitoring settings. One that starts again keeps its port and its log."""
    folder = _folder(site, host)
    if host in targets(site):
        return
    kernel_log(site, host).touch()
    for card in site.host(host).discover().cards[:1]:
        if card.driver == "nvidia":
            log_xid(site, host, card.address, _HARMLESS_XID)
    port = free_port()
    settings = (
        f"[gpu_agent]\ntelemetry = stub, kernel-log\nkernel_log = {kernel_log(site, host)}\n"
        f"[gpu_telemetry]\nprometheus_port = {port}\nsocket = {agent_socket(site, host)}\n"
        f"state_dir = {folder}\n"
    )
    dropin = site.host_etc(host) / "nova/nova.conf.d/demo-monitoring.conf"
    dropin.parent.mkdir(parents=True, exist_ok=True)
    dropin.write_text(settings.replace("$", "$$"), encoding="utf-8")
    (folder / "agent.metrics").write_text(f"http://127.0.0.1:{port}/metrics")


def summary(site: Site) -> list[str]:
    """Return the lines that tell the demo's user how to watch the cards."""
    hosts = {host.name: host.discover().cards for host in site.hosts}
    host = next((name for name, cards in hosts.items() if cards[0].profiles), next(iter(hosts)))
    address = hosts[host][0].address
    at = f"--socket {shlex.quote(str(agent_socket(site, host)))}"
    xid = shlex.quote(f"NVRM: Xid (PCI:{address[:-2]}): 79, GPU has fallen off the bus.")
    return [
        "Each agent serves simulated readings for Prometheus:",
        *(f"  {name:12} {url}" for name, url in targets(site).items()),
        f"Watch {host}, make a card of it sick, and bring it back:",
        f"  nova-gpu top {at}",
        f"  echo {xid} >> {shlex.quote(str(kernel_log(site, host)))}",
        f"  nova-gpu card recover {address} {at}",
    ]


def _folder(site: Site, host: str) -> Path:
    return site.host_etc(host).parent
