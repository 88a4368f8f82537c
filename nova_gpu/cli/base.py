"""What our commands share, under `nova-gpu` and under `openstack gpu` alike."""

from __future__ import annotations

import argparse
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, NoReturn, Sequence

from cliff import columns, command
from cliff.lister import Lister
from oslo_utils import strutils

from nova_gpu.cli.escaping import make_log_printable, printable, safe_cell
from nova_gpu.model.pci_address import pci_address

if TYPE_CHECKING:
    from nova_gpu.clients.cloud import Cloud


class Command(command.Command):
    """A command that escapes its output. Name it before cliff's class among the bases."""

    # For a command that prints its result and has still failed.
    exit_status = 0

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Add the command's own arguments, if it has any."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        self.add_arguments(parser)

        def error(message: str) -> NoReturn:
            parser.exit(2, f"{prog_name}: {printable(message)}; see `{prog_name} --help`\n")

        parser.error = error  # type: ignore[method-assign]
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        make_log_printable()
        return super().run(parsed_args) or self.exit_status

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Sequence[str], data: Any
    ) -> int:
        if isinstance(self, Lister):
            data = [[safe_cell(cell, parsed_args) for cell in row] for row in data]
        else:
            alone = len(parsed_args.columns or column_names) == 1
            data = [safe_cell(cell, parsed_args, alone) for cell in data]
        return super().produce_output(parsed_args, column_names, data)  # type: ignore[misc,no-any-return]

    def note(self, text: str) -> None:
        """Print a line on standard error, so that standard output holds only the result."""
        print(printable(text, "\n"), file=self.app.stderr, flush=True)


class CloudCommand(Command):
    """A command that signs in to a cloud. Only such a command loads the client libraries."""

    auth_required = True
    cloud: Cloud | None = None

    def run(self, parsed_args: argparse.Namespace) -> int:
        from nova_gpu.clients.cloud import explained

        with explained():
            return super().run(parsed_args)

    def connect(self) -> Cloud:
        from nova_gpu.clients.cloud import Cloud, connect

        manager = getattr(self.app, "client_manager", None)
        if manager is None:
            return self.cloud or connect(self.app.options.os_cloud)
        return Cloud.from_session(manager.session, manager.region_name, manager.interface)


class Lines(columns.FormattableColumn):  # type: ignore[type-arg]
    """Lines of text in a table, and `data` in JSON or YAML."""

    def __init__(self, data: Any, lines: Sequence[str] | None = None) -> None:
        super().__init__(data)
        self._lines = data if lines is None else lines

    def human_readable(self) -> str:
        return "\n".join(map(printable, self._lines))


def wrapped(text: str, width: int = 48) -> Lines:
    """Return a sentence that is wrapped in a table and whole in JSON. No word is ever cut."""
    return Lines(text, textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False))


def add_number(
    parser: argparse._ActionsContainer,
    usage: str,
    limits: tuple[int, int],
    text: str,
    default: int | None = None,
) -> None:
    """Add an option that takes a whole number, from a `usage` such as `--wait SECONDS`."""
    flag, metavar = usage.split()
    text += "" if default is None else " Default: %(default)s."
    parser.add_argument(
        flag, metavar=metavar, type=whole_number(*limits), default=default, help=text
    )


def add_repeatable(
    parser: argparse._ActionsContainer, usage: str, text: str, kind: Callable[[str], Any] = Path
) -> None:
    """Add an option that gathers a list, from a `usage` such as `--nova-conf PATH`."""
    flag, metavar = usage.split()
    parser.add_argument(flag, metavar=metavar, type=kind, action="append", default=[], help=text)


def card_address(text: str) -> str:
    """Return the PCI address in an argument."""
    try:
        return pci_address(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def whole_number(least: int, most: int) -> Callable[[str], int]:
    """Return an argument type for the whole numbers from `least` to `most`."""

    def parse(text: Any) -> int:
        try:
            return strutils.validate_integer(text, "it", least, most)
        except ValueError:
            problem = f"{text!r} is not a number from {least} to {most}"
            raise argparse.ArgumentTypeError(problem) from None

    return parse
