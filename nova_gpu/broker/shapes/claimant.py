"""Asks the hosts for the changes of shape that a plan has chosen, and follows each to its end."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from typing import Iterable, Iterator

from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.shape_tables import CardShape
from nova_gpu.broker.executor.steps import Tracked
from nova_gpu.broker.planning.inputs import Claimant, Pass, PlannerInputs
from nova_gpu.broker.reservations import waiting
from nova_gpu.broker.service import Broker
from nova_gpu.broker.shapes import cards
from nova_gpu.clients.cloud_state import RESTART_S
from nova_gpu.model.cloud import CardFacts, ChangeStage, GpuHost
from nova_gpu.placement.changes import ChangeStarted
from nova_gpu.planner.claims import Change, Claim, Plan, Rank, Reason
from nova_gpu.planner.inventory import Footprint

# A card that has been closed for so long and is still not empty takes servers again.
_ASKED_PATIENCE_S = 7200
_FOR_LINE = Reason("waiting-line", "a server in the waiting line needs a card of this shape")


def label(host: GpuHost, address: str) -> str:
    return f"{address} of {host.name}"


class ShapeClaimant(Claimant):
    def __init__(self, broker: Broker) -> None:
        super().__init__(broker)
        self._looked_at = 0.0
        self._is_following = False

    def is_due(self, this: Pass) -> bool:
        waited_s = abs(self.broker.db.clock() - self._looked_at)
        return self._is_following and waited_s >= self.broker.conf.gpu_harvest.interval

    def look(self, this: Pass) -> None:
        self._looked_at = self.broker.db.clock()

    def claims(self, inputs: PlannerInputs) -> Iterator[Claim]:
        """Claim cards for those in the waiting line that have no turn on the cards as they are."""
        served = {claim.id for claim in inputs.claims if claim.rank is Rank.WAITING}
        entries = waiting.eligible(inputs) if inputs.inventory.changeable else []
        counts: Counter[Footprint] = Counter(
            each.footprint
            for each in sorted(entries, key=lambda each: each.since)
            if each.footprint.may_change and not each.is_starting and each.id not in served
        )
        for place, (footprint, count) in enumerate(counts.items(), len(served)):
            facts = footprint, Rank.WAITING, _FOR_LINE
            yield Claim(f"shape {place}", "", *facts, count=count, since=place, at_once=0)

    def record(self, inputs: PlannerInputs, plan: Plan) -> Iterable[Tracked]:
        if not inputs.is_whole:
            return ()
        wanted = {(each.card.host, each.card.address): each for each in plan.changes}
        known = inputs.shapes
        if self._is_following and not inputs.cloud.has_shapes:  # A change by hand needs none.
            with self.broker.db.reading() as session:
                known = cards.records(session)
        self._is_following = False
        for host in inputs.cloud.hosts.values():
            for address, card in host.cards.items():
                row, change = known.get((host.uuid, address)), wanted.get((host.uuid, address))
                is_open = card.change is not None and card.change.stage is not ChangeStage.FAILED
                if change or is_open or (row and row.asked):
                    self._is_following = True
                    _Step(self.broker, host, card, row, inputs.now).take(change)
        return ()


@dataclasses.dataclass
class _Step:
    """One card in one plan. Its record is written before its host is asked."""

    broker: Broker
    host: GpuHost
    card: CardFacts
    known: CardShape | None
    now: float

    def take(self, wanted: Change | None) -> None:
        present, known = self.card.change, self.known
        stage = present.stage if present else None
        if present and stage is ChangeStage.STARTED:
            if not (known and (known.asked, known.started_at) == (present.shape, present.since)):
                with self._row() as (_, row):
                    row.asked, row.started_at = present.shape, present.since
        elif present and stage is ChangeStage.ASKED:
            is_late = self.now - present.since > _ASKED_PATIENCE_S
            if wanted is None:
                self._call_off(present.shape, "it is no longer needed, or cannot be had now")
            elif is_late and not (known and known.pinned):
                self._call_off(present.shape, "the card has not come free in time", True)
            elif wanted.shape != present.shape:
                self._ask(wanted)
        elif known and known.asked:
            self._end(known.asked)
        elif wanted:
            self._ask(wanted)

    def _ask(self, change: Change) -> None:
        with self._row() as (session, row):
            row.asked, row.reason = change.shape, change.reason.text[:255]
            why = f"from {self.card.shape} to {change.shape}: {change.reason.text}"
            self._record(session, "change-card", why)
        with contextlib.suppress(ChangeStarted):
            self.broker.supply.ask_for_shape(self.host, self.card.address, change.shape, self.now)

    def _call_off(self, shape: str, why: str, has_failed: bool = False) -> None:
        is_ours = not cards.is_by_hand(self.card, self.known, self.now)
        if is_ours and self.broker.supply.withdraw_shape(self.host, self.card.address):
            self._close("called-off", f"it does not change to {shape}: {why}", has_failed)

    def _end(self, shape: str) -> None:
        failure = self.card.change
        if failure is not None:
            self._close("failed", f"it could not change to {shape}: {failure.reason}", True)
        elif self.card.shape == shape:
            self._close("changed", f"it is {shape} now")
        elif not self.card.shapes and self.known and self.known.started_at:
            self._close("changed", "it is as its host's layout says now")
        else:
            self._close("called-off", f"it does not change to {shape}")

    def _close(self, result: str, text: str, has_failed: bool = False) -> None:
        with self._row() as (session, row):
            if result == "changed":
                row.changed_at = self.now
                # A longer time is a wait for its servers to leave, or one in which no broker ran.
                if row.started_at and self.now - row.started_at < RESTART_S:
                    figures.measure(session, figures.CHANGE_S, "", self.now - row.started_at)
            row.failed_at = self.now if has_failed else None
            row.asked, row.started_at, row.returned_at, row.reason = None, None, self.now, ""
            figures.add(session, figures.CARD_CHANGES, 1, result)
            self._record(session, f"card-{result}", text)

    def _record(self, session: Session, action: str, text: str) -> None:
        self.broker.db.record(session, None, action, label(self.host, self.card.address), text)

    @contextlib.contextmanager
    def _row(self) -> Iterator[tuple[Session, CardShape]]:
        with self.broker.db.transaction() as session:
            yield session, session.merge(CardShape(host=self.host.uuid, address=self.card.address))
