"""The queue of servers that users have submitted, and the trusts by which they are booted."""

from __future__ import annotations

import base64
import binascii
import contextlib
import dataclasses
import json
from typing import Any

from sqlalchemy import func, select

from nova_gpu.broker.db.tables import Batch, Harvested, new_id
from nova_gpu.broker.harvest.records import HarvestRecords, opened
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.service import Broker
from nova_gpu.broker.vault import ORDER
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.errors import ApiError, CloudError, UsageError
from nova_gpu.model.request import DISCARD_EPHEMERAL_SPEC, discards_ephemeral, is_harvest
from nova_gpu.planner.claims import Reason
from nova_gpu.planner.jobs import JobSpec, Phase

# Nova goes on using the user's token while a server builds, and a token dies with its trust.
_BUILD_S = 86400


def submit(
    broker: Broker, caller: Caller, name: str, count: int, order: JobSpec
) -> list[Harvested]:
    conf = broker.conf.gpu_harvest
    try:
        base64.b64decode(order.user_data, validate=True)
    except (binascii.Error, ValueError):
        raise UsageError("user_data must be in base64") from None
    expires_at = broker.db.clock() + conf.queue_days * 86400
    trust_id = broker.keystone.trust(caller, conf.trust_roles, expires_at + _BUILD_S)
    try:
        flavor, image = broker.nova.resolve(trust_id, order)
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
        order = dataclasses.replace(order, flavor=flavor.id, image=image)
        batch = Batch(
            id=new_id(),
            trust_id=trust_id,
            flavor_id=flavor.id,
            volume_backed=bool(order.boot_volume_gb),
            sealed_order=broker.vault.seal(ORDER, json.dumps(dataclasses.asdict(order))),
            expires_at=expires_at,
        )
        names = [name] if count == 1 else [f"{name}-{n}" for n in range(1, count + 1)]
        with opened(broker.db) as records:
            _check_length(records, caller, count, conf)
            records.session.add(batch)
            reason = Reason("user", f"{count} of {flavor.name}")
            records.record("submit", name, reason, caller.user_name)
            return [_queue(records, caller, batch, flavor.name, *each) for each in enumerate(names)]
    except Exception:
        with contextlib.suppress(CloudError):  # It expires anyway.
            broker.keystone.end_trust(trust_id)
        raise


def cancel(broker: Broker, caller: Caller, job_id: str, anyones: bool) -> None:
    with opened(broker.db) as records:
        row = records.session.get(Harvested, job_id) or records.session.scalar(
            select(Harvested).where(Harvested.nova_id == job_id)
        )
        if row is None or not (anyones or row.project_id == caller.project_id):
            raise ApiError(404, "no-such-job", "your project has no such job")
        if row.phase not in (Phase.QUEUED, Phase.FAILED):
            raise ApiError(409, "started", "it has a server by now; delete that through Nova")
        records.record("cancel", row.name, Reason("user", f"it was {row.phase}"), caller.user_name)
        records.session.delete(row)


def tidy(broker: Broker) -> dict[str, Batch]:
    """End the waits that are too long and the trusts that are spent. Return the other batches."""
    with broker.db.reading() as session:
        if session.scalar(select(Batch.id).limit(1)) is None:
            return {}
    with opened(broker.db) as records:
        batches = {batch.id: batch for batch in records.session.scalars(select(Batch))}
        rows = [row for row in records.rows() if row.batch_id in batches]
        for row in rows:
            if row.phase == Phase.QUEUED and batches[str(row.batch_id)].expires_at <= records.now:
                reason = Reason("expired", "no slot came free in time; submit it again")
                records.fail(row, Phase.FAILED, reason)
        wanted = {row.batch_id for row in rows if row.phase in (Phase.QUEUED, Phase.STARTING)}
    for key in batches.keys() - wanted:
        with contextlib.suppress(CloudError):
            broker.keystone.end_trust(batches[key].trust_id)
            with opened(broker.db) as records:
                records.session.delete(records.session.merge(batches[key]))
    return {key: batch for key, batch in batches.items() if key in wanted}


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
