"""The changer's loop: carry out those requests in Placement that the layout allows."""

from __future__ import annotations

import contextlib
import logging
import time
from typing import Callable, Mapping

from nova_gpu.changer import wishes
from nova_gpu.changer.change import Changer
from nova_gpu.changer.host import Reading
from nova_gpu.changer.journal import Busy, Entry, Journal
from nova_gpu.changer.node import Functions
from nova_gpu.errors import CloudError, NovaGpuError
from nova_gpu.model.cloud import ChangeStage, ShapeChange
from nova_gpu.model.layout import Layout
from nova_gpu.placement import changes, schema

LOG = logging.getLogger(__name__)

HEARTBEAT_S = 120
# For so long after a card was asked for, its harvest servers are likely to be shelved.
_EMPTYING_S = 300
# The longest that an empty card waits for work on the host that a restart would cut short.
_BUSY_S = 900


class Service:
    """It takes nothing from Placement but a card's address and the name of a shape.

    `layout` reads the host's layout file, which is done anew for each request.
    """

    def __init__(self, changer: Changer, layout: Callable[[], Layout]) -> None:
        self._changer = changer
        self._node, self._timing = changer.node, changer.timing
        self._layout = layout
        self._next_heartbeat = self._timing.clock()
        self._changes: dict[str, tuple[object, ShapeChange | None]] = {}
        self._seen_at: dict[tuple[str, ShapeChange], float] = {}
        self._in_use: dict[tuple[str, ShapeChange], Functions] = {}
        self._busy_since: float | None = None

    def run(self, interval_s: float) -> None:
        """Poll until stopped. Trouble is logged once while it lasts."""
        trouble = None
        while not self._timing.stop.is_set():
            try:
                self.poll()
                trouble = None
            except Exception as error:
                if str(error) != trouble:
                    expected = isinstance(error, NovaGpuError)
                    LOG.warning("Will try again: %s", error, exc_info=not expected)
                trouble = str(error)
            # A signal's handler runs in this thread, and could not set `stop` in its own wait.
            deadline = self._timing.clock() + interval_s
            while self._timing.clock() < deadline and not self._timing.stop.is_set():
                self._timing.sleep(0.2)

    def poll(self) -> None:
        """Finish a change that was cut short, and make those that are ready. Idle, one call."""
        file = self._changer.journal_file
        with contextlib.suppress(Busy):
            if file.path.exists():
                with contextlib.suppress(NovaGpuError):  # A change by hand may wait for days.
                    self._report()
                with file.locked():
                    if journal := file.load():
                        LOG.info("Resuming a change that was cut short")
                        self._carry_out(journal)
            self._report()
            if self._requests():
                with file.locked():
                    if not file.path.exists():
                        self._serve(self._requests())
            else:
                self._busy_since = None

    def _report(self) -> None:
        if self._timing.clock() >= self._next_heartbeat:
            changes.report_changer(self._node.client, self._node.uuid, self._node.name, time.time())
            self._next_heartbeat = self._timing.clock() + HEARTBEAT_S

    def _requests(self) -> dict[str, ShapeChange]:
        """Return the open changes by card. Only a provider with a new generation is read."""
        tree, known = self._node.tree(), self._changes
        prefix = schema.card_provider_name(self._node.name, "")
        found = {}
        for provider in (each for each in tree if each["name"].startswith(prefix)):
            address = provider["name"][len(prefix) :]
            version = provider["uuid"], provider["generation"]
            if address in known and known[address][0] == version:
                found[address] = known[address]
            else:
                found[address] = version, changes.read(self._node.client, self._node.name, address)
        self._changes = found
        requests = {
            address: change
            for address, (_, change) in found.items()
            if change and change.stage is not ChangeStage.FAILED
        }
        now = self._timing.clock()
        self._seen_at = {each: self._seen_at.get(each, now) for each in requests.items()}
        return requests

    def _serve(self, requests: Mapping[str, ShapeChange]) -> None:
        now, lag_s = self._timing.clock(), self._timing.scheduler_lag_s
        ages_s: dict[str, float] = {}
        entries: list[Entry] = []
        was_in_use, self._in_use = self._in_use, {}
        for address, change in requests.items():
            # A card may take hours to empty, and Placement is much cheaper to ask than the host.
            functions = was_in_use.get((address, change))
            if functions and self._node.consumers(functions):
                self._in_use[address, change] = functions
                continue
            try:
                layout, reading = self._layout(), self._changer.host.read()
                entry = wishes.entry_for(reading, layout, self._node.name, address, change.shape)
                if wishes.is_met(entry, reading, layout, self._node):
                    self._end_untouched(address, change, None)
                elif change.stage is ChangeStage.STARTED or not (
                    reading.holders(address) or self._node.consumers(reading.functions(address))
                ):
                    entries.append(entry)
                    ages_s[address] = now - self._seen_at[address, change]
                else:
                    self._in_use[address, change] = reading.functions(address)
            except CloudError:
                raise
            except NovaGpuError as error:
                self._end_untouched(address, change, str(error))
        was_busy_since, self._busy_since = self._busy_since, None
        is_unbegun = all(requests[each.address].stage is ChangeStage.ASKED for each in entries)
        if entries and is_unbegun and self._is_busy(reading, now):
            self._busy_since = now if was_busy_since is None else was_busy_since
            if now - self._busy_since < _BUSY_S:
                return
        # An empty card that was asked for a moment later is worth the wait, to share the restart.
        if entries and (min(ages_s.values()) >= lag_s or max(ages_s.values()) >= 2 * lag_s):
            ready = [entry for entry in entries if ages_s[entry.address] >= lag_s]
            self._carry_out(Journal(ready, layout.pci_in_placement, layout.live_migration), lag_s)

    def _is_busy(self, reading: Reading, now: float) -> bool:
        """Nova never ends a shelve that a restart has cut short, and it takes back a migration."""
        is_emptying = any(now - self._seen_at[each] < _EMPTYING_S for each in self._in_use)
        if is_emptying or self._changer.host.is_uploading():
            return True
        # On a disabled host, as in a drain, what has no guest is a migration.
        guests = {domain.uuid for domain in reading.machine.domains or ()}
        return self._node.is_barred() and not self._node.servers() <= guests

    def _end_untouched(self, address: str, change: ShapeChange, reason: str | None) -> None:
        card = self._node.client, self._node.name, address
        # If it had started, its journal is lost, and nobody knows how far it got.
        had_started = change.stage is ChangeStage.STARTED
        if not (had_started or changes.start(*card, change.shape, time.time())):
            return
        if reason is None:
            changes.finish(*card)
        else:
            LOG.warning("%s does not change to %s: %s", address, change.shape, reason)
            changes.fail(*card, reason, time.time(), cordon=had_started)

    def _carry_out(self, journal: Journal, out_for_s: float = 0) -> None:
        for entry in self._changer.run(journal, out_for_s=out_for_s):
            level = logging.WARNING if entry.reason else logging.INFO
            LOG.log(
                level, "%s, to %s: %s %s", entry.address, entry.shape, entry.result, entry.reason
            )
