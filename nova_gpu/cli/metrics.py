"""nova-gpu metrics"""

from __future__ import annotations

import argparse
import contextlib
import socket
from pathlib import Path

from nova_gpu.cli import source
from nova_gpu.cli.base import Command, add_repeatable
from nova_gpu.cli.escaping import without_controls
from nova_gpu.errors import UsageError
from nova_gpu.model.reading import Block
from nova_gpu.telemetry.exporters import prometheus
from nova_gpu.telemetry.monitor import Monitor
from nova_gpu.telemetry.poller import Poller
from nova_gpu.telemetry.source import (
    KERNEL_LOG,
    Settings,
    TelemetryError,
    load_sources,
    usual_sources,
)


class PrintMetrics(Command):
    """Print one reading of the GPUs in Prometheus text. It needs no cloud and no configuration."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_arguments(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        with contextlib.closing(monitor_here(parsed_args)) as monitor:
            monitor.poll()
            report = monitor.report()
        # Of the usual sources, one that is not installed is worth a word only if it is missed.
        unseen = any(not (card.measurable or card.passthrough) for card in report.cards)
        failed = [
            o for o in report.sources if o.error and (o.needed or unseen or parsed_args.source)
        ]
        causes = [f"{result.source}: {result.error}" for result in failed]
        if failed and all(result.error for result in report.sources):
            raise TelemetryError("; ".join(causes))
        for cause in causes:
            self.note(f"Cannot read {cause}")
        for result in report.sources:
            for problem in result.sample.problems:
                self.note(f"{result.source}: {problem}")
        if not report.cards:
            self.note("No GPU was found.")
        self.app.stdout.write(without_controls(prometheus.text([report]).decode()))
        return 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("telemetry")
    add_repeatable(
        group,
        "--source NAME",
        "nvml, nvidia-smi, sysfs, kernel-log, xpu-manager, xenserver or stub. Repeatable. "
        "Default: those that suit the host.",
        str,
    )
    group.add_argument(
        "--kernel-log", metavar="FILE", type=Path, help="Look for Xids here, not in /dev/kmsg."
    )
    group.add_argument("--xpu-manager-url", metavar="URL", help="XPU Manager's metrics.")
    group.add_argument("--no-graphics", action="store_true", help="Leave out the video engines.")
    group.add_argument("--no-ecc", action="store_true", help="Leave out memory errors.")
    source.add_arguments(parser)
    parser.set_defaults(timeout=10)


def monitor_here(arguments: argparse.Namespace) -> Monitor:
    """Return a monitor that stores nothing, and asks a hypervisor only if one is named."""
    off = {Block.GRAPHICS: arguments.no_graphics, Block.ECC: arguments.no_ecc}
    blocks = frozenset(block for block in Block if not off.get(block))
    log = arguments.kernel_log or KERNEL_LOG
    settings = Settings(
        source.of(arguments), blocks, arguments.timeout, log, arguments.xpu_manager_url
    )
    names = arguments.source or usual_sources(arguments.driver, settings)
    if not names:
        raise UsageError("no source can measure that host from here; run this command on it")
    poller = Poller(load_sources(names, settings), arguments.timeout)
    found = Monitor(poller, socket.gethostname(), blocks=blocks, quiet=True)
    if not arguments.source and (arguments.uri or arguments.driver):
        for host in source.discover(arguments, lambda _: None):
            found.discovered(host)
    return found
