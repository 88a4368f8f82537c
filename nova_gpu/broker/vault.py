"""Encrypt what must not be readable in the database or in a cookie."""

from __future__ import annotations

import base64
import contextlib
import functools
import hmac
import os
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from nova_gpu.errors import ConfigError

PASSWORD = "password"
ORDER = "order"
TOKEN = "token"

_NEXT = "next:"


@dataclass(frozen=True)
class Keys:
    """What a key file holds. All of them open, and `current` seals. `next` is about to."""

    current: str = field(repr=False)
    old: tuple[str, ...] = field(default=(), repr=False)
    next: str | None = field(default=None, repr=False)

    @classmethod
    def read(cls, key_file: Path) -> Keys:
        try:
            lines = key_file.read_text("utf-8-sig").split()
            coming = [line[len(_NEXT) :] for line in lines if line.startswith(_NEXT)]
            current, *old = (line for line in lines if not line.startswith(_NEXT))
            keys = cls(current, (*old, *coming[1:]), coming[0] if coming else None)
            keys.fernet  # noqa: B018
        except OSError as error:
            raise ConfigError(
                f"cannot read {key_file}: {error.strerror}; restore it from its backup or another "
                "broker, or for a new installation run `nova-gpu broker init`"
            ) from error
        except ValueError:
            raise ConfigError(f"{key_file} must hold one Fernet key a line") from None
        return keys

    def text(self) -> str:
        coming = [_NEXT + self.next] if self.next else []
        return "".join(f"{line}\n" for line in (self.current, *self.old, *coming))

    @property
    def _all(self) -> tuple[str, ...]:
        return (self.current, *self.old, *([] if self.next is None else [self.next]))

    @functools.cached_property
    def fernet(self) -> MultiFernet:
        return MultiFernet(map(Fernet, self._all))

    @functools.cached_property
    def short(self) -> list[AESSIV]:
        return [AESSIV(hmac.digest(key.encode(), b"short", "sha512")) for key in self._all]


class Vault:
    """What is sealed for one `purpose` does not open for another.

    `keys` is replaced while a broker runs, so a cache of what was opened must go by it too.
    """

    def __init__(self, keys: Path | Keys) -> None:
        self.keys = keys if isinstance(keys, Keys) else Keys.read(keys)

    def seal(self, purpose: str, text: str) -> str:
        return self.keys.fernet.encrypt(f"{purpose}\n{text}".encode()).decode()

    def open(self, purpose: str, sealed: str, max_age_s: int | None = None) -> str | None:
        try:
            opened = self.keys.fernet.decrypt(sealed.encode(), max_age_s)
        except InvalidToken:
            return None
        found, _, text = opened.decode().partition("\n")
        return text if found == purpose else None

    def seal_short(self, purpose: str, text: str) -> str:
        """Seal in few characters, and alike each time, for a field of Nova's."""
        sealed = self.keys.short[0].encrypt(text.encode(), [purpose.encode()])
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def open_short(self, purpose: str, sealed: str) -> str | None:
        for key in self.keys.short:
            with contextlib.suppress(InvalidTag, ValueError):
                data = base64.urlsafe_b64decode(f"{sealed}==")
                return key.decrypt(data, [purpose.encode()]).decode()
        return None


def create_key(key_file: Path) -> bool:
    """Return False if there is one already."""
    try:
        key_file.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(key_file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
            stream.write(Fernet.generate_key() + b"\n")
    except FileExistsError:
        return False
    except OSError as error:
        raise ConfigError(f"cannot create {key_file}: {error.strerror}") from error
    return True
