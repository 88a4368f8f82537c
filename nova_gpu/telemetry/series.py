"""Reports as named series with labels, which every exporter sends alike."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Dict, Iterable

from nova_gpu.model.health import CardStatus, Server
from nova_gpu.model.model_names import vendor_name
from nova_gpu.model.reading import Quantity, Slice, Values
from nova_gpu.telemetry.monitor import Report

PREFIX = "nova_gpu_"

Labels = Dict[str, str]

CARD = Quantity("card_info", "1 for each card, with its facts as labels.")
SERVER = Quantity("server_info", "1 for each server on a card.")
MEASURABLE = Quantity("measurable", "1 if a source can measure the card from here.")
PASSTHROUGH = Quantity("passthrough", "1 if the card is set aside to be given to a guest whole.")
ASSIGNED = Quantity("assigned", "1 if a guest has the whole card.")
MISSING = Quantity("missing", "1 if the card has gone since the agent started.")
SICK = Quantity("sick", "1 if the card has a fault, or an operator has marked it sick.")
CORDONED = Quantity("cordoned", "1 if an operator has cordoned the card.")
FAULT = Quantity("fault", "1 for each fault, for as long as it keeps the card out.")
XIDS = Quantity("xid_events_total", "Xids in the kernel's log, harmless ones too.")
SOURCE_UP = Quantity("source_up", "1 if the source answered at the last poll.")
SOURCE_DURATION = Quantity("source_duration_seconds", "How long the source took.")
LAST_POLL = Quantity("last_poll_timestamp_seconds", "When the last poll ended.")

_NOUNS = {"vgpu_": "A vGPU's", "mig_": "A MIG device's"}


@dataclass
class Family:
    name: str
    help: str
    samples: list[tuple[Labels, float]] = field(default_factory=list)

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")


def families(reports: Iterable[Report]) -> list[Family]:
    """Return the series of these reports. A label or value that is not known is left out."""
    table = _Table()
    for report in reports:
        table.add_report(report)
    return sorted(table.families.values(), key=lambda family: family.name)


class _Table:
    def __init__(self) -> None:
        self.families: dict[tuple[str, Quantity], Family] = {}

    def add_report(self, report: Report) -> None:
        if report.taken_at is not None:
            self._add(LAST_POLL, {"host": report.host}, report.taken_at)
        for result in report.sources:
            if result.needed:
                labels = {"host": report.host, "source": result.source}
                self._add(SOURCE_UP, labels, result.error is None)
                self._add(SOURCE_DURATION, labels, round(result.duration_s, 4))
        for card in report.cards:
            self._add_card(card, report)

    def _add_card(self, status: CardStatus, report: Report) -> None:
        card, reading = status.card, status.reading
        named = {"host": status.host, "address": status.address, "model": status.model}
        whole = status.passthrough and len(status.servers) == 1
        owner = report.inside or (status.servers[0] if whole else Server())
        labels = {**named, **_owner(owner)}
        facts = _given(
            vendor=card and vendor_name(card.vendor_id),
            mode=card and card.mode.value,
            uuid=reading.uuid,
            driver_version=reading.driver_version,
        )
        self._add(CARD, {**named, **facts}, 1)
        self._add(MEASURABLE, labels, status.measurable)
        self._add(PASSTHROUGH, labels, status.passthrough)
        if status.passthrough and status.assigned is not None:
            self._add(ASSIGNED, labels, status.assigned)
        # Without the server's labels, so that its coming and going restarts no alert.
        self._add(SICK, named, status.sick)
        if card is not None:
            self._add(MISSING, named, status.missing)
        if status.standing is not None:
            self._add(CORDONED, named, status.standing.cordoned)
        for code in status.health.codes:
            self._add(FAULT, {**named, "fault": code}, 1)
        for number, count in sorted(status.xids.items()):
            self._add(XIDS, {**named, "xid": str(number)}, count)
        for server in status.servers:
            self._add(SERVER, {**named, **_owner(server)}, 1)
        self._add_values(reading.values, labels, report)
        self._add_slices("vgpu", reading.vgpus, labels, report)
        self._add_slices("mig", reading.mig_devices, labels, report)

    def _add_slices(self, kind: str, parts: Iterable[Slice], card: Labels, report: Report) -> None:
        for part in parts:
            owner = Server(part.server, report.projects.get(part.server or ""), part.guest)
            labels = {**card, kind: part.id, **_given(profile=part.profile), **_owner(owner)}
            self._add_values(part.values, labels, report, f"{kind}_")

    def _add_values(self, values: Values, labels: Labels, report: Report, of: str = "") -> None:
        for quantity, value in values.items():
            if quantity.block in report.blocks:
                self._add(quantity, labels, value, of)

    def _add(self, quantity: Quantity, labels: Labels, value: float, of: str = "") -> None:
        family = self.families.get((of, quantity))
        if family is None:
            text = f"{_NOUNS[of]} own. {quantity.help}" if of else quantity.help
            family = self.families[of, quantity] = Family(PREFIX + of + quantity.name, text)
        family.samples.append((labels, float(value)))


def _owner(server: Server) -> Labels:
    return _given(server=server.id, project=server.project, guest=server.guest)


def _given(**labels: object) -> Labels:
    return {name: str(value) for name, value in labels.items() if value}
