"""/v1/capacity: what a member can learn of free GPUs. No answer names a host or a project."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, Sequence

from sqlalchemy import select

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.tables import Batch, Harvested
from nova_gpu.broker.openstack.nova import NovaServer
from nova_gpu.broker.reservations import reading
from nova_gpu.broker.reservations.survey import Survey, flavor_of, ordinary_footprint
from nova_gpu.broker.reservations.waiting import Guesses
from nova_gpu.capacity import fitting, outlook
from nova_gpu.capacity.fitting import FlavorNeeds
from nova_gpu.capacity.outlook import FlavorCapacity
from nova_gpu.errors import ApiError, UsageError
from nova_gpu.model.floors import key_of
from nova_gpu.model.times import timestamp, zoned_seconds
from nova_gpu.planner import room
from nova_gpu.planner.inventory import Footprint
from nova_gpu.planner.jobs import Phase
from nova_gpu.planner.reservations import Bookings

_HOUR_S = 3600
_WAIT = "Wait in line with `nova-gpu queue submit`, or book with `nova-gpu reservation create`."
_CAUSES = {
    fitting.GPUS_IN_USE: "its GPUs are in use",
    fitting.TOO_FEW_GPUS: "too few of the free GPUs are on one host",
    fitting.RESERVED: "the free GPUs are reserved, or kept for the waiting line",
    fitting.HELD: "the free GPUs are kept for desktops",
    fitting.REFUSED: "Nova refuses the flavor, which your operators must correct",
    fitting.NUMA: "the free GPUs lack the CPUs and RAM beside them",
    **dict.fromkeys(fitting.LIMIT_OF_CLASS.values(), "the free GPUs lack CPUs, RAM or disk"),
}


class _Outlook:
    """What the caller's project could start of each GPU flavor that it may use."""

    def __init__(self, call: Call, survey: Survey, more: Sequence[FlavorNeeds] = ()) -> None:
        state, self._inputs, project = survey.state, survey.reading.inputs, call.caller.project_id
        self._stock = survey.reading.stock
        of_gpus = {demand.name for demand in state.demands}
        flavors = (each for each in state.flavors if each.name in of_gpus)
        self.ids = {
            each.name: each.id for each in flavors if call.broker.nova.may_use(each, project)
        }

        def reserved(demand: FlavorNeeds) -> Any:
            key = key_of(project, self.ids.get(demand.name, ""))
            return state.reserved(demand, key, self._inputs.now)

        demands = [*more, *(demand for demand in state.demands if demand.name in self.ids)]
        held = state.held(self._inputs.now)
        self.flavors = room.flavor_capacities(demands, state.nodes, held, reserved)
        self.waiting: Counter[str] = Counter()
        self._slots_ahead: Counter[str] = Counter()
        queued = Harvested.in_line, Harvested.phase == Phase.QUEUED, Batch.id == Harvested.batch_id
        with call.broker.db.reading() as session:
            self._guesses = Guesses(session, self._inputs)
            for flavor_id in session.scalars(select(Batch.flavor_id).where(*queued)):
                footprint = self._inputs.footprint(flavor_id)
                self.waiting[footprint.kind] += 1
                self._slots_ahead[footprint.kind] += footprint.slots

    def facts(self, flavor: FlavorCapacity) -> dict[str, Any]:
        footprint = self._inputs.cloud.footprint(flavor.demand)
        has_guess = footprint.slots and not flavor.can_start and not flavor.demand.is_harvest
        at = self._guesses.at(footprint, self._slots_ahead[footprint.kind]) if has_guess else None
        if has_guess and not self.waiting[footprint.kind] and self._is_card_lent(footprint):
            inputs = self._inputs
            at = inputs.now + inputs.settings.reclaim_s(inputs.inventory.durations)
        return {
            "flavor": flavor.demand.name,
            "can_start": flavor.can_start,
            "waiting": self.waiting[footprint.kind],
            "next_at": timestamp(at),
        }

    def can_change(self, flavor: FlavorCapacity) -> bool:
        footprint = self._inputs.cloud.footprint(flavor.demand)
        return any(card.shape_for(footprint) for card in self._inputs.inventory.changeable)

    def _is_card_lent(self, footprint: Footprint) -> bool:
        return any(card.shape_for(footprint) for card in self._stock.changeable)


