"""Create, change and close pools."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from typing import Any, Mapping, Sequence

import zoneinfo
from oslo_db import exception as db_errors
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from nova_gpu.broker.classes import repeats
from nova_gpu.broker.db.booking_tables import Booking
from nova_gpu.broker.db.tables import Pool, Stage
from nova_gpu.broker.identity import Caller
from nova_gpu.broker.pools import deletion, hooks, sizing
from nova_gpu.broker.pools.state import NOT_IN_USE, lock_pool
from nova_gpu.broker.service import Broker
from nova_gpu.display import guest
from nova_gpu.display.metadata import Display
from nova_gpu.errors import ApiError, ConfigError, UsageError
from nova_gpu.model.protocols import Protocol
from nova_gpu.model.request import discards_ephemeral, is_harvest
from nova_gpu.planner import booked, timetable
from nova_gpu.planner.pool_spec import FIXED, PoolSpec


def create(
    broker: Broker,
    caller: Caller,
    settings: Mapping[str, Any],
    dry_run: bool = False,
    planned: Sequence[PoolSpec] = (),
) -> str:
    """Return its ID. The quota is checked with the `planned` pools in place of those so named."""
    if "network" not in settings and len(broker.networks) == 1:
        settings = {**settings, "network": next(iter(broker.networks))}
    if "network" not in settings:
        raise UsageError(f"give the pool a network: one of {_served(broker)}")
    spec = PoolSpec(**resolved(broker, settings))
    windows = _check(broker, spec)
    check_quota(broker, spec, planned)
    try:
        with broker.db.transaction() as session:
            pool = _stand_in(session, spec) or Pool(name=spec.name)
            if dry_run:
                return ""
            pool.settings, pool.windows = spec.settings, bool(windows)
            pool.recovered, pool.counted_at = False, broker.db.clock()
            session.add(pool)
            broker.db.record(session, spec.name, "create-pool", spec.name, "", caller.user_name)
    except db_errors.DBDuplicateEntry:
        raise ApiError(409, "name-taken", f"there is already a pool {spec.name}") from None
    return pool.id


def _stand_in(session: Session, spec: PoolSpec) -> Pool | None:
    """Return the recovered pool that these settings complete."""
    wanted = select(Pool).where(Pool.name == spec.name, Pool.recovered, ~Pool.closing)
    pool = session.scalar(wanted.with_for_update())
    if pool is not None and (pool.spec.project, pool.spec.kind) != (spec.project, spec.kind):
        raise ApiError(
            409,
            "name-taken",
            f"Nova has {pool.spec.kind} desktops of a pool {spec.name} in project "
            f"{pool.spec.project}; give that kind and project, or another name",
        )
    return pool


def update(
    broker: Broker,
    caller: Caller,
    pool: Pool,
    settings: Mapping[str, Any],
    dry_run: bool = False,
    planned: Sequence[PoolSpec] = (),
) -> None:
    """Spares that were built otherwise are then replaced. Desktops in use stay as they are."""
    check_open(pool)
    settings = _with_lines(pool.spec.timetable, settings)
    present = {**pool.spec.settings, **pool.settings}
    given = resolved(broker, settings, pool.spec.owners)
    changes = {name: value for name, value in given.items() if present[name] != value}
    for name in changes.keys() & set(FIXED):
        raise UsageError(f"a pool's {name} cannot change; create another pool")
    spec = dataclasses.replace(pool.spec, **changes)
    windows = _check(broker, spec, changes)
    if changes.keys() & {"flavor", "boot_volume_gb"} or spec.maximum > pool.spec.maximum:
        check_quota(broker, spec, planned)
    with lock_pool(broker.db, pool.id) as state:
        check_open(state.pool)
        if "timetable" in changes and state.spec.timetable != pool.spec.timetable:
            raise ApiError(409, "conflict", "its timetable has just been changed; try again")
        if changes.keys() & {"timetable", "time_zone", "maximum"}:
            _check_bookings(dataclasses.replace(state.spec, **changes), state.now)
        if dry_run:
            return
        state.pool.settings = {**state.pool.settings, **changes}
        state.pool.windows = state.pool.windows if windows is None else windows
        if changes.get("keep_days", 0) > state.spec.keep_days:
            new_date = state.now + changes["keep_days"] * 86400
            for server in (lease.server for lease in state.leases if lease.server):
                if server.delete_at is not None and server.delete_at < new_date:
                    server.clear_date()
        state.pool.failures, state.pool.retry_at = 0, 0
        state.record("change-pool", pool.name, ", ".join(sorted(changes)), caller.user_name)


def check_open(pool: Pool) -> None:
    """Refuse to change a pool that is closing, or whose settings are lost."""
    if pool.closing:
        raise ApiError(
            409,
            "pool-closed",
            f"{pool.name} is closing; an operator can undo that with `pool reopen`",
        )
    if pool.recovered:
        raise UsageError(f"the settings of {pool.name} were lost; give them with `pool create`")


def reopen(broker: Broker, caller: Caller, pool: Pool) -> None:
    """Loans start anew, and desktops lose the dates that the closing gave them."""
    with lock_pool(broker.db, pool.id) as state:
        if not state.pool.closing:
            raise ApiError(409, "not-closing", f"{pool.name} is open")
        state.pool.closing, loan_s = False, state.spec.loan_minutes * 60
        for lease in state.leases:
            if lease.server is not None and lease.server.stage != Stage.DELETING:
                is_lent = loan_s and lease.server.stage not in NOT_IN_USE
                lease.ends_at, lease.extensions = state.now + loan_s if is_lent else None, 0
                lease.warned_at = lease.warned_of = None
                lease.server.clear_date()
        state.record("reopen-pool", pool.name, "", caller.user_name)


def close(broker: Broker, caller: Caller, pool: Pool, force: bool) -> None:
    """The pool goes once its servers have, and its bookings with it."""
    with lock_pool(broker.db, pool.id) as state:
        users = [lease for lease in state.leases if lease.server is not None]
        if users and not force:
            raise ApiError(
                409,
                "pool-in-use",
                f"{len(users)} desktop(s) of {pool.name} have a user; with force they are warned, "
                f"put to sleep, and destroyed after {state.spec.keep_days} days of it",
            )
        coming = select(func.count()).where(Booking.pool_id == pool.id, Booking.ends_at > state.now)
        if not force and (count := state.session.scalar(coming)):
            raise ApiError(
                409,
                "pool-booked",
                f"{pool.name} has {count} booking(s) to come; cancel them, or with force they go "
                "with the pool",
            )
        for lease in users if not state.pool.closing else ():
            lease.ends_at = None  # Their loans end now.
        state.pool.closing = True
        for lease in users:
            if lease.server is not None and lease.server.stage == Stage.ASSIGNING:
                deletion.discard(state, lease.server, "the pool is closing")
        for lease in state.queue():
            if lease.server is None:
                state.end(lease, "pool-closed")
        state.record("close-pool", pool.name, f"{len(users)} in use", caller.user_name)


def user_data(broker: Broker, spec: PoolSpec, windows: bool, password: str) -> bytes:
    software = broker.software
    if spec.cuda:
        software = dataclasses.replace(software, cuda=spec.cuda, cuda_libraries=spec.cuda_libraries)
    display = Display(Protocol(spec.protocol))
    own, hook = spec.cloud_init.encode(), hooks.of(broker, spec)
    return guest.user_data(display, password, software, own, windows, hook)


def _with_lines(lines: Sequence[str], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with a whole timetable in place of the lines to add and to remove."""
    found = dict(settings)
    added, removed = found.pop("add_timetable", ()), found.pop("remove_timetable", ())
    if added or removed:
        lines, meaning = found.get("timetable", lines), timetable.parse_entry
        for line in removed:
            if meaning(line) not in map(meaning, lines):
                raise UsageError(f"the timetable has no line {line!r}; `pool show` lists them")
        gone = set(map(meaning, removed))
        kept = [line for line in lines if meaning(line) not in gone]
        present = set(map(meaning, kept))
        found["timetable"] = kept + [line for line in added if meaning(line) not in present]
        if len(found["timetable"]) > timetable.MOST_LINES:
            raise UsageError(f"a timetable may have {timetable.MOST_LINES} lines at most")
    return found


