"""What a drain tells the owners of servers. No notice names a host."""

from __future__ import annotations

from nova_gpu.broker.db.drain_tables import Drain, Move
from nova_gpu.broker.drains.records import Records
from nova_gpu.broker.notices import outbox
from nova_gpu.model.times import timestamp
from nova_gpu.planner.drains import Kind, Way


def warn(records: Records, drain: Drain, move: Move) -> None:
    """Which of the two befalls it depends on the room that there is at the time."""
    at = timestamp(move.due_at)
    if drain.flavor is not None:
        why = "to make room for a larger server"
        fate = (
            "shelved and started again" if move.way == Way.RESEAT else "restarted on another host"
        )
    else:
        why = "because its host needs maintenance" + (f" ({drain.reason})" if drain.reason else "")
        fate = "restarted on another host, or shelved if it cannot move,"
    text = (
        f"will be {fate} at {at} or soon after, {why}. Its disk is kept, but unsaved work is lost."
    )
    _tell(records, move, "move-warning", f"will be interrupted at {at}", text, move_at=at)


def called_off(records: Records, move: Move) -> None:
    text = "will not be restarted or shelved after all."
    _tell(records, move, "move-called-off", "will not be interrupted", text)


def moved(records: Records, move: Move) -> None:
    _tell(records, move, "server-moved", "has been moved", "has been moved to another host.")


def shelved(records: Records, move: Move) -> None:
    how = "Open it" if move.kind == Kind.DESKTOP else "Run `openstack server unshelve`"
    later = "" if move.was_off else " It is started again after the maintenance."
    text = f"has been shelved, with its disk kept.{later} {how} to start it where there is room."
    _tell(records, move, "server-shelved", "has been shelved", text, cause="drain")


def is_back(records: Records, move: Move) -> None:
    _tell(records, move, "server-back", "is running again", "is running again.")


def broken(records: Records, move: Move) -> None:
    text = "is in ERROR after an attempt to move it. Nothing was deleted. Ask your operators."
    _tell(records, move, "move-failed", "could not be moved", text)


def _tell(records: Records, move: Move, kind: str, title: str, text: str, **facts: object) -> None:
    what = f"desktop {move.name}" if move.kind == Kind.DESKTOP else f"server {move.label}"
    title, text = f"{move.name[:200]} {title}", f"Your {what} {text}"
    outbox.tell(
        records.session, records.now, move, kind, title, text, server=move.server_id, **facts
    )
