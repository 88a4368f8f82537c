"""The scheduler filter, which picks the card."""

from __future__ import annotations

import functools
import logging
import time
from collections import Counter
from typing import Any, Callable, Iterable, Sequence

from nova.scheduler import filters, utils

from nova_gpu import options
from nova_gpu.model.card import Hypervisor
from nova_gpu.model.request import Policy, is_harvest, valid_constraints
from nova_gpu.placement import client
from nova_gpu.placement.snapshot import Snapshot, SnapshotReader
from nova_gpu.scheduler import settings
from nova_gpu.scheduler.allocations import RequestAllocations
from nova_gpu.scheduler.cache import CachedSnapshot, SnapshotCache
from nova_gpu.scheduler.choice import NEUTRAL, Choice, origins
from nova_gpu.scheduler.floors import is_reserved
from nova_gpu.scheduler.indexed import DemandTracker
from nova_gpu.scheduler.non_gpu import NonGpuRanker
from nova_gpu.scheduler.plan import HostPlan
from nova_gpu.scheduler.rate_limited_log import RateLimitedLog
from nova_gpu.scheduler.remotefx import VideoMemory
from nova_gpu.scheduler.request import GpuRequest, read_request

LOG = logging.getLogger(__name__)

# A request gets this many tries at a claim; where there are fewer hosts, spare cards make it up.
# In a burst, which no worker can foresee, others take scores of cards while it works down its list.
TRIES = 256

# The debug log gives the costs of this many of the best hosts.
_HOSTS_LOGGED = 3
_HYPERVISORS = {"qemu": Hypervisor.KVM, **{kind.value: kind for kind in Hypervisor}}
_AS_LAST_KNOWN = "cards are ruled out by what was last known of them, and Nova picks among the rest"


