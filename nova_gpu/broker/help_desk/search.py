"""Find desktops, and what has happened to one. Only the database is asked."""

from __future__ import annotations

import unicodedata
from typing import Sequence

from sqlalchemy import ColumnElement, String, case, func, or_, select
from sqlalchemy.orm import Session

from nova_gpu.broker.db.tables import Event, Lease, Pool, Server, Stage
from nova_gpu.errors import UsageError

_MOST_CHARACTERS = 255
# A shorter text would be the start of some ID by chance.
_LEAST_OF_AN_ID = 8
# These name the user, and not the desktop.
_ABOUT_THE_USER = ("warn", "unqueue")


def desktops(session: Session, text: str, limit: int, offset: int) -> tuple[Sequence[str], int]:
    """Return the IDs of one page of the desktops that match, and how many there are in all.

    Those of the user with just that name come first, and then the broken ones.
    """
    text = unicodedata.normalize("NFC", text.strip())
    if len(text) > _MOST_CHARACTERS or any(unicodedata.category(c) in ("Cc", "Cs") for c in text):
        raise UsageError(f"search for one line of text, of {_MOST_CHARACTERS} characters at most")
    found = select(Lease.id).outerjoin(Server, Server.id == Lease.server_id)
    if text:
        found = found.outerjoin(Pool, Pool.id == Lease.pool_id).where(_matches(text))
    name = func.lower(Lease.user_name)
    order = (
        case((name == func.lower(text), 0), else_=1),
        case((Server.stage == Stage.BROKEN.value, 0), (Lease.ended.is_(None), 1), else_=2),
        name,
        Lease.created_at,
        Lease.id,
    )
    total = session.scalar(found.with_only_columns(func.count(Lease.id))) or 0
    return session.scalars(found.order_by(*order).limit(limit).offset(offset)).all(), total


def _matches(text: str) -> ColumnElement[bool]:
    # SQLite ignores the case of ASCII letters only.
    spellings = {text} if text.isascii() else {text, text.lower(), text.title(), text.upper()}
    server_name = Pool.name + "-" + func.substr(Server.id, 1, 8, type_=String)
    named = [
        column.icontains(each, autoescape=True)
        for column in (Lease.user_name, Lease.title)
        for each in spellings
    ]
    if len(text) >= _LEAST_OF_AN_ID:
        ids = Lease.id, Lease.user_id, Server.id, Server.nova_id
        named += [column.istartswith(text, autoescape=True) for column in ids]
    return or_(*named, server_name.istartswith(text, autoescape=True))


def server_name(lease: Lease, pool: Pool | None) -> str | None:
    if lease.server is None or lease.server.stage == Stage.ASSIGNING:
        return None
    return pool.spec.server_name(lease.server.id) if pool else lease.title


def history(session: Session, lease: Lease, limit: int, before: int) -> Sequence[Event]:
    """Return the events of the desktop and its server, newest first."""
    pool = session.get(Pool, lease.pool_id) if lease.pool_id else None
    its_server = server_name(lease, pool) if pool else lease.server and lease.server.nova_id
    about = [Event.subject == each for each in (lease.id, its_server) if each]
    if pool is not None:
        its_user = (Event.subject == lease.user_name) & Event.action.in_(_ABOUT_THE_USER)
        about.append(its_user & (Event.pool == pool.name) & (Event.at >= lease.created_at))
    events = select(Event).where(or_(*about), Event.id < before)
    return session.scalars(events.order_by(Event.id.desc()).limit(limit)).all()
