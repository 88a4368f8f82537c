"""Carry a change through its stages, from its journal alone.

Every step can be repeated. Whatever happens, a card ends as it was wanted, as it was, or cordoned.
"""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Iterator, Sequence

from nova_gpu.changer.compute import ComputeService
from nova_gpu.changer.host import LocalHost, Reading
from nova_gpu.changer.journal import Entry, Journal, JournalFile, Stage
from nova_gpu.changer.node import Node
from nova_gpu.errors import ChangeError, CloudError, NovaGpuError, UsageError
from nova_gpu.layout import dropins, leftovers
from nova_gpu.model.cloud import ChangeStage
from nova_gpu.model.files import text_or_empty
from nova_gpu.model.layout import Use
from nova_gpu.placement import changes

LOG = logging.getLogger(__name__)

# After this many restarts of nova-compute a change goes back, and after twice as many it gives up.
MAX_RESTARTS = 3
_LOOK_EVERY_S = 1
_START_AGAIN_S = 15
_LAST_BUILDS_S = 30


@dataclass(frozen=True)
class Timing:
    """The limits of a change, and its clock. `stop` ends it only while it waits for its cards."""

    scheduler_lag_s: float
    build_wait_s: float
    step_timeout_s: float
    clock: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    stop: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class Changer:
    """The means of changing one host's cards. The caller holds the journal's lock."""

    host: LocalHost
    node: Node
    compute: ComputeService
    journal_file: JournalFile
    timing: Timing
    say: Callable[[str], None] = LOG.info

    def run(self, journal: Journal, wait_s: float = 0, out_for_s: float = 0) -> list[Entry]:
        """Return the cards as they ended. On an error the journal stays, to be run again.

        It waits up to `wait_s` for cards to be empty, which have been out of service `out_for_s`.
        """
        change = _Change(self, journal)
        try:
            self.journal_file.save(journal)
            if journal.stage is Stage.WAITING:
                change.wait_until_empty(wait_s, out_for_s)
            while journal.stage is not Stage.ENDING:
                if journal.stage is Stage.CHANGING:
                    change.restart()
                else:
                    change.check()
        except Exception:
            change.leave_compute_running()
            raise
        change.leave_compute_running()
        change.end()
        return change.ended

    def holders(self, address: str) -> str:
        """Return the servers, migrations and other guests that have any of a card, in words."""
        reading = self.host.read()
        consumers = self.node.consumers(reading.functions(address))
        named = {f"server {each}" for each in consumers} | reading.holders(address)
        return ", ".join(sorted(named))


