"""Work out the steps that take a cloud's present flavors to the designed ones."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace
from typing import AbstractSet, Iterator, Mapping, Sequence

from nova_gpu.capacity import card_match, fitting
from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.capacity.refusals import why_refused
from nova_gpu.errors import ExtraSpecError
from nova_gpu.model.cloud import GpuHost, State
from nova_gpu.model.flavor import Access, Flavor
from nova_gpu.model.request import SHARES_SPEC, valid_constraints
from nova_gpu.model.resource_names import MDEV_CLASS
from nova_gpu.operations import flavor_twins
from nova_gpu.operations.flavor_design import DEFAULT_DISK_GB, handles_of
from nova_gpu.operations.flavor_pinning import HUGE_PAGES, NODES_SPEC, PAGES_SPEC


@dataclass(frozen=True)
class SyncOptions:
    """The options of a sync.

    `public` is True to open new flavors that have no other to go by, and False to open none.
    """

    disk_gb: int = DEFAULT_DISK_GB
    public: bool | None = None
    replace: bool = False
    prune: bool = False
    harvest: bool = True
    desktop_shares: int | None = None
    harvest_shares: int | None = None
    remove_shares: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class FlavorStep:
    """What a sync does to a flavor: create, update, replace, delete, keep or skip.

    `flavor` is as it will be, and `present` as it is.
    """

    action: str
    flavor: Flavor
    reason: str = ""
    present: Flavor | None = None


@dataclass(frozen=True)
class FlavorPlanner:
    """The planner of one sync.

    `present` has the cloud's flavors by name, and `ours` names those that a sync made.
    `begun_private` names those that a sync left unfinished, and meant to be private.
    """

    present: Mapping[str, Flavor]
    ours: AbstractSet[str]
    begun_private: AbstractSet[str]
    hosts: Sequence[GpuHost]
    has_broker: bool
    options: SyncOptions

    def steps(self, designed: Sequence[Flavor]) -> list[FlavorStep]:
        """Return a step for each flavor that is designed or ours, with the twins last."""
        steps = {flavor.name: self._designed(flavor) for flavor in designed}
        one_slot = [flavor.name for flavor in designed if _slots(flavor) == 1]
        for name in sorted(self.ours - steps.keys()):
            if flavor_twins.original_name(name) is None:
                steps[name] = self._unwanted(self.present[name], "no card offers it")
        return [*steps.values(), *self._twins(steps, one_slot)]

    def _designed(self, designed: Flavor) -> FlavorStep:
        present = self.present.get(designed.name)
        shares = self.options.desktop_shares if _slots(designed) == 1 else None
        if present is None:
            return self._created(replace(designed, access=self._new_access(designed)), shares)
        if designed.name not in self.ours:
            return _skipped(present)
        layout = {k: v for k, v in designed.extra_specs.items() if k in (NODES_SPEC, PAGES_SPEC)}
        rest = {k: v for k, v in designed.extra_specs.items() if k not in layout}
        flavor, reasons = self._mended(present, replace(designed, extra_specs=rest))
        # A layout waits for --replace too, since Nova refuses an image that has one of its own.
        remade = self._remade(flavor, designed, layout)
        changes = _changes(flavor.extra_specs, remade.extra_specs)
        if self.options.replace:
            return self._settled(remade, shares, *reasons, *(f"this {each}" for each in changes))
        if flavor.size != designed.size:
            changes.insert(0, f"makes it {designed.size}")
        return self._settled(flavor, shares, *reasons, *(f"--replace {each}" for each in changes))

    def _remade(self, flavor: Flavor, designed: Flavor, layout: Mapping[str, str]) -> Flavor:
        """Return the flavor with the designed size and `layout`.

        Its own NUMA specs stay unless Nova refuses them, or fewer pinned servers fit with them. So
        does the one page size that a sync writes, and any other stays in every case.
        """
        specs = flavor.extra_specs
        nodes = {key for key in specs if key.startswith("hw:numa_")}
        pages = {PAGES_SPEC} if specs.get(PAGES_SPEC) == HUGE_PAGES else set()
        kept = (
            {k: v for k, v in specs.items() if k not in out}
            for out in (set(), nodes, pages, nodes | pages)
        )
        choices = [replace(flavor, size=designed.size, extra_specs={**layout, **k}) for k in kept]
        hosts = self.hosts if "hw:cpu_policy" in designed.extra_specs and (nodes or pages) else ()
        return max(choices, key=lambda each: (not why_refused(each), _servers(each, hosts)))

    def _mended(self, present: Flavor, designed: Flavor) -> tuple[Flavor, list[str]]:
        """Return a flavor of ours with the specs that it lacks, and what is left undone."""
        specs, (handle,) = present.extra_specs, handles_of(designed.extra_specs)
        if handle in handles_of(specs):
            missing = {k: v for k, v in designed.extra_specs.items() if not wants_of({k: v})}
            return replace(present, extra_specs={**missing, **specs}), []
        wants = wants_of(specs)
        # An agent reports one alias of a card, so another alias may well reach it too.
        if any(want.by_alias for want in wants) and not self.options.replace:
            return present, [f"--replace makes it ask for {handle}"]
        kept = {k: v for k, v in specs.items() if not _asks_for_gpus(k, v, alone=len(wants) == 1)}
        access = functools.reduce(operator.and_, self._peers_access(designed), present.access)
        return replace(present, extra_specs={**kept, **designed.extra_specs}, access=access), []

    def _new_access(self, flavor: Flavor) -> Access:
        """Return the access of those who may use every other flavor for the same cards."""
        peers = self._peers_access(flavor) or [Access(public=bool(self.options.public))]
        return functools.reduce(operator.and_, peers)

    def _created(self, flavor: Flavor, shares: int | None) -> FlavorStep:
        if self.options.public is False or flavor.name in self.begun_private:
            flavor = replace(flavor, access=Access(projects=flavor.access.projects))
        return self._settled(flavor, shares)

    def _peers_access(self, flavor: Flavor) -> list[Access]:
        """Return the access of the flavors for the same cards, but for our twins, which may lag."""
        return [
            other.access
            for name, other in self.present.items()
            if handles_of(other.extra_specs) & handles_of(flavor.extra_specs)
            and not (name in self.ours and flavor_twins.original_name(name) in self.present)
        ]

    def _twins(
        self, steps: Mapping[str, FlavorStep], one_slot: Sequence[str]
    ) -> Iterator[FlavorStep]:
        twinned = {base for name in self.ours if (base := flavor_twins.original_name(name))}
        for base in sorted(twinned.union(one_slot)):
            original = steps[base].flavor if base in steps else self.present.get(base)
            present = self.present.get(base + flavor_twins.SUFFIX)
            why_not = self._why_no_twin(original if base in one_slot else None)
            if base not in twinned:
                if original is None or why_not:
                    continue
                if present is None:
                    yield self._created(
                        flavor_twins.new_twin(original), self.options.harvest_shares
                    )
                else:
                    yield _skipped(present)
            elif present is not None and original is not None and not why_not:
                yield self._twin(present, original)
            elif present is not None:
                # For as long as it is there, it must be no way round its original's limits.
                follows = original is not None and handles_of(original.extra_specs)
                twin = (
                    flavor_twins.following(present, original) if original and follows else present
                )
                yield self._unwanted(twin, why_not)

    def _why_no_twin(self, original: Flavor | None) -> str:
        if not self.options.harvest:
            return "it is for harvesting"
        if not self.has_broker:
            return "the catalogue has no broker to shelve its servers"
        if original is None:
            return "no card offers it"
        if original.name not in self.ours and _slots(original) != 1:
            return "its original is not a flavor of one slot"
        if flavor_twins.loses_disk(original):
            return "shelving would wipe its original's ephemeral disk"
        return ""

    def _twin(self, present: Flavor, original: Flavor) -> FlavorStep:
        twin, reasons = flavor_twins.following(present, original), []
        resized = replace(
            twin, size=original.size, ephemeral_gb=original.ephemeral_gb, swap_mb=original.swap_mb
        )
        if self.options.replace:
            twin = resized
        elif twin != resized:
            reasons.append("--replace gives it its original's size")
        if self.options.public:
            twin = replace(twin, access=original.access)
        elif twin.access != original.access:
            reasons.append("--public makes it public, as its original is")
        return self._settled(twin, self.options.harvest_shares, *reasons)

    def _unwanted(self, flavor: Flavor, reason: str) -> FlavorStep:
        if self.options.prune:
            return FlavorStep("delete", flavor, reason, self.present[flavor.name])
        return self._settled(flavor, None, reason, "--prune deletes it")

    def _settled(self, flavor: Flavor, shares: int | None, *reasons: str) -> FlavorStep:
        """Settle the flavor's CPU shares, and return the step that makes it so."""
        specs, present = dict(flavor.extra_specs), self.present.get(flavor.name)
        if shares:
            specs[SHARES_SPEC] = str(shares)
        elif self.options.remove_shares or (not self.options.harvest and _slots(flavor) == 1):
            specs.pop(SHARES_SPEC, None)
        if SHARES_SPEC in specs and (host := min(self._hosts_failing_shares(flavor), default="")):
            del specs[SHARES_SPEC]
            reasons += (f"it gets no CPU shares, with which it cannot boot on {host}",)
        flavor = replace(flavor, extra_specs=specs)
        if present is None:
            action = "create"
        elif _fixed(present) != _fixed(flavor):
            action = "replace"
            was = "public" if present.access.public else "private"
            reasons += (f"it was {was}, with {present.size}",)
        else:
            action = "keep" if flavor == present else "update"
        return FlavorStep(action, flavor, "; ".join(reasons), present)

    def _hosts_failing_shares(self, flavor: Flavor) -> Iterator[str]:
        wants = wants_of(flavor.extra_specs)
        constraints = valid_constraints(flavor.extra_specs, lambda _: None)
        for host in self.hosts:
            for card in host.cards.values() if host.lacks_cpu_controller else ():
                mended = replace(card, state=State.OK)
                for offer in card.offers:
                    reached = any(want.reaches(card, offer) for want in wants)
                    if reached and not card_match.why_unfit(mended, offer, constraints):
                        yield host.name


