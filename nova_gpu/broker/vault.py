"""Encrypt what must not be readable in the database or in a cookie."""

from __future__ import annotations

import base64
import contextlib
import hmac
import os
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from nova_gpu.errors import ConfigError

PASSWORD = "password"
ORDER = "order"
TOKEN = "token"


class Vault:
    """What is sealed for one `purpose` does not open for another."""

    def __init__(self, key_file: Path) -> None:
        try:
            lines = key_file.read_text("utf-8-sig").split()
            self._keys = MultiFernet(map(Fernet, lines))
        except OSError as error:
            raise ConfigError(
                f"cannot read {key_file}: {error.strerror}; restore it from its backup or another "
                "broker, or for a new installation run `nova-gpu broker init`"
            ) from error
        except ValueError:
            raise ConfigError(f"{key_file} must hold one Fernet key a line") from None
        self._short_keys = [
            AESSIV(hmac.digest(line.encode(), b"short", "sha512")) for line in lines
        ]

    def seal(self, purpose: str, text: str) -> str:
        return self._keys.encrypt(f"{purpose}\n{text}".encode()).decode()

    def open(self, purpose: str, sealed: str, max_age_s: int | None = None) -> str | None:
        try:
            found, _, text = self._keys.decrypt(sealed.encode(), max_age_s).decode().partition("\n")
        except InvalidToken:
            return None
        return text if found == purpose else None

    def seal_short(self, purpose: str, text: str) -> str:
        """Seal in few characters, and alike each time, for a field of Nova's."""
        sealed = self._short_keys[0].encrypt(text.encode(), [purpose.encode()])
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def open_short(self, purpose: str, sealed: str) -> str | None:
        for key in self._short_keys:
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
