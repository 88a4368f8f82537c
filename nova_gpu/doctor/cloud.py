"""Checks of what the agents report against what Nova keeps in Placement."""

from __future__ import annotations

from typing import Iterator, Sequence

from nova_gpu.capacity.remedies import remedy
from nova_gpu.doctor.audit import Audit
from nova_gpu.doctor.finding import Code, Finding, Severity, error, info, some, warning
from nova_gpu.model.cloud import CardFacts, GpuHost, Provider, State


def check(audit: Audit, now: float, agent_timeout_s: int) -> Iterator[Finding]:
    for name, cause in sorted(audit.snapshot.unreadable.items()):
        yield warning(
            Code.AGENT_UNREADABLE,
            f"cannot read what the agent of {name} reports: {cause}",
            "upgrade nova-gpu here and where nova-scheduler runs",
        )
    absent = sorted(set(audit.unreported) - set(audit.snapshot.unreadable))
    if absent or not (audit.snapshot.hosts or audit.snapshot.unreadable):
        yield info(
            Code.AGENT_ABSENT,
            f"no agent reports {some(absent) or 'any host'}, so its cards were not checked",
            "start nova-gpu-agent on each GPU host, or run the doctor there",
        )
    for host in sorted(audit.snapshot.hosts.values(), key=lambda host: host.name):
        if now - host.heartbeat > agent_timeout_s:
            yield warning(
                Code.AGENT_SILENT,
                f"the agent of {host.name} has been silent for {(now - host.heartbeat) // 60:.0f} "
                "minutes, so its cards are judged by what it last reported",
                "restart nova-gpu-agent there and read its log, and check the host's clock",
            )
        for card in host.cards.values():
            yield from _card(host, card)
        yield from _left_over(host)
    for node, held in sorted(audit.allocations.items()):
        for each in held:
            if each.consumer in audit.strays:
                yield warning(
                    Code.ALLOCATION_WITHOUT_SERVER,
                    f"{each.consumer} holds {each.resource_class} of {each.address} on {node}, and "
                    "is neither a server nor a migration",
                    f"free it with `openstack resource provider allocation delete {each.consumer}`",
                )


def _left_over(host: GpuHost) -> Iterator[Finding]:
    found = sorted(host.left_over.values(), key=lambda provider: (provider.card, provider.uuid))
    if idle := [provider for provider in found if not provider.used]:
        yield error(
            Code.PROVIDER_LEFT_OVER,
            f"Placement still offers {sum(p.capacity for p in idle)} of "
            f"{some(p.resource_class for p in idle)} from {some(p.card for p in idle)} on "
            f"{host.name}, which its settings do not name; only GpuFilter keeps servers from "
            "booting there without a GPU",
            "stop nova-compute there, run `nova-gpu layout render --write` or `openstack resource "
            f"provider delete {' '.join(p.uuid for p in idle)}`, and start nova-compute; if the "
            "settings do name them, give nova-gpu-agent the same files as nova-compute",
        )
    if used := [provider for provider in found if provider.used]:
        yield _orphans(used, f"{some(p.card for p in used)} on {host.name}", gone=False)


def _orphans(providers: Sequence[Provider], where: str, gone: bool) -> Finding:
    return error(
        Code.ALLOCATION_WITHOUT_DEVICE,
        f"{sum(p.used for p in providers)} of {some(p.resource_class for p in providers)} is "
        f"allocated from {where}, which {'is gone' if gone else 'no longer offers that'}",
        "restore the card and its settings, then move or delete the servers that "
        "`nova-gpu card list` names",
    )


def _card(host: GpuHost, card: CardFacts) -> Iterator[Finding]:
    where = f"{card.address} ({card.model or 'unknown'}) on {host.name}"
    providers = [provider for provider in host.providers.values() if provider.card == card.address]
    gone = card.state is State.MISSING
    orphans = [p for p in providers if p.used and (gone or card.offer(p.resource_class) is None)]
    if orphans:
        yield _orphans(orphans, where, gone)
    elif card.state is not State.OK:
        # The agent never deletes the provider of a card that was taken out for good.
        worrying = card.state is State.SICK or (gone and providers)
        yield Finding(
            Code.CARD_OUT_OF_SERVICE,
            Severity.WARNING if worrying else Severity.INFO,
            f"{where} is {card.state.value}",
            remedy(card.state.value),
        )
    for offer in card.offers:
        slots = sum(p.capacity for p in providers if p.resource_class == offer.resource_class)
        if slots > offer.slots:
            yield warning(
                Code.SLOTS_OVERSTATED,
                f"Placement has {slots} of {offer.resource_class} for {where}, which holds "
                f"{offer.slots}",
                "run the doctor on that host; `nova-gpu layout render` lists only the VFs that fit",
            )
