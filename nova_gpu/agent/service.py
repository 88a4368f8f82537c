"""The agent's loop: read the cards, and publish what changed."""

from __future__ import annotations

import logging
import threading
import time
from typing import Callable, Sequence

from nova_gpu.agent.watch import HealthWatch
from nova_gpu.capacity.numa_fit import with_numa_policies
from nova_gpu.discovery import Driver
from nova_gpu.errors import ConfigError, NovaGpuError
from nova_gpu.layout import leftovers
from nova_gpu.layout.novaconf import ComputeSettings, installed_release
from nova_gpu.layout.offers import card_facts
from nova_gpu.model.card import Host, Hypervisor, Problem
from nova_gpu.model.numa import NumaNode
from nova_gpu.model.release import NEWEST, NovaTarget
from nova_gpu.placement.client import PlacementClient
from nova_gpu.placement.publisher import Publisher

LOG = logging.getLogger(__name__)

FIRST_RETRY_S = 1.0


class Agent:
    """The publisher of one source's cards. Nova may know this machine by its `local_names`.

    Without a client it publishes nothing, and only tells `watch` of the cards. `settings` are
    Nova's, or a function that gives the present ones.
    """

    def __init__(
        self,
        driver: Driver,
        settings: ComputeSettings | Callable[[], ComputeSettings],
        client: PlacementClient | None,
        node_name: str | None = None,
        local_names: Callable[[], Sequence[str]] = tuple,
        heartbeat_interval_s: float = 300,
        clock: Callable[[], float] = time.time,
        watch: HealthWatch | None = None,
        lacks_cpu_controller: Callable[[], bool] = bool,
        numa_nodes: Callable[[], Sequence[NumaNode]] = tuple,
    ) -> None:
        self.watch = watch
        self._driver = driver
        self._settings = settings if callable(settings) else lambda: settings
        self._release = installed_release()
        self._client = client
        self._node_name = node_name
        self._local_names = local_names
        self._heartbeat_interval_s = heartbeat_interval_s
        self._clock = clock
        self._lacks_cpu_controller = lacks_cpu_controller
        self._numa_nodes = numa_nodes
        self._heartbeat = 0.0
        self._publishers: dict[str | None, Publisher] = {}
        self._problems: dict[str | None, tuple[Problem, ...]] = {}

    def poll(self) -> int:
        """Return how many providers changed. A failed discovery writes nothing at all."""
        hosts = self._served(self._driver.discover())
        if self.watch:
            self.watch.discovered(hosts)
        now = self._clock()
        if abs(now - self._heartbeat) >= self._heartbeat_interval_s:
            self._heartbeat = now
        changed, failures = 0, []
        for host in hosts:
            try:
                changed += self._publish(host)
            except NovaGpuError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return changed

    def run(self, interval_s: float, stop: threading.Event) -> None:
        """Poll until stopped. Trouble is retried sooner, and logged once while it lasts."""
        trouble, retry_s = None, FIRST_RETRY_S
        while not stop.is_set():
            try:
                changed = self.poll()
            except Exception as error:
                if str(error) != trouble:
                    expected = isinstance(error, NovaGpuError)
                    LOG.warning("Not published, will retry: %s", error, exc_info=not expected)
                trouble = str(error)
                stop.wait(min(retry_s, interval_s))
                retry_s = min(retry_s * 2, interval_s)
            else:
                if changed or trouble:
                    LOG.info("Placement is up to date; %d provider(s) changed", changed)
                trouble, retry_s = None, FIRST_RETRY_S
                stop.wait(interval_s)

    def close(self) -> None:
        self._driver.close()

    def _served(self, hosts: Sequence[Host]) -> list[Host]:
        """Return the hosts that this agent publishes. One that is down gets no heartbeat."""
        if len(hosts) > 1 and self._node_name is not None:
            members = [host for host in hosts if host.name == self._node_name]
            if not members:
                names = ", ".join(sorted(str(host.name) for host in hosts))
                raise ConfigError(f"node_name {self._node_name} is not in the pool of {names}")
            hosts = members
        return [host for host in hosts if host.reachable]

    def _node_names(self, host: Host) -> Sequence[str]:
        """Return the names under which Nova may know the host, never ours for a remote one."""
        name = self._node_name or host.name
        names = [name] if name else self._local_names()
        if not names:
            raise ConfigError("the host did not give its name; set node_name for it")
        return names

    def _publish(self, host: Host) -> int:
        for problem in host.problems:
            if problem not in self._problems.get(host.name, ()):
                LOG.warning("Cannot read %s: %s", problem.device, problem.message)
        self._problems[host.name] = host.problems
        if self._client is None:
            return 0
        target = NovaTarget(host.hypervisor, self._release or NEWEST)
        if host.name not in self._publishers:
            self._publishers[host.name] = Publisher(self._client, self._node_names(host))
            if self._release and target.why_unsupported:
                LOG.warning("%s", target.why_unsupported)
        settings = self._settings().as_read_by(target)
        cards = [card_facts(card, settings, host.hypervisor) for card in host.cards]
        unreadable = [problem.device for problem in host.problems]
        publisher = self._publishers[host.name]
        changed = publisher.publish(
            host.hypervisor,
            [with_numa_policies(card, settings.aliases) for card in cards],
            self._heartbeat,
            unreadable,
            self._lacks_cpu_controller(),
            lambda parent: leftovers.is_left_over(parent, host, settings),
            self._numa_nodes(),
            # The Nova beside us says nothing of a remote host's.
            self._release if host.hypervisor is Hypervisor.KVM else None,
        )
        if self.watch:
            self.watch.published(host, publisher.root, changed > 0)
        return changed
