"""The table of pools' bookings."""

from __future__ import annotations

from sqlalchemy import ForeignKey, String
from sqlalchemy.orm import Mapped, mapped_column

from nova_gpu.broker.db.tables import Base, new_id


class Booking(Base):
    """One class, on one day. Those that were made together, or from one event, share a `series`.

    One that was imported has the name of its `calendar`, which may be empty. It shares its
    `source` with the others of that calendar, through all its exports.
    """

    __tablename__ = "bookings"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    pool_id: Mapped[str] = mapped_column(ForeignKey("pools.id", ondelete="CASCADE"), index=True)
    series: Mapped[str | None]
    source: Mapped[str | None]
    calendar: Mapped[str | None] = mapped_column(String(255))
    title: Mapped[str] = mapped_column(String(255))
    seats: Mapped[int]
    starts_at: Mapped[float]
    ends_at: Mapped[float]
    booked_by: Mapped[str] = mapped_column(String(255))
