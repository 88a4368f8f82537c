"""The table of each server's hours."""

from __future__ import annotations

from sqlalchemy import String
from sqlalchemy.orm import Mapped, mapped_column

from nova_gpu.broker.db.tables import Base

DAY, MONTH, YEAR = "day", "month", "year"


class ServerUsage(Base):
    """GPU-seconds in the `span` that begins on `day`, in UTC. Use was read for `measured_s`.

    A spare desktop has an empty `user_id`, and a year's row an empty `server_id`. `user_name` is
    known only of a pool's desktop.
    """

    __tablename__ = "server_usage"

    span: Mapped[str] = mapped_column(primary_key=True)
    day: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[str] = mapped_column(primary_key=True)
    user_id: Mapped[str] = mapped_column(primary_key=True)
    server_id: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    server_name: Mapped[str] = mapped_column(String(255))
    user_name: Mapped[str] = mapped_column(String(255))
    held_s: Mapped[float]
    measured_s: Mapped[float]
    busy_s: Mapped[float]
