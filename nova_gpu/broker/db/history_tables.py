"""The table of use, waits and refusals over time."""

from __future__ import annotations

from sqlalchemy import BigInteger
from sqlalchemy.orm import Mapped, mapped_column

from nova_gpu.broker.db.tables import Base

HALF_HOUR_S = 1800
HOLDERS = ("ordinary", "desktops", "spares", "harvest")
LOGINS = ("logins_at_once", "logins_in_a_minute", "logins_later")
REFUSALS = ("refused_servers", "refused_reservations", "left_queue")
SUMS = ("readings", "slots", *HOLDERS, *LOGINS, "wait_s", *REFUSALS)
PEAKS = ("most_in_use", "most_queued", "most_in_line")


class HalfHour(Base):
    """What happened in the half hour from `start`.

    The slots and their holders are sums over its `readings` of the cloud, of which there are none
    while Placement is down. `wait_s` is the sum of the logins' waits.
    """

    __tablename__ = "history"

    start: Mapped[int] = mapped_column(BigInteger, primary_key=True, autoincrement=False)
    readings: Mapped[float]
    slots: Mapped[float]
    ordinary: Mapped[float]
    desktops: Mapped[float]
    spares: Mapped[float]
    harvest: Mapped[float]
    logins_at_once: Mapped[float]
    logins_in_a_minute: Mapped[float]
    logins_later: Mapped[float]
    wait_s: Mapped[float]
    refused_servers: Mapped[float]
    refused_reservations: Mapped[float]
    left_queue: Mapped[float]
    most_in_use: Mapped[float]
    most_queued: Mapped[float]
    most_in_line: Mapped[float]
