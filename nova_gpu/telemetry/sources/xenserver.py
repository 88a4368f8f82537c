"""The cards of a XenServer or XCP-ng pool, from each member's `rrd_updates`."""

from __future__ import annotations

import calendar
import math
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator, Sequence
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree

from nova_gpu import discovery
from nova_gpu.discovery.xenapi import connection_to
from nova_gpu.errors import NovaGpuError, UsageError
from nova_gpu.hardware.xenapi import Connection, Record
from nova_gpu.model import reading as q
from nova_gpu.model.health import CardStatus
from nova_gpu.model.pci_address import pci_address
from nova_gpu.model.reading import Reading
from nova_gpu.telemetry.source import Sample, Settings, Source, TelemetryError

WINDOW_S = 30
MEMBERS_AT_ONCE = 16

_DATA_SOURCE = re.compile(
    r"gpu_([a-z_]+)_([0-9a-f]{4,8})[/:]([0-9a-f]{2})[/:]([01][0-9a-f]\.[0-7])", re.IGNORECASE
)


class XenserverSource(Source):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # A member that is silent must fail before the whole reading does.
        self._connection = connect(settings.place, settings.timeout_s / 2)

    def read(self, cards: Sequence[CardStatus]) -> Sample:
        try:
            members = _live_members(self._connection)
            pools = self._connection.records("pool").values()
            coordinator = next((pool.get("master") for pool in pools), None)
            # The pool's own clock, since a start in its future gives no rows.
            now = _epoch(self._connection.call("host.get_servertime", str(coordinator)))
        finally:
            self._connection.hang_up()
        query = f"start={now - WINDOW_S}&host=true&cf=AVERAGE&vm_uuid=none&sr_uuid=none"

        def one(ref: str) -> list[Reading] | str:
            name, address = str(members[ref].get("hostname")), str(members[ref].get("address"))
            try:
                at = None if ref == coordinator else address
                return readings(parse(self._connection.download("/rrd_updates", query, at)), name)
            except NovaGpuError as error:
                return f"{name}: {error}"

        with ThreadPoolExecutor(MEMBERS_AT_ONCE) as threads:
            answers = list(threads.map(one, members))
        problems = [answer for answer in answers if isinstance(answer, str)]
        if problems and len(problems) == len(answers):
            raise TelemetryError(problems[0])
        found = [reading for answer in answers if isinstance(answer, list) for reading in answer]
        if not found:
            problems.append("no GPU data source is on; run `nova-gpu xenserver record`")
        return Sample(found, problems=problems)

    def close(self) -> None:
        self._connection.close()


def connect(place: discovery.Source, timeout_s: float) -> Connection:
    if not place.uri or place.password is None:
        raise UsageError("XenServer needs the URI of a pool's member, and a user's password")
    return connection_to(place, timeout_s)


def record(connection: Connection) -> Iterator[tuple[str, str, bool]]:
    """Turn on every GPU data source. Yields its host, its name, and whether it was off."""
    for ref, host in _live_members(connection).items():
        for entry in connection.call("host.get_data_sources", ref):
            name = str(entry.get("name_label"))
            if _DATA_SOURCE.fullmatch(name):
                if not entry.get("enabled"):
                    connection.call("host.record_data_source", ref, name)
                yield str(host.get("hostname")), name, not entry.get("enabled")


def parse(answer: bytes) -> dict[str, float]:
    """Return the finite values of the newest row, by their entries in the legend."""
    try:
        root = ElementTree.fromstring(answer)
        legend = [entry.text or "" for entry in root.findall("meta/legend")[0]]
        rows = [
            (float(row.findtext("t", "")), [value.text or "" for value in row.findall("v")])
            for row in root.findall("data/row")
        ]
        _, newest = max(rows, key=lambda row: row[0], default=(0, []))
        values = {entry.strip(): float(value) for entry, value in zip(legend, newest)}
    except (ParseError, ValueError, LookupError):
        raise TelemetryError("the answer to rrd_updates is not xapi's XML") from None
    return {entry: value for entry, value in values.items() if math.isfinite(value)}


def readings(values: dict[str, float], host: str) -> list[Reading]:
    cards: dict[str, dict[str, float]] = defaultdict(dict)
    for entry, value in values.items():
        match = _DATA_SOURCE.fullmatch(entry.split(":", 3)[-1])
        if match and entry.startswith("AVERAGE:host:"):
            cards[pci_address(":".join(match.groups()[1:]))][match[1]] = value
    return [Reading(address, _values(found), host=host) for address, found in cards.items()]


def _values(found: dict[str, float]) -> q.Values:
    used, free, milliwatts = map(found.get, ("memory_used", "memory_free", "power_usage"))
    return q.known(
        {
            q.UTILIZATION: found.get("utilisation_compute"),
            q.MEMORY_BUSY: found.get("utilisation_memory_io"),
            q.MEMORY_USED: used,
            q.MEMORY_TOTAL: None if used is None or free is None else used + free,
            q.TEMPERATURE: found.get("temperature"),
            q.POWER: None if milliwatts is None else milliwatts / 1000,
        }
    )


def _live_members(connection: Connection) -> dict[str, Record]:
    metrics = connection.records("host_metrics")
    return {
        ref: host
        for ref, host in connection.records("host").items()
        if metrics.get(str(host.get("metrics")), {}).get("live") is True
    }


def _epoch(moment: object) -> int:
    digits = re.sub(r"\D", "", str(moment))[:14]
    try:
        return calendar.timegm(time.strptime(digits, "%Y%m%d%H%M%S"))
    except ValueError:
        raise TelemetryError("the pool's coordinator does not tell the time") from None
