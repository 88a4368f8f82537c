"""What our commands share, under `nova-gpu` and under `openstack gpu` alike."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any, Callable, NoReturn, Sequence

from cliff import columns, command

if TYPE_CHECKING:
    from nova_gpu.compute.cloud import Cloud


class Command(command.Command):
    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """For a command that has any."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        self.add_arguments(parser)

        def error(message: str) -> NoReturn:
            parser.exit(2, f"{prog_name}: {message}; see `{prog_name} --help`\n")

        parser.error = error  # type: ignore[method-assign]
        return parser

    def note(self, text: str) -> None:
        """For the person, so that standard output holds only the result."""
        print(text, file=self.app.stderr, flush=True)


class CloudCommand(Command):
    """The client libraries are imported late, since help loads every command."""

    auth_required = True
    cloud: Cloud | None = None

    def run(self, parsed_args: argparse.Namespace) -> int:
        from nova_gpu.compute.cloud import explained

        with explained():
            return super().run(parsed_args)

    def connect(self) -> Cloud:
        from nova_gpu.compute.cloud import Cloud, connect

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


def printable(text: str) -> str:
    """Names come from other users, and must not steer an operator's terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (
            text.isascii() and text.isdigit() and len(text) <= 20 and least <= int(text) <= most
        ):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return int(text)

    return parse
