"""nova-gpu gather"""

from __future__ import annotations

import argparse
from typing import Any

from cliff.lister import Lister

from nova_gpu.cli.drain import Facts, MovesCommand
from nova_gpu.errors import UsageError


class Gather(MovesCommand, Lister):
    """Show the fewest moves that make room for a flavor whose free GPUs are scattered.

    Nothing is changed without --apply. It exits with 1 if no room can be made.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("flavor", help="Name or ID of a GPU flavor.")
        either = parser.add_mutually_exclusive_group()
        either.add_argument("--apply", action="store_true", help="Have the broker make the moves.")
        either.add_argument("--cancel", action="store_true", help="Begin no more of its moves.")
        self.add_by(parser, "the room should be there")
        parser.add_argument(
            "--wait", action="store_true", help="Show progress until the moves have been made."
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        body = {"flavor": parsed_args.flavor, "apply": parsed_args.apply}
        body.update({"by": parsed_args.by} if parsed_args.by else {})
        found = self.broker.call("POST", "gatherings", body=body)["gathering"]
        key = found["id"]
        if parsed_args.cancel:
            if key is None:
                raise UsageError(f"no room is being gathered for {found['flavor']}")
            self.broker.call("DELETE", "gatherings", key)
            self.note("No more of its moves will be begun.")
            return self.moves(self._read(key))
        if parsed_args.wait and key is not None:
            found = self.follow(found, lambda: self._read(key), ["gathering"])
        self.exit_status = int(found["state"] in ("impossible", "failed"))
        self.note(found["summary"])
        if found["state"] == "planned":
            self.note("Nothing was changed. To make these moves, add --apply.")
        return self.moves(found)

    def _read(self, key: str) -> Facts:
        listed = self.broker.call("GET", "gatherings")["gatherings"]
        found: Facts = next(each for each in listed if each["id"] == key)
        return found
