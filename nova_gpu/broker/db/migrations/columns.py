"""Shorthand for the migrations."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sa
from alembic import op

WORD = sa.String(64)
NAME = sa.String(255)


def table(name: str, /, *items: Any, **required: Any) -> sa.Table:
    columns = [sa.Column(column, kind, nullable=False) for column, kind in required.items()]
    return op.create_table(name, *columns, *items, mysql_charset="utf8mb4")


def optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]
