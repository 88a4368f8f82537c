"""nova-gpu layout change"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator

from cliff.lister import Lister

from nova_gpu.changer import options
from nova_gpu.cli.base import add_number, card_address, wrapped
from nova_gpu.cli.host import HostCommand
from nova_gpu.errors import ChangeError
from nova_gpu.hardware.tools import Tools
from nova_gpu.layout import file, steps
from nova_gpu.model.cloud import State

if TYPE_CHECKING:
    from nova_gpu.changer.change import Changer
    from nova_gpu.changer.host import Reading
    from nova_gpu.changer.journal import Entry

_COLUMNS = ("card", "shape", "result", "reason")


class ChangeLayout(HostCommand, Lister):
    """Change a card in one step, with nova-compute's restart. Run it as root, on the card's host.

    The card gets what the layout file says, or the named one of its shapes. If a step fails, the
    card goes back to what it was or is cordoned, and the command exits with 1.
    """

    tools: Callable[[Path], Tools] = Tools

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "addresses",
            metavar="ADDRESS",
            type=lambda text: list(dict.fromkeys(map(card_address, text.split(",")))),
            help="The card's PCI address. Several, with commas between them, share one restart.",
        )
        parser.add_argument(
            "shape", metavar="SHAPE", nargs="?", help="One of the card's shapes in the layout."
        )
        parser.add_argument("--dry-run", action="store_true", help="Only show what it would do.")
        add_number(
            parser,
            "--wait SECONDS",
            (0, 7 * 86400),
            "How long to wait for the card's servers to leave. Meanwhile it takes no new ones.",
            default=0,
        )
        parser.add_argument(
            "--config-file",
            metavar="FILE",
            type=Path,
            help=f"The changer's options. Default: {options.DEFAULT_PATH}, if it exists.",
        )
        super().add_arguments(parser)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        from nova_gpu.changer import main

        own = options.load(parsed_args.config_file)
        parsed_args.layout = parsed_args.layout or Path(own.layout)
        changer = main.build(
            own,
            lambda nova: self.placement(nova) or main.novas_placement(nova),
            parsed_args.node_name,
            self.tools,
        )
        changer = dataclasses.replace(changer, say=self.note)
        if parsed_args.dry_run:
            rows = list(self._change(changer, parsed_args))
        else:
            with changer.journal_file.locked(), _signals_setting(changer.timing.stop):
                self._resume(changer)
                rows = list(self._change(changer, parsed_args))
        self.exit_status = int(any(reason for *_, reason in rows))
        return _COLUMNS, [(*row, wrapped(reason)) for *row, reason in sorted(rows)]

    def _resume(self, changer: Changer) -> None:
        if journal := changer.journal_file.load():
            self.note("First finishing a change that was cut short.")
            for entry in changer.run(journal):
                self.note(f"{entry.address}, to {entry.shape}: {entry.result} {entry.reason}")

    def _change(
        self, changer: Changer, arguments: argparse.Namespace
    ) -> Iterator[tuple[str, str, str, str]]:
        from nova_gpu.changer import wishes
        from nova_gpu.changer.journal import Journal

        layout, reading, node = (
            file.load_layout(arguments.layout),
            changer.host.read(),
            changer.node,
        )
        wanted = [
            wishes.entry_for(reading, layout, node.name, address, arguments.shape)
            for address in arguments.addresses
        ]
        published, entries = node.cards(), []
        for entry in wanted:
            if entry.address not in published:
                raise ChangeError(
                    f"no agent has reported {entry.address} of {node.name}; start nova-gpu-agent"
                )
            if published[entry.address].cordon_reason:
                self.note(f"{entry.address} stays cordoned until `nova-gpu card uncordon`.")
            holders = "" if arguments.wait else changer.holders(entry.address)
            is_out = published[entry.address].state is State.CHANGING
            if not is_out and wishes.is_met(entry, reading, layout, node):
                yield entry.address, entry.shape, "unchanged", ""
            elif holders:
                remedy = "shelve, migrate or delete that, or add --wait"
                yield entry.address, entry.shape, "refused", f"it is in use by {holders}; {remedy}"
            elif arguments.dry_run:
                self._foresee(entry, reading)
                yield entry.address, entry.shape, "planned", ""
            else:
                entries.append(entry)
        if entries:
            journal = Journal(entries, layout.pci_in_placement, layout.live_migration, by_hand=True)
            ended = changer.run(journal, arguments.wait)
            yield from ((each.address, each.shape, each.result, each.reason) for each in ended)
            if any(not each.reason and not each.wanted.shapes for each in ended):
                self.note("Give the controllers any new alias, and run `nova-gpu flavor sync`.")

    def _foresee(self, entry: Entry, reading: Reading) -> None:
        vacant = reading.vacated(entry.address)
        planned = [*steps.plan_emptying(vacant.state(entry.address)).steps]
        planned += [step for step in vacant.plan(entry.wanted).steps if step not in planned]
        lines = [
            "take it out of service",
            "stop nova-compute",
            *(f"{step.action.value} {step.device} {step.value}".strip() for step in planned),
            "write Nova's settings, and delete its old providers",
            "start nova-compute",
            "check Nova's inventory and the agent's facts, and put it back in service",
        ]
        self.note("\n  ".join([f"To change {entry.address} to {entry.shape}:", *lines]))


@contextlib.contextmanager
def _signals_setting(stop: threading.Event) -> Iterator[None]:
    """Let neither a Ctrl-C nor a lost terminal leave nova-compute stopped."""
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
