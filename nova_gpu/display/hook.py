"""A pool's hand-over hook, and the broker's side of the guest's service that runs it."""

from __future__ import annotations

import asyncio
import hmac
import json
from dataclasses import dataclass
from typing import Mapping, NamedTuple

from nova_gpu.display import userdata
from nova_gpu.errors import DisplayError, UsageError

PORT = 5990
# In the metadata of a server that was booted with a hook.
PORT_KEY = "nova-gpu:hook-port"

# What a guest answers. It is `TAKEN` if it is bound to another user than the one who was named.
UNBOUND, TAKEN = "unbound", "taken"
RUNNING, DONE, FAILED, SKIPPED = "running", "done", "failed", "skipped"
# What a user can choose after a failure.
CHOICES = ("retry", "skip")

_STATES = (UNBOUND, TAKEN, RUNNING, DONE, FAILED, SKIPPED)
_MAX_ANSWER_BYTES = 8192
_TIMEOUT_S = 10


@dataclass(frozen=True)
class Hook:
    script: str
    timeout_s: int

    def settings(self, account: str, password: str) -> dict[str, str]:
        """Return the set-up script's settings for it."""
        script = userdata.decode(self.script.encode())
        if not script.startswith("#!") or "\0" in script:
            raise UsageError("handover_hook must be a script's text, and start as #!/bin/sh does")
        own = {"account": account, "password": password, "port": PORT, "timeout_s": self.timeout_s}
        return {"hook": script, "hook_port": str(PORT), "hook_settings": json.dumps(own)}


class Answer(NamedTuple):
    """`cause` is the guest's own account of a failure, on one line."""

    state: str
    cause: str = ""


def ask(
    address: str, password: str, user: Mapping[str, str] | None = None, choice: str | None = None
) -> Answer:
    """Return how the hook stands for this user. It can be repeated, and never waits for the hook.

    A `user` with a name binds a guest that has none yet, which then runs the hook. After that
    only their `id` counts.
    """
    body = json.dumps({"user": user, "choice": choice}).encode()
    signature = hmac.new(password.encode(), body, "sha256").hexdigest().encode()
    try:
        line = asyncio.run(_exchange(address, b"%s %s\n" % (signature, body)))
        answer = json.loads(line)
        state, cause = answer["state"], str(answer.get("cause", ""))
    except (OSError, asyncio.TimeoutError):
        raise DisplayError("guest", f"its hook's service does not answer on port {PORT}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        state = None
    if state not in _STATES:
        raise DisplayError("guest", "its hook's service refused the broker, or is not ours")
    return Answer(state, "".join(each if each.isprintable() else " " for each in cause))


async def _exchange(address: str, request: bytes) -> bytes:
    async def exchange() -> bytes:
        reader, writer = await asyncio.open_connection(address, PORT, limit=_MAX_ANSWER_BYTES)
        try:
            writer.write(request)
            return await reader.readline()
        finally:
            writer.close()

    return await asyncio.wait_for(exchange(), _TIMEOUT_S)
