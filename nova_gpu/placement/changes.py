"""Take a card's change of shape from stage to stage, in Placement.

Each step is one write that the provider's generation guards, so of a `withdraw` and a `start`
that race, only one succeeds.
"""

from __future__ import annotations

import contextlib
from typing import Callable, FrozenSet

from nova_gpu.errors import CloudError, NovaGpuError, UsageError
from nova_gpu.model.cloud import ChangeStage, ShapeChange
from nova_gpu.model.layout import SHAPE_NAME
from nova_gpu.placement import schema
from nova_gpu.placement.change_schema import CORDONS, decode_change, encode_change
from nova_gpu.placement.client import PlacementClient
from nova_gpu.placement.holds import write_child
from nova_gpu.placement.publisher import change_traits

Traits = FrozenSet[str]

# The agent takes every name that goes on with an underscore for a card's.
_CHANGER_SUFFIX = "_nova-gpu-changer"


class ChangeStarted(NovaGpuError):
    code = "change-started"


def read(client: PlacementClient, node_name: str, address: str) -> ShapeChange | None:
    uuid = _provider(client, node_name, address)
    return decode_change(client.get(f"/resource_providers/{uuid}/traits")["traits"])


def ask(client: PlacementClient, node_name: str, address: str, shape: str, now: float) -> None:
    """Take the card out of service for a change. To ask for the same again keeps the first time."""
    if not SHAPE_NAME.fullmatch(shape):
        raise UsageError(f"{shape[:80]!r} is no shape's name; see `nova-gpu card list`")

    def step(traits: Traits, change: ShapeChange | None, uuid: str) -> Traits:
        if change and change.stage is ChangeStage.STARTED:
            raise ChangeStarted(
                f"{address} of {node_name} is already changing to {change.shape}; "
                "ask again when that has ended"
            )
        if not (change and (change.stage, change.shape) == (ChangeStage.ASKED, shape)):
            change = ShapeChange(shape, ChangeStage.ASKED, now)
        return schema.with_change(traits, encode_change(change, uuid))

    _update(client, node_name, address, step)


def withdraw(client: PlacementClient, node_name: str, address: str) -> bool:
    """Clear a change that is only asked for or has failed, and return whether there was one."""

    def step(traits: Traits, change: ShapeChange | None, uuid: str) -> Traits:
        is_started = change and change.stage is ChangeStage.STARTED
        return traits if is_started else schema.with_change(traits, ())

    before = _update(client, node_name, address, step)
    return before is not None and before.stage is not ChangeStage.STARTED


def start(client: PlacementClient, node_name: str, address: str, shape: str, now: float) -> bool:
    """Return whether this shape was asked for. If so, nobody else can now end the change."""

    def is_asked(change: ShapeChange | None) -> bool:
        return change is not None and (change.stage, change.shape) == (ChangeStage.ASKED, shape)

    def step(traits: Traits, change: ShapeChange | None, uuid: str) -> Traits:
        started = encode_change(ShapeChange(shape, ChangeStage.STARTED, now), uuid)
        return schema.with_change(traits, started) if is_asked(change) else traits

    return is_asked(_update(client, node_name, address, step))


def finish(client: PlacementClient, node_name: str, address: str) -> None:
    """Clear the change, which returns the card to service unless an operator has cordoned it."""
    _update(client, node_name, address, lambda traits, *_: schema.with_change(traits, ()))


def fail(
    client: PlacementClient, node_name: str, address: str, reason: str, now: float, cordon: bool
) -> None:
    """End the change with a reason. With `cordon`, the card stays out until an operator acts."""
    line = " ".join("".join(c if c.isprintable() else " " for c in reason).split())
    line = line.encode()[: schema.MAX_REASON_BYTES].decode(errors="ignore") or "the change failed"

    def step(traits: Traits, change: ShapeChange | None, uuid: str) -> Traits:
        failed = change and encode_change(
            ShapeChange(change.shape, ChangeStage.FAILED, now, line), uuid
        )
        traits = schema.with_change(traits, failed or ())
        is_operators = schema.CORDONED in traits
        return schema.with_cordon(traits, line) if cordon and not is_operators else traits

    _update(client, node_name, address, step)


def report_changer(client: PlacementClient, node_uuid: str, node_name: str, now: float) -> None:
    """Say that the node's changer runs. The time is kept to the minute."""
    totals = {schema.CHANGER_HEARTBEAT: max(int(now // 60), 1)}
    write_child(client, node_uuid, node_name + _CHANGER_SUFFIX, totals)


def _provider(client: PlacementClient, node_name: str, address: str) -> str:
    for provider in client.providers(name=schema.card_provider_name(node_name, address)):
        return str(provider["uuid"])
    raise UsageError(f"no agent has reported {address} of {node_name}; see `nova-gpu card list`")


def _update(
    client: PlacementClient,
    node_name: str,
    address: str,
    step: Callable[[Traits, ShapeChange | None, str], Traits],
) -> ShapeChange | None:
    """Return the change that the step found, and delete the traits that are of no more use."""
    uuid = _provider(client, node_name, address)
    seen: set[str] = set()

    def attempt(traits: Traits) -> Traits:
        wanted = step(traits, decode_change(traits), uuid)
        seen.update(traits ^ wanted)
        return wanted

    old, new = change_traits(client, uuid, attempt)
    for trait in seen - new - {schema.CORDONED, CORDONS}:
        with contextlib.suppress(CloudError):  # Another card may have failed for the same reason.
            client.delete(f"/traits/{trait}")
    return decode_change(old)
