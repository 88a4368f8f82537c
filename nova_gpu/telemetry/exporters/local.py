"""Card facts, health and series as JSON, by HTTP on a Unix socket, and the client for it."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import json
import os
import socket
import struct
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence
from urllib.parse import parse_qsl

from nova_gpu.errors import NovaGpuError
from nova_gpu.model.health import CardStatus
from nova_gpu.model.reading import Slice, Values
from nova_gpu.telemetry import health_rules, series
from nova_gpu.telemetry.exporters import http, prometheus
from nova_gpu.telemetry.monitor import Monitor, Report
from nova_gpu.telemetry.source import TelemetryError

TIMEOUT_S = 10
_MAX_PATH_BYTES = 107


class NoAgent(TelemetryError):
    code = "no-agent"


def document(reports: Iterable[Report]) -> dict[str, Any]:
    cards, sources = [], []
    for report in reports:
        cards += [_card(status, report) for status in report.cards]
        sources += [
            {"host": report.host, "name": o.source, "error": o.error, "problems": o.sample.problems}
            for o in report.sources
            if o.needed
        ]
    return {"cards": cards, "sources": sources}


def _card(status: CardStatus, report: Report) -> dict[str, Any]:
    def values(found: Values) -> dict[str, float]:
        return {each.name: value for each, value in found.items() if each.block in report.blocks}

    def slices(parts: Iterable[Slice]) -> list[dict[str, Any]]:
        return [
            {
                **vars(part),
                "project": report.projects.get(part.server or ""),
                "values": values(part.values),
            }
            for part in parts
        ]

    card, reading = status.card, status.reading
    facts = ("vendor_id", "product_id", "mode", "memory_mb", "numa_node", "driver")
    return {
        "host": status.host,
        "address": status.address,
        "model": status.model,
        **{name: getattr(card, name, None) for name in facts},
        "uuid": reading.uuid,
        "driver_version": reading.driver_version,
        "state": status.state.value,
        "faults": [
            {"code": f.code, "since": f.since, "meaning": meaning, "remedy": remedy}
            for f in status.health.faults
            for meaning, remedy in [health_rules.describe(f.code)]
        ],
        "sick_by_hand": bool(status.standing and status.standing.sick_by_hand),
        "cordon_reason": status.standing and status.standing.reason,
        "xids": {str(number): count for number, count in status.xids.items()},
        "passthrough": status.passthrough,
        "assigned": status.assigned,
        "measurable": status.measurable,
        "servers": [dataclasses.asdict(server) for server in status.servers],
        "taken_at": report.taken_at,
        "values": values(reading.values),
        "vgpus": slices(reading.vgpus),
        "mig_devices": slices(reading.mig_devices),
    }


class _Handler(http.Handler):
    def do_GET(self) -> None:
        if self.route == "/v1/cards":
            self._json(200, document(self.reports()))
        elif self.route == "/v1/series":
            found = [
                {"name": family.name, "counter": family.is_counter, "samples": family.samples}
                for family in series.families(self.reports())
            ]
            self._json(200, {"series": found})
        elif self.route == "/metrics":
            self.answer(200, prometheus.text(self.reports()), prometheus.CONTENT_TYPE)
        else:
            self._json(404, {"error": "there are /v1/cards, /v1/series and /metrics"})

    def do_POST(self) -> None:
        if self.route != "/v1/recover":
            self._json(404, {"error": "only /v1/recover takes a POST"})
        elif self._peer_uid() not in (0, os.geteuid()):
            self._json(403, {"error": "only root and the agent's own user may recover a card"})
        else:
            query = dict(parse_qsl(self.path.partition("?")[2]))
            self._recover(query.get("host"), query.get("address", ""))

    def _recover(self, host: str | None, address: str) -> None:
        found = [
            (monitor, card.host)
            for monitor in self.server.monitors
            for card in monitor.report().cards
            if card.address == address and host in (None, card.host)
        ]
        if not found:
            where = f"{host} has" if host else "the agent knows"
            self._json(404, {"error": f"{where} no card at {address}; see `nova-gpu card health`"})
        elif len(found) > 1:
            hosts = ", ".join(name for _, name in found)
            self._json(409, {"error": f"{hosts} each have a card at {address}; name the host"})
        else:
            ((monitor, name),) = found
            try:
                monitor.recover(name, address)
            except NovaGpuError as error:
                self._json(409, {"error": str(error)})
            else:
                self._json(200, document([monitor.report()]))

    def _peer_uid(self) -> int:
        credentials = self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return int(struct.unpack("iII", credentials)[1])

    def _json(self, status: int, body: object) -> None:
        self.answer(status, json.dumps(body).encode(), "application/json")


@contextlib.contextmanager
def serving(path: Path, monitors: Sequence[Monitor]) -> Iterator[None]:
    """Serve on a socket for the agent's user and group. Raise OSError if it cannot be had."""
    path.parent.mkdir(exist_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with _short_name(path) as name:
            if path.is_socket():
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.settimeout(1)
                    if probe.connect_ex(name) != errno.ECONNREFUSED:
                        raise OSError("another agent is listening there")
                path.unlink()
            listener.bind(name)
        try:
            path.chmod(0o660)
            listener.listen()
            with http.serving(listener, _Handler, monitors):
                yield
        finally:
            path.unlink(missing_ok=True)


def ask(path: Path, route: str, method: str = "GET") -> Any:
    with contextlib.closing(HTTPConnection("localhost")) as connection:
        try:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(TIMEOUT_S)
            with _short_name(path) as name:
                connection.sock.connect(name)
        except PermissionError:
            raise TelemetryError(f"{path} is for root and for the agent's user and group") from None
        except OSError as error:
            raise NoAgent(f"no nova-gpu-agent listens at {path}: {error.strerror}") from error
        try:
            connection.request(method, route)
            answer = connection.getresponse()
            body = json.loads(answer.read())
            if answer.status != 200:
                raise TelemetryError(body["error"])
        except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
            raise TelemetryError(f"{path} does not answer as nova-gpu-agent: {error!r}") from error
    return body


@contextlib.contextmanager
def _short_name(path: Path) -> Iterator[str]:
    """Yield a name for the socket that fits in an address, through its folder if need be."""
    if len(os.fsencode(path)) <= _MAX_PATH_BYTES:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
