"""The state of harvesting, from the database alone, for the API and the metrics."""

from __future__ import annotations

from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db import figures
from nova_gpu.broker.db.tables import Harvested
from nova_gpu.planner.jobs import TERMS, Phase


def rule(session: Session) -> list[dict[str, Any]]:
    return [
        {
            "kind": kind,
            **{term: int(terms[term]) for term in TERMS},
            "slots": int(sum(terms.values())),
        }
        for kind, terms in figures.subjects(session, figures.RULE).items()
    ]


def phases(session: Session) -> dict[str, int]:
    counted = select(Harvested.phase, func.count().label("servers")).group_by(Harvested.phase)
    found = {row.phase: row.servers for row in session.execute(counted.where(~Harvested.in_line))}
    return {phase.value: found.get(phase.value, 0) for phase in Phase}


def recovered_gpu_s(session: Session) -> float:
    return figures.get(session, figures.RECOVERED_GPU_S) or 0
