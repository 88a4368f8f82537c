"""nova-gpu layout plan and apply"""

from __future__ import annotations

import abc
import argparse
import dataclasses
from pathlib import Path
from typing import Any, Callable

from cliff.lister import Lister

from nova_gpu.cli import source
from nova_gpu.cli.base import add_number, add_repeatable, wrapped
from nova_gpu.cli.host import HostCommand, node_name
from nova_gpu.discovery.machine import read_machines, read_sysfs
from nova_gpu.errors import NovaGpuError, UsageError
from nova_gpu.hardware.tools import Tools, is_kernels
from nova_gpu.layout import apply, novaconf, rules, state
from nova_gpu.layout.steps import plan_cards
from nova_gpu.model.card import Card, label
from nova_gpu.model.change import RESTORING, Action, CardPlan
from nova_gpu.model.guest import Claim

_COLUMNS = ("card", "model", "action", "device", "value", "result", "reason")


class _ChangeCommand(HostCommand, Lister):
    tools: Callable[[Path], Tools] = Tools

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        add_repeatable(
            parser,
            "--nova-conf PATH",
            "nova-compute's configuration, which names the cards that have no rule: "
            f"a file or a folder, repeatable. Default: this host's, in {novaconf.FOLDER}.",
        )
        source.add_arguments(parser)

    @abc.abstractmethod
    def results(
        self, look: Callable[[], list[CardPlan]], tools: Tools, arguments: argparse.Namespace
    ) -> list[apply.StepResult]: ...

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        self._unnamed: list[Card] = []
        self._on_rules: list[str] = []
        results = self.results(*self._planner(parsed_args), parsed_args)
        for note in self._on_rules:
            self.note(note)
        for card in self._unnamed:
            self.note(
                f"{label(card)} is left alone, since neither the layout nor nova.conf names it. "
                "To offer it, give it a rule; on a new host, `layout render` proposes defaults."
            )
        self.exit_status |= any(result.reason for result in results)
        if not (results or self.exit_status):
            self.note("The host is as its layout says.")
        return _COLUMNS, [
            (
                each.card.address,
                each.card.model,
                each.step.action.value if each.step else None,
                each.step.device if each.step else each.card.address,
                each.step.value if each.step else "",
                each.result,
                wrapped(each.reason),
            )
            for each in results
        ]

    def _planner(self, arguments: argparse.Namespace) -> tuple[Callable[[], list[CardPlan]], Tools]:
        layout, where = self.layout(arguments), source.of(arguments)
        found = []
        if arguments.driver in (None, "sysfs", "libvirt"):
            found = read_machines(arguments.driver, where, self.note)
        if not found or found[0].root is None:
            raise UsageError("a layout is applied on the KVM or Xen host itself, through its sysfs")
        first, root = found[0], found[0].root
        for problem in first.host.problems:
            self.note(f"Cannot read {problem.device}: {problem.message}")
        name = node_name(arguments, first.host.name)
        for absent in rules.absent_addresses(layout, first.host.cards, name):
            self.note(absent)
            self.exit_status = 1
        own = novaconf.files_in(novaconf.FOLDER) if is_kernels(root) else []
        nova = novaconf.load(arguments.nova_conf or own)
        settings, tools = novaconf.compute_settings(nova), self.tools(root)
        reader = state.StateReader(tools)
        allocated: list[Claim] | None = None
        outage: str | None = None

        def look() -> list[CardPlan]:
            nonlocal allocated, outage
            now = dataclasses.replace(read_sysfs(root, where.extra_cards), domains=first.domains)
            lost = state.lost_mdevs(now.host.cards, now.domains or (), root, settings)
            claims = [*now.claims(), *lost, *(allocated or ())]
            states = reader.read(now.host, now.functions, claims, now.domains is not None)
            offered = {each.card.address: state.offered(each, settings) for each in states}
            plans = plan_cards(layout, states, name, offered)
            # A boot only adds and binds, and must not wait for the network.
            actions = {step.action for plan in plans for step in plan.steps}
            takes = actions - {*RESTORING, Action.BIND} or any(plan.withdraws for plan in plans)
            if allocated is None and takes:
                try:
                    allocated = self.ask_placement(nova, name) or []
                except NovaGpuError as error:
                    allocated, outage = [], str(error)
                return look()
            in_nova = {address for address, offer in offered.items() if offer.use}
            self._on_rules = list(rules.notes(layout, now.host.cards, name, in_nova))
            self._unnamed = [plan.card for plan in plans if plan.unnamed]
            return [_held_back(plan, outage) if outage else plan for plan in plans]

        return look, tools


def _held_back(plan: CardPlan, outage: str) -> CardPlan:
    """Return the plan, or a refusal if it takes away what only Placement could say is idle."""
    # A server that is being built, or whose move can be reverted, has no domain on this host.
    if not plan.withdraws:
        return plan
    return CardPlan(plan.card, refusal=f"Placement did not say whether it is in use: {outage}")


class PlanLayout(_ChangeCommand):
    """Show the steps that would bring this host to its layout. It changes nothing."""

    def results(
        self, look: Callable[[], list[CardPlan]], tools: Tools, arguments: argparse.Namespace
    ) -> list[apply.StepResult]:
        results = apply.foresee(look())
        if any(o.step and o.step.action in (Action.RELEASE, Action.ENABLE_VFS) for o in results):
            self.note("More steps may follow once a card's driver shows what it offers.")
        return results


class ApplyLayout(_ChangeCommand):
    """Bring this host to its layout: bind cards, enable VFs, carve MIG and set profiles.

    It changes only the cards that the layout or nova.conf names. It refuses one that is in use
    or is the host's console, and then exits with 1.
    """

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        add_number(
            parser,
            "--wait SECONDS",
            (0, 3600),
            "How long to wait for a vGPU driver that is starting.",
            default=10,
        )

    def results(
        self, look: Callable[[], list[CardPlan]], tools: Tools, arguments: argparse.Namespace
    ) -> list[apply.StepResult]:
        return apply.apply(look, tools, arguments.wait)
