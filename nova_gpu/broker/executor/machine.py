"""The state machine of every server that the broker acts on. It is pure.

A record states an intent. `next_call` gives the call that brings it closer, and `failure` says
when it cannot be had or its time is up.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

from nova_gpu.broker.executor import stuck
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.planner.jobs import PARK_AT_KEY

# A call that has shown no effect for this long never arrived.
ARRIVAL_S = 30
_CREATION_S = 120
# For how long a server that must yield may stay in a state in which Nova cannot shelve it.
_CLEARING_S = 120
# For how long a shelve is repeated. The time limits of Nova's tasks are in `stuck`.
_SHELVE_S = 900
# A guest that changes its memory faster than it is copied never arrives. This covers Nova's queue.
LIVE_MOVE_S = 3600
_CONFIRM_S = 900

_WAKERS = {
    "SHELVED": "unshelve",
    "SHELVED_OFFLOADED": "unshelve",
    "SHUTOFF": "start",
    "PAUSED": "unpause",
    "SUSPENDED": "resume",
}


class Goal(enum.Enum):
    BOOT = enum.auto()
    KEEP = enum.auto()  # As it is, and with no notice.
    NOTICE = enum.auto()
    SHELVE = enum.auto()
    WAKE = enum.auto()
    DELETE = enum.auto()
    MOVE_LIVE = enum.auto()
    MOVE_COLD = enum.auto()


_MOVERS = {Goal.MOVE_LIVE: "live_migrate", Goal.MOVE_COLD: "migrate"}


@dataclass(frozen=True)
class Intent:
    """What has been wanted of a server `since` then, and when Nova was last asked for it.

    A call that shows no effect is made again if it `repeats`, and else is a failure. A server that
    `must_yield` its slot is taken out of rescue for it, and is never stopped, paused or rebooted.
    A move leaves the node `source`. It, or an unshelve, goes to the host `target` if one is named.
    A server whose owner has had no notice is moved cold or shelved `only_if_off`.
    """

    goal: Goal
    since: float
    asked_at: float | None = None
    repeats: bool = False
    boot_limit_s: float = math.inf
    may_reset: bool = False
    must_yield: bool = False
    discards_ephemeral: bool = False
    cannot_shelve: bool = False
    only_if_off: bool = False
    source: str | None = None
    target: str | None = None


class Call(NamedTuple):
    """`action` is `create`, `delete`, `notify`, `withdraw`, `abort` or an action of novaclient's.

    One that only clears the way is not noted as the asking for the goal.
    """

    action: str
    clears_way: bool = False


class Cause(enum.Enum):
    NO_EFFECT = enum.auto()
    TIMED_OUT = enum.auto()
    STUCK = enum.auto()
    ERROR = enum.auto()
    WOULD_LOSE_DISK = enum.auto()


class Failure(NamedTuple):
    cause: Cause
    text: str


def next_call(intent: Intent, server: NovaServer | None, now: float) -> Call | None:
    """Return the call to make now, if any. `server` is None until it has been created."""
    goal, asked_at = intent.goal, intent.asked_at
    may_ask = asked_at is None or (intent.repeats and abs(now - asked_at) >= ARRIVAL_S)
    if server is None:
        return Call("create") if goal is Goal.BOOT and may_ask else None
    if goal is Goal.DELETE:
        return Call("delete") if may_ask else None
    if intent.only_if_off and asked_at is None and server.status == "ACTIVE":
        return None
    if goal in _MOVERS:
        return _way_to_move(intent, server, now)
    if server.task is not None:
        is_due = intent.may_reset and stuck.is_stuck(server, now) and stuck.can_reset(server)
        return Call("reset_state", clears_way=True) if is_due else None
    if goal is Goal.BOOT or server.status == "UNKNOWN":
        return None
    if goal is Goal.KEEP:
        has_notice = server.status == "ACTIVE" and PARK_AT_KEY in server.metadata
        return Call("withdraw", clears_way=True) if has_notice else None
    # In these two, Nova neither shelves nor reboots a server, nor takes its metadata.
    if server.status == "VERIFY_RESIZE":
        return Call("confirm_resize", clears_way=True)
    if server.status == "RESCUE" and intent.must_yield:
        return Call("unrescue", clears_way=True)
    if goal is Goal.NOTICE:
        return Call("notify") if may_ask else None
    if goal is Goal.WAKE:
        action = _WAKERS.get(server.status, None if intent.must_yield else "reboot")
        return Call(action) if action and may_ask else None
    return _way_to_sleep(intent, server, may_ask)


def failure(intent: Intent, server: NovaServer | None, now: float) -> Failure | None:
    """Return why the intent has failed, if it has."""
    goal, waited_s = intent.goal, now - intent.since
    if server is None:
        is_lost = goal is Goal.BOOT and not intent.repeats and waited_s >= _CREATION_S
        return Failure(Cause.NO_EFFECT, "Nova never got the request") if is_lost else None
    if goal is Goal.DELETE or server.status == "UNKNOWN":
        return None
    if goal is Goal.BOOT and waited_s > intent.boot_limit_s:
        return Failure(Cause.TIMED_OUT, f"its display did not answer in {intent.boot_limit_s} s")
    if server.task is not None:
        text = f"Nova left it in the task {server.task}"
        return Failure(Cause.STUCK, text) if stuck.is_stuck(server, now) else None
    if goal is Goal.WAKE and intent.asked_at is None:
        return None
    if server.status == "ERROR":
        return Failure(Cause.ERROR, server.fault or "Nova shows it in ERROR")
    if goal in _MOVERS:
        return _failure_to_move(intent, server, now)
    if goal is Goal.WAKE and server.status == "SHELVED_OFFLOADED":
        # Nova gives a failed unshelve no fault; the server is simply still shelved.
        return Failure(Cause.NO_EFFECT, "Nova did not unshelve it; will retry")
    if goal is not Goal.SHELVE or server.status == "SHELVED_OFFLOADED":
        return None
    if intent.must_yield and server.would_lose_a_disk(intent.discards_ephemeral):
        return Failure(Cause.WOULD_LOSE_DISK, "parking would wipe its ephemeral disk")
    if server.status == "SHELVED":
        return None
    if intent.asked_at is None:
        is_over = intent.must_yield and waited_s >= _CLEARING_S
    else:
        is_last = not intent.repeats or intent.asked_at - intent.since >= _SHELVE_S
        is_over = is_last and now - intent.asked_at >= ARRIVAL_S
    return Failure(Cause.NO_EFFECT, "Nova did not shelve it") if is_over else None


def _way_to_move(intent: Intent, server: NovaServer, now: float) -> Call | None:
    """No move is reset: Nova alone knows on which host the guest and its disk then are."""
    if intent.asked_at is None:
        is_ready = server.task is None and server.node == intent.source
        is_ready = is_ready and server.status in ("ACTIVE", "PAUSED", "SHUTOFF")
        return Call(_MOVERS[intent.goal]) if is_ready else None
    if intent.goal is Goal.MOVE_LIVE:
        is_late = server.task == "migrating" and now - intent.asked_at >= LIVE_MOVE_S
        return Call("abort", clears_way=True) if is_late else None
    has_arrived = server.status == "VERIFY_RESIZE" and server.task is None
    return Call("confirm_resize", clears_way=True) if has_arrived else None


def _failure_to_move(intent: Intent, server: NovaServer, now: float) -> Failure | None:
    if intent.asked_at is None:
        is_over = now - intent.since >= _CLEARING_S
        return Failure(Cause.NO_EFFECT, f"Nova shows it {server.status}") if is_over else None
    if server.status == "VERIFY_RESIZE":
        is_over = now - (server.updated_at or now) >= _CONFIRM_S
        return Failure(Cause.STUCK, "Nova does not confirm its move") if is_over else None
    if server.node != intent.source or now - intent.asked_at < ARRIVAL_S:
        return None
    # Nova gives it no fault when it finds no host, or when a live move fails its checks.
    how = "live" if intent.goal is Goal.MOVE_LIVE else "cold"
    text = f"Nova did not move it {how} (`openstack server event list {server.id}` has the cause)"
    return Failure(Cause.NO_EFFECT, text)


def _way_to_sleep(intent: Intent, server: NovaServer, may_ask: bool) -> Call | None:
    if server.status == "SHELVED_OFFLOADED":
        return None
    if intent.cannot_shelve and server.is_running and not server.would_lose_a_disk():
        action = "pause"  # Unlike a start, waking from this needs no vTPM secret from Barbican.
    elif server.would_lose_a_disk(intent.discards_ephemeral):
        action, may_ask = "stop", may_ask and not intent.must_yield
    elif server.status == "SHELVED":
        # Nova may be set to offload late or never, and until then the slot stays taken.
        action, may_ask = "shelve_offload", may_ask or intent.must_yield
    else:
        action = "shelve"
    return Call(action) if may_ask else None
