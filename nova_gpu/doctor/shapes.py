"""Checks that cards can change shape, and that each shape can then be asked for."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Iterator, Mapping, Sequence

from nova_gpu.capacity.flavor_wants import wants_of
from nova_gpu.doctor.audit import Audit
from nova_gpu.doctor.finding import Code, Finding, error, some, warning
from nova_gpu.doctor.settings import NovaSettings
from nova_gpu.errors import ConfigError
from nova_gpu.layout import shape_record
from nova_gpu.layout.conf_files import Conf
from nova_gpu.model.cloud import ChangeStage, GpuHost, Shape


def rendered(conf: Conf) -> tuple[dict[str, Sequence[Shape]], list[Finding]]:
    """Return the shapes in a host's own files by card, and the finding if they are unreadable."""
    try:
        return {card.address: card.shapes for card in shape_record.read(conf)}, []
    except ConfigError as problem:
        cause, _, remedy = str(problem).rpartition("; ")
        return {}, [error(Code.OPTION_INVALID, cause, remedy)]


def reported(audit: Audit) -> dict[str, Sequence[Shape]]:
    """Return the shapes of the cloud's cards, by where each card is."""
    return {
        f"{card.address} on {host.name}": card.shapes
        for host in _hosts(audit)
        for card in host.cards.values()
    }


def aliases_of(shapes: Mapping[str, Sequence[Shape]]) -> dict[str, list[str]]:
    """Return the shapes that need each alias, in words."""
    needed = defaultdict(list)
    for where, own in shapes.items():
        for shape in own:
            for alias in filter(None, (offer.alias for offer in shape.offers)):
                needed[alias].append(f"{shape.name} of {where}")
    return dict(needed)


def without_alias(
    shapes: Mapping[str, Sequence[Shape]], settings: NovaSettings
) -> Iterator[Finding]:
    defined = {alias.name for alias in settings.aliases}
    for name, users in aliases_of(shapes).items():
        if name not in defined:
            yield error(
                Code.SHAPE_WITHOUT_ALIAS,
                f"no file here defines alias {name}, which is for shape {some(users)}",
                "run `nova-gpu layout render --write` on the card's host, copy its alias files to "
                "the controllers, and restart nova-api",
            )


def in_cloud(audit: Audit, now: float, timeout_s: int) -> Iterator[Finding]:
    wants = {want for flavor in audit.flavors for want in wants_of(flavor.extra_specs)}
    lacking = defaultdict(list)
    for host in _hosts(audit):
        yield from _changer(host, now, timeout_s)
        for card in host.cards.values():
            where = f"{card.address} on {host.name}"
            for shape in card.shapes:
                shaped = replace(card, mode=shape.mode)
                for offer in shape.offers:
                    if not any(want.reaches(shaped, offer) for want in wants):
                        lacking[offer.alias or offer.resource_class].append(
                            f"{shape.name} of {where}"
                        )
            if card.change and card.change.stage is ChangeStage.FAILED:
                yield warning(
                    Code.CHANGE_FAILED,
                    f"{where} failed to change to {card.change.shape}: {card.change.reason}",
                    "read the log of nova-gpu-changer there, remove the cause, and ask again",
                )
    for handle, users in lacking.items():
        yield warning(
            Code.SHAPE_WITHOUT_FLAVOR,
            f"no flavor asks for {handle}, so nobody can use shape {some(users)}",
            "run `nova-gpu flavor sync`",
        )


def _changer(host: GpuHost, now: float, timeout_s: int) -> Iterator[Finding]:
    has_choice = any(len(card.shapes) > 1 for card in host.cards.values())
    if has_choice and now - host.changer_heartbeat > timeout_s:
        silence = f"been silent for {(now - host.changer_heartbeat) // 60:.0f} minutes"
        yield warning(
            Code.CHANGER_SILENT,
            f"the changer of {host.name} has "
            f"{silence if host.changer_heartbeat else 'never reported'}, so its cards cannot "
            "change shape",
            "start nova-gpu-changer there and read its log, and check the host's clock",
        )


def _hosts(audit: Audit) -> list[GpuHost]:
    return sorted(audit.snapshot.hosts.values(), key=lambda host: host.name)
