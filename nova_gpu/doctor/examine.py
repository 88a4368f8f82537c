"""Run every check whose inputs are there."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Iterator, Sequence

from oslo_config import cfg

from nova_gpu.discovery.machine import Machine
from nova_gpu.doctor import (
    aliases,
    cloud,
    files,
    flavors,
    guests,
    hardware,
    limits,
    lines,
    mdevs,
    passthrough,
    paths,
    reporting,
    scheduler,
    shapes,
)
from nova_gpu.doctor import settings as gpu_settings
from nova_gpu.doctor.audit import Audit
from nova_gpu.doctor.finding import Finding, Severity
from nova_gpu.doctor.release import NovaRelease, built_in
from nova_gpu.layout import known_options
from nova_gpu.layout.conf_files import Conf, File
from nova_gpu.model.release import NEWEST, NovaTarget
from nova_gpu.options import AGENT_TIMEOUT_S, SCHEDULER_GROUP

_AGENT_TIMEOUT = cfg.IntOpt("agent_timeout", default=AGENT_TIMEOUT_S)


@dataclass(frozen=True)
class DoctorInputs:
    """What the doctor examines, of which any part may be absent.

    `commands` are the command lines of the host's processes. `node_names` are those under which
    Nova may know the machine.
    """

    nova_files: Sequence[File] = ()
    placement_files: Sequence[File] = ()
    commands: Sequence[Sequence[str]] = ()
    machine: Machine | None = None
    node_names: Sequence[str] = ()
    audit: Audit | None = None
    broker: paths.BrokerFacts = field(default_factory=paths.BrokerFacts)
    now: float = 0.0
    release: NovaRelease = field(default_factory=lambda: built_in(NEWEST))

    @property
    def node(self) -> str | None:
        known = self.audit.tracked if self.audit else {}
        return next((name for name in self.node_names if name in known), None)


def examine(inputs: DoctorInputs) -> list[Finding]:
    """Return the findings of every check, the gravest first."""
    order = list(Severity)
    return sorted(dict.fromkeys(_findings(inputs)), key=lambda each: order.index(each.severity))


def _findings(inputs: DoctorInputs) -> Iterator[Finding]:
    machine, audit, release = inputs.machine, inputs.audit, inputs.release
    nova = Conf(known_options.as_read_by(inputs.nova_files, release.number))
    placement = Conf(inputs.placement_files)
    for conf in (nova, placement):
        yield from files.unreadable(conf.files)
        yield from files.overridden(conf.files, inputs.commands)
    yield from lines.check(inputs.nova_files, nova, release)
    settings, found = gpu_settings.read(nova, release.number)
    yield from found
    is_schedulers = scheduler.is_schedulers(nova)
    if is_schedulers or not NovaTarget(release=release.number).has_pci_in_placement:
        settings = replace(settings, pci_in_placement=bool(settings.pci_in_placement))
    if is_schedulers and "NUMATopologyFilter" not in scheduler.enabled_filters(nova):
        settings = replace(settings, lacks_numa_filter=True)
    yield from scheduler.check(nova, settings, release)
    yield from aliases.consistency(nova, settings)
    controllers = [file.path for file in nova.files if scheduler.is_schedulers(Conf([file]))]
    yield from aliases.only_on_compute(settings, controllers)
    hosts = audit.snapshot.hosts.values() if audit else ()
    served = {o.alias or "" for host in hosts for card in host.cards.values() for o in card.offers}
    own_shapes, found = shapes.rendered(nova)
    yield from found
    clouds_shapes = shapes.reported(audit) if audit else {}
    of_shapes = shapes.aliases_of({**own_shapes, **clouds_shapes})
    yield from aliases.against_host(settings, machine, served, controllers, of_shapes)
    is_for_cloud = is_schedulers and clouds_shapes
    yield from shapes.without_alias(clouds_shapes if is_for_cloud else own_shapes, settings)

    counts = [limits.CandidateCounts()]
    windows = {}
    if machine is not None:
        yield from hardware.check(machine, settings if nova.files else None)
        yield from passthrough.check(machine, settings)
        yield from reporting.check(machine, settings)
        yield from mdevs.check(machine, settings)
        # A file that offers nothing is nova-compute's too, unless it is plainly a controller's.
        is_controllers = not settings.is_compute and (is_schedulers or bool(settings.aliases))
        whole = nova.files and not any(file.problem for file in nova.files)
        computes = settings if whole and not is_controllers else None
        yield from guests.check(machine, computes)
        if audit is not None and inputs.node is not None:
            yield from guests.against_cloud(machine, computes, audit, inputs.node)
        counts.append(limits.counts_of_host(machine, settings))
        for card in machine.host.cards:
            windows[f"{card.vendor_id}:{card.product_id}"] = hardware.window_of(
                machine, card.address
            )
    if audit is not None:
        timeout_s = nova.value(SCHEDULER_GROUP, _AGENT_TIMEOUT)
        yield from cloud.check(audit, inputs.now, timeout_s)
        yield from shapes.in_cloud(audit, inputs.now, timeout_s)
        yield from flavors.check(
            audit, settings, is_schedulers and not settings.is_compute, windows
        )
        counts.append(limits.counts_of_cloud(audit))
    yield from paths.check(inputs.broker)
    # The cloud's flavors say what is asked of a host, where its cards say only what could be.
    candidates = limits.CandidateCounts(max(each.providers for each in counts), counts[-1].orders)
    yield from limits.in_nova(nova, candidates, is_schedulers)
    if placement.files:
        yield from limits.in_placement(placement, candidates)
    for conf in (nova, placement):
        yield from files.invalid(conf)
