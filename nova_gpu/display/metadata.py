"""A desktop's non-secret facts, as server metadata.

The server's owner can edit these, so they are hints for people and never grounds for trust.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from oslo_utils import netutils

from nova_gpu.errors import UsageError
from nova_gpu.model.protocols import Protocol

PROTOCOL_KEY = "nova-gpu:display"
PORT_KEY = "nova-gpu:display-port"
USER_KEY = "nova-gpu:display-user"

DEFAULT_USER = "desktop"


@dataclass(frozen=True)
class Display:
    """How a guest serves its desktop, and as which account."""

    protocol: Protocol
    user: str = DEFAULT_USER

    def __post_init__(self) -> None:
        if not re.fullmatch("[a-z_][a-z0-9_-]{0,31}", self.user) or self.user == "root":
            raise UsageError(
                f"{self.user!r} cannot be the desktop's user; use up to 32 lower-case letters, "
                "digits, - and _, starting with a letter, and not root"
            )

    def client_command(self, address: str) -> str:
        """Return the command that connects a native client to the desktop at this address."""
        return self.protocol.record.client_command.format(
            host=netutils.escape_ipv6(address), port=self.protocol.port, user=self.user
        )

    def metadata(self) -> dict[str, str]:
        return {
            PROTOCOL_KEY: self.protocol.value,
            PORT_KEY: str(self.protocol.port),
            USER_KEY: self.user,
        }