class _Change:
    def __init__(self, changer: Changer, journal: Journal) -> None:
        self._host, self._node, self._compute = changer.host, changer.node, changer.compute
        self._file, self._timing = changer.journal_file, changer.timing
        self._changer, self._journal = changer, journal
        self.ended: list[Entry] = []

    @property
    def _live(self) -> list[Entry]:
        return [entry for entry in self._journal.entries if not entry.stuck]

    @property
    def _forward(self) -> list[Entry]:
        return [entry for entry in self._journal.entries if not entry.reason]

    def wait_until_empty(self, wait_s: float, out_for_s: float) -> None:
        timing = self._timing
        for entry in self._forward:
            with self._failing([entry], raises=CloudError):
                self._take_out(entry)
        lag_s = max(timing.scheduler_lag_s - out_for_s, 0)
        if self._forward and lag_s:
            self._say(f"Out of service. Waiting {lag_s:.0f} s for the scheduler to see that.")
            self._wait(lambda: False, lag_s, interruptible=True)
        with self._failing(self._forward, raises=CloudError):
            for entry in self._forward:
                if holders := self._holders(entry):
                    self._say(f"{entry.address} is in use by {holders}.")
            self._wait(
                lambda: not any(map(self._holders, self._forward)), wait_s, interruptible=True
            )
            for entry in self._forward:
                if holders := self._holders(entry):
                    self._fail(entry, f"it is in use by {holders}; shelve, migrate or delete that")
            if self._forward:
                # With the host still open, since a leaked allocation would close it for long.
                self._wait(self._builds_nothing, timing.build_wait_s, interruptible=True)
            if timing.stop.is_set():
                raise ChangeError("the change was interrupted before it began")
            if not self._compute.is_running():
                raise ChangeError("nova-compute is not running; start it first")
        for entry in [entry for entry in self._journal.entries if entry.reason]:
            self._end(entry)
        self._enter(Stage.CHANGING if self._forward else Stage.ENDING)

    def restart(self) -> None:
        """Change the cards while nova-compute is stopped."""
        journal, has_stopped = self._journal, False
        # As it starts, nova-compute puts in error each server that was sent to it meanwhile.
        if not self._node.is_barred():
            journal.barred = True
            self._save()
            self._node.bar(True)
        journal.restarts += 1
        self._save()
        if journal.restarts > MAX_RESTARTS:
            for entry in self._forward:
                self._fail(entry, "the change was cut short too often")
        with self._failing(self._live, beyond_repair=True):
            if journal.restarts > 2 * MAX_RESTARTS:
                raise ChangeError("it was cut short too often")
            if self._is_running():
                self._wait(self._builds_nothing, min(self._timing.build_wait_s, _LAST_BUILDS_S))
            self._say("Stopping nova-compute. Running servers are not disturbed.")
            self._compute.stop()
            has_stopped = True
            self._node.bar(True)  # It may have removed the trait.
            self._change_cards()
        if journal.barred and not has_stopped:
            self._node.bar(False)
        self._enter(Stage.CHECKING if has_stopped and self._live else Stage.ENDING)
        self._say("Starting nova-compute.")
        self._start_compute()

    def check(self) -> None:
        """Wait for Nova and the agent to report each card, and send back those that they do not."""
        timing = self._timing
        self._say("Waiting for Nova and the agent to report the cards.")
        faults: dict[str, str] = {}
        next_start = timing.clock()

        def all_is_well() -> bool:
            nonlocal next_start
            is_running = self._is_running()
            if not is_running and timing.clock() >= next_start:
                self._start_compute()
                next_start = timing.clock() + _START_AGAIN_S
            faults.update(self._faults(is_running))
            return not any(faults.values())

        self._wait(all_is_well, timing.step_timeout_s)
        going_back = [e for e in self._forward if faults[e.address]]
        for entry in (entry for entry in self._live if faults[entry.address]):
            self._fail(entry, f"{faults[entry.address]} after {timing.step_timeout_s:g} s")
        self._enter(Stage.CHANGING if going_back else Stage.ENDING)

    def leave_compute_running(self) -> None:
        if self._journal.restarts and not self._is_running():
            self._start_compute()

    def end(self) -> None:
        for entry in list(self._journal.entries):
            self._end(entry)
        self._file.clear()

    def _holders(self, entry: Entry) -> str:
        return self._changer.holders(entry.address)

    def _say(self, text: str) -> None:
        with contextlib.suppress(OSError):  # The terminal is gone.
            self._changer.say(text)

    def _take_out(self, entry: Entry) -> None:
        card = self._node.client, self._node.name, entry.address
        now = changes.read(*card)
        if now and now.stage is ChangeStage.STARTED:
            return
        if self._journal.by_hand:
            changes.ask(*card, entry.shape, time.time())
        if not changes.start(*card, entry.shape, time.time()):
            self._fail(entry, "the request was withdrawn")

    def _builds_nothing(self) -> bool:
        """Return whether every server that Placement has on this host has its guest."""
        domains = self._host.read().machine.domains
        return domains is None or self._node.servers() <= {domain.uuid for domain in domains}

    def _change_cards(self) -> None:
        reading = self._host.read()
        for entry in self._live:
            try:
                for holder in sorted(reading.holders(entry.address)):
                    raise ChangeError(f"it is in use by {holder}")
                self._node.fence(reading.functions(entry.address))
            except NovaGpuError as error:
                if entry.touched:
                    raise  # Its server may have either shape, so no setting may change now.
                if not entry.reason:
                    self._fail(entry, str(error))
        self._undo_writes(0)
        for entry in self._live:
            self._change_card(entry)
        reading = self._host.read()
        host, settings = reading.machine.host, reading.settings
        for entry in (entry for entry in self._journal.entries if entry.touched):
            try:
                self._node.delete_left_over(
                    reading.functions(entry.address),
                    lambda parent: leftovers.is_left_over(parent, host, settings),
                )
            except CloudError as error:
                self._say(f"An old provider of {entry.address} stays, with no inventory: {error}")

    def _change_card(self, entry: Entry) -> None:
        timeout_s, earlier_writes = self._timing.step_timeout_s, len(self._journal.writes)
        if not entry.reason:
            entry.touched = True
            self._save()
            self._say(f"Changing {entry.address} to {entry.shape}.")
            with self._failing([entry]):
                self._host.reshape(entry.wanted, timeout_s)
                self._write_settings(entry)
        if entry.reason and entry.touched:
            self._say(f"Changing {entry.address} back.")
            with self._failing([entry]):
                self._undo_writes(earlier_writes)
                self._host.reshape(entry.before, timeout_s)

    def _write_settings(self, entry: Entry) -> None:
        drafts = self._host.read().drafts(entry.wanted, self._journal.layout, self._node.name)
        self._journal.writes += [(str(each.path), each.old, each.new) for each in drafts]
        self._save()
        for draft in drafts:
            dropins.write(draft)
        reading = self._host.read()
        slots, promised = reading.slots(entry.address), reading.promised(entry.address)
        if promised not in (None, slots) or any(slots.values()) == (entry.wanted.use is Use.OFF):
            wanted = f", and not {_listed(promised)}" if promised else ""
            raise ChangeError(f"with its new settings it offers {_listed(slots)}{wanted}")

    def _undo_writes(self, keep: int) -> None:
        """Undo all but the first writes. A file that has been rendered anew since stays."""
        for name, old, new in reversed(self._journal.writes[keep:]):
            path = Path(name)
            if text_or_empty(path) == new:
                path.unlink() if old is None else dropins.write(dropins.Change(path, new, old))
        del self._journal.writes[keep:]
        self._save()

    def _faults(self, is_running: bool) -> Iterator[tuple[str, str]]:
        """Yield each card with what is still wrong. If Placement is down, nothing is decided."""
        try:
            reading = self._host.read()
            found = [(entry, *self._report_on(entry, reading)) for entry in self._live]
        except CloudError:
            raise
        except NovaGpuError as error:
            yield from ((entry.address, str(error)) for entry in self._live)
            return
        # The trait also stays if an operator has disabled the service meanwhile.
        has_reported = any(is_refilled for _, _, is_refilled in found) or not (
            self._journal.barred and self._node.is_barred()
        )
        for entry, fault, _ in found:
            yield entry.address, fault if is_running and has_reported else "nova-compute is not up"

    def _report_on(self, entry: Entry, reading: Reading) -> tuple[str, bool]:
        """Return what is wrong with a card, and whether Nova has filled its emptied inventory."""
        wanted = entry.slots_before if entry.reason else reading.slots(entry.address)
        in_nova = self._node.slots(reading.functions(entry.address))
        expected = wanted if reading.is_in_placement(entry.address) else {}
        # Settings by hand may give Nova more VFs than the card can fill.
        is_enough = in_nova.keys() == expected.keys() and all(
            in_nova[name] >= count for name, count in expected.items()
        )
        fault = ""
        if not (is_enough if entry.reason else in_nova == expected):
            fault = f"Nova offers {_listed(in_nova)}, and not {_listed(expected)},"
        elif entry.touched:
            facts = self._node.cards().get(entry.address)
            told = {offer.resource_class: offer.slots for offer in facts.offers} if facts else {}
            if told != wanted:
                fault = f"the agent reports {_listed(told)}, and not {_listed(wanted)},"
            elif facts and not entry.reason and entry.wanted.name not in (None, facts.shape):
                fault = f"the agent reports the shape {facts.shape}"
        return fault, entry.touched and bool(in_nova)

    def _end(self, entry: Entry) -> None:
        card = self._node.client, self._node.name, entry.address
        with contextlib.suppress(UsageError):  # The card's provider is gone.
            now = changes.read(*card)
            # Otherwise it has ended before, and what is there is another request.
            if entry.stuck or (now and now.stage is ChangeStage.STARTED):
                if entry.reason:
                    changes.fail(*card, entry.reason, time.time(), cordon=entry.stuck)
                else:
                    changes.finish(*card)
        self._journal.entries.remove(entry)
        self._save()
        self.ended.append(entry)

    @contextlib.contextmanager
    def _failing(
        self,
        entries: Sequence[Entry],
        raises: type[Exception] | tuple[()] = (),
        beyond_repair: bool = False,
    ) -> Iterator[None]:
        """Take an error for a failure of these cards. `beyond_repair`, touched ones are stuck."""
        try:
            yield
        except raises:
            raise
        except Exception as error:
            if not isinstance(error, NovaGpuError):
                LOG.exception("A step of the change failed")
            for entry in (entry for entry in entries if not entry.stuck):
                if entry.touched or not entry.reason:
                    self._fail(entry, str(error) or repr(error))
                entry.stuck |= beyond_repair and entry.touched

    def _fail(self, entry: Entry, reason: str) -> None:
        """Send a card back, or give it up if it was already going back."""
        entry.stuck = bool(entry.reason)
        entry.reason = f"{entry.reason}; going back, {reason}" if entry.stuck else reason
        self._say(f"{entry.address}: {reason}")

    def _start_compute(self) -> None:
        try:
            self._compute.start()
        except ChangeError as error:
            self._say(str(error))

    def _is_running(self) -> bool:
        try:
            return self._compute.is_running()
        except ChangeError:
            return False

    def _wait(self, is_met: Callable[[], bool], most_s: float, interruptible: bool = False) -> None:
        timing = self._timing
        deadline = timing.clock() + most_s
        while not (interruptible and timing.stop.is_set()):
            if is_met() or timing.clock() >= deadline:
                return
            timing.sleep(_LOOK_EVERY_S)

    def _enter(self, stage: Stage) -> None:
        self._journal.stage = stage
        self._save()

    def _save(self) -> None:
        self._file.save(self._journal)


def _listed(slots: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(slots.items())) or "nothing"
