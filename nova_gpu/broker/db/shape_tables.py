"""The tables of cards that follow demand."""

from __future__ import annotations

import enum

from sqlalchemy import String
from sqlalchemy.orm import Mapped, mapped_column

from nova_gpu.broker.db.tables import Base, new_id


class CardShape(Base):
    """What Placement does not say of a card. `host` is its compute node's UUID.

    The change to the shape that is `asked` is for the `reason`, and its host has been at it since
    `started_at`. The card last came back into service at `returned_at`.
    """

    __tablename__ = "card_shape"

    host: Mapped[str] = mapped_column(primary_key=True)
    address: Mapped[str] = mapped_column(primary_key=True)
    pinned: Mapped[str | None]
    asked: Mapped[str | None]
    reason: Mapped[str] = mapped_column(String(255), default="")
    started_at: Mapped[float | None]
    changed_at: Mapped[float | None]
    failed_at: Mapped[float | None]
    returned_at: Mapped[float | None]


class MoveResult(str, enum.Enum):
    DONE = "done"
    FAILED = "failed"  # The desktop runs on where it was.
    BROKEN = "broken"  # Nova has left it in ERROR, or half moved.
    DROPPED = "dropped"  # It was deleted, or something else was done with it first.


class DesktopMove(Base):
    """A live move between two nodes, to empty a card. It has no `result` until it is over."""

    __tablename__ = "desktop_moves"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    server_id: Mapped[str]
    pool_id: Mapped[str]
    label: Mapped[str] = mapped_column(String(255))
    source: Mapped[str] = mapped_column(String(255))
    target: Mapped[str] = mapped_column(String(255))
    target_service: Mapped[str] = mapped_column(String(255))
    began_at: Mapped[float]
    asked_at: Mapped[float | None]
    ended_at: Mapped[float | None]
    result: Mapped[str | None]

    @property
    def has_failed(self) -> bool:
        return self.result in (MoveResult.FAILED, MoveResult.BROKEN)

    def end(self, result: MoveResult, now: float) -> None:
        self.result, self.ended_at = result.value, now
