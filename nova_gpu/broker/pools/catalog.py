"""Create, change and close pools."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from typing import Any, Mapping

import zoneinfo
from oslo_db import exception as db_errors
from sqlalchemy import select

from nova_gpu.broker.db.tables import Pool
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools.roster import locked
from nova_gpu.broker.service import Broker
from nova_gpu.display import guest
from nova_gpu.display.metadata import Display, Protocol
from nova_gpu.errors import ConfigError, Refusal, UsageError
from nova_gpu.model.pool import FIXED, PoolSpec
from nova_gpu.model.request import is_harvest
from nova_gpu.policy import timetable


def create(broker: Broker, caller: Caller, settings: Mapping[str, Any]) -> str:
    if "network" not in settings and len(broker.networks) == 1:
        settings = {**settings, "network": next(iter(broker.networks))}
    if "network" not in settings:
        raise UsageError(f"give the pool a network: one of {_served(broker)}")
    spec = PoolSpec(**_resolved(broker, settings))
    windows = _check(broker, spec)
    pool = Pool(name=spec.name, settings=dataclasses.asdict(spec), windows=windows)
    try:
        with broker.db.transaction() as session:
            session.add(pool)
            broker.db.record(session, spec.name, "create-pool", spec.name, "", caller.user_name)
    except db_errors.DBDuplicateEntry:
        raise Refusal(409, "name-taken", f"there is already a pool {spec.name}") from None
    return pool.id


def update(broker: Broker, caller: Caller, pool: Pool, settings: Mapping[str, Any]) -> None:
    """Spares that were built otherwise are then replaced. Desktops in use stay as they are."""
    changes = {k: v for k, v in _resolved(broker, settings).items() if pool.settings.get(k) != v}
    for name in changes.keys() & set(FIXED):
        raise UsageError(f"a pool's {name} cannot change; create another pool")
    windows = _check(broker, dataclasses.replace(pool.spec, **changes), changes)
    with locked(broker.db, pool.id) as roster:
        roster.pool.settings = {**roster.pool.settings, **changes}
        roster.pool.windows = roster.pool.windows if windows is None else windows
        roster.pool.failures, roster.pool.retry_at = 0, 0
        roster.record("change-pool", pool.name, ", ".join(sorted(changes)), caller.user_name)


def close(broker: Broker, caller: Caller, pool: Pool, force: bool) -> None:
    """The pool goes once its servers have."""
    with locked(broker.db, pool.id) as roster:
        users = [lease for lease in roster.leases if lease.server is not None]
        if users and not force:
            raise Refusal(
                409,
                "pool-in-use",
                f"{len(users)} desktop(s) of {pool.name} have a user; with force they are warned, "
                "and then the desktops are destroyed",
            )
        roster.pool.closing = True
        for lease in roster.queue():
            if lease.server is None:
                roster.end(lease, "pool-closed")
        roster.record("close-pool", pool.name, f"{len(users)} in use", caller.user_name)


def user_data(broker: Broker, spec: PoolSpec, windows: bool, password: str) -> bytes:
    software = broker.software
    if spec.cuda:
        software = dataclasses.replace(software, cuda=spec.cuda, cuda_libraries=spec.cuda_libraries)
    display = Display(Protocol(spec.protocol))
    return guest.user_data(display, password, software, spec.cloud_init.encode(), windows)


def _resolved(broker: Broker, settings: Mapping[str, Any]) -> dict[str, Any]:
    found = dict(settings)
    if "project" in found:
        found["project"] = broker.keystone.project_id(found["project"])
    if "entitled_projects" in found:
        found["entitled_projects"] = list(
            map(broker.keystone.project_id, found["entitled_projects"])
        )
    if "flavor" in found:
        flavor = broker.nova.flavor(found["flavor"])
        if is_harvest(flavor.extra_specs):
            raise UsageError(f"{found['flavor']} is a harvest flavor, which is not for desktops")
        found["flavor"] = flavor.id
    if "image" in found:
        found["image"] = broker.nova.image(found["image"])[0]
    return found


def _check(broker: Broker, spec: PoolSpec, changes: Mapping[str, Any] | None = None) -> bool | None:
    """Return whether the image is Windows, or None if the changes left that alone."""

    def changed(*names: str) -> bool:
        return changes is None or not changes.keys().isdisjoint(names)

    try:
        zoneinfo.ZoneInfo(spec.time_zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(f"{spec.time_zone!r} is not a time zone such as Europe/Oslo") from None
    for line in spec.timetable:
        timetable.parse_entry(line)
    if 0 < spec.idle_minutes <= spec.warning_minutes:
        raise UsageError("idle_minutes must be more than warning_minutes, or 0 for never")
    if spec.project in spec.entitled_projects:
        raise UsageError(
            "the pool's own project cannot be entitled: its members could read and open every "
            "desktop through Nova; give the pool a project in which users have no role"
        )
    if changed("network") and not (
        spec.network in broker.networks and broker.neutron.is_usable(spec.network)
    ):
        raise UsageError(
            f"the network must exist, have port security, and be one of {_served(broker)}"
        )
    if changed("flavor", "maximum"):
        _check_quota(broker, spec)
    if not changed("image", "protocol", "cloud_init", "cuda"):
        return None
    windows = broker.nova.image(spec.image)[1]
    try:
        user_data(broker, spec, windows, guest.new_password(Protocol(spec.protocol)))
    except ConfigError as error:
        raise UsageError(str(error)) from error
    return windows


def _served(broker: Broker) -> str:
    return f"the UUIDs in [gpu_broker] networks ({', '.join(broker.networks) or 'there are none'})"


def _check_quota(broker: Broker, spec: PoolSpec) -> None:
    with broker.db.transaction() as session:
        others = [pool.spec for pool in session.scalars(select(Pool).where(Pool.name != spec.name))]
    needed: Counter[str] = Counter()
    for each in (spec, *(other for other in others if other.project == spec.project)):
        with contextlib.suppress(UsageError):  # Another pool's flavor may be gone.
            flavor, count = broker.nova.flavor(each.flavor), each.maximum
            needed.update(instances=count, cores=flavor.vcpus * count, ram=flavor.ram * count)
    quota = broker.nova.quota(spec.project)
    short = [f"{name} {quota[name]} of {n}" for name, n in needed.items() if 0 <= quota[name] < n]
    if short:
        raise Refusal(
            409,
            "over-quota",
            f"the project's quota does not hold its pools' maximums ({', '.join(short)}); "
            "raise it, or lower the maximum",
        )
