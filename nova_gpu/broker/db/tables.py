"""The tables. Times are seconds since 1970."""

from __future__ import annotations

import enum
import uuid
from typing import Any

from sqlalchemy import JSON, Double, ForeignKey, MetaData, String, Text
from sqlalchemy.dialects.mysql import MEDIUMTEXT
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from nova_gpu.planner.pool_spec import PoolSpec


def new_id() -> str:
    return str(uuid.uuid4())


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "%(table_name)s_%(column_0_name)s_idx",
            "uq": "uniq_%(table_name)s0%(column_0_name)s",
            "fk": "%(table_name)s_%(column_0_name)s_fkey",
        }
    )
    type_annotation_map = {str: String(64), float: Double}  # noqa: RUF012

    def __setattr__(self, name: str, value: object) -> None:
        """Setting what a row already has does not mark it as modified."""
        if name not in self.__dict__ or self.__dict__[name] != value:
            super().__setattr__(name, value)


class Setting(Base):
    """Also the lock of the broker that runs the pools, which holds it until `expires_at`."""

    __tablename__ = "settings"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]
    expires_at: Mapped[float] = mapped_column(default=0)


class Pool(Base):
    """Whoever changes a pool's servers or leases locks this row first.

    Its users' clocks have run until `counted_at`. A `recovered` pool stands in for one of which
    Nova has desktops and the database no record. It `has_users` while its project does.
    """

    __tablename__ = "pools"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    name: Mapped[str] = mapped_column(unique=True)
    settings: Mapped[dict[str, Any]] = mapped_column(JSON)
    windows: Mapped[bool] = mapped_column(default=False)
    closing: Mapped[bool] = mapped_column(default=False)
    waiting_for: Mapped[str | None]
    failures: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[float] = mapped_column(default=0)
    counted_at: Mapped[float | None]
    recovered: Mapped[bool] = mapped_column(default=False)
    has_users: Mapped[bool] = mapped_column(default=False)

    @property
    def spec(self) -> PoolSpec:
        return PoolSpec(**self.settings)


class Stage(str, enum.Enum):
    """Those that end in -ing are intents: the loop repeats its call until Nova shows the result."""

    BOOTING = "booting"
    STARTING = "starting"
    READY = "ready"
    ASSIGNING = "assigning"
    STOPPED = "stopped"
    BROKEN = "broken"
    SHELVING = "shelving"
    SHELVED = "shelved"
    WAKING = "waking"
    DELETING = "deleting"


class Deletion(str, enum.Enum):
    """Why a server is deleted."""

    UNUSED = "unused"  # Nobody was ever let in.
    RELEASED = "released"  # Its user gave a floating desktop back.
    DESTROYED = "destroyed"  # Its user or an operator said so.
    EXPIRED = "expired"  # It slept past the date that its user was shown.


class Server(Base):
    """One of a pool, or with no pool one that its owner booted from a flavor with a display.

    `boot_settings_hash` sums up what it was built from. `asked_at` is when Nova was last asked
    to bring about its stage, and `probed_at` when its display was last tried.

    It is `used` from when it is assigned, and has a `user_id` once Nova knows that user too.
    `sleep_id` names the one unbroken sleep for which `delete_at` holds. Nova has said 404 of it
    since `missing_since`. It `sleeps_in_place` from when it could not be shelved until it is ready.
    `renderer` is what its guest said that it draws with, when it last became ready.
    `hook_state` is None unless it was booted with a hand-over hook. A drain or a gathering
    restarts or shelves it at `move_at`.
    """

    __tablename__ = "servers"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    pool_id: Mapped[str | None] = mapped_column(ForeignKey("pools.id"), index=True)
    nova_id: Mapped[str | None] = mapped_column(unique=True)
    project_id: Mapped[str]
    network_id: Mapped[str | None]
    protocol: Mapped[str]
    boot_settings_hash: Mapped[str] = mapped_column("recipe", default="")
    sealed_password: Mapped[str] = mapped_column(Text)
    stage: Mapped[str]
    created_at: Mapped[float]
    changed_at: Mapped[float]
    asked_at: Mapped[float | None]
    probed_at: Mapped[float] = mapped_column(default=0)
    used: Mapped[bool] = mapped_column(default=False)
    user_id: Mapped[str | None]
    sleep_id: Mapped[str | None]
    delete_at: Mapped[float | None]
    delete_reason: Mapped[str | None]
    missing_since: Mapped[float | None]
    renderer: Mapped[str | None] = mapped_column(String(255))
    sleeps_in_place: Mapped[bool] = mapped_column(default=False)
    hook_state: Mapped[str | None]
    move_at: Mapped[float | None]

    def move_to(self, stage: Stage, now: float) -> None:
        self.stage, self.changed_at, self.asked_at = stage.value, now, None
        if stage is not Stage.DELETING:
            self.clear_date()
        if stage is Stage.READY:
            self.sleeps_in_place = False

    def clear_date(self) -> None:
        self.sleep_id = self.delete_at = None


