"""Build the agent's monitors and exporters from its configuration."""

from __future__ import annotations

import contextlib
import logging
import socket
import threading
import zlib
from pathlib import Path
from typing import Callable, Iterator, Sequence

from oslo_config import cfg

from nova_gpu import discovery
from nova_gpu.errors import ConfigError
from nova_gpu.model.health import Server
from nova_gpu.model.reading import Block
from nova_gpu.telemetry import source, xids
from nova_gpu.telemetry.exporters import local, otlp, prometheus
from nova_gpu.telemetry.health_rules import HealthRules
from nova_gpu.telemetry.monitor import Monitor
from nova_gpu.telemetry.poller import Poller
from nova_gpu.telemetry.store import Store

LOG = logging.getLogger(__name__)

Loop = Callable[[float, threading.Event], None]


def longest_gap_s(conf: cfg.ConfigOpts) -> float:
    """Return how far apart two readings may be and still count as unbroken."""
    return float(3 * (conf.gpu_agent.poll_interval + conf.gpu_telemetry.timeout))


def monitor(conf: cfg.ConfigOpts, group: str, place: discovery.Source) -> Monitor:
    own, shared = conf[group], conf.gpu_telemetry
    wanted = {Block.BASIC: True, Block.GRAPHICS: shared.graphics, Block.ECC: shared.ecc}
    blocks = frozenset(block for block, on in wanted.items() if on)
    settings = source.Settings(
        place, blocks, shared.timeout, Path(own.kernel_log), own.xpu_manager_url
    )
    names = source.usual_sources(own.driver, settings) if own.telemetry is None else own.telemetry
    rules = HealthRules(
        frozenset({*xids.FATAL, *shared.fatal_xids}) - set(shared.harmless_xids),
        shared.overheating_time,
        shared.recovery_time,
        shared.temperature_limit,
        longest_gap_s=longest_gap_s(conf),
    )
    # Two agents on one machine share the folder, and may both use [gpu_agent].
    which = zlib.crc32(f"{group} {own.uri} {own.node_name}".encode())
    state = Path(shared.state_dir, f"health-{which:08x}.json") if shared.state_dir else None
    label = group if own.uri and conf.gpu_agent.sources else conf.host or socket.gethostname()
    named_guest = conf.standalone and (shared.server_id or shared.project_id)
    return Monitor(
        Poller(source.load_sources(names, settings), shared.timeout),
        own.node_name or label,
        rules,
        Store(state),
        blocks,
        Server(shared.server_id, shared.project_id) if named_guest else None,
    )


@contextlib.contextmanager
def exporters(conf: cfg.ConfigOpts, monitors: Sequence[Monitor]) -> Iterator[list[Loop]]:
    """Start those that answer requests, and yield the loops of those that send."""
    options = conf.gpu_telemetry
    with contextlib.ExitStack() as stack:
        loops: list[Loop] = []
        if options.otlp_url:
            loops.append(otlp.Sender(options.otlp_url, monitors, options.timeout).run)
        if options.prometheus_port:
            address = (options.prometheus_host or "127.0.0.1", options.prometheus_port)
            try:
                stack.enter_context(prometheus.serving(address, monitors))
            except ConfigError as error:
                if conf.standalone:
                    raise
                # Any user can take a port, and the scheduler needs the cards and the heartbeat.
                LOG.error("Going on without Prometheus until a restart: %s", error)
        if options.socket:
            try:
                stack.enter_context(local.serving(Path(options.socket), monitors))
            except OSError as error:
                LOG.warning(
                    "Cannot listen on %s: %s. `nova-gpu card recover` needs it; make the folder, "
                    "or set [gpu_telemetry] socket",
                    options.socket,
                    error.strerror or error,
                )
        yield loops
