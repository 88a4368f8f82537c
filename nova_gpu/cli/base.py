"""What our commands share, under `nova-gpu` and under `openstack gpu` alike."""

from __future__ import annotations

import argparse
import contextlib
from typing import TYPE_CHECKING, Any, Callable, NoReturn, Sequence

from cliff import columns, command
from cliff.lister import Lister

from nova_gpu.cli.escaping import make_log_printable, printable, safe_cell

if TYPE_CHECKING:
    from nova_gpu.clients.cloud import Cloud


class Command(command.Command):
    """Escapes its results, notes and errors. Name it before cliff's class among the bases."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """For a command that has any."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        self.add_arguments(parser)

        def error(message: str) -> NoReturn:
            parser.exit(2, f"{prog_name}: {printable(message)}; see `{prog_name} --help`\n")

        parser.error = error  # type: ignore[method-assign]
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        make_log_printable()
        return super().run(parsed_args)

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
        """For the person, so that standard output holds only the result."""
        print(printable(text, "\n"), file=self.app.stderr, flush=True)


class CloudCommand(Command):
    """The client libraries are imported late, since help loads every command."""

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


def whole_number(least: int, most: int) -> Callable[[str], int]:
    """Return an argument type for the whole numbers from `least` to `most`."""

    def parse(text: str) -> int:
        with contextlib.suppress(ValueError):
            if least <= int(text) <= most:
                return int(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")

    return parse
