"""nova-gpu host drain, status and return"""

from __future__ import annotations

import argparse
import dataclasses
import socket
import time
from typing import Any, Callable, Mapping, Sequence

from cliff.lister import Lister

from nova_gpu.cli.base import wrapped
from nova_gpu.cli.brokered import BrokerCommand, many
from nova_gpu.cli.doctor import Doctor
from nova_gpu.cli.host import long_and_short
from nova_gpu.cli.reservation import moment
from nova_gpu.clients.cloud import explained
from nova_gpu.doctor import audit, cloud
from nova_gpu.errors import ApiError, CloudError, UsageError
from nova_gpu.options import AGENT_TIMEOUT_S

Facts = Mapping[str, Any]

POLL_S = 2
_SERVERS = ("name", "id", "kind", "way", "state", "disturbs", "at", "to")
_DRAINS = ("host", "state", "done", "total", "by", "is_overdue", "reason", "started_by")
_HOST = "Its name in `openstack hypervisor list`."


class MovesCommand(BrokerCommand):
    """A command that lists the moves of a drain or a gathering, and can follow them."""

    def add_by(self, parser: argparse.ArgumentParser, what: str) -> None:
        parser.add_argument(
            "--by",
            metavar="TIME",
            type=moment,
            help=f"When {what}, such as now or 2027-01-31T09:00. Servers are restarted or shelved "
            "from 15 minutes before then. Default: after 30 minutes' notice.",
        )

    def follow(self, found: Facts, read: Callable[[], Facts], states: Sequence[str]) -> Facts:
        """Print each change for as long as it is in one of the `states`."""
        self.note("Waiting. The broker carries on if you interrupt this.")
        told: dict[str, str] = {}
        while True:
            for each in found["servers"]:
                until = f" until {each['at']}" if each["state"] == "noticed" else ""
                line = f"{each['name']}: {each['way']}, {each['state']}{until}"
                line += f" ({each['reason']})" if each["reason"] else ""
                if told.get(each["id"]) != line:
                    told[each["id"]] = line
                    self.note(line)
            if found["state"] not in states:
                return found
            time.sleep(POLL_S)
            found = read()

    def moves(self, found: Facts) -> Any:
        rows = (
            [*(each[name] for name in _SERVERS), wrapped(each["reason"], 40)]
            for each in found["servers"]
        )
        return (*_SERVERS, "reason"), list(rows)


class _DrainCommand(MovesCommand):
    def read(self, host: str) -> Facts:
        found: Facts = self.broker.call("GET", "drains", host)["drain"]
        return found

    def report(self, drain: Facts) -> Any:
        host, left = drain["host"], sum(each["state"] == "left" for each in drain["servers"])
        progress = f"{drain['done']} of {drain['total']} server(s)"
        summaries = {
            "planned": f"Nothing was changed. {host} has {drain['total']} server(s).",
            "draining": f"{host} takes no new servers, and {progress} have left.",
            "blocked": f"{host} takes no new servers, and {progress} have left.",
            "empty": f"{host} is empty. Afterwards, run `nova-gpu host return {host}`.",
            "returning": f"The drain of {host} is over. What it shelved comes back as room allows.",
            "returned": f"The drain of {host} is over.",
        }
        self.note(summaries[drain["state"]] + f" {left} cannot leave." * bool(left))
        if drain["is_overdue"]:
            self.note(f"It was to be empty by {drain['by']}.")
        verb = "would break" if drain["state"] == "planned" else "breaks"
        is_on = not drain["state"].startswith("return")
        for text in drain["reservations"] if is_on else ():
            self.note(f"It {verb} {text}.")
        for text in drain["notes"]:
            self.note(text)
        return self.moves(drain)


