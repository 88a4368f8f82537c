"""What one request for GPUs can have of one host."""

from __future__ import annotations

import dataclasses
import itertools
import logging
from typing import Any, Iterator, Mapping, Sequence

from nova_gpu.model.card import Hypervisor
from nova_gpu.model.cloud import GpuHost
from nova_gpu.packing import supply
from nova_gpu.packing.costs import Cost, HostScorer
from nova_gpu.packing.sizes import CardAllocation
from nova_gpu.scheduler import hostlevel
from nova_gpu.scheduler.allocations import RequestAllocations, pooled_key
from nova_gpu.scheduler.candidates import Candidate, CardPicker, Option, Pools
from nova_gpu.scheduler.choice import Choice, Rank
from nova_gpu.scheduler.floors import is_reserved
from nova_gpu.scheduler.held import is_held
from nova_gpu.scheduler.indexed import HostView, Outlook
from nova_gpu.scheduler.moves import Move
from nova_gpu.scheduler.request import GpuRequest
from nova_gpu.scheduler.verdict import LEFT_OVER, OTHER_DEVICE, UNKNOWN_CARD, Verdict

LOG = logging.getLogger(__name__)

_UNKNOWN: Rank = (False, Outlook.UNKNOWN)
_NOTHING_TO_SAY = Verdict()


