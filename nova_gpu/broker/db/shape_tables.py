"""The table of the cards whose shape has been changed or pinned."""

from __future__ import annotations

from sqlalchemy import String
from sqlalchemy.orm import Mapped, mapped_column

from nova_gpu.broker.db.tables import Base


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
