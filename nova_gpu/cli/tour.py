"""The demo's tour: run the real commands against the embedded cloud, and check what they say."""

from __future__ import annotations

import asyncio
import io
import json
import shlex
import time
from collections import Counter
from typing import Any, Callable, Sequence

from nova_gpu.cli.base import CloudCommand
from nova_gpu.cli.main import NovaGpu
from nova_gpu.clients.broker import BrokerClient
from nova_gpu.clients.cards import cards_of
from nova_gpu.clients.cloud import Cloud, explained
from nova_gpu.demo import displays, viewer
from nova_gpu.demo.cloud import IMAGE, EmbeddedCloud
from nova_gpu.demo.site import POOLS_PROJECT
from nova_gpu.errors import DemoError
from nova_gpu.model.cloud import ChangeStage
from nova_gpu.model.protocols import Protocol
from nova_gpu.placement.snapshot import SnapshotReader

# The name, the flavor and the display of each desktop.
_DESKTOPS = (
    ("passthrough-desktop", "gpu.a100-pcie-80gb", "vnc"),
    ("mdev-desktop", "vgpu.t4-4q", "vnc"),
    ("sriov-desktop", "vgpu.a10-4q", "rdp"),
    ("vendor-vfio-desktop", "vgpu.l40s-12q", "rdp"),
    ("xen-desktop", "gpu.m60", "vnc"),
    ("hyperv-desktop", "gpu.v100-pcie-16gb", "rdp"),
)

_LENT = "gpu.m60"
_WHOLE_T4 = "vgpu.t4-16q"
_POOL_OPTIONS = ("--project", POOLS_PROJECT, "--entitled-project", "demo", "--image", IMAGE)
_POOLS = {
    "cad-lab": (
        Protocol.VNC,
        "--flavor vgpu.t4-4q --maximum 4 --description 'A quarter of a T4, for classes'",
    ),
    "studio": (
        Protocol.H264,
        "--flavor vgpu.a10-4q --maximum 2 --protocol h264 "
        "--description 'Full motion, sound and files, on a slice of an A10'",
    ),
    "workstation": (
        Protocol.RDP,
        "--flavor vgpu.l40s-12q --maximum 2 --protocol rdp --kind personal "
        "--description 'A quarter of an L40S, for projects'",
    ),
}