def _check_bookings(spec: PoolSpec, now: float) -> None:
    wanted, zone = sizing.timetable_of(spec), zoneinfo.ZoneInfo(spec.time_zone)
    for first, last, _ in booked.from_text(spec.booked).between(now, float("inf")):
        if 0 < spec.maximum < (seats := wanted(first, last - first).seats):
            when = repeats.local(first, zone)
            raise UsageError(
                f"with its bookings the pool needs {seats} desktops on {when}, "
                f"but its maximum is {spec.maximum}; change those bookings first"
            )


def resolved(
    broker: Broker, settings: Mapping[str, Any], owners: Sequence[str] = ()
) -> dict[str, Any]:
    found = dict(settings)
    if "project" in found:
        found["project"] = broker.keystone.project_id(found["project"])
    if "entitled_projects" in found:
        found["entitled_projects"] = list(
            map(broker.keystone.project_id, found["entitled_projects"])
        )
    if "owners" in found:
        # One whose user has since been deleted must not stop every other change.
        ids = (n if n in owners else broker.keystone.user_id(n) for n in found["owners"])
        found["owners"] = list(dict.fromkeys(ids))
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
    if changed("project") and (users := broker.keystone.users_of(spec.project)):
        raise UsageError(
            f"{', '.join(users[:5])} could read, open and delete every desktop through Nova; give "
            "the pool a project in which only the broker and administrators have a role"
        )
    if changed("flavor", "discard_ephemeral"):
        _check_disks(broker, spec)
    if changed("timetable", "spares", "maximum", "flavor"):
        _check_numbers(broker, spec)
    if changed("network") and not (
        spec.network in broker.networks and broker.neutron.is_usable(spec.network)
    ):
        raise UsageError(
            f"the network must exist, have port security, and be one of {_served(broker)}"
        )
    network = broker.networks.get(spec.network)
    if changed("network", "protocol") and network and not network.paths(Protocol(spec.protocol)):
        raise UsageError(
            f"{spec.protocol} desktops need guacd; run one, and set guacd_cidrs in "
            f"[gpu_network_{network.name}]"
        )
    if names := list(filter(changed, ("flavor", "image", "network", "security_groups"))):
        broker.nova.check_usable(spec, names)
    is_hooked_anew = changed("handover_hook") or (spec.handover_hook and changed("network"))
    if not (is_hooked_anew or changed("image", "protocol", "cloud_init", "cuda")):
        return None
    windows = broker.nova.image(spec.image)[1]
    try:
        user_data(broker, spec, windows, guest.new_password(Protocol(spec.protocol)))
    except ConfigError as error:
        raise UsageError(str(error)) from error
    return windows


