"""nova-gpu top"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import shutil
import time
from typing import Any, Callable, Iterator, Mapping

from nova_gpu.cli import health, metrics
from nova_gpu.cli.base import Command, add_number
from nova_gpu.cli.escaping import printable
from nova_gpu.errors import NovaGpuError
from nova_gpu.model import reading as q
from nova_gpu.telemetry.exporters import local

_HEADER = (
    "HOST",
    "CARD",
    "MODEL",
    "STATE",
    "USE",
    "MEMORY GiB",
    "TEMP",
    "POWER W",
    "ENC",
    "SERVER",
)
_ENTER, _LEAVE, _HOME = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l", "\x1b[H\x1b[J"


class Top(Command):
    """Watch the cards and their vGPUs, through this machine's agent or else directly."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_number(parser, "--interval SECONDS", (1, 3600), "Between views.", default=2)
        add_number(
            parser,
            "--count N",
            (1, 10**9),
            "Print this many views and end. Default: until Ctrl-C on a terminal, else one.",
        )
        health.add_socket(parser)
        metrics.add_arguments(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        out = self.app.stdout
        live = out.isatty() and not parsed_args.count
        with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
            read = _reader(parsed_args, stack)
            lines = view(read())
            if live:
                out.write(_ENTER)
                stack.callback(out.write, _LEAVE)
            for shown in itertools.count(1):
                out.write(_HOME + _fitted(lines) if live else "\n".join(lines) + "\n")
                out.flush()
                if not live and shown == (parsed_args.count or 1):
                    return
                time.sleep(parsed_args.interval)
                try:
                    lines = view(read())
                except NovaGpuError as error:  # The agent may be restarting.
                    lines = [printable(str(error))]


def view(answer: Any) -> list[str]:
    """Return the lines of one view. A dash is a value that could not be read."""
    cards = answer["cards"]
    rows = [_HEADER, *(tuple(map(printable, row)) for card in cards for row in _rows(card))]
    widths = [max(map(len, column)) for column in zip(*rows)]
    out = sum(card["state"] != "ok" for card in cards)
    taken = [card["taken_at"] for card in cards if card["taken_at"]]
    age = f", read {max(time.time() - min(taken), 0):.0f} s ago" if taken else ""
    return [
        f"{len(cards)} card(s), {out} out of service{age}",
        *health.troubles(answer),
        "",
        *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
    ]


def _reader(arguments: argparse.Namespace, stack: contextlib.ExitStack) -> Callable[[], Any]:
    path = health.socket_of(arguments)
    own = ("source", "uri", "driver", "sysfs_root", "kernel_log", "xpu_manager_url")
    if not any(vars(arguments)[name] for name in own) and (arguments.socket or path.exists()):
        return lambda: local.ask(path, "/v1/cards")
    monitor = stack.enter_context(contextlib.closing(metrics.monitor_here(arguments)))

    def read() -> Any:
        monitor.poll()
        return local.document([monitor.report()])

    return read


def _rows(card: Any) -> Iterator[tuple[str, ...]]:
    state = " ".join([card["state"], *(fault["code"] for fault in card["faults"])])
    measured = {part["server"] or part["guest"] for part in card["vgpus"]}
    servers = [server["id"] or server["guest"] for server in card["servers"]]
    others = " ".join(name for name in servers if name not in measured)
    if card["passthrough"]:
        use = {True: "assigned", False: "free", None: "passed through"}[card["assigned"]]
        others = f"{use}, not measurable from the host  {others}"
    yield (card["host"], card["address"], card["model"], state, *_cells(card["values"]), others)
    for kind, parts in (("vGPU", card["vgpus"]), ("MIG", card["mig_devices"])):
        for part in parts:
            licence = {0: "unlicensed", 1: "licensed"}.get(part["values"].get(q.LICENSED.name), "")
            name = f"  {kind} {part['id']}"
            owner = part["server"] or part["guest"] or ""
            yield ("", name, part["profile"] or "", licence, *_cells(part["values"]), owner)


def _cells(values: Mapping[str, float]) -> tuple[str, ...]:
    def cell(quantity: q.Quantity, form: str, per_unit: float = 1) -> str:
        return form.format(values[quantity.name] / per_unit) if quantity.name in values else "-"

    def pair(part: q.Quantity, whole: q.Quantity, form: str, per_unit: float = 1) -> str:
        return f"{cell(part, form, per_unit)}/{cell(whole, form, per_unit)}".replace("-/-", "-")

    return (
        cell(q.UTILIZATION, "{:.0%}"),
        pair(q.MEMORY_USED, q.MEMORY_TOTAL, "{:.1f}", 2**30),
        cell(q.TEMPERATURE, "{:.0f} C"),
        pair(q.POWER, q.POWER_LIMIT, "{:.0f}"),
        cell(q.ENCODER, "{:.0%}"),
    )


def _fitted(lines: list[str]) -> str:
    """Return the lines cut to the terminal. vGPUs give way first, so every card stays in sight."""
    width, height = shutil.get_terminal_size()
    if len(lines) > height:
        spare = height - 1 - sum(not line.startswith(" ") for line in lines)
        slices = itertools.count()
        kept = [line for line in lines if not line.startswith(" ") or next(slices) < spare]
        kept = kept[: height - 1]
        lines = [*kept, f"{len(lines) - len(kept)} more line(s); see them with --count 1"]
    return "\n".join(line[:width] for line in lines)
