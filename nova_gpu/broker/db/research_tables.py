"""The tables of reservations, limits, notices and each server's use."""

from __future__ import annotations

from typing import Any

from sqlalchemy import JSON, String, Text
from sqlalchemy.orm import Mapped, mapped_column

from nova_gpu.broker.db.tables import Base, new_id


class Reservation(Base):
    """Whoever accepts or changes one locks the setting `reservations` first.

    `places` counts, by host, where its servers are or will be. `gpus` is what one server takes.
    `bystanders` are the project's servers of this flavor that ran before it began. Its places
    have waited for their owner since `unused_since`. `told` lists the notices that were given.
    One that is given up after its start keeps no place, and lasts only for its servers' notice.
    """

    __tablename__ = "reservations"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    name: Mapped[str] = mapped_column(String(255))
    project_id: Mapped[str] = mapped_column(index=True)
    user_id: Mapped[str]
    flavor_id: Mapped[str] = mapped_column(String(255))
    flavor: Mapped[str] = mapped_column(String(255))
    count: Mapped[int]
    gpus: Mapped[float]
    created_at: Mapped[float]
    starts_at: Mapped[float]
    ends_at: Mapped[float]
    given_up_at: Mapped[float | None]
    places: Mapped[dict[str, int]] = mapped_column(JSON)
    bystanders: Mapped[list[str]] = mapped_column(JSON, default=list)
    told: Mapped[list[str]] = mapped_column(JSON, default=list)
    used: Mapped[int] = mapped_column(default=0)
    ready: Mapped[int] = mapped_column(default=0)
    lacking: Mapped[int] = mapped_column(default=0)
    unused_since: Mapped[float] = mapped_column(default=0)
    is_settled: Mapped[bool] = mapped_column(default=False, index=True)


class LimitRule(Base):
    """An operator's limit on ordinary GPU servers. Without a project or flavor it covers all."""

    __tablename__ = "limit_rules"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    name: Mapped[str] = mapped_column(unique=True)
    project_id: Mapped[str | None]
    flavor: Mapped[str | None] = mapped_column(String(255))
    max_hours: Mapped[float | None]
    idle_hours: Mapped[float | None]
    warning_hours: Mapped[float]
    extensions: Mapped[int | None]
    created_at: Mapped[float]


class LimitedServer(Base):
    """A user's server that a reservation or a rule gives an end. Its phases are a harvest job's.

    It is due to be shelved at `ends_at`, for a `cause`. `park_at` is the time that its owner has
    been told. The broker last followed its notice at `seen_at`, and its owner last said at
    `needed_at` that they need it, and at `kept_at` that started its time limit anew.
    """

    __tablename__ = "limited_servers"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(String(255))
    flavor: Mapped[str] = mapped_column(String(255))
    project_id: Mapped[str] = mapped_column(index=True)
    user_id: Mapped[str]
    reservation_id: Mapped[str | None]
    cause: Mapped[str | None]
    ends_at: Mapped[float | None]
    phase: Mapped[str]
    changed_at: Mapped[float]
    asked_at: Mapped[float | None]
    park_at: Mapped[float | None]
    seen_at: Mapped[float] = mapped_column(default=0)
    kept_at: Mapped[float] = mapped_column(default=0)
    needed_at: Mapped[float] = mapped_column(default=0)
    extensions: Mapped[int] = mapped_column(default=0)
    extensions_left: Mapped[int | None]
    failures: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[float] = mapped_column(default=0)


class Notice(Base):
    """Something that a user must be told. It is kept until each way of telling has had it."""

    __tablename__ = "notices"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]
    user_id: Mapped[str]
    project_id: Mapped[str]
    kind: Mapped[str]
    title: Mapped[str] = mapped_column(String(255))
    text: Mapped[str] = mapped_column(Text)
    facts: Mapped[dict[str, Any]] = mapped_column(JSON)
    is_mailed: Mapped[bool] = mapped_column(default=False)
    is_posted: Mapped[bool] = mapped_column(default=False)
    failures: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[float] = mapped_column(default=0)