class Lease(Base):
    """A user's desktop. While `queued_at` is set it waits for a server, or for its own to wake.

    Once `ended` gives a reason it has no server, and stays only to tell its user so. `messages`
    are the help desk's unread ones, and `disconnects` counts how often it has ended connections.
    `slept_for` is the deadline for which the broker put it to sleep, until it is up again.
    """

    __tablename__ = "leases"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    pool_id: Mapped[str | None] = mapped_column(ForeignKey("pools.id"), index=True)
    server_id: Mapped[str | None] = mapped_column(ForeignKey("servers.id"), unique=True)
    title: Mapped[str] = mapped_column(String(255))
    user_id: Mapped[str] = mapped_column(index=True)
    user_name: Mapped[str] = mapped_column(String(255))
    project_id: Mapped[str]
    created_at: Mapped[float]
    queued_at: Mapped[float | None]
    last_seen_at: Mapped[float]
    ends_at: Mapped[float | None]
    extensions: Mapped[int] = mapped_column(default=0)
    warned_at: Mapped[float | None]
    warned_of: Mapped[str | None]
    ended: Mapped[str | None]
    messages: Mapped[list[dict[str, Any]] | None] = mapped_column(JSON(none_as_null=True))
    disconnects: Mapped[int | None]
    slept_for: Mapped[str | None]

    server: Mapped[Server | None] = relationship(lazy="selectin")


class Ticket(Base):
    __tablename__ = "tickets"

    digest: Mapped[str] = mapped_column(primary_key=True)
    sealed_grant: Mapped[str] = mapped_column(Text)
    expires_at: Mapped[float]


class SignOut(Base):
    __tablename__ = "sign_outs"

    visit: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[float]


class Event(Base):
    """`actor` is a user's name, or None for what the broker did by itself."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float] = mapped_column(index=True)
    pool: Mapped[str | None]
    actor: Mapped[str | None] = mapped_column(String(255))
    action: Mapped[str]
    subject: Mapped[str] = mapped_column(String(255), index=True)
    reason: Mapped[str] = mapped_column(Text)


class Validity(str, enum.Enum):
    """Whether a delegation can be used."""

    VALID = "valid"
    SUSPENDED = "suspended"  # The cloud refused it, and its user's next sign-in may mend that.
    OVER = "over"


class Delegation(Base):
    """A user's leave for the broker to boot as them: a Keystone trust, or else their own token.

    `rule` is the broker's policy rule that allowed it. It can be renewed if it has a `sign_in`,
    whose newest token expires at `signed_in_until`. Keystone last vouched for it at `checked_at`,
    and it is deleted at `ends_at`.
    """

    __tablename__ = "delegations"

    id: Mapped[str] = mapped_column(primary_key=True)
    user_id: Mapped[str] = mapped_column(index=True)
    project_id: Mapped[str]
    rule: Mapped[str]
    trust_id: Mapped[str | None]
    sealed_token: Mapped[str | None] = mapped_column(Text)
    sign_in: Mapped[str | None] = mapped_column(String(255))
    signed_in_until: Mapped[float]
    checked_at: Mapped[float]
    validity: Mapped[str]
    ends_at: Mapped[float]

    def holds(self, now: float) -> bool:
        return self.validity != Validity.OVER and now < self.ends_at


class Batch(Base):
    """What the servers of one submission are booted from, until none of them is left to boot."""

    __tablename__ = "harvest_batches"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    delegation_id: Mapped[str] = mapped_column("trust_id")
    flavor_id: Mapped[str] = mapped_column(String(255))
    volume_backed: Mapped[bool]
    sealed_order: Mapped[str] = mapped_column(Text().with_variant(MEDIUMTEXT, "mysql", "mariadb"))
    expires_at: Mapped[float]


class Harvested(Base):
    """A harvest server, or one that is queued. It has run, or waited, `since` then.

    `asked_at` is when Nova was last asked to bring about its phase. `park_at` is the time that
    its guest has been told. `spared_at` is when, in this run, it first counted as nearly done.
    It is `maybe_off` after a shelve that may have failed: Nova powers the guest off first, and
    shows that only minutes later. Its last park took `park_s`.

    One that is `in_line` is an ordinary server in the waiting line, and has a row only until it
    runs. It has a `place` and a `likely_at`, and its turn came on `host`.
    """

    __tablename__ = "harvest_servers"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    nova_id: Mapped[str | None] = mapped_column(unique=True)
    batch_id: Mapped[str | None]
    name: Mapped[str] = mapped_column(String(255))
    flavor: Mapped[str] = mapped_column(String(255))
    user_id: Mapped[str]
    project_id: Mapped[str]
    phase: Mapped[str]
    reason: Mapped[str] = mapped_column(Text, default="")
    since: Mapped[float]
    changed_at: Mapped[float]
    asked_at: Mapped[float | None]
    park_at: Mapped[float | None]
    spared_at: Mapped[float | None]
    park_s: Mapped[float | None]
    was_stopped: Mapped[bool] = mapped_column(default=False)
    maybe_off: Mapped[bool] = mapped_column(default=False)
    boots: Mapped[int] = mapped_column(default=0)
    boots_over_quota: Mapped[int] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[float] = mapped_column(default=0)
    in_line: Mapped[bool] = mapped_column(default=False)
    host: Mapped[str | None]
    place: Mapped[int | None]
    likely_at: Mapped[float | None]

    @property
    def label(self) -> str:
        return f"{self.name[:200]} ({self.nova_id or self.id})"

    @property
    def tag(self) -> str:
        """Finds the server that this attempt to boot it made."""
        return f"{self.id}.{self.boots}"


class Figure(Base):
    """A count or a measurement that every broker must know."""

    __tablename__ = "figures"

    name: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str] = mapped_column(String(255), primary_key=True)
    detail: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float]


class Usage(Base):
    """`day` is in UTC, as 2027-01-31. A vGPU is a slot, and its part of a GPU."""

    __tablename__ = "usage_days"

    day: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[str] = mapped_column(primary_key=True)
    priority: Mapped[str] = mapped_column(primary_key=True)
    gpu_seconds: Mapped[float]
    slot_seconds: Mapped[float]