class Tour:
    def __init__(self, embedded: EmbeddedCloud, say: Callable[[str], None]) -> None:
        self._embedded = embedded
        self._cloud = embedded.connect()
        self._say = say

    def run(self, captured_hosts: Sequence[str]) -> None:
        self._say(self._command("flavor", "sync", "--public"))
        for host in captured_hosts:
            # A zone directs a server to a host and, unlike a forced host, leaves the filters on.
            with explained():
                self._cloud.nova.aggregates.create(host, host).add_host(host)
                flavor = self._flavor_of(host)
            self._launch(f"{host}-desktop", flavor, "vnc", "--availability-zone", host)
        for desktop in _DESKTOPS:
            self._launch(*desktop)
        self._say(self._command("card", "list"))
        findings = json.loads(self._command("doctor", unseen=("-f", "json")))
        for finding in (each for each in findings if each["severity"] != "info"):
            raise DemoError(f"the doctor found: {finding['message']}")
        self._say(f"  no error and no warning; {len(findings)} note(s)")

    def change_card(self) -> None:
        """Queue a server that no card serves, and see the broker have one changed for it."""
        member = self._embedded.connect("nova-gpu-demo")
        reader, told = SnapshotReader(self._cloud.placement), set()

        def has_booted() -> bool:
            for host in reader.read().hosts.values():
                for card, change in ((c, c.change) for c in host.cards.values() if c.change):
                    if change.stage is ChangeStage.FAILED:
                        raise DemoError(f"{card.address} did not change: {change.reason}")
                    line = f"  {host.name} {card.address} to {change.shape}: {change.stage.value}"
                    if line not in told:
                        told.add(line)
                        self._say(line)
            time.sleep(1)
            return bool(member.nova.servers.list(search_opts={"name": name, "status": "ACTIVE"}))

        self._say("\nCards follow demand: each T4 is cut in four, and may become one whole vGPU.")
        name = "whole-card"
        self._command(
            "queue", "submit", "--flavor", _WHOLE_T4, "--image", IMAGE, name, cloud=member
        )
        self._embedded.wait_for("a card to change", has_booted)
        (server,) = member.nova.servers.list(search_opts={"name": name})
        record = json.loads(self._embedded.site.guest_file(server.id).read_text())
        (card,) = cards_of(self._cloud, server.id)
        if record["cards"] != [card.address]:
            raise DemoError(
                f"{name} should have {card.address}, but its guest has {record['cards']}"
            )
        self._say(f"  ACTIVE on host {record['host']}, card {card.address}, now {card.shape}")
        self._say(self._command("card", "list", "--host", record["host"]))

    def open_pools(self) -> None:
        """Create the pools, take a desktop as a user would, and see it through the gateway."""
        for name, (protocol, options) in _POOLS.items():
            if not displays.missing(protocol):
                self._command("pool", "create", name, *_POOL_OPTIONS, *shlex.split(options))
        member = self._embedded.connect("nova-gpu-demo")
        for name in ("cad-lab",) if displays.missing(Protocol.H264) else ("cad-lab", "studio"):
            self._see_desktop(member, name)

    def _see_desktop(self, member: Cloud, pool: str) -> None:
        request = ("desktop", "request", pool, "--wait", "300")
        desktop = json.loads(self._command(*request, unseen=("-f", "json"), cloud=member))
        broker, where = BrokerClient(member), ("desktops", desktop["id"])
        path = broker.call("GET", *where)["desktop"]["paths"][0]
        ticket = broker.call("POST", *where, "connections")["connection"]["ticket"]
        picture = asyncio.run(viewer.first_picture(broker.url, ticket, path))
        self._say(f"  {desktop['state']}; the gateway relayed {len(picture)} bytes of {path}")
        self._command("desktop", "release", desktop["id"], cloud=member)

    def harvest(self) -> None:
        """Fill the cards with batch work, and see a desktop take a slot back and return it."""
        member = self._embedded.connect("nova-gpu-demo")
        broker = BrokerClient(member)

        def states() -> Counter[str]:
            return Counter(job["state"] for job in broker.call("GET", "harvest", "jobs")["jobs"])

        def until(what: str, ready: Callable[[Counter[str]], object]) -> None:
            self._embedded.wait_for(what, lambda: ready(states()))
            self._say("  " + ", ".join(f"{n} {state}" for state, n in sorted(states().items())))

        def lent() -> int:
            rule = BrokerClient(self._cloud).call("GET", "harvest")["harvest"]["rule"]
            return sum(terms["harvest"] for terms in rule)

        self._say("\nHarvesting: each M60 that no desktop has is lent to batch work.")
        capacity = json.loads(self._command("capacity", unseen=("-f", "json")))
        free = next(row["can_start"] for row in capacity if row["flavor"] == _LENT)
        self._say(f"  {free} of {_LENT} can start")
        options = ("--flavor", _LENT + ".harvest", "--image", IMAGE, "--count", str(free + 1))
        self._command("harvest", "submit", *options, "train", cloud=member)
        until("the batch server", lambda found: found["running"] == free)
        pool = ("render-lab", *_POOL_OPTIONS, "--flavor", _LENT, "--maximum", "1", "--spares", "0")
        self._command("pool", "create", *pool, "--description", "A whole M60, lent while idle")
        request = ("desktop", "request", "render-lab", "--wait", "300")
        desktop = json.loads(self._command(*request, unseen=("-f", "json"), cloud=member))
        self._say(f"  {desktop['state']}")
        until("the park", lambda found: found["parked"])
        self._command("desktop", "release", desktop["id"], cloud=member)
        until("the batch server to resume", lambda found: found["running"] == lent() == free)
        self._say(self._command("harvest", "status"))

    def _flavor_of(self, name: str) -> str:
        hosts = SnapshotReader(self._cloud.placement).read().hosts.values()
        cards = next(host for host in hosts if host.name == name).cards.values()
        labels = {
            (offer.profile or card.model).lower()
            for card in cards
            for offer in card.offers
            if offer.slots
        }
        for flavor in sorted(flavor.name for flavor in self._cloud.flavors()):
            if flavor.partition(".")[2] in labels:
                return str(flavor)
        raise DemoError(
            f"no card of {name} has a slot ready; `nova-gpu layout render --sysfs-root` says why"
        )

    def _launch(self, name: str, flavor: str, display: str, *more: str) -> None:
        options = ("--flavor", flavor, "--image", IMAGE, "--display", display, *more)
        desktop = json.loads(self._command("launch", *options, name, unseen=("-f", "json")))
        self._check(desktop)
        self._say(
            f"  {desktop['status']} on host {desktop['host']}, card {', '.join(desktop['cards'])}; "
            f"{display} at {desktop['address']}:{desktop['port']}"
        )

    def _check(self, desktop: dict[str, Any]) -> None:
        record = json.loads(self._embedded.site.guest_file(desktop["id"]).read_text())
        attached = {"host": record["host"], "cards": record["cards"]}
        told = {"host": desktop["host"], "cards": [card.split()[0] for card in desktop["cards"]]}
        if told != attached or not attached["cards"]:
            raise DemoError(f"{desktop['name']} should have {told}, but its guest has {attached}")

    def _command(
        self, *arguments: str, unseen: Sequence[str] = (), cloud: Cloud | None = None
    ) -> str:
        self._say(f"\n$ nova-gpu {shlex.join(arguments)}")
        app = NovaGpu()
        app.stdout, app.stderr = output, notes = io.StringIO(), io.StringIO()
        factory, name, rest = app.command_manager.find_command([*arguments, *unseen])
        command = factory(app, None)
        assert isinstance(command, CloudCommand)
        command.cloud = cloud or self._cloud
        if command.run(command.get_parser(name).parse_args(rest)):
            raise DemoError(f"that command failed: {notes.getvalue().strip()}")
        return output.getvalue().rstrip()
