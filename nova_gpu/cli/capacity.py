"""nova-gpu capacity"""

from __future__ import annotations

import argparse
from typing import Any, Mapping

from cliff.lister import Lister

from nova_gpu.capacity import outlook
from nova_gpu.capacity.remedies import remedy
from nova_gpu.cli.base import Lines
from nova_gpu.cli.brokered import BrokerCommand, many
from nova_gpu.cli.shape import prospects
from nova_gpu.errors import NeedsAdmin
from nova_gpu.planner import room

_COLUMNS = ("flavor", "can_start", "hosts", "stranded_gpus", "causes", "resources", "changes")
_MEMBERS_COLUMNS = ("flavor", "can_start", "waiting", "next_at")
_STRANDED_COLUMNS = ("host", "cards", "stranded_gpus", "cause", "remedy")


class ShowCapacity(BrokerCommand, Lister):
    """Show how many servers of each GPU flavor can start now.

    Each count stands alone, since flavors share cards. A flavor's stranded GPUs are the free ones
    of its kind that it could not use, and its changes are the cards that would serve it in another
    shape. A member is answered by the broker, with a guess at when the next can start, and sees
    nothing of hosts.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--stranded",
            action="store_true",
            help="List instead the free GPUs that no flavor can use, with cause and remedy.",
        )

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        from nova_gpu.clients import cloud_state
        from nova_gpu.operations import numa_load

        cloud = self.connect()
        try:
            found = cloud_state.read(cloud)
        except NeedsAdmin as refusal:
            if parsed_args.stranded:
                raise
            return many(_MEMBERS_COLUMNS, self.ask_as_member(refusal, "capacity")["capacities"])
        for note in found.notes:
            self.note(note)
        nodes = numa_load.with_load(cloud, found.nodes, found.demands)
        flavors = room.flavor_capacities(found.demands, nodes, found.held(), found.reserved)
        stranded = [each for node in nodes for each in outlook.stranded(node, flavors)]
        if parsed_args.stranded:
            return _STRANDED_COLUMNS, [
                (s.host, Lines(list(s.cards)), round(s.gpus, 2), s.cause, remedy(s.cause))
                for s in stranded
            ]
        if not flavors:
            self.note("There is no GPU flavor; `nova-gpu flavor sync` creates them.")
        elif stranded:
            total = round(sum(each.gpus for each in stranded), 2)
            self.note(f"No flavor can use {total:g} of the free GPUs; --stranded lists them.")
        classes = outlook.alias_classes(node.host for node in nodes)
        return _COLUMNS, [
            (
                flavor.demand.name,
                flavor.can_start,
                sum(fit.count > 0 for fit in flavor.fits.values()),
                round(sum(flavor.stranded.values()), 2),
                _causes(flavor.stranded),
                _amounts(outlook.resources(flavor.demand, classes)),
                prospects(flavor.demand, nodes),
            )
            for flavor in flavors
        ]


def _amounts(resources: Mapping[str, int]) -> Lines:
    return Lines(resources, [f"{name}: {amount}" for name, amount in resources.items()])


def _causes(stranded: Mapping[str, float]) -> Lines:
    ordered = sorted(stranded.items(), key=lambda pair: -pair[1])
    causes = {cause: round(gpus, 2) for cause, gpus in ordered}
    return Lines(causes, [f"{cause}: {gpus:g}" for cause, gpus in causes.items()])
