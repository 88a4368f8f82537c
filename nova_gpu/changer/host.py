"""The host's side of a change: its cards, and nova-compute's files."""

from __future__ import annotations

import contextlib
import dataclasses
import socket
import string
import time
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Mapping, Sequence

from oslo_config import cfg

from nova_gpu.changer.node import Functions
from nova_gpu.discovery import Source
from nova_gpu.discovery.machine import Machine, read_machines
from nova_gpu.doctor import drafts
from nova_gpu.errors import ChangeError
from nova_gpu.hardware import threads
from nova_gpu.hardware.tools import ToolError, Tools, is_kernels
from nova_gpu.layout import (
    apply,
    choosing,
    conf_files,
    dropins,
    novaconf,
    offers,
    settings,
    state,
    steps,
)
from nova_gpu.layout.existing import NovaFiles
from nova_gpu.layout.novaconf import ComputeSettings
from nova_gpu.layout.planning import plan_host
from nova_gpu.model.card import Mode
from nova_gpu.model.change import CardPlan, CardState
from nova_gpu.model.layout import Layout, Present, Rule, Use
from nova_gpu.model.pci_address import routing_id
from nova_gpu.model.release import NovaTarget
from nova_gpu.options import AGENT_GROUP

_DRIVER_WAIT_S = 30
# An older folder among Nova's snapshots was left by a nova-compute that died.
_SNAPSHOT_S = 3 * 3600
# Each may name those before it. The first is as the distributions set it.
_FOLDERS = (
    ("DEFAULT", "state_path", "/var/lib/nova"),
    ("DEFAULT", "instances_path", "$state_path/instances"),
    ("libvirt", "snapshots_directory", "$instances_path/snapshots"),
)
# They open the cards to measure them. The agent's unit stops with nova-compute's.
_AGENTS_PROGRAMS = ("(nova-gpu-agent)", "(nvidia-smi)")


@dataclass(frozen=True)
class Reading:
    """The host at one moment. `states` are by the address of their card."""

    machine: Machine
    states: Mapping[str, CardState]
    written: NovaFiles
    target: NovaTarget

    @property
    def nova(self) -> NovaFiles:
        return self.written.as_read_by(self.target.release)

    @property
    def settings(self) -> ComputeSettings:
        return novaconf.compute_settings(self.nova.conf).as_read_by(self.target)

    @property
    def present(self) -> Present:
        return self.nova.compute(self.machine.host.cards, self.target)

    def state(self, address: str) -> CardState:
        if address not in self.states:
            cards = ", ".join(self.states) or "none"
            raise ChangeError(f"this host has no card at {address}; its cards are: {cards}")
        return self.states[address]

    def functions(self, address: str) -> Functions:
        found = self.state(address)
        others = {*self.states, *(other.address for other in found.card.companions)}
        return lambda each: (
            each == address or (each not in others and routing_id(each) in found.vf_range)
        )

    def holders(self, address: str) -> set[str]:
        """Return the guests that have any of a card, stopped ones too."""
        return {claim.holder for claim in self.state(address).claims if not claim.on_host}

    def slots(self, address: str) -> dict[str, int]:
        """Return what Nova's settings offer from a card by class, as the agent will report it."""
        card = self.state(address).card
        facts = offers.card_facts(card, self.settings, self.target.hypervisor)
        return {offer.resource_class: offer.slots for offer in facts.offers}

    def promised(self, address: str) -> dict[str, int] | None:
        """Return the slots of the shape that the card's settings were written for, if any."""
        record = self.settings.shapes_of(self.state(address).card)
        for shape in record.shapes if record else ():
            if record and shape.name == record.now:
                return {offer.resource_class: offer.slots for offer in shape.offers}
        return None

    def is_in_placement(self, address: str) -> bool:
        """Return whether Nova keeps an inventory of what the card serves."""
        present = self.present
        served = present.of(self.state(address).card)
        return bool(served) and (present.reported or not served[0].mode.is_pci)

    def rule_now(self, address: str) -> Rule:
        """Return a rule for what the card serves, with which it can be brought back."""
        served = self.present.of(self.state(address).card)
        slices = [each for each in served if each.mode is not Mode.PASSTHROUGH]
        use = Use.VGPU if slices else Use.PASSTHROUGH if served else Use.OFF
        profiles = tuple(
            (each.profile.name, None)
            if each.mode is Mode.SRIOV
            # Settings by hand may name more VFs than the card can fill.
            else (each.profile.id, min(each.slots, each.profile.max_instances) or None)
            for each in slices
            if each.profile
        )
        return Rule("its earlier layout", addresses=(address,), use=use, profiles=profiles)

    def plan(self, rule: Rule) -> CardPlan:
        """Return the steps for the one card that this rule names."""
        offered = {key: state.offered(each, self.settings) for key, each in self.states.items()}
        (address,) = rule.addresses
        shape = choosing.rule_for(rule, self.state(address), offered[address])
        layout = Layout((dataclasses.replace(shape, addresses=(address,), host=None, model=None),))
        plans = steps.plan_cards(layout, list(self.states.values()), "", offered)
        return next(plan for plan in plans if plan.card.address == address)

    def vacated(self, address: str) -> Reading:
        """Return the host as if neither a guest nor the agent had this card."""
        claims = tuple(
            claim
            for claim in self.state(address).claims
            if claim.on_host and not claim.holder.endswith(_AGENTS_PROGRAMS)
        )
        vacant = dataclasses.replace(self.state(address), claims=claims)
        return dataclasses.replace(self, states={**self.states, address: vacant})

    def drafts(self, rule: Rule, rest: Layout, node_name: str) -> list[dropins.Change]:
        """Return the changes to nova-compute's files for the one card that this rule names.

        `rest` has the layout's settings for the whole host.
        """
        (address,) = rule.addresses
        nova, present, cards = self.nova, self.present, self.machine.host.cards
        # A host with no GPU settings would get a default for every other card.
        rules = (rule,) if present.has_gpu_settings else (rule, Rule(use=Use.OFF))
        drafts.check_sources([*self.written.local, *self.written.given])
        layout = dataclasses.replace(rest, rules=rules, only_for=address)
        plan = plan_host(layout, cards, node_name, self.target, present)
        kept = tuple(each for each in plan.shapes if rule.shapes or each.address != address)
        plan = dataclasses.replace(plan, shapes=kept)
        files = settings.compute_files(plan, node_name, *nova.providers())
        if later := nova.overrider(files[settings.COMPUTE_FILE]):
            raise ChangeError(f"{later} is read after our settings, and would undo them")
        # Nova refuses an alias that is defined twice.
        for name in (settings.ALIAS_FILE.format(name=each) for each in nova.aliases_by_hand()):
            if not nova.ours(name):
                files.pop(name, None)
        drafted = self.written.with_drafts(files).conf.files
        drafts.check(self.written.conf.files, drafted, self.machine, self.target.release)
        changes = dropins.compare(files, nova.root)
        return [each for each in changes if each.old is not None or not settings.is_empty(each.new)]