def _servers(flavor: Flavor, hosts: Sequence[GpuHost]) -> int:
    """Return how many of its servers the hosts hold when empty and in service."""
    try:
        demand, handles = fitting.demand_of(flavor), fitting.handles_of(hosts)
    except ExtraSpecError:
        return 0
    nodes = (fitting.at_its_best(fitting.Node(host)) for host in hosts)
    return sum(fitting.count_fitting(node, demand, handles).count for node in nodes)


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    given = [f"gives it {key}={value}" for key, value in sorted(new.items() - old.items())]
    return [*given, *(f"takes {key} off it" for key in sorted(old.keys() - new.keys()))]


def _skipped(present: Flavor) -> FlavorStep:
    return FlavorStep("skip", present, "a flavor that nova-gpu did not make has this name", present)


def _slots(flavor: Flavor) -> int:
    return sum(want.slots for want in wants_of(flavor.extra_specs))


def _fixed(flavor: Flavor) -> tuple[object, ...]:
    """Return what Nova cannot change in a flavor."""
    return flavor.size, flavor.ephemeral_gb, flavor.swap_mb, flavor.access.public


def _asks_for_gpus(key: str, value: str, alone: bool) -> bool:
    """Return whether a spec asks for GPUs. A flavor's only request does, whatever its class."""
    return any(
        alone or want.by_alias or want.handle.startswith(("VGPU", MDEV_CLASS))
        for want in wants_of({key: value})
    )
