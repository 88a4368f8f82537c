"""Store a notice in the same transaction as what it tells of, so that no crash loses it."""

from __future__ import annotations

from typing import Any, Protocol

from sqlalchemy.orm import Session

from nova_gpu.broker.db.research_tables import Notice


class Owned(Protocol):
    @property
    def user_id(self) -> str: ...

    @property
    def project_id(self) -> str: ...


def tell(
    session: Session, now: float, owner: Owned, kind: str, title: str, text: str, **facts: Any
) -> None:
    """`kind` and the `facts` are for programs, and the title and the text for people."""
    whose = {"user_id": owner.user_id, "project_id": owner.project_id}
    session.add(Notice(at=now, kind=kind, title=title[:255], text=text, facts=facts, **whose))
