"""The cards that a plan may change, from Placement and from their records."""

from __future__ import annotations

import dataclasses
import math
from typing import Dict, Iterator, Tuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.shape_tables import CardShape
from nova_gpu.capacity import shapes
from nova_gpu.clients.cloud_state import is_restarting
from nova_gpu.model.cloud import CardFacts, ChangeStage
from nova_gpu.planner.cloud_inventory import CloudInventory
from nova_gpu.planner.inventory import ChangeableCard

# Until a change has been measured.
CHANGE_S = 120
# A card whose change has failed is left as it is for so long.
RETRY_S = 3600
# A change that its host has been at for longer is no longer counted on.
_STARTED_PATIENCE_S = 1800
# For so long, the scheduler may not know that a card is back, and would refuse a boot on it.
_SCHEDULER_LAG_S = 15
# A change by hand on the host is started a moment after it is asked for.
_BY_HAND_S = 60

Records = Dict[Tuple[str, str], CardShape]


def records(session: Session) -> Records:
    return {(row.host, row.address): row for row in session.scalars(select(CardShape))}


def changeable(
    cloud: CloudInventory, known: Records, is_halted: bool, now: float
) -> Iterator[ChangeableCard]:
    """While the broker `is_halted`, it only goes on with what an operator or a host has begun."""
    for card in cloud.changeable:
        host = cloud.hosts[card.host]
        facts, row = host.cards[card.address], known.get((card.host, card.address)) or CardShape()
        has_failed = now - max(row.failed_at or -math.inf, _failed_at(facts)) < RETRY_S
        if _is_returning(facts, row, now) and card.shape:
            yield dataclasses.replace(card, asked=card.shape, is_started=True)
        elif not (shapes.has_changer(host, now) or is_restarting(host, now)):
            continue
        elif card.is_started:
            # A change by hand is started while the card's servers are still on it.
            is_empty = not any(cloud.cards[card.host][key].used for key in card.slots)
            if is_empty and facts.change and now - facts.change.since < _STARTED_PATIENCE_S:
                yield card
        elif row.pinned in card.shapes:
            if not has_failed:
                yield dataclasses.replace(card, pinned=row.pinned)
        elif card.asked and is_by_hand(facts, row, now):
            yield dataclasses.replace(card, pinned=card.asked)
        elif not (has_failed or is_halted or cloud.is_barred(card.host)):
            yield dataclasses.replace(card, changed_at=row.changed_at or -math.inf)


def is_by_hand(facts: CardFacts, row: CardShape | None, now: float) -> bool:
    """Return whether an operator has asked on the host for its change.

    An older request without a record is the broker's own, as after its database was restored.
    """
    is_new = facts.change is not None and now - facts.change.since < _BY_HAND_S
    return is_new and not (row and row.asked)


def _failed_at(facts: CardFacts) -> float:
    change = facts.change
    return change.since if change and change.stage is ChangeStage.FAILED else -math.inf


def _is_returning(facts: CardFacts, row: CardShape, now: float) -> bool:
    is_back = facts.change is None or facts.change.stage is ChangeStage.FAILED
    is_recent = 0 <= now - (row.returned_at or -math.inf) < _SCHEDULER_LAG_S
    return is_back and (row.asked is not None or is_recent)
