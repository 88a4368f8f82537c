"""Whose a pool's server is, as written in its description in Nova.

Unlike metadata and tags, Nova lets a description be set on a server that is shelved or in error.
It reads `nova-gpu KIND POOL USER PROJECT SEAL`, or `nova-gpu spare SEAL`. The seal holds the
desktop's password, and opens only for that server and that text.
"""

from __future__ import annotations

import functools
import re
import secrets
from dataclasses import dataclass

from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.vault import Keys, Vault

_SPARE = "nova-gpu spare"
# A user's ID may hold spaces where it comes from LDAP.
_TAKEN = re.compile(r"(nova-gpu (floating|personal) (\S+) (.+) (\S+)) (\S+)")
_SLEEP_ID_LENGTH = 4
# Each pass reads and compares the mark of every desktop.
_CACHED = 16384


@dataclass(frozen=True)
class Mark:
    """`password` is None if no key opens the seal. `sleep_id` is that of the server's record."""

    kind: str
    pool: str
    user_id: str
    project_id: str
    password: str | None = None
    sleep_id: str | None = None


def new_sleep_id() -> str:
    return secrets.token_urlsafe()[:_SLEEP_ID_LENGTH]


def describe(vault: Vault, nova_id: str, mark: Mark) -> str:
    """Return the description. With the longest names and IDs it has 251 of Nova's 255 places."""
    return _describe(vault.keys, nova_id, mark)


@functools.lru_cache(_CACHED)
def _describe(keys: Keys, nova_id: str, mark: Mark) -> str:
    text = f"nova-gpu {mark.kind} {mark.pool} {mark.user_id} {mark.project_id}"
    secret = f"{mark.sleep_id or '':{_SLEEP_ID_LENGTH}}{mark.password}"
    return f"{text} {Vault(keys).seal_short(f'{nova_id} {text}', secret)}"


def names_a_user(server: NovaServer) -> bool:
    return _TAKEN.fullmatch(server.description) is not None


def read(vault: Vault, server: NovaServer) -> Mark | None:
    """Return None unless the description names a user."""
    return _read(vault.keys, server.id, server.description)


@functools.lru_cache(_CACHED)
def _read(keys: Keys, nova_id: str, description: str) -> Mark | None:
    match = _TAKEN.fullmatch(description)
    if match is None:
        return None
    text, kind, pool, user_id, project_id, seal = match.groups()
    secret = Vault(keys).open_short(f"{nova_id} {text}", seal)
    if secret is None:
        return Mark(kind, pool, user_id, project_id)
    sleep_id, password = secret[:_SLEEP_ID_LENGTH].strip(), secret[_SLEEP_ID_LENGTH:]
    return Mark(kind, pool, user_id, project_id, password, sleep_id or None)


def describe_spare(vault: Vault, row_id: str) -> str:
    return f"{_SPARE} {vault.seal_short(row_id, _SPARE)}"


def is_our_spare(vault: Vault, server: NovaServer) -> bool:
    """Return whether a broker with our key made it, and has never handed it out."""
    text, _, seal = server.description.rpartition(" ")
    return text == _SPARE and vault.open_short(server.row_id or "", seal) is not None