class GpuFilter(filters.BaseHostFilter):
    """Drops unfit cards and puts the best first. Enable it ahead of the PCI and NUMA filters."""

    RUN_ON_REBUILD = False

    def __init__(self, read: Callable[[], Snapshot] | None = None) -> None:
        options.check(settings.CONF, options.SCHEDULER_GROUP)
        self._notices = RateLimitedLog()
        self._video_memory = VideoMemory()
        conf = settings.current()
        self._tracker = DemandTracker(Policy(conf.policy))
        source = read or _PlacementSource().read
        self._cache = SnapshotCache(source, self._tracker.digest, conf.snapshot_interval)

    def host_passes(self, host_state: Any, spec_obj: Any) -> bool:
        return bool(self.filter_all([host_state], spec_obj))

    def filter_all(self, filter_obj_list: Iterable[Any], spec_obj: Any) -> list[Any]:
        states = origins(list(filter_obj_list))
        try:
            if utils.request_is_rebuild(spec_obj):
                return states
            chosen = self._filter(states, spec_obj)
        except Exception as error:
            self._notices.warn(f"GpuFilter failed with {error!r}; {_AS_LAST_KNOWN}", trace=True)
            chosen = self._as_last_known(states, spec_obj)
        return states if settings.current().shadow else chosen

    def _as_last_known(self, states: list[Any], spec: Any) -> list[Any]:
        """Return the hosts and cards that are not ruled out, unranked.

        A host for which even this fails is left to the requests that have no `gpu:` limits.
        """
        try:
            request = self._read(spec)
            states = self._eligible(states, request)
            if not request.wants_device:
                return self._unreserved(states, request, self._cache.get(0))
            reading = self._reading_for_harvest() if request.is_harvest else self._cache.get(0)
            allocations = self._allocations(request, reading)
        except Exception:
            return [] if _has_limits(spec) else states
        passed = []
        for state in states:
            try:
                view = reading.snapshot.views.get(state.uuid)
                choice = HostPlan(state, view, False, request, allocations).best()
            except Exception:
                choice = None if _has_limits(spec) else state
            passed += [] if choice is None else [choice]
        return passed

    def _read(self, spec: Any) -> GpuRequest:
        return read_request(spec, Policy(settings.current().policy), self._notices.warn)

    def _eligible(self, states: list[Any], request: GpuRequest) -> list[Any]:
        """Return the hosts that remain before any card is looked at."""
        if request.lacks_its_gpu:
            LOG.info("GpuFilter finds no host for a flavor that has gpu: specs and asks for no GPU")
            return []
        if wanted := request.constraints.hypervisors:
            states = [s for s in states if _hypervisor(s.hypervisor_type) in wanted]
        if request.remotefx is not None:
            # Any other would ignore the specs, and boot the server without a GPU.
            states = [s for s in states if _hypervisor(s.hypervisor_type) is Hypervisor.HYPERV]
        return states

    def _filter(self, states: list[Any], spec: Any) -> list[Any]:
        request = self._read(spec)
        states = self._eligible(states, request)
        if not states:
            return states
        if not request.wants_device:
            return self._lend(states, request)
        plans = self._plans(states, spec, request)
        passed = [(plan, choice) for plan in plans if (choice := plan.best()) is not None]
        self._report(plans, passed)
        if not passed:
            plans[0].abandon(_servers_in(spec))
        choices = [choice for _, choice in passed]
        if len(choices) < TRIES:
            for plan, best in sorted(passed, key=lambda pair: pair[1].rank):
                if len(choices) < TRIES:
                    choices += plan.alternates(best, TRIES - len(choices))
        return choices

    def _lend(self, states: list[Any], request: GpuRequest) -> list[Any]:
        """Rank the GPU hosts for a server without a GPU. Trouble is left for others to report."""
        conf = settings.current()
        reading = self._cache.get(0 if conf.shadow else conf.snapshot_wait)
        views, states = reading.snapshot.views, self._unreserved(states, request, reading)
        if not (views and states) or reading.age_s > conf.snapshot_max_age:
            return states
        ranker = NonGpuRanker(request, self._allocations(request, reading), views)
        oldest_beat = time.time() - conf.agent_timeout
        surplus_only = conf.lend_surplus_only
        passed = []
        for state in states:
            view = views.get(state.uuid)
            if view is None or view.host.heartbeat < oldest_beat:
                passed.append(state)
                continue
            choice = ranker.choice(state, view)
            if choice.rank == NEUTRAL or not surplus_only:
                passed.append(choice)
        if not passed:
            LOG.info(
                "GpuFilter %s every host; free GPUs need its CPUs and RAM (lend_surplus_only)",
                "would refuse" if conf.shadow else "refused",
            )
        return passed

    def _unreserved(
        self, states: list[Any], request: GpuRequest, reading: CachedSnapshot
    ) -> list[Any]:
        """Drop the hosts whose CPUs, RAM or disk are reserved, from a request without a GPU."""
        snapshot = reading.snapshot
        if not snapshot.floors:
            return states
        allocations = self._allocations(request, reading)
        kept = {
            uuid
            for uuid in snapshot.floors
            if is_reserved(snapshot.hosts[uuid], request, (), allocations)
        }
        return [state for state in states if state.uuid not in kept]

    def _plans(self, states: Sequence[Any], spec: Any, request: GpuRequest) -> list[HostPlan]:
        """Return each host's plan. It is kept on the host's state, which lasts for one request."""
        new = [state for state in states if not hasattr(state, "nova_gpu_plan")]
        if new:
            # Only counts can fill a multi-create, or tell that a XenServer host is full.
            types = map(_hypervisor, {state.hypervisor_type for state in new})
            fresh = _servers_in(spec) > 1 or Hypervisor.XENSERVER in types
            # An older reading may still count the server itself, on the card that it has left.
            fresh = fresh or request.has_run_before
            reading = self._reading_for_harvest() if request.is_harvest else self._reading(fresh)
            # Near a floor, what other workers have claimed since the last reading matters.
            if not reading.is_fresh and any(s.uuid in reading.snapshot.floors for s in new):
                reading = self._reading(fresh=True)
            indexed, allocations = reading.snapshot, self._allocations(request, reading)
            oldest_beat = time.time() - settings.current().agent_timeout
            for state in new:
                view = indexed.views.get(state.uuid)
                trusted = allocations.is_current and self._has_agent(state, indexed, oldest_beat)
                state.nova_gpu_plan = HostPlan(state, view, trusted, request, allocations)
        return [state.nova_gpu_plan for state in states]

    def _allocations(self, request: GpuRequest, reading: CachedSnapshot) -> RequestAllocations:
        return RequestAllocations(
            request, reading, self._cache.record_claim, self._tracker, self._video_memory
        )

    def _reading_for_harvest(self) -> CachedSnapshot:
        """Return a snapshot that is newer than the request, if one comes in time.

        A hold is published before its slot is freed, so only a reading that began after Nova got
        its candidates is sure to have it. That may be the one after a reading that is under way.
        """
        reading = self._reading(fresh=True, extra_wait_s=self._cache.patience_s)
        if not reading.is_fresh and not settings.current().shadow:
            self._notices.warn("Harvest servers are refused until Placement can be read again")
        return reading

    def _reading(self, fresh: bool, extra_wait_s: float = 0) -> CachedSnapshot:
        conf = settings.current()
        wait_s = 0 if conf.shadow else conf.snapshot_wait + extra_wait_s
        reading = self._cache.get(wait_s, fresh=fresh)
        if reading.age_s > conf.snapshot_max_age:
            cause = reading.failure or "it has not answered yet"
            self._notices.warn(f"No recent snapshot of Placement ({cause}); {_AS_LAST_KNOWN}")
        return reading

    def _has_agent(self, state: Any, snapshot: Snapshot, oldest_beat: float) -> bool:
        host = snapshot.hosts.get(state.uuid)
        if host is not None and host.heartbeat >= oldest_beat:
            return True
        if state.nodename in snapshot.unreadable:
            cause = snapshot.unreadable[state.nodename]
            self._notices.warn(f"Cannot read {state.nodename}: {cause}; upgrade the scheduler")
        elif host is not None:
            self._notices.warn(f"The GPU agent of {host.name} is silent; there, {_AS_LAST_KNOWN}")
        elif not snapshot.hosts:
            self._notices.warn("No GPU agent has reported, so no host meets a gpu: spec for a card")
        return False

    def _report(self, plans: Sequence[HostPlan], passed: Sequence[tuple[HostPlan, Choice]]) -> None:
        shadow = settings.current().shadow
        if LOG.isEnabledFor(logging.DEBUG):
            for plan, choice in sorted(passed, key=lambda pair: pair[1].rank)[:_HOSTS_LOGGED]:
                plan.log_costs(choice)
        if not passed:
            reasons = Counter(reason for plan in plans for reason in plan.refusals.values())
            LOG.info(
                "GpuFilter %s every host; cards by reason: %s",
                "would refuse" if shadow else "refused",
                ", ".join(f"{reason} {count}" for reason, count in reasons.most_common()),
            )
        elif shadow:
            plan, choice = min(passed, key=lambda pair: pair[1].rank)
            plan.learn_from(choice)
            LOG.info("GpuFilter would choose %s", plan.describe(choice))


def _servers_in(spec: Any) -> int:
    return int(spec.num_instances) if "num_instances" in spec else 1


def _has_limits(spec: Any) -> bool:
    """Return whether the flavor has a `gpu:` spec that can rule a host out."""
    specs = spec.flavor.extra_specs
    wanted = valid_constraints(specs, lambda _: None)
    return wanted.limits_cards or bool(wanted.hypervisors) or is_harvest(specs)


def _hypervisor(novas_name: object) -> Hypervisor | None:
    return _HYPERVISORS.get(str(novas_name).lower())


class _PlacementSource:
    """Reads Placement. It connects at the first reading, so workers never share a connection."""

    @functools.cached_property
    def _reader(self) -> SnapshotReader:
        return SnapshotReader(client.from_conf(settings.CONF))

    def read(self) -> Snapshot:
        return self._reader.read()
