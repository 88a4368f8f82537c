"""The pipeline: sources, then health rules, then a report for the exporters."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Callable, Iterable, Mapping

from nova_gpu.errors import UsageError
from nova_gpu.hardware import processes
from nova_gpu.hardware.pci import is_passthrough_driver
from nova_gpu.model import reading as q
from nova_gpu.model.card import Card, Host, Hypervisor, Mode
from nova_gpu.model.health import CardStatus, Health, Server, Standing
from nova_gpu.model.reading import Block, Reading
from nova_gpu.telemetry import health_rules
from nova_gpu.telemetry.health_rules import HealthRules
from nova_gpu.telemetry.poller import Poller, PollResult
from nova_gpu.telemetry.store import Key, Store

LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    """A host's cards as of `taken_at`, the end of the last poll. `projects` are by server ID."""

    host: str
    cards: tuple[CardStatus, ...] = ()
    sources: tuple[PollResult, ...] = ()
    taken_at: float | None = None
    projects: Mapping[str, str] = field(default_factory=dict)
    blocks: frozenset[Block] = frozenset(Block)
    inside: Server | None = None


def member(host: Host) -> str:
    """Return what a source calls this host, which is nothing unless it is a member of a pool."""
    return (host.name or "") if host.hypervisor is Hypervisor.XENSERVER else ""


