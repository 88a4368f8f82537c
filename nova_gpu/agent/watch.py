"""The agent's two loops of monitoring: one measures, and one tells Placement."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import time
from typing import Any, Mapping, Sequence

from nova_gpu.agent.activity import ActivityWriter
from nova_gpu.errors import NovaGpuError
from nova_gpu.model.card import Host
from nova_gpu.placement.client import PlacementClient
from nova_gpu.placement.standing import NodeStanding
from nova_gpu.telemetry.activity import ActivityTracker
from nova_gpu.telemetry.monitor import Monitor, member

LOG = logging.getLogger(__name__)

RETRY_S = 5.0
FIRST_DISCOVERY_S = 10.0


class HealthWatch:
    """The loops that measure cards and publish their state. Neither waits for discovery."""

    def __init__(
        self,
        monitor: Monitor,
        client: PlacementClient | None,
        withdraw: bool = True,
        tracker: ActivityTracker | None = None,
    ) -> None:
        self.monitor = monitor
        self._client = client
        self._withdraw = withdraw
        self._tracker = tracker or ActivityTracker()
        self._writers: dict[str, ActivityWriter] = {}
        self._discovered = threading.Event()
        self._nodes: dict[str, tuple[Host, NodeStanding]] = {}

    def discovered(self, hosts: Sequence[Host]) -> None:
        for host in hosts:
            self.monitor.discovered(host)
        self._discovered.set()

    def published(self, host: Host, root: Mapping[str, Any], changed: bool) -> None:
        _, node = self._nodes.get(member(host), (None, None))
        if self._client and (node is None or node.uuid != root["uuid"]):
            node, changed = NodeStanding(self._client, root), True
            self._writers[member(host)] = ActivityWriter(self._client, node.name)
        if node:
            self._nodes[member(host)] = (host, node)
        if changed:
            self.wake()

    def wake(self) -> None:
        self.monitor.faults_changed.set()

    def measure(self, interval_s: float, stop: threading.Event) -> None:
        # Discovery names the models, and a series should not start under another name.
        self._discovered.wait(min(FIRST_DISCOVERY_S, interval_s))
        with contextlib.closing(self.monitor):
            while not stop.is_set():
                began = time.monotonic()
                try:
                    self.poll()
                except Exception:
                    LOG.exception("A reading of the cards failed")
                stop.wait(max(interval_s - (time.monotonic() - began), interval_s / 10))

    def poll(self) -> None:
        self.monitor.poll()
        self._tracker.observe(self.monitor.report())

    def tell_placement(self, interval_s: float, stop: threading.Event) -> None:
        """Publish each fault at once, until stopped. Trouble is logged once while it lasts."""
        trouble = None
        while not stop.is_set():
            self.monitor.faults_changed.wait(min(RETRY_S, interval_s) if trouble else interval_s)
            self.monitor.faults_changed.clear()
            try:
                self.sync()
            except Exception as error:
                if str(error) != trouble:
                    expected = isinstance(error, NovaGpuError)
                    LOG.warning("Health not published: %s", error, exc_info=not expected)
                trouble = str(error)
            else:
                trouble = None

    def sync(self) -> None:
        """Write every member's faults, and only then read their servers, which is slow."""
        nodes, failures = list(self._nodes.items()), []
        for step in (self._write_faults, self._read_servers, self._write_activity):
            for name, (host, node) in nodes:
                try:
                    step(name, host, node)
                except NovaGpuError as error:
                    failures.append(error)
        if failures:
            raise failures[0]

    def _write_faults(self, name: str, host: Host, node: NodeStanding) -> None:
        node.read_marks()
        # Before any write, so that the monitor can take over faults of which it has no record.
        self.monitor.placed(name, node.name, node.cards, node.projects)
        faults = functools.partial(self.monitor.faults, name)
        node.write_faults(faults if self._withdraw else lambda _: ())

    def _read_servers(self, name: str, host: Host, node: NodeStanding) -> None:
        node.read_servers(host.cards)
        self.monitor.placed(name, node.name, node.cards, node.projects)

    def _write_activity(self, name: str, host: Host, node: NodeStanding) -> None:
        self._writers[name].write(self._tracker.of_host(node.name))
