"""The queue of servers that users have submitted."""

from __future__ import annotations

import base64
import binascii
import dataclasses
import json
from typing import Any

from sqlalchemy import func, select

from nova_gpu.broker import delegation
from nova_gpu.broker.db.tables import Batch, Delegation, Harvested, Validity, new_id
from nova_gpu.broker.harvest.records import HarvestRecords, opened
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import ORDER
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.errors import ApiError, UsageError
from nova_gpu.model.request import DISCARD_EPHEMERAL_SPEC, discards_ephemeral, is_harvest
from nova_gpu.planner.claims import Reason
from nova_gpu.planner.jobs import JobSpec, Phase

_RENEW = (
    "its user's sign-in is too old or has lost its rights; to renew it, run `nova-gpu harvest "
    "list` or `queue list`, signed in as when it was submitted"
)


def submit(
    broker: Broker, caller: Caller, name: str, count: int, order: JobSpec, in_line: bool = False
) -> list[Harvested]:
    """Queue harvest servers, or ordinary ones `in_line`."""
    conf = broker.conf.gpu_harvest
    try:
        base64.b64decode(order.user_data, validate=True)
    except (binascii.Error, ValueError):
        raise UsageError("user_data must be in base64") from None
    expires_at = broker.db.clock() + conf.queue_days * 86400
    granted = delegation.grant(
        broker, caller, "queue:submit" if in_line else "harvest:submit", expires_at
    )
    try:
        with delegation.acting(broker, granted) as cloud:
            flavor, image = broker.nova.resolve(cloud, order)
        if not in_line:
            _check_harvest_flavor(flavor)
        order = dataclasses.replace(order, flavor=flavor.id, image=image)
        batch = Batch(
            id=new_id(),
            delegation_id=granted.id,
            flavor_id=flavor.id,
            volume_backed=bool(order.boot_volume_gb),
            sealed_order=broker.vault.seal(ORDER, json.dumps(dataclasses.asdict(order))),
            expires_at=expires_at,
        )
        names = [name] if count == 1 else [f"{name}-{n}" for n in range(1, count + 1)]
        with opened(broker.db) as records:
            _check_length(records, caller, count, conf)
            records.session.add_all([granted, batch])
            reason = Reason("user", f"{count} of {flavor.name}")
            records.record("submit", name, reason, caller.user_name)
            rows = [_queue(records, caller, batch, flavor.name, *each) for each in enumerate(names)]
            for row in rows:
                row.in_line = in_line
            return rows
    except Exception:
        delegation.discard(broker, granted)
        raise


def _check_harvest_flavor(flavor: Any) -> None:
    if not (is_harvest(flavor.extra_specs) and wants_of(flavor.extra_specs)):
        raise UsageError(
            f"{flavor.name} is not a GPU flavor with gpu:priority=harvest; those that "
            "`flavor sync` makes end in .harvest"
        )
    if flavor.ephemeral and not discards_ephemeral(flavor.extra_specs):
        raise UsageError(
            f"{flavor.name} has an ephemeral disk, which parking would wipe; choose a flavor "
            f"without one, or one with {DISCARD_EPHEMERAL_SPEC}=true"
        )


def cancel(
    broker: Broker, caller: Caller, job_id: str, anyones: bool, in_line: bool = False
) -> None:
    with opened(broker.db) as records:
        row = records.session.get(Harvested, job_id) or records.session.scalar(
            select(Harvested).where(Harvested.nova_id == job_id)
        )
        if (
            row is None
            or row.in_line != in_line
            or not (anyones or row.project_id == caller.project_id)
        ):
            raise ApiError(404, "no-such-job", "your project has no such job")
        if row.phase not in (Phase.QUEUED, Phase.FAILED):
            raise ApiError(409, "started", "it has a server by now; delete that through Nova")
        records.record("cancel", row.name, Reason("user", f"it was {row.phase}"), caller.user_name)
        records.session.delete(row)


def tidy(broker: Broker) -> dict[str, Batch]:
    """End the waits that are in vain and the batches that are spent. Return those that can boot."""
    with broker.db.reading() as session:
        if session.scalar(select(Batch.id).limit(1)) is None:
            return {}
    with opened(broker.db) as records:
        session = records.session
        batches = {batch.id: batch for batch in session.scalars(select(Batch))}
        held = {each.id: each.validity for each in session.scalars(select(Delegation))}
        validity = {key: held.get(each.delegation_id) for key, each in batches.items()}
        rows = [row for row in records.rows() if row.batch_id in batches]
        for row in (row for row in rows if row.phase == Phase.QUEUED):
            _follow_wait(records, row, batches[str(row.batch_id)], validity[str(row.batch_id)])
        wanted = {row.batch_id for row in rows if row.phase in (Phase.QUEUED, Phase.STARTING)}
        for key in batches.keys() - wanted:
            delegation.release(session, batches[key].delegation_id)
            session.delete(batches[key])
    delegation.clear_away(broker)
    return {k: each for k, each in batches.items() if k in wanted and validity[k] == Validity.VALID}


def _follow_wait(
    records: HarvestRecords, row: Harvested, batch: Batch, validity: str | None
) -> None:
    if batch.expires_at <= records.now:
        cause = "its user did not sign in" if row.reason == _RENEW else "no slot came free"
        records.fail(row, Phase.FAILED, Reason("expired", f"{cause} in time; submit it again"))
    elif validity == Validity.SUSPENDED:
        # Its failure was its user's alone, and must not hold back the rest of the project.
        row.reason, row.failures, row.retry_at = _RENEW, 0, 0
    elif validity != Validity.VALID:
        records.fail(row, Phase.FAILED, Reason("boot", "the broker may no longer act for its user"))
    elif row.reason == _RENEW:
        row.reason = ""


def _check_length(records: HarvestRecords, caller: Caller, count: int, conf: Any) -> None:
    queued = (Harvested.project_id == caller.project_id) & (Harvested.phase == Phase.QUEUED.value)
    limits = (
        ("your project has", queued, conf.max_queued),
        ("you have", queued & (Harvested.user_id == caller.user_id), conf.max_queued_per_user),
    )
    for who, which, most in limits:
        present = records.session.scalar(select(func.count()).where(which)) or 0
        if present + count > most:
            raise ApiError(409, "queue-full", f"{who} {present} queued, and may have {most}")


def _queue(
    records: HarvestRecords, caller: Caller, batch: Batch, flavor: str, place: int, name: str
) -> Harvested:
    row = Harvested(
        id=new_id(),
        batch_id=batch.id,
        name=name,
        flavor=flavor,
        user_id=caller.user_id,
        project_id=caller.project_id,
        since=records.now + place / 1e4,  # They start in the order of their numbers.
    )
    records.move(row, Phase.QUEUED, "")
    records.session.add(row)
    return row
