"""nova-gpu pool create, set, list, show, delete and reopen"""

from __future__ import annotations

import argparse
import dataclasses
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from cliff.lister import Lister
from cliff.show import ShowOne

from nova_gpu.broker.api.schemas import NEW_POOL, POOL_FIELDS
from nova_gpu.cli.base import add_repeatable, whole_number
from nova_gpu.cli.brokered import BrokerCommand, many, one
from nova_gpu.display import userdata
from nova_gpu.planner.pool_spec import FIXED, PoolSpec
from nova_gpu.planner.timetable import lines_in
from nova_gpu.planner.timetable_notes import lines_without_effect

_FILES = ("cloud_init", "handover_hook")
_COLUMNS = (
    "name",
    "kind",
    "protocol",
    "in_use",
    "ready",
    "starting",
    "queued",
    "maximum",
    "waiting_for",
    "closing",
)
_LONG = (
    *(name for name in _COLUMNS if name != "protocol"),
    "wanted",
    "asleep",
    "broken",
    "time_zone",
)


def _add_settings(parser: argparse.ArgumentParser, new: bool) -> None:
    """Add an option for each setting in the API's schema."""
    defaults = {field.name: field.default for field in dataclasses.fields(PoolSpec)}
    for name, schema in POOL_FIELDS.items():
        if name == "name" or (name in FIXED and not new):
            continue
        flag, kind, text = name.replace("_", "-"), schema.get("type"), schema["description"]
        if new and defaults[name] not in (dataclasses.MISSING, "", ()):
            text += f" Default: {defaults[name]}."
        details: dict[str, Any] = {"choices": schema.get("enum")}
        if kind == "boolean":
            details = {"action": "store_const", "const": True}
            parser.add_argument(f"--no-{flag}", dest=name, action="store_const", const=False)
        elif kind == "integer":
            details = {"metavar": "N", "type": whole_number(schema["minimum"], schema["maximum"])}
        elif kind == "array":
            flag = flag[:-1] if flag.endswith("s") else flag
            details = {"action": "append", "metavar": flag.rpartition("-")[2].upper()}
            text += " Repeatable" + ("." if new else "; replaces the list, and '' empties it.")
        elif name in _FILES:
            details = {"metavar": "FILE", "type": Path}
        required = new and name in NEW_POOL["required"]
        parser.add_argument(f"--{flag}", dest=name, required=required, help=text, **details)


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    found: dict[str, Any] = {name: getattr(arguments, name, None) for name in POOL_FIELDS}
    for name in _FILES:
        if found[name] is not None:
            found[name] = userdata.decode(userdata.read(found[name]))
    if found["timetable"] is not None:
        found["timetable"] = lines_in(found["timetable"])
    return {
        name: list(filter(None, value)) if isinstance(value, list) else value
        for name, value in found.items()
        if value is not None
    }


def _shown(command: BrokerCommand, answer: Any) -> Any:
    pool = dict(answer["pool"])
    settings = pool.pop("settings", {})
    if settings.get("timetable"):
        # No time zone is a whole day behind UTC, so what is past by this date is past in all.
        today = (datetime.now(timezone.utc) - timedelta(days=1)).date()
        for note in lines_without_effect(settings["timetable"], settings["spares"], today):
            command.note(note)
    return one({**pool, **settings})


class CreatePool(BrokerCommand, ShowOne):
    """Create a pool of desktops."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("name", help=POOL_FIELDS["name"]["description"])
        _add_settings(parser, new=True)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        if not (parsed_args.entitled_projects or parsed_args.entitled_roles):
            self.note("Nobody can use it until it has an --entitled-project or --entitled-role.")
        return _shown(self, self.broker.call("POST", "pools", body=_settings(parsed_args)))


class SetPool(BrokerCommand, ShowOne):
    """Change a pool. Spares are replaced as needed; desktops in use stay as they are."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("pool", help="Name or ID.")
        _add_settings(parser, new=False)
        add_repeatable(parser, "--add-timetable LINE", "Add a line, and keep the others.", str)
        add_repeatable(parser, "--remove-timetable LINE", "Remove one line.", str)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        body = _settings(parsed_args)
        for name in ("add_timetable", "remove_timetable"):
            if lines := lines_in(getattr(parsed_args, name)):
                body[name] = lines
        return _shown(self, self.broker.call("PATCH", "pools", parsed_args.pool, body=body))


class ShowPool(BrokerCommand, ShowOne):
    """Show a pool."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("pool", help="Name or ID.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return _shown(self, self.broker.call("GET", "pools", parsed_args.pool))


class ListPools(BrokerCommand, Lister):
    """List the pools that are open to you or that you own, or all of them for an operator."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        text = (
            "For operators: also what each wants now, its sleeping and broken desktops, its zone."
        )
        parser.add_argument("--long", action="store_true", help=text)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        if parsed_args.long:
            pools = self.broker.call("GET", "pool-counts")["pools"]
            return many(_LONG, [{**pool, "broken": len(pool["broken"])} for pool in pools])
        return many(_COLUMNS, self.broker.call("GET", "pools")["pools"])


class DeletePool(BrokerCommand):
    """Close a pool and delete its servers."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("pool", help="Name or ID.")
        parser.add_argument(
            "--force",
            action="store_true",
            help="Warn its users, put their desktops to sleep, and destroy them `keep_days` later. "
            "Its bookings go too.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.broker.call("DELETE", "pools", parsed_args.pool, force=str(parsed_args.force))


class ReopenPool(BrokerCommand, ShowOne):
    """Keep a pool that is closing, with the desktops that it still has."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("pool", help="Name or ID.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        return _shown(self, self.broker.call("POST", "pools", parsed_args.pool, "reopen"))
