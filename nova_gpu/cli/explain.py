"""nova-gpu explain"""

from __future__ import annotations

import argparse
import textwrap
from typing import Any

from cliff.show import ShowOne

from nova_gpu.capacity.fitting import NO_SUCH_GPU
from nova_gpu.capacity.remedies import remedy
from nova_gpu.cli.base import Lines
from nova_gpu.cli.brokered import BrokerCommand, one
from nova_gpu.cli.shape import prospects
from nova_gpu.errors import NeedsAdmin

_WIDTH = 90


class Explain(BrokerCommand, ShowOne):
    """Say why a flavor or a server finds no host, and what to do. Only an admin sees hosts."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("subject", metavar="FLAVOR|SERVER", help="Its name or ID.")

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        from nova_gpu.clients import cloud_state
        from nova_gpu.operations import explain

        cloud = self.connect()
        try:
            found = cloud_state.read(cloud)
        except NeedsAdmin as refusal:
            told = self.ask_as_member(
                refusal, "capacity", "explanation", subject=parsed_args.subject
            )
            facts = told["explanation"]
            return one({**facts, "summary": _text(facts["summary"])})
        for note in found.notes:
            self.note(note)
        answer = explain.explain(cloud, found, parsed_args.subject)
        hosts = [
            {
                "host": name,
                "can_start": fit.count,
                "limit": fit.limit,
                "detail": fit.detail,
                "remedy": remedy(fit.limit),
            }
            for name, fit in answer.prospect.fits.items()
        ]
        relevant = [host for host in hosts if host["limit"] != NO_SUCH_GPU] or hosts[:1]
        lines = [_line(host) for host in relevant]
        if len(hosts) > len(relevant):
            lines.append(f"{len(hosts) - len(relevant)} other GPU hosts: {NO_SUCH_GPU}")
        remedies = {host["limit"]: host["remedy"] for host in relevant if not host["can_start"]}
        fields: dict[str, Any] = {}
        if answer.server is not None:
            fault = answer.server.to_dict().get("fault", {}).get("message", "").strip()
            fields.update(server=answer.server.id, status=answer.server.status, fault=_text(fault))
        fields.update(
            flavor=_text(answer.prospect.demand.name),
            can_start=answer.prospect.can_start,
            summary=_text(answer.summary),
            hosts=Lines(hosts, lines),
            remedies=Lines(remedies, [f"{limit}: {text}" for limit, text in remedies.items()]),
            changes=prospects(answer.prospect.demand, found.nodes),
            nearest_flavor=answer.nearest and _text(answer.nearest.demand.name),
        )
        return tuple(fields), tuple(fields.values())


def _line(host: dict[str, Any]) -> str:
    room = f"{host['can_start']} can start, then " if host["can_start"] else ""
    return f"{host['host']}: {room}{host['limit']} ({host['detail']})"


def _text(text: str) -> Lines:
    return Lines(text, textwrap.wrap(text, _WIDTH))
