"""The tables of drains and gatherings. Whoever changes them locks the setting `reservations`."""

from __future__ import annotations

import enum

from sqlalchemy import JSON, ForeignKey, String, Text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from nova_gpu.broker.db.tables import Base, new_id


class DrainStage(str, enum.Enum):
    ON = "on"
    REACHED = "reached"  # The host is empty, or the flavor fits.
    RETURNING = "returning"
    OVER = "over"


class MovePhase(str, enum.Enum):
    WAITING = "waiting"
    NOTICED = "noticed"
    MOVING = "moving"
    LEFT = "left"  # It stays on the host for as long as its reason holds.
    SHELVED = "shelved"
    RETURNING = "returning"
    DONE = "done"
    FAILED = "failed"  # It is off the host, and in ERROR.


class Drain(Base):
    """An order to empty a host or, with a `flavor`, to gather room for that flavor there.

    `host` is the compute node's name and `service` that of its nova-compute. `cards` were in
    service when it began. `broken` tells of the reservations that it breaks, as it `may_break`.
    """

    __tablename__ = "drains"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    host: Mapped[str] = mapped_column(String(255))
    service: Mapped[str] = mapped_column(String(255))
    flavor: Mapped[str | None] = mapped_column(String(255))
    flavor_id: Mapped[str | None] = mapped_column(String(255))
    reason: Mapped[str] = mapped_column(String(255))
    actor: Mapped[str] = mapped_column(String(255))
    stage: Mapped[str]
    note: Mapped[str] = mapped_column(Text)
    created_at: Mapped[float]
    changed_at: Mapped[float]
    empty_by: Mapped[float | None]
    may_break: Mapped[bool]
    cards: Mapped[list[str]] = mapped_column(JSON)
    broken: Mapped[list[str]] = mapped_column(JSON)

    moves: Mapped[list[Move]] = relationship(lazy="selectin", cascade="all, delete-orphan")

    @property
    def is_on(self) -> bool:
        return self.stage in (DrainStage.ON, DrainStage.REACHED)

    def is_overdue(self, now: float) -> bool:
        return self.stage == DrainStage.ON and self.empty_by is not None and now > self.empty_by

    def enter(self, stage: DrainStage, now: float) -> None:
        self.stage, self.changed_at = stage.value, now


class Move(Base):
    """One server's part in a drain. `user_id` and `project_id` are those of whoever is told.

    Its notice ends at `due_at`. `asked_at` is when Nova was last asked to bring about its phase,
    and that call `is_accepted` once Nova has answered. `refusals` says why each way has failed.
    `launched_at` is Nova's from before the move, and shows whether it has been unshelved since.
    `target` is the node that it is sent to, or that it has arrived on.
    """

    __tablename__ = "moves"

    drain_id: Mapped[str] = mapped_column(ForeignKey("drains.id"), primary_key=True)
    server_id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(255))
    project_id: Mapped[str]
    user_id: Mapped[str]
    kind: Mapped[str]
    way: Mapped[str]
    phase: Mapped[str]
    reason: Mapped[str] = mapped_column(Text)
    target: Mapped[str | None] = mapped_column(String(255))
    target_service: Mapped[str | None] = mapped_column(String(255))
    disturbs: Mapped[bool]
    was_off: Mapped[bool]
    launched_at: Mapped[float | None]
    changed_at: Mapped[float]
    due_at: Mapped[float | None]
    asked_at: Mapped[float | None]
    is_accepted: Mapped[bool]
    is_stuck: Mapped[bool]
    refusals: Mapped[dict[str, str]] = mapped_column(JSON)
    failures: Mapped[int]
    retry_at: Mapped[float]

    @property
    def label(self) -> str:
        return f"{self.name[:200]} ({self.server_id})"

    @property
    def key(self) -> str:
        """Names its claim and its step."""
        return f"move {self.server_id}"

    @property
    def state(self) -> str:
        """Its phase as operators see it. One that Nova has left half moved needs them too."""
        return MovePhase.LEFT.value if self.is_stuck else self.phase

    @property
    def is_unbegun(self) -> bool:
        return self.phase in (MovePhase.WAITING, MovePhase.NOTICED, MovePhase.LEFT)

    @property
    def is_on_host(self) -> bool:
        return self.is_unbegun or self.phase == MovePhase.MOVING

    @property
    def is_over(self) -> bool:
        return self.phase in (MovePhase.DONE, MovePhase.FAILED)

    def enter(self, phase: MovePhase, now: float) -> None:
        if self.phase != phase:
            self.phase, self.changed_at, self.asked_at = phase.value, now, None
            self.is_accepted = self.is_stuck = False
