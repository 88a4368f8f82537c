"""/v1/shapes: what each card is, what it could become and when, and an operator's choice."""

from __future__ import annotations

import dataclasses
from typing import Any

from nova_gpu.broker.api.call import Call
from nova_gpu.broker.db.shape_tables import CardShape
from nova_gpu.broker.reservations import reading
from nova_gpu.broker.reservations.survey import Survey
from nova_gpu.broker.shapes import cards
from nova_gpu.broker.shapes.claimant import label
from nova_gpu.capacity import shapes
from nova_gpu.capacity.fitting import Node
from nova_gpu.errors import ApiError
from nova_gpu.model.cloud import CardFacts, ChangeStage
from nova_gpu.model.times import timestamp
from nova_gpu.planner.reservations import Bookings


def index(call: Call) -> Any:
    """List the cards that can change their shape."""
    survey = call.surveyor.read()
    with call.broker.db.reading() as session:
        known = cards.records(session)
    return {
        "shapes": [
            _view(survey, node, card, known.get((node.host.uuid, address)))
            for node in survey.state.nodes
            for address, card in node.host.cards.items()
            if card.shapes
        ]
    }


def pin(call: Call) -> Any:
    """Have a card take a shape once it is empty, and keep it. With null it follows demand again."""
    survey, shape, db = call.surveyor.read(fresh=True), call.body["shape"], call.broker.db
    node, card = _find(survey, call.path["host"], call.path["address"])
    names, name = [each.name for each in card.shapes], label(node.host, card.address)
    if shape is not None and shape not in names:
        allowed = ", ".join(names) or "none; list some under `shapes`"
        message = f"its host's layout file does not give {name} that shape; it allows {allowed}"
        raise ApiError(409, "no-such-shape", message)
    if shape not in (None, card.shape) and not shapes.has_changer(node.host, db.clock()):
        message = f"start nova-gpu-changer on {node.host.name}, which makes the change"
        raise ApiError(409, "no-changer", message)
    if shape is not None:
        _check_reservations(call, survey, node, card, shape)
    with db.transaction() as session:
        row = session.merge(CardShape(host=node.host.uuid, address=card.address))
        row.pinned, row.failed_at = shape, None
        action, why = ("pin-card", f"as {shape}") if shape else ("unpin-card", "it follows demand")
        db.record(session, None, action, name, why, call.caller.user_name)
    if card.change and card.change.stage is ChangeStage.FAILED:
        call.broker.supply.withdraw_shape(node.host, card.address)
    return {"shape": _view(survey, node, card, row)}


def _find(survey: Survey, host: str, address: str) -> tuple[Node, CardFacts]:
    for node in survey.state.nodes:
        if node.host.name == host and address in node.host.cards:
            return node, node.host.cards[address]
    raise ApiError(404, "no-such-card", "there is no such card; see `nova-gpu card list`")


def _check_reservations(
    call: Call, survey: Survey, node: Node, card: CardFacts, shape: str
) -> None:
    """A reservation may need the card as it is, or count on its changing."""
    read, settings = survey.reading, reading.settings_of(call.broker)
    with call.broker.db.reading() as session:
        rows = reading.unsettled(session)
        stored = read.bookings(rows, reading.members(session))
    before, key = (
        Bookings(read.stock, stored, settings, read.inputs.now),
        (node.host.uuid, card.address),
    )
    if shape == {(c.host, c.address): to for c, to in before.calendar.changes.items()}.get(key):
        return
    started = card.change if card.change and card.change.stage is ChangeStage.STARTED else None
    if shape == (started.shape if started else card.shape):
        others = [each for each in read.stock.changeable if (each.host, each.address) != key]
        stock = dataclasses.replace(read.stock, changeable=others)
    else:
        stock = read.stock_without(*key)
    after = Bookings(stock, stored, settings, read.inputs.now)
    broken = [row.name for row, a, b in zip(rows, before.all, after.all) if b.lacking > a.lacking]
    if broken:
        message = f"these reservations need the card in another shape: {', '.join(broken)}"
        raise ApiError(409, "reserved", f"{message}; change them first")


def _view(survey: Survey, node: Node, card: CardFacts, row: CardShape | None) -> dict[str, Any]:
    inputs, change, pinned = survey.reading.inputs, card.change, row and row.pinned
    next_shape, next_at = None if pinned == card.shape else pinned, None
    if change and change.stage is not ChangeStage.FAILED:
        next_shape, durations = change.shape, inputs.inventory.durations
        is_started = change.stage is ChangeStage.STARTED
        wait_s = durations.change_s if is_started else inputs.settings.reclaim_s(durations)
        if is_started or survey.reading.is_lent(node.host.uuid, card.address):
            next_at = max(change.since + wait_s, inputs.now)
    when = shapes.when(node, card, inputs.now)
    if pinned and pinned == card.shape and not change:
        when = "not until an operator lets it follow demand again"
    return {
        "host": node.host.name,
        "address": card.address,
        "shape": card.shape,
        "could_become": [each.name for each in card.shapes if each.name != card.shape],
        "when": when,
        "next_shape": next_shape,
        "next_at": timestamp(next_at),
        "stage": change and change.stage.value,
        "reason": (change and change.reason) or (row and row.reason) or None,
        "pinned": pinned is not None,
    }