class HostPlan:
    """The choices that one host gives one request.

    Unless the host's facts are `trusted`, they only rule cards out, as last known.
    """

    def __init__(
        self,
        state: Any,
        view: HostView | None,
        trusted: bool,
        request: GpuRequest,
        allocations: RequestAllocations,
    ) -> None:
        self.state = state
        self._host = view.host if view else None
        self._trusted = trusted
        self._request = request
        self._allocations = allocations
        self._candidates = getattr(state, "allocation_candidates", ())
        self._options: Sequence[Option] = ()
        self._verdict = _NOTHING_TO_SAY
        self._picker = None
        self._later: Iterator[CardPicker] | None = None
        self._barred: Mapping[str, str] | None = None
        if view is None:
            self._barred = {state.nodename: UNKNOWN_CARD} if request.is_choosy else None
        elif view.host.left_over:
            self._drop_left_over(view.host)
        if request.is_harvest and not allocations.knows_holds(state.nodename):
            self._barred = {state.nodename: "unknown-holds"}
        # Hyper-V does not attach the device that was claimed, so there a candidate is no choice.
        if view is not None and view.host.hypervisor is not Hypervisor.HYPERV:
            picker = CardPicker(view, request, self._candidates, allocations)
            self._picker = picker if picker.sees_gpus else None
            if self._picker is not None and request.is_move and request.pci:
                self._follow_move(view)

    @property
    def refusals(self) -> Mapping[str, str]:
        known = self._barred or self._verdict.refusals
        return known or (self._picker.refusals() if self._picker else {})

    def best(self) -> Choice | None:
        """Return the best choice for the request's next server, or None if it is refused."""
        self._options = ()
        if self._barred:
            return None
        if self._host is None:
            return Choice(self.state, self._candidates, _UNKNOWN)
        pools = self.state.pci_stats.pools if self.state.pci_stats else ()
        self._verdict = self._judge_unsteered(self._host, pools)
        if self._request.is_harvest and is_held(
            self._host, self._request, pools, self._allocations
        ):
            self._verdict = Verdict(refusals=dict.fromkeys(self._host.cards, "held-for-desktops"))
        elif is_reserved(self._host, self._request, pools, self._allocations):
            self._verdict = Verdict(refusals=dict.fromkeys(self._host.cards, "reserved"))
        if self._verdict.refusals:
            return None
        if self._picker is None:
            return Choice(self.state, self._candidates, self._host_rank(self._host), self._claimed)
        if not self._trusted:
            fit = self._picker.fit()
            return Choice(self.state, fit, _UNKNOWN) if fit else None
        # One vGPU gives later filters no choice, so its other options wait until they are needed.
        only_best = self._request.is_one_vgpu and not self._request.has_topology
        options = self._picker.options(pools, only_best)
        if not options:
            return None
        self._options = () if only_best else options
        candidates = self._picker.for_later_filters(options)
        return self._choice(self._picker, options[0], candidates, alternate=False)

    def _drop_left_over(self, host: GpuHost) -> None:
        """Drop the candidates on left-over providers.

        Before Nova 27 the filter is shown no candidates, and so must refuse the whole host.
        """
        if not self._candidates:
            self._barred = hostlevel.left_over_refusals(host, self._request)
            return
        avoids = host.left_over.keys().isdisjoint
        self._candidates = [each for each in self._candidates if avoids(each["allocations"])]
        if not self._candidates:
            self._barred = {provider.card: LEFT_OVER for provider in host.left_over.values()}

    def _follow_move(self, view: HostView) -> None:
        """Leave the picker only the devices that nova-compute will take."""
        move = Move(self.state, view.host, self._request, self._candidates, self._allocations)
        if move.is_in_placement:
            self._later = (
                CardPicker(view, self._request, turn, self._allocations) for turn in move.turns()
            )
            self._picker = next(self._later, None)
            if self._picker is None:
                self._barred = {self.state.nodename: OTHER_DEVICE}

    def alternates(self, best: Choice, most: int) -> list[Choice]:
        """Return other cards for a lost claim to try, sharing no provider with an earlier try."""
        if self._later is not None:
            # A lost claim means that another server has those devices, and nova-compute's next.
            turns = itertools.takewhile(bool, (picker.fit() for picker in self._later))
            rank = (True, *best.rank[1:])
            return [
                Choice(self.state, f, rank, self._claimed) for f in itertools.islice(turns, most)
            ]
        if not self._allocations.is_current:
            return self._blind_alternates(best)[:most]
        if self._picker is None or not self._trusted:
            return []
        options = self._options or self._picker.options(())
        first = options[0]
        tried = set(self._picker.slots_in(best.allocation_candidates[0]))
        alternates: list[Choice] = []
        for option, candidate in self._picker.equals_of(options):
            if len(alternates) >= most:
                break
            providers = self._picker.slots_in(candidate)
            if option.root_part == first.root_part and providers and tried.isdisjoint(providers):
                tried.update(providers)
                alternates.append(self._choice(self._picker, option, [candidate], alternate=True))
        return alternates

    def _blind_alternates(self, best: Choice) -> list[Choice]:
        """Return the other cards unranked, for when there is no recent snapshot.

        A burst can be what keeps a snapshot from coming, and then needs its tries the most.
        """
        tried: set[str] = set()
        firsts = []
        for candidate in best.allocation_candidates:
            devices = candidate["allocations"].keys() - {self.state.uuid}
            if devices and tried.isdisjoint(devices):
                tried.update(devices)
                firsts.append(candidate)
        return [Choice(self.state, [each], (True, Outlook.UNKNOWN)) for each in firsts[1:]]

    def abandon(self, servers: int) -> None:
        self._allocations.abandon(servers)

    def describe(self, choice: Choice) -> str:
        if self._picker is None or self._host is None:
            return str(self.state.nodename)
        providers = self._picker.slots_in(choice.allocation_candidates[0])
        cards = sorted({self._host.providers[uuid].card for uuid in providers})
        return f"{self.state.nodename}, card {' and '.join(cards) or 'unknown'}"

    def log_costs(self, choice: Choice) -> None:
        """Log at debug level the terms of the host's cost, and of the cost of each of its cards."""
        cost = choice.rank[-1] if isinstance(choice.rank[-1], Cost) else "unknown"
        LOG.debug("GpuFilter cost of %s: %s", self.describe(choice), cost)
        if self._picker is not None and self._trusted:
            for option in self._options or self._picker.options(()):
                cards = " and ".join(option.rating.addresses) or "unknown"
                LOG.debug(
                    "GpuFilter cost within %s of card %s: %s",
                    *(self.state.nodename, cards, option.rating.card_cost),
                )

    def learn_from(self, choice: Choice) -> None:
        take: CardAllocation = self._verdict.take if self._request.remotefx is None else ()
        if self._picker is not None:
            take = self._picker.take_of(choice.allocation_candidates[0])
        self._allocations.learn(take)

    def _judge_unsteered(self, host: GpuHost, pools: Pools) -> Verdict:
        request = self._request
        if request.remotefx is not None:
            memory = self._allocations.video_memory
            judge = memory.judge if self._trusted else memory.judge_as_last_known
            verdict = judge(host, request, request.remotefx)
            if verdict.refusals or not request.pci:
                return verdict
        if self._picker is not None:
            if not request.pci:
                return _NOTHING_TO_SAY
            # What is in Placement is the picker's, but a request may ask for more beside it.
            # On a move nova-compute takes any free PCI device, whichever was allocated.
            pools = [pool for pool in pools if request.is_move or not pool.get("rp_uuid")]
            if not pools:
                return _NOTHING_TO_SAY
            request = dataclasses.replace(request, resources={})
        claimed = {
            name: self._allocations.total(pooled_key(host, name)) for name in request.resources
        }
        verdict = hostlevel.judge(host, request, pools, claimed if self._trusted else None)
        unseen = not (verdict.loads or verdict.refusals or self._picker or request.remotefx)
        if unseen and request.is_choosy:
            return Verdict(refusals={host.name: UNKNOWN_CARD})
        return verdict

    def _host_rank(self, host: GpuHost) -> Rank:
        request, verdict = self._request, self._verdict
        if not self._trusted or not verdict.take:
            return _UNKNOWN
        room = supply.room_of(host, verdict.loads, *self._allocations.cpus_and_ram(host))
        scorer = HostScorer(room, self._allocations.prices)
        cost = scorer.cost(request.policy, verdict.take, request.cpus, request.ram_mb)
        return False, Outlook.FREE, cost

    def _choice(
        self, picker: CardPicker, option: Option, candidates: Sequence[Candidate], alternate: bool
    ) -> Choice:
        outlook = option.rating.outlook
        rank = alternate or outlook is Outlook.PROBABLY_FULL, outlook, picker.cost(option)
        return Choice(self.state, candidates, rank, self._claimed)

    def _claimed(self, choice: Choice) -> None:
        host, request = self._host, self._request
        assert host is not None
        if self._picker is not None:
            slots = self._picker.slots_in(choice.allocation_candidates[0])
        else:
            slots = {pooled_key(host, name): count for name, count in request.resources.items()}
        self._allocations.claim(host, slots)
        self.learn_from(choice)
        if request.remotefx is not None:
            made = self._allocations.video_memory.promise(host, request, request.remotefx)
            self._allocations.promises += made
        LOG.info("GpuFilter chose %s", self.describe(choice))
