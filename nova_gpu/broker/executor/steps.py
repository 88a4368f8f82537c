"""Makes the state machine's calls. Each is recorded first, and can be repeated."""

from __future__ import annotations

import abc
import functools
from typing import Any

from nova_gpu.broker.executor import machine
from nova_gpu.broker.executor.machine import Call, Intent
from nova_gpu.broker.executor.workers import Lane, Workers
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.service import Broker
from nova_gpu.errors import NovaGpuError
from nova_gpu.model.times import timestamp
from nova_gpu.planner.jobs import PARK_AT_KEY

_ASKED_AGAIN = ("shelve", "live_migrate", "migrate")


class Tracked(abc.ABC):
    """The record of one server, as the executor needs it. Each kind of record has a subclass.

    `key` names the record, and steps of one `owner` share threads. `server` is what Nova showed.
    """

    def __init__(
        self, broker: Broker, key: str, owner: str, intent: Intent, server: NovaServer | None
    ) -> None:
        self.broker = broker
        self.key = key
        self.owner = owner
        self.intent = intent
        self.server = server

    @abc.abstractmethod
    def begin(self, call: Call) -> bool:
        """Note the call, so that a crash is taken for one that may have arrived.

        Return False if it must not be made, as when the record has changed since it was read.
        """

    @abc.abstractmethod
    def create(self) -> None:
        """Ask Nova for the server, and record its ID."""

    @abc.abstractmethod
    def delete(self) -> None:
        """Ask Nova to delete the server, if it still may be deleted."""

    @abc.abstractmethod
    def ended(self, action: str, error: NovaGpuError | None) -> None:
        """Record Nova's answer. Raise the error again if it is only to be logged."""


def start(workers: Workers, tracked: Tracked) -> bool:
    """Start the call that is due for a server, and return whether one is."""
    call = machine.next_call(tracked.intent, tracked.server, tracked.broker.db.clock())
    if call is not None:
        step = functools.partial(_make, tracked, call)
        workers.start(tracked.key, Lane("nova", tracked.owner), step)
    return call is not None


def _make(tracked: Tracked, call: Call) -> None:
    if call.action in _ASKED_AGAIN and not _is_still_due(tracked, call):
        return
    if not tracked.begin(call):
        return
    try:
        if tracked.server is None:
            tracked.create()
        elif call.action == "delete":
            tracked.delete()
        else:
            _act(tracked.broker, tracked.server.id, call.action, tracked.intent.target)
    except NovaGpuError as error:
        tracked.ended(call.action, error)
    else:
        tracked.ended(call.action, None)


def _is_still_due(tracked: Tracked, call: Call) -> bool:
    """Ask Nova again, since a resize may have given the server a disk that a shelve would wipe."""
    assert tracked.server is not None
    broker = tracked.broker
    server = broker.nova.find(tracked.server.id)
    return machine.next_call(tracked.intent, server, broker.db.clock()) == call


def _act(broker: Broker, server_id: str, action: str, target: str | None) -> None:
    if action == "abort":
        broker.nova.abort_live_migration(server_id)
    elif action == "unshelve" and target is not None:
        broker.nova.unshelve_to(server_id, target)
    else:
        broker.nova.act(server_id, *_spelled(broker, action, target))


def _spelled(broker: Broker, action: str, target: str | None) -> tuple[Any, ...]:
    """Return novaclient's method for an action, with its arguments."""
    if action == "notify":
        park_at = broker.db.clock() + broker.conf.gpu_harvest.notice
        return "set_meta", {PARK_AT_KEY: timestamp(park_at)}
    if action == "withdraw":
        return "delete_meta", [PARK_AT_KEY]
    arguments: dict[str, tuple[Any, ...]] = {
        "reboot": ("HARD",),
        "reset_state": ("active",),
        "live_migrate": (target, "auto"),
        "migrate": (target,),
    }
    return action, *arguments.get(action, ())
