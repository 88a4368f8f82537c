"""nova-gpu pool export and apply"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any, Sequence

from cliff.lister import Lister

from nova_gpu.cli.brokered import BrokerCommand, many
from nova_gpu.errors import ApiError
from nova_gpu.operations import pool_file
from nova_gpu.operations.pool_file import Entry, PoolFileError

_PATH = "pool-settings"


class ExportPools(BrokerCommand):
    """Print the open pools' settings as YAML, for `pool apply`."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("pools", nargs="*", metavar="POOL", help="By name. Default: all.")

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        pools, wanted = self.broker.call("GET", _PATH)["pools"], set(parsed_args.pools)
        for name in sorted(wanted - {pool["name"] for pool in pools}):
            raise ApiError(404, "no-such-pool", f"there is no open pool {name!r}")
        self.app.stdout.write(
            pool_file.dump([p for p in pools if not wanted or p["name"] in wanted])
        )


class ApplyPools(BrokerCommand, Lister):
    """Create and change pools as a YAML file says. One that it leaves out stays as it is."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="Such as `pool export` prints.")
        parser.add_argument(
            "--dry-run", action="store_true", help="Check the file, and show what would change."
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        path, entries = parsed_args.file, pool_file.load(parsed_args.file)
        present = self.broker.call("GET", _PATH)["pools"]
        # So the limit on a request's size binds what changes, and not the whole file.
        pools = [entry.settings for entry in entries if entry.settings not in present]
        try:
            body = {"pools": pools, "dry_run": parsed_args.dry_run}
            changes = self.broker.call("POST", _PATH, body=body)["changes"]
        except ApiError as error:
            if error.code == "too-large":
                raise PoolFileError(
                    f"{path} changes too much at once ({error}); apply it in parts"
                ) from error
            if error.code == "bad-pools":
                raise self._refusal(path, entries, error.facts["problems"]) from error
            raise
        named = {entry.settings["name"] for entry in entries}
        if others := [pool["name"] for pool in present if pool["name"] not in named]:
            self.note(f"Not in the file, and left as they are: {', '.join(others)}.")
        count = len({change["pool"] for change in changes})
        verb = "would change" if parsed_args.dry_run else "changed"
        self.note(f"{count} of the file's {len(entries)} pool(s) {verb}.")
        return many(("pool", "action", "setting", "before", "after"), changes)

    def _refusal(self, path: Path, entries: Sequence[Entry], problems: Any) -> PoolFileError:
        lines = {entry.settings["name"]: entry.lines for entry in entries}
        for problem in problems:
            own = lines[problem["pool"]]
            where = f"{path} line {own.get(problem['setting'], own['name'])}"
            self.note(f"{where}: pool {problem['pool']}: {problem['message']}")
        return PoolFileError(f"{len(problems)} pool(s) were refused, so nothing was changed")