class LocalHost:
    """The KVM or Xen host that this runs on, whose sysfs is the root of `tools`."""

    def __init__(
        self, tools: Tools, etc: Path, nova_conf: Sequence[Path] = (), uri: str | None = None
    ) -> None:
        self._tools = tools
        self._etc = etc
        self._nova_conf = nova_conf
        self._uri = uri
        self._reader = state.StateReader(tools)

    def nova(self) -> NovaFiles:
        local = conf_files.read(novaconf.files_in(self._etc / "nova"))
        return NovaFiles(self._etc, local, conf_files.read(self._nova_conf))

    def names(self) -> list[str]:
        """Return the names under which Nova may know this host, as the agent has them."""
        conf = self.nova().conf
        if name := conf.get(AGENT_GROUP, cfg.StrOpt("node_name")):
            return [name]
        own = conf.get("DEFAULT", cfg.StrOpt("host")), socket.getfqdn(), socket.gethostname()
        return list(dict.fromkeys(filter(None, own)))

    def is_uploading(self) -> bool:
        """Return whether Nova has a folder for a snapshot, as it does until Glance has it."""
        conf = self.nova().conf
        known: dict[str, str] = {}
        for section, name, default in _FOLDERS:
            setting = conf.setting(section, cfg.StrOpt(name))
            text = setting.text if setting else default
            known[name] = string.Template(text).safe_substitute(known)
        with contextlib.suppress(OSError):
            folders = Path(known["snapshots_directory"]).glob("tmp*")
            return any(time.time() - each.stat().st_mtime < _SNAPSHOT_S for each in folders)
        return False

    def read(self) -> Reading:
        nova, root = self.nova(), self._tools.root
        extra = nova.conf.get(AGENT_GROUP, cfg.ListOpt("extra_cards", default=[]))
        source = Source(root, self._uri, extra_cards=tuple(ids.lower() for ids in extra))
        # Only libvirt knows the guests that Placement does not, so it must answer.
        driver = "libvirt" if self._uri or is_kernels(root) else None
        (machine,) = read_machines(driver, source, lambda _: None)
        hypervisor, domains = machine.host.hypervisor, machine.domains
        release = novaconf.installed_release() or NovaTarget.newest_for(hypervisor).release
        reading = Reading(machine, {}, nova, NovaTarget(hypervisor, release))
        lost = state.lost_mdevs(machine.host.cards, domains or (), root, reading.settings)
        claims = [*machine.claims(), *lost]
        states = self._reader.read(machine.host, machine.functions, claims, domains is not None)
        return dataclasses.replace(reading, states={each.card.address: each for each in states})

    def reshape(self, rule: Rule, timeout_s: float) -> None:
        """Remove every vGPU of the rule's card, and bring the card to the rule."""
        (address,) = rule.addresses
        tools = _UntilDeadline(self._tools, time.monotonic() + timeout_s)
        looks: Sequence[Callable[[], list[CardPlan]]] = (
            lambda: [steps.plan_emptying(self.read().state(address))],
            lambda: [self.read().plan(rule)],
        )

        def work() -> None:
            for look in looks:
                for result in apply.apply(look, tools, _DRIVER_WAIT_S):
                    if result.reason:
                        step = f"{result.step.action.value}: " if result.step else ""
                        raise ChangeError(step + result.reason)

        # A write to sysfs can hang for good, and nova-compute must be started all the same.
        working = threads.start("reshape", work)
        if not futures.wait([working], timeout_s).done:
            raise ChangeError(f"the card did not change within {timeout_s:g} s")
        working.result()


class _UntilDeadline(Tools):
    """Tools that do nothing more once their caller has given up."""

    def __init__(self, tools: Tools, deadline: float) -> None:
        super().__init__(tools.root)
        self._tools, self._deadline = tools, deadline

    def run(self, command: Sequence[str]) -> str:
        self._check()
        return self._tools.run(command)

    def write(self, name: str, value: str) -> None:
        self._check()
        self._tools.write(name, value)

    def _check(self) -> None:
        if time.monotonic() > self._deadline:
            raise ToolError("the card did not change in time")
