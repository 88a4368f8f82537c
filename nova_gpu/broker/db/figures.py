"""Counts and measurements. Each has one writer: the holder of its pool's lock, or of harvest's."""

from __future__ import annotations

from typing import Mapping

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.tables import Figure
from nova_gpu.planner import inventory

# The subject of these is a pool's name.
BOOT_S = "boot_s"
LOGINS = "logins"
READINESS = "readiness"
# A kind of slot, with the terms of the rule as details.
RULE = "rule"
# An action, with the codes of its reasons as details.
ACTIONS = "actions"
PARK_S = "park_s"
CHANGE_S = "change_s"
RECOVERED_GPU_S = "recovered_gpu_s"
COUNTED_AT = "counted_at"
PLANNED_AT = "planned_at"
# How a change of a card's shape has ended.
CARD_CHANGES = "card_changes"
# A kind of slot: how often one comes free for the waiting line, and when one last did.
SLOT_EVERY_S = "slot_every_s"
TURN_AT = "turn_at"

# The details of LOGINS are these bounds in seconds, and the sum of the waits.
WAIT_BOUNDS = ("1", "5", "15", "30", "60", "120", "300", "600", "1800", "+Inf")
WAIT_SUM = "sum"


def get(session: Session, name: str, subject: str = "", detail: str = "") -> float | None:
    row = session.get(Figure, (name, subject, detail))
    return row.value if row else None


def details(session: Session, name: str, subject: str) -> dict[str, float]:
    rows = session.scalars(select(Figure).where(Figure.name == name, Figure.subject == subject))
    return {row.detail: row.value for row in rows}


def subjects(session: Session, name: str) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, float]] = {}
    for row in session.scalars(select(Figure).where(Figure.name == name).order_by(Figure.subject)):
        found.setdefault(row.subject, {})[row.detail] = row.value
    return found


def durations(session: Session) -> dict[tuple[str, str], float]:
    """Return the measured times to boot, to park and to change a card, by name and subject."""
    rows = session.scalars(select(Figure).where(Figure.name.in_((BOOT_S, PARK_S, CHANGE_S))))
    return {(row.name, row.subject): row.value for row in rows}


def put(session: Session, name: str, value: float, subject: str = "", detail: str = "") -> None:
    session.merge(Figure(name=name, subject=subject, detail=detail, value=value))


def add(session: Session, name: str, amount: float, subject: str = "", detail: str = "") -> None:
    put(session, name, (get(session, name, subject, detail) or 0) + amount, subject, detail)


def replace(session: Session, name: str, values: Mapping[str, Mapping[str, float]]) -> None:
    if subjects(session, name) != values:
        session.execute(delete(Figure).where(Figure.name == name))
        session.add_all(
            Figure(name=name, subject=subject, detail=detail, value=value)
            for subject, each in values.items()
            for detail, value in each.items()
        )


def measure(session: Session, name: str, subject: str, took_s: float) -> None:
    if took_s < 0:  # The clock was set back meanwhile.
        return
    put(session, name, inventory.remeasured(get(session, name, subject), took_s), subject)


def count_login(session: Session, pool: str, waited_s: float) -> None:
    add(session, LOGINS, 1, pool, next(b for b in WAIT_BOUNDS if waited_s <= float(b)))
    add(session, LOGINS, waited_s, pool, WAIT_SUM)


def forget_pool(session: Session, pool: str) -> None:
    of_pools = Figure.name.in_((BOOT_S, LOGINS, READINESS))
    session.execute(delete(Figure).where(of_pools, Figure.subject == pool))
