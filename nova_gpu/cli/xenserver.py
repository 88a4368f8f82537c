"""nova-gpu xenserver record"""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli import source
from nova_gpu.cli.base import Command
from nova_gpu.telemetry.sources import xenserver


class RecordXenserver(Command, Lister):
    """Turn on the GPU data sources of a XenServer pool, which are off by default."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        source.add_arguments(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        pool = xenserver.connect(source.of(parsed_args), parsed_args.timeout)
        with contextlib.closing(pool):
            rows = [
                (host, name, "turned on" if was_off else "already on")
                for host, name, was_off in xenserver.record(pool)
            ]
        if not rows:
            self.note("The pool has no GPU data source. They come with NVIDIA's vGPU manager.")
        return ("host", "data_source", "result"), rows
