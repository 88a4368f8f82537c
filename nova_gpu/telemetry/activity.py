"""How busy each server's GPUs are, from one report after another."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Iterator, Mapping, NamedTuple, Sequence

from nova_gpu.model import reading as q
from nova_gpu.model.card import Mode
from nova_gpu.model.health import CardStatus
from nova_gpu.placement.activity import WRITE_EVERY_S, Activity
from nova_gpu.telemetry.monitor import Report

# A guest that only shows a still desktop uses about this much of its GPU.
IDLE_RATIO = 0.01

_VIDEO = (q.ENCODER, q.DECODER, q.MEDIA)


class Load(NamedTuple):
    """One reading of a server. `ratio` is the mean of its GPUs, each by its busiest engine."""

    ratio: float
    is_idle: bool


@dataclass(frozen=True)
class _History:
    """A server's recent ratios with their times, the last of which is its latest reading."""

    ratios: tuple[tuple[float, float], ...]
    is_idle: bool
    idle_s: float

    @property
    def read_at(self) -> float:
        return self.ratios[-1][0]

    @property
    def activity(self) -> Activity:
        return Activity(self.idle_s, sum(ratio for _, ratio in self.ratios) / len(self.ratios))


class HostReading(NamedTuple):
    """The servers that were readable at `taken_at`, by ID."""

    taken_at: float
    servers: Mapping[str, Activity]


class ActivityTracker:
    """The idle time and recent load of each server. One thread observes, and any may ask.

    Only the time between two idle readings in a row counts as idle. A server that goes unread for
    over `longest_gap_s` may have worked meanwhile, so it starts again from zero.
    """

    def __init__(self, longest_gap_s: float = 120) -> None:
        self._longest_gap_s = longest_gap_s
        self._histories: dict[tuple[str, str], _History] = {}
        self._latest: tuple[float, Mapping[str, Mapping[str, Activity]]] = (0, {})

    def observe(self, report: Report) -> None:
        now = report.taken_at
        if now is None:
            return
        self._histories = {
            key: history
            for key, history in self._histories.items()
            if 0 <= now - history.read_at <= self._longest_gap_s
        }
        hosts: dict[str, dict[str, Activity]] = defaultdict(dict)
        for host in {card.host for card in report.cards}:
            for server_id, load in loads([c for c in report.cards if c.host == host]).items():
                if server_id in report.projects:
                    history = self._extended(self._histories.get((host, server_id)), load, now)
                    self._histories[host, server_id] = history
                    hosts[host][server_id] = history.activity
        self._latest = now, dict(hosts)

    def of_host(self, name: str) -> HostReading:
        taken_at, hosts = self._latest
        return HostReading(taken_at, hosts.get(name, {}))

    def _extended(self, before: _History | None, load: Load, now: float) -> _History:
        if before is None:
            return _History(((now, load.ratio),), load.is_idle, 0)
        idle_s = before.idle_s if load.is_idle else 0
        if load.is_idle and before.is_idle and before.read_at == self._latest[0]:
            idle_s += now - before.read_at
        recent = (each for each in before.ratios if now - each[0] < WRITE_EVERY_S)
        return _History((*recent, (now, load.ratio)), load.is_idle, idle_s)


def loads(cards: Sequence[CardStatus]) -> dict[str, Load]:
    """Return the load of each server of one host whose every GPU has a reading of its own."""
    unseen = {guest for status in cards for guest in _unseen_guests(status)}
    if None in unseen:
        return {}
    readings: dict[str, list[q.Values]] = defaultdict(list)
    for status in cards:
        vgpus = () if status.passthrough else status.reading.vgpus
        is_doubted = not unseen.isdisjoint(_guests(status))
        for vgpu in vgpus:
            if vgpu.server:
                readings[vgpu.server.lower()].append({} if is_doubted else vgpu.values)
        read = {vgpu.server.lower() for vgpu in vgpus if vgpu.server}
        for server in status.servers:
            if server.id and server.id.lower() not in read:
                readings[server.id.lower()].append({})
    return {
        server_id: _load(gpus)
        for server_id, gpus in readings.items()
        if all(q.UTILIZATION in values for values in gpus)
    }


def _load(gpus: Sequence[q.Values]) -> Load:
    video = [max(values.get(engine, 0) for engine in _VIDEO) for values in gpus]
    ratios = [min(max(values[q.UTILIZATION], own), 1) for values, own in zip(gpus, video)]
    return Load(sum(ratios) / len(ratios), max(ratios) <= IDLE_RATIO and not any(video))


def _guests(status: CardStatus) -> set[str]:
    names = [vgpu.guest for vgpu in status.reading.vgpus]
    if status.card:
        names += [status.card.guest, *(vgpu.guest for vgpu in status.card.vgpus)]
    return set(filter(None, names))


def _unseen_guests(status: CardStatus) -> Iterator[str | None]:
    """Yield the guests of a card whose servers neither Placement nor a reading names.

    None stands for a guest that could be any server of the host.
    """
    card, vgpus = status.card, status.reading.vgpus
    is_tracked = status.standing is not None and status.standing.servers is not None
    if is_tracked or (vgpus and all(vgpu.server for vgpu in vgpus)):
        return
    guests = _guests(status)
    yield from guests
    is_sliced = bool(vgpus or (card and (card.vgpus or (card.mode is Mode.SRIOV and card.vfs))))
    if not guests and (is_sliced or status.missing or status.assigned is not False):
        yield None
