"""The one call to Nova that takes a harvest server towards its phase. None of them deletes."""

from __future__ import annotations

import contextlib
import functools
import json
from typing import Callable, Iterator

from nova_gpu.broker import stuck
from nova_gpu.broker.db.tables import Batch, Harvested
from nova_gpu.broker.harvest.records import HarvestRecords, opened
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import ORDER
from nova_gpu.errors import ApiError, CloudError, ConfigError
from nova_gpu.model.times import timestamp
from nova_gpu.planner.jobs import PARK_AT_KEY, JobSpec, Phase, Reason

# A resized server holds two slots until it is confirmed. Its owner has this long to revert.
_RESIZE_S = 600
# Nova neither shelves a server in these, nor takes its metadata.
_WAYS_OUT = {"VERIFY_RESIZE": "confirm_resize", "RESCUE": "unrescue"}


def next_for(
    broker: Broker,
    records: HarvestRecords,
    row: Harvested,
    server: NovaServer | None,
    batch: Batch | None,
) -> Callable[[], None] | None:
    """It notes the call in the book, so that a crash is taken for a call that may have arrived."""
    call: Callable[[Broker, Harvested], None] | None = None
    if server is None:
        if row.phase == Phase.STARTING and row.nova_id is None and row.asked_at is None and batch:
            call = functools.partial(_create, batch)
    elif server.task is not None:
        failed = row.phase == Phase.RUNNING and row.failures and server.task in stuck.SHELVING
        if failed and stuck.is_stuck(server, records.now) and stuck.can_reset(server):
            call = _unstick
    elif server.status in _WAYS_OUT:
        waited_s = records.now - (server.updated_at or records.now)
        is_overdue = server.status == "VERIFY_RESIZE" and waited_s >= _RESIZE_S
        if is_overdue or row.phase in (Phase.NOTICED, Phase.PARKING):
            return functools.partial(_ask_unless_refused, _WAYS_OUT[server.status], broker, row)
    elif row.phase == Phase.PARKING and server.would_lose_a_disk():
        records.fail(row, Phase.RUNNING, Reason("shelve", "parking would wipe its ephemeral disk"))
    elif row.phase == Phase.NOTICED and row.park_at is None:
        call = _give_notice
    elif row.phase == Phase.RESUMING and row.asked_at is None:
        call = _resume
    elif row.phase == Phase.PARKING and server.status == "SHELVED":
        # Nova may be set to offload late or never, and until then the slot stays taken.
        call = functools.partial(_ask, "shelve_offload")
    elif row.phase == Phase.PARKING and row.asked_at is None:
        call = _shelve
    elif row.phase == Phase.RUNNING and server.status == "SHUTOFF" and row.maybe_off:
        call = _start_again
    elif row.phase == Phase.RUNNING and server.status == "ACTIVE":
        call = _withdraw_notice if PARK_AT_KEY in server.metadata else None
    if call is None:
        return None
    row.asked_at = records.now
    return functools.partial(call, broker, row)


@contextlib.contextmanager
def _current(broker: Broker, stale: Harvested) -> Iterator[tuple[HarvestRecords, Harvested | None]]:
    with opened(broker.db) as records:
        yield records, records.unchanged(stale)


def _failed(broker: Broker, stale: Harvested, phase: Phase, code: str, error: Exception) -> None:
    with _current(broker, stale) as (records, row):
        if row is not None:
            records.fail(row, phase, Reason(code, f"cannot {code} it: {error}"))


def _ask(action: str, broker: Broker, row: Harvested, *arguments: object) -> None:
    assert row.nova_id is not None
    broker.nova.act(row.nova_id, action, *arguments)


def _ask_unless_refused(action: str, broker: Broker, row: Harvested, *arguments: object) -> None:
    with contextlib.suppress(ApiError):
        _ask(action, broker, row, *arguments)


def _create(batch: Batch, broker: Broker, stale: Harvested) -> None:
    order = broker.vault.open(ORDER, batch.sealed_order)
    if order is None:
        raise ConfigError("no key in key_file opens a queued server's order; restore the file")
    try:
        made = broker.nova.create_for(
            batch.trust_id, JobSpec(**json.loads(order)), stale.name, stale.tag
        )
    except ApiError as error:
        # The project's own servers will end and leave quota; nothing else mends itself.
        phase = Phase.QUEUED if error.code == "over-quota" else Phase.FAILED
        _failed(broker, stale, phase, "boot", error)
        return
    with _current(broker, stale) as (_, row):
        if row is not None:
            row.nova_id = made


def _give_notice(broker: Broker, stale: Harvested) -> None:
    park_at = broker.db.clock() + broker.conf.gpu_harvest.notice
    try:
        _ask("set_meta", broker, stale, {PARK_AT_KEY: timestamp(park_at)})
    except (ApiError, CloudError) as error:
        # Filling a server's metadata must not exempt it.
        if error.code != "over-quota":
            _failed(broker, stale, Phase.RUNNING, "notify", error)
            return
    with _current(broker, stale) as (_, row):
        if row is not None:
            row.park_at = broker.db.clock() + broker.conf.gpu_harvest.notice


def _withdraw_notice(broker: Broker, row: Harvested) -> None:
    _ask_unless_refused("delete_meta", broker, row, [PARK_AT_KEY])


def _shelve(broker: Broker, stale: Harvested) -> None:
    try:
        _ask("shelve", broker, stale)
    except (ApiError, CloudError) as error:
        _failed(broker, stale, Phase.RUNNING, "shelve", error)


def _unstick(broker: Broker, row: Harvested) -> None:
    """If Glance fails it, Nova leaves a server in a shelving task for good."""
    if broker.nova.we_shelved(str(row.nova_id)):
        _ask("reset_state", broker, row, "active")


def _start_again(broker: Broker, stale: Harvested) -> None:
    _ask("start", broker, stale)
    with _current(broker, stale) as (_, row):
        if row is not None:
            row.maybe_off = False


def _resume(broker: Broker, stale: Harvested) -> None:
    try:
        # Its owner may have unshelved it and shelved it again since we last looked.
        if broker.nova.we_shelved(str(stale.nova_id)):
            _ask("unshelve", broker, stale)
            return
    except ApiError as error:
        _failed(broker, stale, Phase.PARKED, "unshelve", error)
        return
    with _current(broker, stale) as (records, row):
        if row is not None:
            records.act(
                "leave-shelved", row, Phase.SHELVED, Reason("owner", "its owner shelved it")
            )