def _served(broker: Broker) -> str:
    return f"the UUIDs in [gpu_broker] networks ({', '.join(broker.networks) or 'there are none'})"


def _check_disks(broker: Broker, spec: PoolSpec) -> None:
    flavor = broker.nova.flavor(spec.flavor)
    given_up = spec.discard_ephemeral or discards_ephemeral(flavor.extra_specs)
    if flavor.ephemeral and not given_up:
        raise UsageError(
            "the flavor has an ephemeral disk, which Nova wipes whenever a desktop sleeps; choose "
            "another flavor, or give that disk up with discard_ephemeral"
        )


def _check_numbers(broker: Broker, spec: PoolSpec) -> None:
    """A maximum of 0 is how an operator stops a pool for a while."""
    if spec.maximum == 0:
        return
    limits = [(spec.maximum, f"the pool's maximum is {spec.maximum}")]
    most = broker.supply.most_desktops(spec) if spec.timetable or spec.spares > 1 else None
    if most is not None:
        limits.append((most, f"the whole cloud has room for {most} of this flavor"))
    for count, limit in limits:
        timetable.check_fits(spec.timetable, count, limit)
        if spec.spares > count:
            raise UsageError(f"spares is {spec.spares}, but {limit}")


def check_quota(broker: Broker, spec: PoolSpec, planned: Sequence[PoolSpec] = ()) -> None:
    is_other = (Pool.name != spec.name) & ~Pool.recovered
    with broker.db.transaction() as session:
        others = [pool.spec for pool in session.scalars(select(Pool).where(is_other))]
    others = list(
        {each.name: each for each in (*others, *planned) if each.name != spec.name}.values()
    )
    needed: Counter[str] = Counter()
    for each in (spec, *(other for other in others if other.project == spec.project)):
        with contextlib.suppress(UsageError):  # Another pool's flavor may be gone.
            flavor, count = broker.nova.flavor(each.flavor), each.maximum
            needed.update(instances=count, cores=flavor.vcpus * count, ram=flavor.ram * count)
            needed.update(port=count)
            if each.boot_volume_gb:
                needed.update(volumes=count, gigabytes=each.boot_volume_gb * count)
    quota = broker.nova.quota(spec.project, needed)
    short = [f"{name} {quota[name]} of {n}" for name, n in needed.items() if 0 <= quota[name] < n]
    if short:
        raise ApiError(
            409,
            "over-quota",
            f"the project's quota does not hold its pools' maximums ({', '.join(short)}); "
            "raise it, or lower the maximum",
        )