class DrainHost(_DrainCommand, Lister):
    """Empty a host for maintenance. No user's disk is deleted.

    The broker disables the host, deletes its spares and parks its harvest servers. It moves the
    other servers, live if Nova can. It gives notice before it restarts or shelves any. Run this
    again to change the time, or to try again what Nova has refused.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("host", help=_HOST)
        self.add_by(parser, "it should be empty")
        parser.add_argument("--reason", help="Why. The owners of its servers read this.")
        parser.add_argument(
            "--break-reservations",
            action="store_true",
            help="Go on even if a reservation then lacks GPUs.",
        )
        either = parser.add_mutually_exclusive_group()
        either.add_argument("--dry-run", action="store_true", help="Only say what would happen.")
        either.add_argument(
            "--wait",
            action="store_true",
            help="Show progress until it is empty. Exit with 1 if some servers cannot leave.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        names = ("host", "by", "reason", "dry_run", "break_reservations")
        given = {name: getattr(parsed_args, name) for name in names}
        body = {name: value for name, value in given.items() if value is not None}
        drain = self.broker.call("POST", "drains", body=body)["drain"]
        host = drain["host"]
        if parsed_args.wait:
            drain = self.follow(drain, lambda: self.read(host), ["draining"])
            self.exit_status = int(drain["state"] != "empty")
        result = self.report(drain)
        if drain["state"] == "draining":
            self.note(f"Follow it with `nova-gpu host status {host}`.")
        return result


class ShowDrains(_DrainCommand, Lister):
    """List the drained hosts, or show what becomes of each server of one."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("host", nargs="?", help=_HOST)

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        if parsed_args.host is None:
            return many(_DRAINS, self.broker.call("GET", "drains")["drains"])
        return self.report(self.read(parsed_args.host))


class _DoctorOnSite(Doctor):
    """The doctor for this machine's hardware and files alone."""

    def _has_cloud(self) -> bool:
        return False


class ReturnHost(_DrainCommand, Lister):
    """Check a drained host with the doctor, put it back in service, and unshelve what was shelved.

    On the host itself, its hardware and nova.conf are checked too. This also calls off a drain
    that is under way. A host that was disabled before the drain stays disabled.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("host", help=_HOST)
        parser.add_argument("--force", action="store_true", help="Return it in spite of faults.")
        parser.add_argument(
            "--wait", action="store_true", help="Show progress until all that was shelved is back."
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        if not parsed_args.host:
            raise UsageError("give the name of a host")
        drain = self.read(parsed_args.host)
        host = drain["host"]
        findings = [] if drain["state"].startswith("return") else self._examine(host)
        for code, severity, message, remedy in findings:
            self.note(f"{severity} {code}: {message}; {remedy}")
        if not parsed_args.force and any(severity == "error" for _, severity, *_ in findings):
            message = f"the doctor finds errors on {host}; mend them, or return it with --force"
            raise ApiError(409, "host-not-ready", message)
        body = {"force": parsed_args.force}
        drain = self.broker.call("POST", "drains", host, "return", body=body)["drain"]
        if parsed_args.wait:
            drain = self.follow(drain, lambda: self.read(host), ["returning"])
        return self.report(drain)

    def _examine(self, host: str) -> list[tuple[str, ...]]:
        """Return the code, severity, message and remedy of each of the doctor's findings."""
        found: list[tuple[str, ...]] = []
        if host in long_and_short(socket.getfqdn()):
            doctor = _DoctorOnSite(self.app, self.app_args)
            _, rows = doctor.take_action(doctor.get_parser("doctor").parse_args([]))
            found += [(*row[:2], *(cell.machine_readable() for cell in row[2:])) for row in rows]
        else:
            self.note(f"The hardware and nova.conf of {host} are checked only on that host.")
        try:
            with explained():
                whole = audit.read(self.connect())
        except CloudError as error:
            self.note(f"Only the broker checks the cloud, since the doctor cannot: {error}")
            return found
        for each in cloud.check(_only(whole, host), time.time(), AGENT_TIMEOUT_S):
            found.append((each.code.value, each.severity.value, each.message, each.remedy))
        return found


def _only(whole: audit.Audit, host: str) -> audit.Audit:
    snapshot = dataclasses.replace(
        whole.snapshot,
        hosts={key: each for key, each in whole.snapshot.hosts.items() if each.name == host},
        unreadable={name: why for name, why in whole.snapshot.unreadable.items() if name == host},
    )
    return dataclasses.replace(
        whole,
        snapshot=snapshot,
        unreported={} if snapshot.hosts else {host: {}},
        allocations={host: whole.allocations.get(host, ())},
    )