def index(call: Call) -> Any:
    """Say how many servers of each of your GPU flavors can start now, and guess the next."""
    found = _Outlook(call, call.surveyor.read())
    return {
        "capacities": [
            {
                **found.facts(each),
                "flavor_id": found.ids[each.demand.name],
                "harvest": each.demand.is_harvest,
            }
            for each in found.flavors
        ]
    }


def calendar(call: Call) -> Any:
    """Say for each hour how many servers of a flavor could be reserved. Past hours have none."""
    broker, survey = call.broker, call.surveyor.read()
    flavor = flavor_of(broker, survey, call.caller, call.query.get("flavor", ""))
    footprint, now = ordinary_footprint(survey, flavor), broker.db.clock()
    first: float = math.floor(now / _HOUR_S) * _HOUR_S
    first = zoned_seconds(call.query["start"], "start") if "start" in call.query else first
    starts = [first + hour * _HOUR_S for hour in range(call.number("hours", 168, 336))]
    latest = now + broker.conf.gpu_reservations.ahead_days * 86400
    open_ones = [start for start in starts if now - _HOUR_S < start <= latest]
    with broker.db.reading() as session:
        stored = survey.reading.bookings(reading.unsettled(session), reading.members(session))
    bookings = Bookings(survey.reading.stock, stored, reading.settings_of(broker), now)
    counts = dict(
        zip(open_ones, bookings.bookable(footprint, open_ones, _HOUR_S, survey.timetables))
    )
    return {"hours": [{"start": timestamp(at), "count": counts.get(at, 0)} for at in starts]}


def explain(call: Call) -> Any:
    """Say why a flavor, or a GPU server of your project, finds no host."""
    survey, subject = call.surveyor.read(), call.query.get("subject", "")
    server, needs = None, None
    try:
        name = flavor_of(call.broker, survey, call.caller, subject).name
        needs = next((each for each in survey.state.demands if each.name == name), None)
    except UsageError:
        # One that is newer than the shared reading must be explained by a newer one too.
        survey = survey if _named(call, survey, subject) else call.surveyor.read(fresh=True)
        server = _own_server(call, survey, subject)
        needs = survey.reading.inputs.needs_of(server)
    if needs is None or not (needs.wants or needs.remotefx):
        raise UsageError("that asks for no GPU, so nova-gpu cannot explain it")
    found = _Outlook(call, survey, [needs])
    wanted, *others = found.flavors
    nearest = None if wanted.can_start else outlook.nearest(wanted, others)
    facts = found.facts(wanted)
    del facts["waiting"]
    return {
        "explanation": {
            "server": server and server.id,
            "status": server and server.status,
            # Other faults can name a host.
            "fault": server and ("No valid host was found." if _found_no_host(server) else None),
            **facts,
            "summary": _summary(wanted, server, found.can_change(wanted)),
            "nearest_flavor": nearest and nearest.demand.name,
        }
    }


def _named(call: Call, survey: Survey, subject: str) -> list[NovaServer]:
    own = (s for s in survey.reading.servers.values() if s.project_id == call.caller.project_id)
    return [server for server in own if subject in (server.id, server.name)]


def _own_server(call: Call, survey: Survey, subject: str) -> NovaServer:
    named = _named(call, survey, subject)
    if len(named) > 1:
        raise UsageError(f"{len(named)} servers are named {subject!r}; give the ID of one")
    if not named:
        message = f"there is no flavor, and your project has no GPU server, called {subject!r}"
        raise ApiError(404, "no-such-subject", message)
    return named[0]


def _found_no_host(server: NovaServer) -> bool:
    return server.fault.startswith("No valid host")


def _summary(flavor: FlavorCapacity, server: NovaServer | None, can_change: bool) -> str:
    # Nova shows the fault a moment after the status.
    if server and server.status == "ERROR" and server.fault and not _found_no_host(server):
        return "It did not fail for want of a GPU. `openstack server show` gives its fault."
    if flavor.can_start:
        return f"{flavor.can_start} can start now." + " Try it again." * bool(
            server and not server.node
        )
    limits = Counter(fit.limit for fit in flavor.fits.values() if fit.limit != fitting.NO_SUCH_GPU)
    advice = "Use `nova-gpu harvest submit`." if flavor.demand.is_harvest else _WAIT
    if can_change:
        return f"None can start at once, but a card can be changed for it. {advice}"
    if not limits:
        return "None can start: the cloud has no such GPU. Tell your operators."
    limit = fitting.RESERVED if fitting.RESERVED in limits else limits.most_common(1)[0][0]
    return f"None can start: {_CAUSES.get(limit, 'its free GPUs are out of service')}. {advice}"
