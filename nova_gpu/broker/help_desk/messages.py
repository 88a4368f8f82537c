"""Messages to a desktop's user. They are kept in its lease, which every poll reads anyway."""

from __future__ import annotations

from nova_gpu.broker.db.database import Database
from nova_gpu.broker.db.tables import Lease, new_id
from nova_gpu.broker.help_desk import acts
from nova_gpu.broker.identity import Caller
from nova_gpu.errors import ApiError, UsageError
from nova_gpu.model.times import timestamp

MOST_UNREAD = 5
MOST_CHARACTERS = 500


def send(db: Database, caller: Caller, stale: Lease, text: str) -> None:
    text = "\n".join(text.strip().splitlines())
    if not text:
        raise UsageError("the message is empty")
    with acts.locked(db, stale) as (session, lease):
        unread = lease.messages or []
        if len(unread) >= MOST_UNREAD:
            raise ApiError(
                409,
                "too-many-messages",
                f"{lease.user_name} has {MOST_UNREAD} unread messages; reach them another way",
            )
        sent = {"id": new_id(), "at": timestamp(db.clock()), "sender": caller.user_name}
        lease.messages = [*unread, {**sent, "text": text}]
        acts.record(db, session, caller, lease, "message", f"to {lease.user_name}: {text}")


def dismiss(db: Database, caller: Caller, stale: Lease, message_id: str) -> None:
    """One that is gone already is no error, since the user may have two pages open."""
    with acts.locked(db, stale) as (session, lease):
        for each in lease.messages or []:
            if each["id"] == message_id:
                acts.record(db, session, caller, lease, "read", each["text"])
        lease.messages = [each for each in lease.messages or [] if each["id"] != message_id] or None
