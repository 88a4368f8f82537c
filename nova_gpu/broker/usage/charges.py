"""Add to the hours of servers."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.usage_tables import ServerUsage


class Charge(NamedTuple):
    """GPU-seconds to add to one row of `ServerUsage`, whose key the first four complete."""

    project_id: str
    user_id: str
    server_id: str
    model: str
    server_name: str
    user_name: str
    held_s: float
    measured_s: float
    busy_s: float


def add(session: Session, span: str, day: str, charges: Iterable[Charge]) -> None:
    """Add them to the span that begins on that day, in three statements."""
    new = list(charges)
    if not new:
        return
    connection = session.connection()
    period = ServerUsage.span == span, ServerUsage.day == day
    columns = (getattr(ServerUsage, name) for name in Charge._fields)
    rows = {tuple(r[:4]): Charge(*r) for r in connection.execute(select(*columns).where(*period))}
    for charge in new:
        before = rows.get(charge[:4])
        rows[charge[:4]] = _sum(before, charge) if before else charge
    # MySQL's driver sends many inserts as one statement, but many updates one by one.
    connection.execute(delete(ServerUsage).where(*period))
    values = [{"span": span, "day": day, **row._asdict()} for row in rows.values()]
    connection.execute(insert(ServerUsage), values)


def _sum(before: Charge, charge: Charge) -> Charge:
    return Charge(
        *charge[:5],
        charge.user_name or before.user_name,
        before.held_s + charge.held_s,
        before.measured_s + charge.measured_s,
        before.busy_s + charge.busy_s,
    )