class Monitor:
    """The keeper of one host's or pool's readings and health. Any thread may call it.

    `inside` is the guest that it runs in. A `quiet` one leaves it to its caller to tell of trouble.
    """

    def __init__(
        self,
        poller: Poller,
        host: str,
        rules: HealthRules | None = None,
        store: Store | None = None,
        blocks: frozenset[Block] = frozenset(Block),
        inside: Server | None = None,
        clock: Callable[[], float] = time.time,
        boot_id: Callable[[], str] = processes.boot_id,
        quiet: bool = False,
    ) -> None:
        self.faults_changed = threading.Event()
        self._poller = poller
        self._rules = rules or HealthRules()
        self._store = store or Store(None)
        self._blocks = blocks
        self._inside = inside
        self._say: Callable[..., None] = (lambda *_: None) if quiet else LOG.log
        self._clock = clock
        self._boot = boot_id()
        self._lock = threading.RLock()
        self._names = {"": host}
        self._cards: dict[Key, Card] = {}
        self._missing: set[Key] = set()
        self._results: dict[str, PollResult] = {}
        self._standings: dict[Key, Standing] = {}
        self._projects: dict[str, Mapping[str, str]] = {}
        self._xids: dict[Key, Counter[int]] = defaultdict(Counter)
        self._taken_at: float | None = None
        self._health, self._bookmarks = self._store.load()
        for name in self._bookmarks.keys() & poller.sources.keys():
            poller.sources[name].resume(self._bookmarks[name])

    def poll(self) -> None:
        """Read every source, and judge each as it answers so that a slow one delays no fault."""
        fresh: dict[str, PollResult] = {}
        waiting = []
        for result in self._poller.poll(self.report().cards):
            with self._lock:
                self._log(result)
                fresh[result.source] = self._results[result.source] = result
                if any(xid.old for xid in result.sample.xids):
                    waiting.append(result)  # For the others to say whether the card works now.
                else:
                    self._judge(result, self._merged(fresh))
        with self._lock:
            readings, now = self._merged(fresh), self._clock()
            for result in waiting:
                self._judge(result, readings)
            for key, reading in readings.items():
                health = self._health.get(key, Health())
                self._set(
                    key,
                    health_rules.after_poll(health, reading.values, self._rules, now, self._boot),
                )
            self._store.save(self._health, self._bookmarks)
            self._taken_at = now

    def discovered(self, host: Host) -> None:
        cards = {(member(host), card.address): card for card in host.cards}
        unreadable = {(member(host), problem.device) for problem in host.problems}
        with self._lock:
            self._missing.update(k for k in self._cards.keys() - unreadable if k[0] == member(host))
            self._missing.difference_update(cards)
            self._cards.update(cards)

    def placed(
        self, host: str, node: str, standings: Mapping[str, Standing], projects: Mapping[str, str]
    ) -> None:
        """Take what Placement says of a host's cards, by their addresses."""
        with self._lock:
            self._names[host], self._projects[host] = node, projects
            for address, standing in standings.items():
                key = (host, address)
                if key not in self._standings and standing.faults:
                    health = self._health.get(key, Health())
                    now = self._clock()
                    self._set(key, health_rules.adopted(health, standing.faults, now, self._boot))
                self._standings[key] = standing
            self._store.save(self._health, self._bookmarks)

    def faults(self, host: str, address: str) -> tuple[str, ...]:
        with self._lock:
            return self._health.get((host, address), Health()).codes

    def recover(self, node: str, address: str) -> None:
        with self._lock:
            readings = self._merged(self._results)
            for key in self._keys(readings):
                if (self._name(key), key[1]) == (node, address):
                    values = readings.get(key, Reading(address)).values
                    health = self._health.get(key, Health())
                    self._set(key, health_rules.recovered(health, values, self._rules))
                    self._store.save(self._health, self._bookmarks)
                    return
        raise UsageError(f"{node} has no card at {address}")

    def report(self) -> Report:
        with self._lock:
            readings = self._merged(self._results)
            cards = tuple(self._status(key, readings.get(key)) for key in self._keys(readings))
            return Report(
                self._names[""],
                cards,
                tuple(self._results[n] for n in self._poller.sources if n in self._results),
                self._taken_at,
                {s: p for of_host in self._projects.values() for s, p in of_host.items()},
                self._blocks,
                self._inside,
            )

    def close(self) -> None:
        self._poller.close()

    def _keys(self, readings: Iterable[Key]) -> list[Key]:
        sick = (key for key, health in self._health.items() if health.faults)
        return sorted({*self._cards, *readings, *self._xids, *sick})

    def _name(self, key: Key) -> str:
        return self._names.get(key[0], key[0])

    def _merged(self, results: Mapping[str, PollResult]) -> dict[Key, Reading]:
        """Return one reading a card. Where sources overlap, the one that is listed first holds."""
        merged: dict[Key, Reading] = {}
        served = {host for host, _ in self._cards}
        for name in self._poller.sources:
            for reading in results[name].sample.readings if name in results else ():
                key = (reading.host, reading.address)
                if not served or reading.host in served:
                    merged[key] = merged[key].merged(reading) if key in merged else reading
        return merged

    def _judge(self, result: PollResult, readings: Mapping[Key, Reading]) -> None:
        when = (self._clock(), self._boot)
        for key in {(r.host, r.address) for r in result.sample.readings} & readings.keys():
            health = self._health.get(key, Health())
            self._set(key, health_rules.after_reading(health, readings[key], *when))
        for xid in result.sample.xids:
            key = self._card_at(xid.address)
            self._xids[key][xid.number] += 1
            health, values = self._health.get(key, Health()), readings.get(key, Reading("")).values
            self._set(key, health_rules.after_xid(health, xid, values, self._rules, *when))
        if result.sample.bookmark is not None:
            self._bookmarks[result.source] = result.sample.bookmark
        self._store.save(self._health, self._bookmarks)

    def _card_at(self, address: str) -> Key:
        """Return the card in the slot that an Xid names, which may be that of the card's VFs."""
        if ("", address) not in self._cards:
            for key, card in self._cards.items():
                functions = (card.address, *(vf.address for vf in card.vfs))
                if any(function[:-1] == address[:-1] for function in functions):
                    return key
        return "", address

    def _set(self, key: Key, health: Health) -> None:
        before = self._health.get(key, Health())
        self._health[key] = health
        if before.codes == health.codes:
            return
        self.faults_changed.set()
        card = f"{key[1]} of {self._name(key)}"
        for code in sorted(set(health.codes) - set(before.codes)):
            self._say(
                logging.WARNING, "%s is sick (%s): %s; %s", card, code, *health_rules.describe(code)
            )
        if not health.faults:
            self._say(logging.INFO, "%s is well again", card)

    def _log(self, result: PollResult) -> None:
        before = self._results.get(result.source, PollResult(result.source))
        if result.error and result.error != before.error:
            level = logging.WARNING if result.needed else logging.DEBUG
            self._say(level, "Cannot read %s: %s", result.source, result.error)
        for problem in result.sample.problems:
            if problem not in before.sample.problems:
                self._say(logging.WARNING, "%s: %s", result.source, problem)

    def _status(self, key: Key, reading: Reading | None) -> CardStatus:
        card, standing = self._cards.get(key), self._standings.get(key)
        reading = reading or Reading(key[1], host=key[0])
        servers = self._servers(key[0], card, reading, standing)
        measurable = bool(reading.values.keys() - {q.LOST})
        given = bool(servers) and not measurable and self._inside is None
        passthrough = reading.passthrough or _is_passed_through(card, given)
        if passthrough:
            # xapi goes on giving numbers for a card that dom0 no longer sees.
            lost = {q.LOST: reading.values[q.LOST]} if q.LOST in reading.values else {}
            reading, measurable = replace(reading, values=lost), False
        return CardStatus(
            self._name(key),
            reading,
            card,
            self._health.get(key, Health()),
            standing,
            servers,
            dict(self._xids.get(key, {})),
            passthrough,
            measurable,
            key in self._missing,
        )

    def _servers(
        self, host: str, card: Card | None, reading: Reading, standing: Standing | None
    ) -> tuple[Server, ...]:
        if self._inside is not None:
            return (self._inside,) if self._inside.id else ()
        if standing and standing.servers:
            return standing.servers
        projects = self._projects.get(host, {})
        found = [
            Server(vgpu.server, projects.get(vgpu.server or ""), vgpu.guest)
            for vgpu in reading.vgpus
            if vgpu.server or vgpu.guest
        ]
        if card and not found:
            guests = (card.guest, *(vgpu.guest for vgpu in card.vgpus))
            found = [Server(guest=guest) for guest in guests if guest]
        return tuple(dict.fromkeys(found))


def _is_passed_through(card: Card | None, in_use_unseen: bool) -> bool:
    if card is None or card.mode is not Mode.PASSTHROUGH:
        return False
    return bool(card.guest) or is_passthrough_driver(card.driver) or in_use_unseen
